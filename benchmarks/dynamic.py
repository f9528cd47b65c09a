"""Time each model's export with dynamic sizes beside its static one, on the same inputs.

The folder is one that export_models.py wrote.
"""

import argparse
import statistics
import time
from pathlib import Path

import linfuse
import numpy as np


def race(static: Path, dynamic: Path, threads: int | None, rounds: int, is_hinted: bool) -> float:
    stored = np.load(static.with_suffix(".npz"))
    arguments = [stored[name] for name in sorted(stored) if name.startswith("arg")]
    executables, compiles = [], []
    for source, example in ((static, None), (dynamic, arguments if is_hinted else None)):
        start = time.perf_counter()
        executables.append(linfuse.compile(source, threads=threads, example=example, cache=False))
        compiles.append(time.perf_counter() - start)
        found = executables[-1](*arguments)
        np.testing.assert_allclose(found, stored["res0"], rtol=0, atol=float(stored["atol"]))

    def seconds(executable: linfuse.Executable) -> float:
        start = time.perf_counter()
        executable(*arguments)
        return time.perf_counter() - start

    # They take turns, as the speed of a shared host drifts.
    times = [[seconds(executable) for executable in executables] for _ in range(rounds)]
    first, second = (statistics.median(own) * 1e3 for own in zip(*times, strict=True))
    ratio = statistics.median(second / first for first, second in times)
    print(
        f"{static.stem}: static {first:.1f} ms, dynamic {second:.1f} ms, ratio {ratio:.2f}; "
        f"they compile in {compiles[0]:.1f} s and {compiles[1]:.1f} s"
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--example", action="store_true", help="give the inputs as a hint")
    options = parser.parse_args()
    ratios = []
    for dynamic in sorted(options.folder.glob("*_dynamic.mlir")):
        static = dynamic.with_name(dynamic.name.replace("_dynamic", ""))
        ratios.append(race(static, dynamic, options.threads, options.rounds, options.example))
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
