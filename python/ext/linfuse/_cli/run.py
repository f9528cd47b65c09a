"""`linfuse run`."""

import argparse
import functools
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from linfuse._cli import files
from linfuse._cli.progress import showing_progress
from linfuse._driver.compile import compile
from linfuse._errors import ArgumentError, Error, ExecutionError
from linfuse._report.phrases import duration, plural
from linfuse._runtime.arguments import convert
from linfuse._runtime.compare import Outputs, difference, trials
from linfuse._runtime.executable import Executable
from linfuse._runtime.outputs import call_on_copies, output_names
from linfuse._runtime.samples import DYNAMIC_SIZE, sample_arguments
from linfuse._stages.reference import reference_pipeline

SUMMARY = "run a program, and print a summary of each result and the time"

_TIMING_SECONDS = 0.2
_MOST_TIMED_CALLS = 100
_TUNING_SECONDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="save the results: .npy for one, or .npz"
    )
    parser.add_argument(
        "--check", action="store_true", help="compare with scalar loops, and fail if they differ"
    )
    parser.add_argument(
        "--tune",
        type=float,
        nargs="?",
        const=_TUNING_SECONDS,
        metavar="SECONDS",
        help=f"time other plans on the inputs, for {_TUNING_SECONDS} s by default",
    )
    parser.add_argument("--no-cache", action="store_true", help="do not use the disk cache")


def execute(options: argparse.Namespace) -> int:
    if options.output and options.output.suffix not in (".npy", ".npz"):
        raise ArgumentError(f"the name of the output has to end in .npy or .npz: {options.output}")
    given = files.read_arrays(options.inputs)
    start = time.perf_counter()
    source = files.rereadable(options.file)
    compiled = functools.partial(
        compile,
        source,
        options.entry,
        options.threads,
        target=options.target,
        flush_subnormals=options.flush_subnormals,
        libraries=options.library,
    )
    with showing_progress():
        executable = compiled(cache=not options.no_cache)
    can_repeat = not (executable.signature.has_side_effects or options.library)
    compile_seconds = time.perf_counter() - start
    count = len(output_names(executable.signature))
    if options.output and options.output.suffix == ".npy" and count != 1:
        raise ArgumentError(f"the program has {count} outputs, so save them to an .npz file")

    arguments = given or sample_arguments(executable.signature)
    try:
        if options.tune is not None:
            if can_repeat:  # So that wrong inputs are refused before the time is spent.
                call_on_copies(executable, arguments)
            executable = compiled(example=arguments, tune=options.tune, cache=not options.no_cache)
        outputs, seconds = call_on_copies(executable, arguments)
    except ExecutionError as fault:
        if given or not arguments:
            raise
        raise ExecutionError(
            f"{fault}\nThe inputs were random, with {DYNAMIC_SIZE} for each dynamic size; pass "
            "your own as .npy files"
        ) from None
    for name, array in outputs.items():
        print(f"{name}: {_summary(array)}")
    more = min(int(_TIMING_SECONDS / seconds), _MOST_TIMED_CALLS) if can_repeat else 0
    times = [call_on_copies(executable, arguments)[1] for _ in range(more)] or [seconds]
    timing = f"{duration(statistics.median(times))} on {plural(executable.threads, 'thread')}"
    print(
        f"compiled in {duration(compile_seconds)}; a call takes {timing} (median of {len(times)})"
    )

    if options.check:
        with showing_progress():
            plain = compiled(pipeline=reference_pipeline())
        _check(outputs, plain, arguments, can_repeat)
        print("the results agree with scalar loops")
    if options.output:
        outputs = {name: files.savable(array) for name, array in outputs.items()}
        with files.replacing(options.output) as file:
            if options.output.suffix == ".npy":
                np.save(file, next(iter(outputs.values())))
            else:
                np.savez(file, **outputs)  # type: ignore[arg-type]
    return 0


def _check(outputs: Outputs, plain: Executable, arguments: list[Any], can_repeat: bool) -> None:
    @functools.cache
    def tried() -> list[Outputs]:
        slots = plain.signature.parameters
        arrays = [convert(value, slot, "") for value, slot in zip(arguments, slots, strict=True)]
        return list(trials(lambda shaken: call_on_copies(plain, shaken)[0], arrays))

    def tried_for(name: str) -> list[np.ndarray]:
        return [trial[name] for trial in tried()]

    for name, expected in call_on_copies(plain, arguments)[0].items():
        shaken = functools.partial(tried_for, name) if can_repeat else None
        if found := difference(outputs[name], expected, shaken):
            raise Error(f"{name} is not what scalar loops give: {found}")


def _summary(array: np.ndarray) -> str:
    head = f"{array.dtype}[{', '.join(map(str, array.shape))}]"
    if array.size <= 1:
        return f"{head} = {array.item()}" if array.size else head
    is_complex = array.dtype.kind == "c"
    values = np.abs(array) if is_complex else array
    is_finite = np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]
    parts = []
    if finite.size:
        least, mean, most = float(finite.min()), finite.mean(dtype=np.float64), float(finite.max())
        of = "of the magnitudes " if is_complex else ""
        parts.append(f"{of}min {least:.6g}, mean {mean:.6g}, max {most:.6g}")
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size} not finite")
    return f"{head}, {', '.join(parts)}"
