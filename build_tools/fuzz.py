#!/usr/bin/env python3
"""Check many generated programs against plain loops, on every core.

A failure prints its seed and the shortest length at which it fails. `--show` prints that program.
"""

import argparse
import os
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test" / "python"))

from support import buffer_programs, differential, tensor_programs

KINDS = {
    "tensor": (tensor_programs.Program, differential.check_tensor_program),
    "buffer": (buffer_programs.Program, differential.check_buffer_program),
}
MOST_SECONDS = 120
PASSED, FUSED, FAILED = 0, 10, 11


def start(kind: str, seed: int, length: int, is_quiet: bool) -> int:
    """Check one program in a process of its own, so that a crash fails only that one."""
    if process := os.fork():
        return process
    signal.alarm(MOST_SECONDS)
    if is_quiet:
        os.close(2)
    try:
        os._exit(FUSED if KINDS[kind][1](seed, length) else PASSED)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = " ".join(str(error).splitlines()[:2])[:300]
        os.write(2, f"  {place.name}:{place.lineno}: {message}\n".encode())
    finally:
        os._exit(FAILED)


def outcomes(kind: str, seeds: range, jobs: int) -> Iterator[tuple[int, int]]:
    running: dict[int, int] = {}
    for seed in [*seeds, *[None] * jobs]:
        if running and (len(running) == jobs or seed is None):
            process, status = os.wait()
            yield running.pop(process), os.waitstatus_to_exitcode(status)
        if seed is not None:
            running[start(kind, seed, length_of(seed), is_quiet=True)] = seed


def length_of(seed: int) -> int:
    return 1 + seed % 6


def report(kind: str, seed: int) -> None:
    for length in range(1, length_of(seed) + 1):
        _, status = os.waitpid(start(kind, seed, length, is_quiet=False), 0)
        if (code := os.waitstatus_to_exitcode(status)) not in (PASSED, FUSED):
            break
    print(
        f"seed {seed}, length {length}: {f'signal {-code}' if code < 0 else 'failed'}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--show", type=int, nargs=2, metavar=("SEED", "LENGTH"))
    options = parser.parse_args()
    if options.show:
        print(KINDS[options.kind][0](*options.show).text)
        return
    KINDS[options.kind][1](0, 1)  # Every child then starts with MLIR warmed up.
    counts: Counter[int] = Counter()
    seeds = range(options.first, options.first + options.count)
    for seed, code in outcomes(options.kind, seeds, options.jobs):
        counts[code if code in (PASSED, FUSED) else FAILED] += 1
        if code not in (PASSED, FUSED):
            report(options.kind, seed)
        if counts.total() % 1000 == 0 or counts.total() == len(seeds):
            fused = f", {counts[FUSED]} fused" if options.kind == "buffer" else ""
            print(f"{counts.total()} programs{fused}, {counts[FAILED]} failed", flush=True)
    sys.exit(counts[FAILED] > 0)


if __name__ == "__main__":
    main()
