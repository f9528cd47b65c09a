#!/usr/bin/env python3
"""Check many generated programs against scalar loops, on every core.

A failure prints its seed and the shortest length at which it fails. `--show` prints that program.
"""

import argparse
import os
import signal
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test" / "python"))

from support import buffer_programs, differential, tensor_programs

KINDS = {
    "tensor": (tensor_programs.Program, differential.check_tensor_program),
    "buffer": (buffer_programs.Program, differential.check_buffer_program),
}
MOST_SECONDS = 120
# A new process for each program would take half as long again.
BATCH = 25
FAILED = 255


def length_of(seed: int) -> int:
    return 1 + seed % 6


def start(kind: str, programs: Iterable[tuple[int, int]], is_quiet: bool) -> int:
    """Check programs in a process that a crash may end. It exits with the number that fused."""
    if process := os.fork():
        return process
    if is_quiet:
        os.close(2)
    try:
        fused = 0
        for seed, length in programs:
            signal.alarm(MOST_SECONDS)
            fused += bool(KINDS[kind][1](seed, length))
        os._exit(fused)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = " ".join(str(error).splitlines()[:2])[:300]
        os.write(2, f"  {place.name}:{place.lineno}: {message}\n".encode())
    finally:
        os._exit(FAILED)


def outcomes(kind: str, seeds: range, jobs: int) -> Iterator[tuple[range, int]]:
    running: dict[int, range] = {}
    batches = [seeds[first : first + BATCH] for first in range(0, len(seeds), BATCH)]
    for batch in [*batches, *[None] * jobs]:
        if running and (len(running) == jobs or batch is None):
            process, status = os.wait()
            yield running.pop(process), os.waitstatus_to_exitcode(status)
        if batch is not None:
            running[start(kind, [(seed, length_of(seed)) for seed in batch], True)] = batch


def run_alone(kind: str, seed: int, length: int, is_quiet: bool) -> int:
    _, status = os.waitpid(start(kind, [(seed, length)], is_quiet), 0)
    return os.waitstatus_to_exitcode(status)


def has_failed(code: int) -> bool:
    return code < 0 or code == FAILED


def report(kind: str, batch: range) -> int:
    """Print the failures in a batch that failed, and return how many there are."""
    failed = [seed for seed in batch if has_failed(run_alone(kind, seed, length_of(seed), True))]
    for seed in failed:
        for length in range(1, length_of(seed) + 1):
            if has_failed(code := run_alone(kind, seed, length, False)):
                break
        how = f"signal {-code}" if code < 0 else "failed"
        print(f"seed {seed}, length {length}: {how}", flush=True)
    if not failed:
        print(f"seeds {batch[0]} to {batch[-1]} failed together, but none fails alone", flush=True)
    return len(failed) or 1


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
    done = fused = failed = 0
    seeds = range(options.first, options.first + options.count)
    for batch, code in outcomes(options.kind, seeds, options.jobs):
        done += len(batch)
        if has_failed(code):
            failed += report(options.kind, batch)
        else:
            fused += code
        if done % 1000 == 0 or done == len(seeds):
            share = f", {fused} fused" if options.kind == "buffer" else ""
            print(f"{done} programs{share}, {failed} failed", flush=True)
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
