"""Race linfuse against XLA on JAX programs and their gradients.

Both take the weights as arguments, and they take turns, round by round. A ratio is linfuse's time
over XLA's.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import jax
import linfuse
import numpy as np
import programs

sys.path.append(str(Path(__file__).parents[1]))
from timing import by_turns

# Of the largest value. A ReLU whose input rounds to the other side of 0 moves a gradient this much.
TOLERANCE = 2e-3


def race(name: str, rounds: int) -> float:
    function, *arguments = (programs.MAIN | programs.OTHERS)[name]()
    lowered = jax.jit(function).lower(*arguments)
    start = time.perf_counter()
    ours = linfuse.compile(lowered.as_text(), cache=False)
    middle = time.perf_counter()
    theirs = lowered.compile()
    compiles = f"{middle - start:9.1f} {time.perf_counter() - middle:9.1f}"

    flat, placed = jax.tree.leaves(arguments), jax.device_put(arguments)
    pairs = zip(*map(jax.tree.leaves, (ours(*flat), theirs(*placed))), strict=True)
    error = np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])
    if not error <= TOLERANCE:
        raise SystemExit(f"{name}: linfuse is wrong by {error:.1e}")
    calls = lambda: ours(*flat), lambda: jax.block_until_ready(theirs(*placed))
    seconds = by_turns(calls, rounds, seconds=0.2, pause=0.05)
    ratio = seconds[0] / seconds[1]
    figures = f"{1e3 * seconds[0]:9.2f} {1e3 * seconds[1]:9.2f} {ratio:6.2f}"
    print(f"{name:24} {figures} {compiles} {error:8.1e}", flush=True)
    return ratio


def main() -> None:
    names = [*programs.MAIN, *programs.OTHERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(names)}; by default the first six")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"there is no program {unknown.pop()}")
    print(f"{'':24} {'a call, ms':>19} {'':6} {'compiling, s':>19}")
    engines = f"{'linfuse':>9} {'XLA':>9}"
    print(f"{'program':24} {engines} {'ratio':>6} {engines} {'error':>8}")
    ratios = [race(name, arguments.rounds) for name in arguments.names or programs.MAIN]
    print(f"linfuse's geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
