"""Cheaper forms of scalar ops that have a constant operand."""

import math

from mlir import ir
from mlir.dialects import arith

from linfuse import match, rewrite
from linfuse._ir import emit, ops

# Each product adds up to one unit in the last place, and math functions are allowed four.
_MAX_EXPONENT = 4
# The least exponent of a normal number. Its negation is in range too.
_MIN_NORMAL_EXPONENT = {"f16": -14, "bf16": -126, "f32": -126, "f64": -1022}


def simplify_arithmetic(module: ir.Module) -> None:
    rewrite.sweep(module, [_simplify, _narrow_comparison])


@rewrite.rule(
    match.op_named("math.fpowi", "math.powf", "arith.divf", "arith.cmpf")
    & match.where(lambda op: str(op.operands[0].type) in _MIN_NORMAL_EXPONENT)
)
def _simplify(found: match.Match, _: rewrite.Rewriter) -> ir.Value | None:
    op = found.op
    constant = ops.number(op.operands[1])
    return None if constant is None else _RULES[op.name](op, op.operands[0], constant)


@rewrite.rule(match.op_named("arith.cmpi"))
def _narrow_comparison(found: match.Match, _: rewrite.Rewriter) -> ir.Value | None:
    """Compare an extended integer in its own type, if that holds the bound."""
    op = found.op
    extension, bound = ops.producer(op.operands[0], "arith.extsi"), ops.integer(op.operands[1])
    if extension is None or bound is None:
        return None
    narrow = extension.operands[0]
    if narrow.type.width < 8 or abs(bound) >= 1 << (narrow.type.width - 1):
        return None
    return arith.cmpi(op.attributes["predicate"], narrow, emit.constant(narrow.type, bound))


def _power(op: ir.Operation, base: ir.Value, exponent: float) -> ir.Value | None:
    kind = base.type
    if op.name == "math.fpowi" and op.operands[1].type == emit.integer_type(1):
        return None  # Its `true` is -1.
    if kind.width < 32 and exponent not in (1, 2, -1, 0.5):
        return None  # It would round more than once.
    if 1 <= exponent <= _MAX_EXPONENT and exponent % 1 == 0:
        return _product(base, int(exponent))
    if exponent == -1:
        return arith.divf(emit.constant(kind, 1), base)
    if abs(exponent) != 0.5:
        return None
    # Unlike `sqrt`, `pow` takes -0 to 0 and -inf to inf.
    root = emit.apply("math.absf", emit.apply("math.sqrt", base))
    is_least = arith.cmpf(arith.CmpFPredicate.OEQ, base, emit.constant(kind, -math.inf))
    root = arith.select(is_least, emit.constant(kind, math.inf), root)
    return root if exponent > 0 else arith.divf(emit.constant(kind, 1), root)


def _product(base: ir.Value, count: int) -> ir.Value:
    if count == 1:
        return base
    half = _product(base, count // 2)
    square = arith.mulf(half, half)
    return arith.mulf(square, base) if count % 2 else square


def _division(op: ir.Operation, dividend: ir.Value, divisor: float) -> ir.Value | None:
    """Multiply by the reciprocal where that is exact."""
    fraction, exponent = math.frexp(divisor)
    if abs(fraction) != 0.5 or abs(exponent - 1) > -_MIN_NORMAL_EXPONENT[str(dividend.type)]:
        return None
    return arith.mulf(dividend, emit.constant(dividend.type, 1 / divisor))


def _comparison(op: ir.Operation, value: ir.Value, bound: float) -> ir.Value | None:
    """Compare an extended value in its own type, if that holds the bound exactly."""
    extension = ops.producer(value, "arith.extf")
    if extension is None or str(extension.operands[0].type) not in _MIN_NORMAL_EXPONENT:
        return None
    narrow = extension.operands[0]
    rounded = ir.FloatAttr.get(narrow.type, bound)
    if rounded.value != bound:
        return None
    return arith.cmpf(op.attributes["predicate"], narrow, arith.constant(narrow.type, rounded))


_RULES = {
    "math.fpowi": _power,
    "math.powf": _power,
    "arith.divf": _division,
    "arith.cmpf": _comparison,
}
