"""Time programs that were tuned, from the default schedule or from a bad one, beside the default.

What the tuner gains on the default is what the cost model misses. Its lines say where.
"""

import argparse
import contextlib
import io
import statistics
import sys
from functools import partial
from pathlib import Path

import linfuse
import numpy as np
from linfuse._runtime.samples import sample_arguments
from mlir import ir
from timing import by_turns


def spoil(module: ir.Module) -> None:
    """Make each kernel one tile, and so one thread's, and run its lanes along the first loop."""

    def visit(op: ir.Operation) -> ir.WalkResult:
        if "linfuse.tile_sizes" in op.attributes:
            op.attributes["linfuse.tile_sizes"] = ir.DenseI64ArrayAttr.get(
                [0] * len(op.attributes["iterator_types"])
            )
        if op.name == "linalg.generic" and len(op.attributes["iterator_types"]) > 1:
            loops = ["parallel" in str(kind) for kind in op.attributes["iterator_types"]]
            if loops[0] and not all(loops):
                op.attributes["linfuse.plan"] = ir.Attribute.parse("{vector_loop = 0}")
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)


def race(path: Path, options: argparse.Namespace) -> float:
    build = partial(linfuse.compile, path, threads=options.threads, cache=False)
    start = linfuse.default_pipeline().insert_after("schedule", spoil) if options.bad else None
    with contextlib.redirect_stderr(io.StringIO()) as log:
        forms = [build(), build(pipeline=start, tune=options.seconds)]
    arguments = sample_arguments(forms[0].signature)
    calls = [partial(form, *arguments) for form in forms]
    if len(forms[0].signature.results) == 1 and not np.allclose(*(c() for c in calls), 1e-3, 1e-4):
        sys.exit(f"the results of {path} differ")
    default, tuned = by_turns(calls, rounds=20, seconds=0.02, pause=0)
    print(f"{path.stem}: {default * 1e3:.2f} ms, tuned {tuned * 1e3:.2f} ms: {tuned / default:.2f}")
    for line in log.getvalue().splitlines()[1:]:
        if ": tried" not in line:
            print(f"    {line.partition(': ')[2].removeprefix(str(path))}", flush=True)
    return tuned / default


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="such as those that `run` exports")
    parser.add_argument("--seconds", type=float, default=8, help="to tune each for")
    parser.add_argument("--bad", action="store_true", help="start from a bad schedule")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    ratios = [race(path, options) for path in options.files]
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
