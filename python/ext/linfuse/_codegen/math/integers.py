"""`math.ipowi` for all lanes at once. Upstream calls a function for each."""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit

_Is = arith.CmpIPredicate


def ipowi(base: ir.Value, exponent: ir.Value) -> ir.Value:
    """By repeated squaring, for as many bits as the largest exponent has."""
    of = base.type
    zero, one = emit.constant(of, 0), emit.constant(of, 1)
    # A negative power is a fraction, and so zero, unless the base is 1 or -1.
    is_negative = arith.cmpi(_Is.slt, exponent, zero)
    is_unit = arith.cmpi(_Is.eq, emit.apply("math.absi", base), one)
    first = arith.select(is_negative, arith.extui(of, is_unit), one)
    exponent = arith.select(is_negative, arith.andi(exponent, one), exponent)

    def step(_: ir.Value, carried: emit.Values) -> emit.Values:
        power, square, rest = carried
        is_odd = arith.cmpi(_Is.ne, arith.andi(rest, one), zero)
        power = arith.muli(power, arith.select(is_odd, square, one))
        return [power, arith.muli(square, square), arith.shrui(rest, one)]

    union = ir.Attribute.parse("#vector.kind<or>")
    bits = emit.op("vector.reduction", of.element_type, exponent, kind=union)
    unused = arith.index_castui(emit.index_type(), emit.apply("math.ctlz", bits))
    bounds = unused, emit.index(of.element_type.width), emit.index(1)
    return emit.loop(*bounds, [first, base, exponent], step)[0]
