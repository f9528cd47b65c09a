"""`linfuse.explain`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from mlir import ir

from linfuse._driver.build import build
from linfuse._driver.compile import Libraries, check_options
from linfuse._driver.entry import select_entry
from linfuse._driver.source import Content, Source, parse
from linfuse._errors import ArgumentError, naming
from linfuse._report import origins, page, text
from linfuse._report.kernels import Survey
from linfuse._report.profile import Stopwatch, measure_limits
from linfuse._report.reasons import find_unfused
from linfuse._report.records import Facts, Kernel, Unfused, Unvectorized
from linfuse._runtime.executable import Executable
from linfuse._runtime.samples import sample_arguments
from linfuse._stages import decisions
from linfuse._stages.pipeline import default_pipeline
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
    libraries: Libraries = (),
    profile: bool = False,
    inputs: Sequence[Any] | None = None,
) -> Report:
    """Say what `compile` fuses, what it does not, and why.

    Args:
        source, entry, threads, libraries: As for `compile`.
        profile: Whether to run the program, to time each kernel beside this machine's limits.
        inputs: The arguments to profile it on. By default, seeded random ones.
    """
    target, paths = check_options(entry, threads, libraries)
    if inputs is not None and not profile:
        raise ArgumentError("explain takes inputs only with profile=True, or --profile")
    content = Content.of(source)
    with naming(content.path):
        module = parse(content)
        signature = select_entry(module, entry)
        with module.context, ir.Location.unknown():
            labelled = origins.label(module, content.cleaned)
        decisions.start_recording(module)
        survey, stopwatch, apart = Survey(labelled), Stopwatch(), []
        pipeline = default_pipeline().insert_before("tile_and_fuse", survey.read_schedule)
        readers = [survey.read_kernels, lambda done: apart.extend(decisions.recorded(done))]
        limits = None
        if profile:
            pipeline = pipeline.insert_after("bufferize", *readers, stopwatch.time_kernels)
            program = build(module, signature, pipeline, target, paths)
            executable = Executable(program, target.threads)
            arguments = sample_arguments(signature) if inputs is None else inputs
            times = stopwatch.measure(lambda: executable(*arguments))
            timed = zip(survey.kernels, times, strict=True)
            survey.kernels = [replace(kernel, seconds=seconds) for kernel, seconds in timed]
            limits = measure_limits(target)
        else:
            target.attach(module)
            stages = list(pipeline)[: pipeline.names.index("bufferize") + 1]
            Pipeline([*stages, *readers]).run(module, verify=False)
    return Report(
        Facts(
            str(signature),
            target.threads,
            tuple(survey.kernels),
            tuple(find_unfused(apart, labelled, survey.kernels)),
            tuple(survey.unvectorized),
            tuple(survey.precomputed),
            limits,
        )
    )
