"""Conversions between vectors of floats and of i64, which x86 has only with AVX-512.

Exporters make every position an i64, and few need more than 32 bits. So these go by way of i32,
and lane by lane only if some lane does not fit.
"""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit


def convert(op: ir.Operation) -> ir.Value | None:
    """For an `arith.fptosi` or an `arith.sitofp`."""
    value, to = op.operands[0], op.result.type
    integers, floats = (to, value.type) if op.name == "arith.fptosi" else (value.type, to)
    if not (isinstance(to, ir.VectorType) and to.rank == 1 and to.shape[0] > 2):
        return None
    if str(integers.element_type) != "i64" or str(floats.element_type) not in ("f32", "f64"):
        return None
    short = emit.with_element(to, emit.integer_type(32))
    if op.name == "arith.fptosi":
        size = emit.apply("math.absf", value)
        is_long = arith.cmpf(arith.CmpFPredicate.OGE, size, emit.constant(floats, 2**31))
        usual = arith.extsi(to, arith.fptosi(short, value))
    else:
        low = arith.trunci(short, value)
        is_long = arith.cmpi(arith.CmpIPredicate.ne, arith.extsi(integers, low), value)
        usual = arith.sitofp(to, low)
    # Poison in a lane that nothing uses must not decide a branch.
    is_long, any_of = emit.apply("llvm.freeze", is_long), ir.Attribute.parse("#vector.kind<or>")
    is_rare = emit.op("vector.reduction", emit.integer_type(1), is_long, kind=any_of)
    return emit.choose(is_rare, lambda: emit.op(op.name, to, value), usual)
