"""TOSA's `apply_scale` in lanes of 32 bits, where upstream's lowering takes 64.

It is `(value * multiplier + half) >> shift`. With a shift above 32, as the sum of a convolution
has, only the high word of the product counts, and the carry of a double rounding into that.
"""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops

_SHIFTS = set(range(33, 63))


def apply_scale(op: ir.Operation) -> ir.Value | None:
    value, multiplier, shift = op.operands
    word, double = emit.integer_type(32), emit.integer_type(64)
    shifts = _values_of(shift)
    if not (value.type == multiplier.type == word and shifts and shifts <= _SHIFTS):
        return None

    def number(n: int) -> ir.Value:
        return emit.constant(word, n)

    product = arith.muli(arith.extsi(double, value), arith.extsi(double, multiplier))
    high = arith.trunci(word, arith.shrui(product, emit.constant(double, 32)))
    if "DOUBLE_ROUND" in str(op.attributes["rounding_mode"]):  # It adds 2^30 with the value's sign.
        quarters = arith.shrui(arith.muli(value, multiplier), number(30))
        sign = arith.ori(arith.shrsi(value, number(31)), number(1))
        high = arith.addi(high, arith.shrsi(arith.addi(quarters, sign), number(2)))
    halves = arith.shrsi(high, arith.subi(arith.extui(word, shift), number(33)))
    return arith.shrsi(arith.addi(halves, number(1)), number(1))


def _values_of(scalar: ir.Value) -> set[int]:
    """Those of a constant, or of the constant that a generic reads. It is empty for any other."""
    if (number := ops.integer(scalar)) is not None:
        return {number}
    if not isinstance(block := scalar.owner, ir.Block) or block.owner.name != "linalg.generic":
        return set()
    constant = ops.producer(block.owner.operands[scalar.arg_number], "arith.constant")
    literal = constant and ops.literal(constant)
    return set(literal) if isinstance(literal, ir.DenseIntElementsAttr) else set()
