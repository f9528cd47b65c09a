#!/usr/bin/env python3
"""Export programs with stored results, and call each from C with two threads."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test" / "python"))

import linfuse
from support.cases import CASES, check
from support.exports import MACHINES, CalledFromC, Machine


def passes(source: Path, machine: Machine) -> bool:
    with TemporaryDirectory() as folder:
        try:
            check(CalledFromC(source, Path(folder), machine), source)
        except (AssertionError, linfuse.Error) as error:
            print(f"{source.stem}: {error}", flush=True)
            return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="*", help=".mlir files, or folders of them")
    parser.add_argument("--machine", choices=MACHINES, action="append", help="by default, all")
    options = parser.parse_args()
    paths = options.paths or CASES
    sources = [f for path in paths for f in sorted(path.rglob("*.mlir")) or [path]]
    failures = 0
    for name in options.machine or MACHINES:
        passed = sum(passes(source, MACHINES[name]) for source in sources)
        print(f"{name}: {passed} passed, {len(sources) - passed} failed", flush=True)
        failures += len(sources) - passed
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
