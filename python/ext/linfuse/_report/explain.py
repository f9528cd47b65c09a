"""`linfuse.explain`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from mlir import ir

from linfuse import passes
from linfuse._driver.build import Unit
from linfuse._driver.entry import select_entry
from linfuse._driver.front_ends import read, to_linalg
from linfuse._driver.options import Libraries, Options
from linfuse._driver.source import Content, Source
from linfuse._driver.specialization import Specialization
from linfuse._errors import ArgumentError, naming
from linfuse._report import origins, page, text
from linfuse._report.kernels import Survey, with_versions
from linfuse._report.profile import measure_limits
from linfuse._report.reasons import find_unfused
from linfuse._report.records import Facts, Kernel, Note, Unfused, Unvectorized
from linfuse._runtime.executable import Executable
from linfuse._runtime.process import compiling
from linfuse._stages import decisions
from linfuse._stages.lower.stopwatch import Stopwatch
from linfuse._stages.needs import cut, require_buffers
from linfuse.passes._pipeline import Pipeline


class Report:
    """What `explain` returns. It prints as text, and a notebook shows it as a picture."""

    def __init__(self, facts: Facts) -> None:
        """Not for users: call `linfuse.explain`."""
        self._facts = facts

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The kernels, in the order of the program."""
        return self._facts.kernels

    @property
    def unfused(self) -> tuple[Unfused, ...]:
        """Each `producer` and `consumer` that are in different kernels, with the `reason`."""
        return self._facts.unfused

    @property
    def unvectorized(self) -> tuple[Unvectorized, ...]:
        """Each `op` that runs as scalar loops, with the `reason`."""
        return self._facts.unvectorized

    @property
    def notes(self) -> tuple[Note, ...]:
        """For each `op` under a `topic` such as attention: whether it was `fused`, and a `text`."""
        return self._facts.notes

    def to_json(self) -> str:
        """Return all that the report holds."""
        return json.dumps(asdict(self._facts), indent=1)

    def to_html(self) -> str:
        """Return a page that needs no other file."""
        return page.as_page(self._facts)

    def __repr__(self) -> str:
        return text.as_text(self._facts)

    def _repr_html_(self) -> str:
        return page.as_fragment(self._facts)


def explain(
    source: Source,
    entry: str | None = None,
    threads: int | None = None,
    *,
    constants: Mapping[int, Any] | None = None,
    example: Sequence[Any] | None = None,
    donate: Mapping[int, int] | None = None,
    target: str | None = None,
    flush_subnormals: bool = False,
    pipeline: Pipeline | None = None,
    libraries: Libraries = (),
    profile: bool = False,
    inputs: Sequence[Any] | None = None,
) -> Report:
    """Say what `compile` fuses, what it does not, and why.

    Args:
        source, entry, threads, constants, example, donate, target, flush_subnormals, pipeline,
            libraries: As for `compile`. Without `profile`, the target may be one that this
            machine cannot run.
        profile: Whether to run the program, to time each kernel beside this machine's limits.
        inputs: The arguments to profile it on, without the bound ones. By default, seeded random
            ones of the sizes of `example`.
    """
    options = Options.checked(
        entry, threads, constants, example, donate, target, pipeline, libraries, flush_subnormals
    )
    if inputs is not None and not profile:
        raise ArgumentError("explain takes inputs only with profile=True, or --profile")
    machine = options.runnable_machine() if profile else options.machine()
    with compiling():
        source, options = to_linalg(source, options)
    content = Content.of(source)
    with naming(content.path), compiling(), passes.remarks() as remarks:
        module = read(content, options)
        signature = select_entry(module, options.entry)
        with module.context, ir.Location.unknown():
            labelled = origins.label(module, content.cleaned)
        special = Specialization.of(signature, options)
        unit = Unit.of(module, signature, special, machine)
        survey, stopwatch = Survey(labelled), Stopwatch()
        steps = options.steps()
        unit.run(_watched(steps, survey, stopwatch if profile else None), pipeline is None)
        apart = decisions.among(remarks)
        notes = tuple(
            Note(topic, labelled[number].op, is_fused, words)
            for topic, place, is_fused, words in decisions.notes_among(remarks)
            for number in sorted(origins.ids_in(place))[-1:]
        )
        if profile:
            program, _ = unit.link(options.libraries).initialize(special.bound, machine.threads)
    if not len(cut(steps, ["emit_microkernels"])[1]):
        survey.kernels = [replace(kernel, vectorized=False) for kernel in survey.kernels]
    limits = None
    if profile:
        executable = Executable(program, machine.threads, content.path)
        arguments = special.samples(unit.signature) if inputs is None else inputs
        times = zip(survey.kernels, stopwatch.measure(lambda: executable(*arguments)), strict=True)
        survey.kernels = [replace(kernel, seconds=seconds) for kernel, seconds in times]
        limits = measure_limits(machine)
    return Report(
        Facts(
            str(unit.signature),
            machine.threads,
            with_versions(survey.kernels),
            tuple(find_unfused(apart, labelled, with_versions(survey.kernels))),
            tuple(survey.unvectorized),
            tuple(survey.precomputed),
            limits,
            notes,
        )
    )


def _watched(pipeline: Pipeline, survey: Survey, stopwatch: Stopwatch | None) -> Pipeline:
    """`pipeline` with steps that read its decisions. Without a stopwatch it ends at the last."""
    fusing, lowering = cut(pipeline, ("outline", "generate_leaves", "lower"))
    scheduling, tiling = cut(fusing, ("tile_and_fuse", "bufferize"))
    planning, emitting = cut(lowering, ("emit_microkernels", "lower"))
    return Pipeline(
        [
            *(*scheduling, survey.read_schedule, *tiling, require_buffers, survey.read_kernels),
            *([stopwatch.time_kernels] if stopwatch else []),
            *(*planning, survey.read_plans),
            *(emitting if stopwatch else []),
        ]
    )
