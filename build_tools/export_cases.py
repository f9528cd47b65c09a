#!/usr/bin/env python3
"""Export programs whose results are known, and call each from C with two threads."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "test" / "python"))

import linfuse
from linfuse._target.target import Target
from support import cases, differential
from support.exports import MACHINES, CalledFromC, Machine

FORMS = 3  # Of a generated program.


def check(case: Path | int, machine: Machine, folder: Path) -> None:
    """A case is a stored program, or the seed of a generated one."""

    def build(text: str, seed: int, **options: Any) -> CalledFromC:
        some = differential.some_target(seed)
        caches = {name: getattr(some, name) for name in ("l1_bytes", "l2_bytes", "l3_bytes")}
        target = replace(Target.named(machine.target, 2), **caches)
        return CalledFromC(text, folder, replace(machine, target=target), **options)

    if isinstance(case, Path):
        cases.check(CalledFromC(case, folder, machine), case)
    else:
        differential.check_program(case, FORMS, build=build)


def passes(case: Path | int, machine: Machine) -> bool:
    with TemporaryDirectory() as folder:
        try:
            check(case, machine, Path(folder))
        except (AssertionError, linfuse.Error) as error:
            print(f"{case}: {error}", flush=True)
            return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="*", help=".mlir files, or folders of them")
    parser.add_argument("--seeds", type=int, nargs=2, metavar=("FROM", "TO"), help="generate them")
    parser.add_argument("--machine", choices=MACHINES, action="append", help="by default, all")
    options = parser.parse_args()
    stored = [f for p in options.paths or cases.CASES for f in sorted(p.rglob("*.mlir")) or [p]]
    chosen, failures = range(*options.seeds) if options.seeds else stored, 0
    for name in options.machine or MACHINES:
        passed = sum(passes(case, MACHINES[name]) for case in chosen)
        print(f"{name}: {passed} passed, {len(chosen) - passed} failed", flush=True)
        failures += len(chosen) - passed
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
