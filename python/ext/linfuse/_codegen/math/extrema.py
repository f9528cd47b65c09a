"""`maximumf` and `minimumf`. Upstream's expansion takes -0.0 and 0.0 for equal."""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops

_BEATS = {"arith.maximumf": arith.CmpFPredicate.OGT, "arith.minimumf": arith.CmpFPredicate.OLT}


def extremum(op: ir.Operation) -> ir.Value | None:
    """Against a constant other than zero upstream is right, and takes one instruction."""
    splat = ops.producer(op.operands[1], "vector.broadcast")
    is_left = ops.number(splat.operands[0] if splat else op.operands[1])
    return None if is_left else _extremum(op.name, *op.operands)


def _extremum(name: str, x: ir.Value, y: ir.Value) -> ir.Value:
    """x86's instruction gives its second operand for a NaN or two zeros, so try it both ways.

    The union of their bits keeps a NaN, and the sign of a negative zero.
    """
    width = emit.element_type(x.type).width
    bits = emit.with_element(x.type, emit.integer_type(width))
    one, other = (
        arith.bitcast(bits, arith.select(arith.cmpf(_BEATS[name], a, b), a, b))
        for a, b in ((x, y), (y, x))
    )
    result = arith.ori(one, other)
    if name == "arith.maximumf":
        magnitude = arith.andi(result, emit.constant(bits, 2 ** (width - 1) - 1))
        result = arith.ori(magnitude, arith.andi(one, other))
    return arith.bitcast(x.type, result)
