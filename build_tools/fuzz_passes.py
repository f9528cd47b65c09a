#!/usr/bin/env python3
"""Check each pass alone against upstream's plain lowering, on generated programs.

A failure prints its pass, family and seed. `--show` prints that program, for `linfuse opt`.
"""

import argparse
import multiprocessing
import signal
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count, cycle
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test" / "python"))

from mlir import ir
from support import pass_checks
from support.pass_checks import BATCH, FAMILIES, PASSES

MOST_SECONDS = 600
# The families take turns, and the cheap ones more often.
ROUND = ["straight", "buffers", "transfers", "structured", "straight", "transfers"]


def check_apart(family: str, seeds: range, names: list[str]) -> Counter[str] | str:
    """Check in a process that a crash may end. Return what changed, or what went wrong."""
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context, signal.alarm, (MOST_SECONDS,)) as pool:
        try:
            return pool.submit(check_or_explain, family, seeds, names).result()
        except Exception:
            return "crashed"


def check_or_explain(family: str, seeds: range, names: list[str]) -> Counter[str] | str:
    try:
        return pass_checks.check(family, seeds, names)
    except Exception as error:
        return " ".join(str(error).splitlines()[:2])[:300]


def check_batch(family: str, seeds: range, names: list[str]) -> tuple[Counter[str], int]:
    """Narrow a failure down and print it. Return what changed, and the number of failures."""
    outcome = check_apart(family, seeds, names)
    if not isinstance(outcome, str):
        return outcome, 0
    half = len(seeds) // 2
    parts = [(seeds[:half], names), (seeds[half:], names)] if half else []
    if not parts and len(names) > 1 and not isinstance(check_apart(family, seeds, []), str):
        parts = [(seeds, [name]) for name in names]
    found = [check_batch(family, *part) for part in parts]
    if not (failures := sum(count for _, count in found)):
        print(f"{' '.join(names)} {family} {' '.join(map(str, seeds))}: {outcome}", flush=True)
    return sum((changed for changed, _ in found), Counter()), failures or 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passes", nargs="*", metavar="PASS", help="by default all")
    parser.add_argument("--count", type=int, default=5000, help="of programs for each pass")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--family", choices=FAMILIES, help="only this one")
    parser.add_argument("--show", type=int, metavar="SEED", help="needs a pass and a family")
    options = parser.parse_args()
    if unknown := set(options.passes) - set(PASSES):
        parser.error(f"no such pass: {', '.join(unknown)}; there are {', '.join(PASSES)}")
    if (seed := options.show) is not None:
        if len(options.passes) != 1 or not options.family:
            parser.error("--show needs one pass and --family")
        case = options.passes[0], options.family
        with ir.Context():
            print(f"// -p 'builtin.module({pass_checks.pipeline_for(*case, seed)})'")
            print(pass_checks.source_for(*case, {seed: FAMILIES[options.family](seed)}))
        return

    chosen = options.passes or list(PASSES)
    tried, changed, failures = Counter[str](), Counter[str](), 0
    families = [options.family] if options.family else ROUND
    chosen = [name for name in chosen if set(families) & set(PASSES[name])]
    firsts = {family: count(options.first, BATCH) for family in FAMILIES}
    for family in cycle(families):
        if not (left := [name for name in chosen if tried[name] < options.count]):
            break
        if names := [name for name in left if family in PASSES[name]]:
            first = next(firsts[family])
            more, failed = check_batch(family, range(first, first + BATCH), names)
            tried.update(dict.fromkeys(names, BATCH))
            changed, failures = changed + more, failures + failed
            for name in names:
                if tried[name] % 1000 == 0 or tried[name] >= options.count:
                    print(f"{name}: {tried[name]} programs, {changed[name]} changed", flush=True)
    print(f"{failures} failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
