#!/usr/bin/env python3
"""Print the largest error of each math function in ULP, and fail if one is above 4."""

import argparse
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test" / "python"))

import linfuse
from support.exports import MACHINES, CalledFromC
from support.ulp import FUNCTIONS, worst_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FUNCTIONS), metavar="FUNCTION")
    parser.add_argument("--machine", choices=MACHINES, help="run exports for it, and not the JIT")
    parser.add_argument("--count", type=int, default=400_000, help="of arguments")
    options = parser.parse_args()
    worst = 0.0
    print(f"{'':8}{'f32':>6}{'f64':>6}")
    with TemporaryDirectory() as folder:
        machine = MACHINES.get(options.machine)
        export = partial(CalledFromC, folder=Path(folder), machine=machine)
        build = export if machine else linfuse.compile
        for name in options.names:
            errors = [worst_error(name, of, options.count, build)[0] for of in ("f32", "f64")]
            print(f"{name:8}{errors[0]:6.1f}{errors[1]:6.1f}", flush=True)
            worst = max(worst, *errors)
    sys.exit(worst > 4)


if __name__ == "__main__":
    main()
