"""The step that expands those ops of `arith` that upstream would lower wrongly or slowly."""

from collections.abc import Callable
from functools import partial

from mlir import ir

from linfuse._codegen.math import conversions, extrema, long_integers
from linfuse._ir import ops
from linfuse._target.target import Target


def expand_arithmetic(module: ir.Module) -> None:
    target = Target.of(module)
    converts_f16 = target.has("f16c") or target.has("neon")
    rules: dict[str, Callable[[ir.Operation], ir.Value | None]] = {
        "arith.extf": partial(conversions.extend, converts_f16=converts_f16),
        "arith.truncf": partial(conversions.truncate, converts_f16=converts_f16),
        **dict.fromkeys(("arith.maximumf", "arith.minimumf"), extrema.extremum),
    }
    if target.has("avx") and not target.has("avx512dq"):
        rules |= dict.fromkeys(("arith.fptosi", "arith.sitofp"), long_integers.convert)
    # Last first, so that a rule sees the op's operands as they were.
    for op in reversed(ops.find(module.operation, rules)):
        with ir.InsertionPoint(op), op.location:
            if (expanded := rules[op.name](op)) is not None:
                ops.replace(op, expanded)
