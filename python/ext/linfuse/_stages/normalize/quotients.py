"""Divides a row of exponentials by one number, as in a softmax, with a multiplication.

The reciprocal's rounding moves each dividend by at most a unit in the last place. These ops are
allowed four and take two, so the result is still a correctly rounded quotient of a value that they
may give. Any other dividend is exact, and keeps its division.
"""

from math import ldexp

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic

_INEXACT = ("math.exp", "math.exp2")
_LEAST_EXPONENTS = {"f32": -126, "f64": -1022}  # Of a normal number.
_RESCALING = 64  # The exponent that makes a normal number of any divisor, and of its reciprocal.


def multiply_by_reciprocals(module: ir.Module) -> None:
    for op in ops.find(module.operation, ["arith.divf"]):
        if str(op.result.type) in _LEAST_EXPONENTS and (generic := Generic.editable(op.parent)):
            dividend, divisor = op.operands
            if _is_inexact(dividend, generic) and _is_same_along_rows(divisor, generic):
                with ir.InsertionPoint(op), op.location:
                    ops.replace(op, _quotient(dividend, divisor))


def _is_inexact(value: ir.Value, generic: Generic) -> bool:
    """Whether `value` is the result of one of those ops, here or in the generic that stored it."""
    for operand in (each for each in generic.inputs if each.argument == value):
        if made := ops.producer(operand.value, "linalg.generic"):
            writer, number = Generic(made), list(made.results).index(operand.value)
            if writer.inits[number].is_projection and not writer.inits[number].is_read:
                value = writer.terminator.operands[number]
    return ops.producer(value, *_INEXACT) is not None


def _is_same_along_rows(value: ir.Value, generic: Generic) -> bool:
    """Then its reciprocal is computed once for each."""
    row = generic.inits[0].dim_loops[-1:]
    inputs = (each for each in generic.inputs if each.argument == value)
    return bool(row) and not generic.reductions and any(row[0] not in o.loops for o in inputs)


def _quotient(dividend: ir.Value, divisor: ir.Value) -> ir.Value:
    """Scaling the dividend overflows or underflows only where the quotient does."""
    least, size = _LEAST_EXPONENTS[str(divisor.type)], emit.apply("math.absf", divisor)

    def power(exponent: int) -> ir.Value:
        return emit.constant(divisor.type, ldexp(1, exponent))

    is_tiny = arith.cmpf(arith.CmpFPredicate.OLT, size, power(least))
    is_huge = arith.cmpf(arith.CmpFPredicate.OGT, size, power(-least))
    scale = arith.select(is_huge, power(-_RESCALING), power(0))
    scale = arith.select(is_tiny, power(_RESCALING), scale)
    reciprocal = arith.divf(power(0), arith.mulf(divisor, scale))
    return arith.mulf(arith.mulf(dividend, scale), reciprocal)
