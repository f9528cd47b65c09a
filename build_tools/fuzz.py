#!/usr/bin/env python3
"""Check many generated programs, on every core.

    programs   against NumPy
    dynamic    the same, for generics whose sizes are all but unknown
    columns    the same, for arrays of many short rows
    reference  the same, with the pipeline that `linfuse run --check` trusts
    buffers    programs that `linfuse-fuse-buffers` has work in, against that pipeline

A failure prints its seed and the shortest length at which it fails. `--show` prints that program.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test" / "python"))

from support import buffer_programs, differential, generator
from support.generator.columns import ProgramOfColumns

KINDS = {
    "programs": (generator.Program, differential.check_program),
    "dynamic": (
        differential.dynamic_program,
        partial(differential.check_program, make=differential.dynamic_program),
    ),
    "columns": (ProgramOfColumns, partial(differential.check_program, make=ProgramOfColumns)),
    "reference": (generator.Program, differential.check_reference),
    "buffers": (buffer_programs.Program, differential.check_buffer_program),
}
LENGTHS = (1, 1, 2, 2, 2, 3, 3, 5)
MOST_SECONDS = 120
# A new process for each program would take half as long again.
BATCH = 250
FORK = multiprocessing.get_context("fork")


def check_each(kind: str, programs: Sequence[tuple[int, int]], pipe: Connection, log: int) -> None:
    os.dup2(log, 2)
    for program in programs:
        signal.alarm(MOST_SECONDS)
        try:
            KINDS[kind][1](*program)
            pipe.send("")
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            pipe.send(f"{place.name}: {' '.join(str(error).splitlines()[:2])}")


def complaints(kind: str, programs: Sequence[tuple[int, int]]) -> Iterator[str]:
    """What is wrong with each program, if anything. A crash costs only the process that had it."""
    while programs:
        receiver, sender = FORK.Pipe(duplex=False)
        with tempfile.TemporaryFile() as log, receiver:
            with sender:
                child = FORK.Process(target=check_each, args=(kind, programs, sender, log.fileno()))
                child.start()
            try:
                while programs:
                    programs = programs[1:]
                    yield receiver.recv()
            except EOFError:
                child.join()
                log.seek(0)
                last = log.read().decode(errors="replace").splitlines()[-1:]
                yield f"exit status {child.exitcode}: {''.join(last)[-250:]}"
            child.join()


def failures(kind: str, seeds: range) -> list[str]:
    programs = [(seed, LENGTHS[seed % len(LENGTHS)]) for seed in seeds]
    found = []
    for (seed, length), complaint in zip(programs, list(complaints(kind, programs)), strict=True):
        if complaint:
            shorter = [(seed, n) for n in range(1, length)]
            tried = enumerate([*complaints(kind, shorter), complaint], start=1)
            found.append(
                next(f"seed {seed}, length {n}: {what[:300]}" for n, what in tried if what)
            )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--show", type=int, nargs=2, metavar=("SEED", "LENGTH"))
    options = parser.parse_args()
    if options.show:
        print(KINDS[options.kind][0](*options.show).text)
        return
    differential.check_buffer_program(0, 1)  # Every child then starts with MLIR warmed up.
    seeds = range(options.first, options.first + options.count)
    batches = [seeds[first : first + BATCH] for first in range(0, len(seeds), BATCH)]
    done = failed = 0
    with ProcessPoolExecutor(options.jobs, FORK) as pool:
        for batch, found in zip(
            batches, pool.map(partial(failures, options.kind), batches), strict=True
        ):
            done, failed = done + len(batch), failed + len(found)
            print(*found, f"{done} programs, {failed} failed", sep="\n", flush=True)
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
