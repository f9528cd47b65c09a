"""`maximumf` and `minimumf`. Upstream's expansion takes -0.0 and 0.0 for equal."""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops

_BEATS = {"arith.maximumf": arith.CmpFPredicate.OGT, "arith.minimumf": arith.CmpFPredicate.OLT}


def extremum(op: ir.Operation) -> ir.Value | None:
    """Against a constant other than zero upstream is right, and takes one instruction."""
    splat = ops.producer(op.operands[1], "vector.broadcast")
    is_left = ops.number(splat.operands[0] if splat else op.operands[1])
    if is_left:
        return None
    is_wide = emit.element_type(op.result.type).width >= 32
    carried = _carry_negated(op) if is_wide and op.name == "arith.maximumf" else None
    return carried or _extremum(op.name, *op.operands)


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


def _carry_negated(maximum: ir.Operation) -> ir.Value | None:
    """If a loop only takes the maximum so far, have it carry the negation, which is a minimum."""
    loop, uses = maximum.parent, list(maximum.result.uses)
    if loop.name != "scf.for" or [use.owner.name for use in uses] != ["scf.yield"]:
        return None
    number = uses[0].operand_number
    total = maximum.block.arguments[1 + number]
    if uses[0].owner.parent != loop or [use.owner for use in total.uses] != [maximum]:
        return None
    (term,) = (value for value in maximum.operands if value != total)
    with ir.InsertionPoint(loop):
        loop.operands[3 + number] = arith.negf(loop.operands[3 + number])
    with ir.InsertionPoint.after(loop):
        found = arith.negf(loop.results[number])
    loop.results[number].replace_all_uses_except(found, found.owner.operation)
    return _extremum("arith.minimumf", total, arith.negf(term))
