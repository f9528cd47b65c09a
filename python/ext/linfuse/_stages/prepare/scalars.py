"""Rewrites the ops on single elements that upstream does not lower for every type."""

import math
from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, vector

from linfuse._ir import emit, ops
from linfuse._stages.prepare import rounding

# The kinds of `memref.atomic_rmw` that are not their op's name.
_ATOMICS = {"maxs": "maxsi", "maxu": "maxui", "mins": "minsi", "minu": "minui"}


def _clamp(op: ir.Operation) -> ir.Value:
    value, least, most = op.operands
    return arith.maximumf(arith.minimumf(value, most), least)


def _is_normal(op: ir.Operation) -> ir.Value:
    """The exponent is neither all zeros nor all ones."""
    value = op.operands[0]
    integers = emit.with_element(value.type, emit.integer_type(emit.element_type(value.type).width))
    ones = arith.bitcast(integers, emit.constant(value.type, math.inf))
    exponent = arith.andi(arith.bitcast(integers, value), ones)
    ends = emit.constant(integers, 0), ones
    return arith.andi(*(arith.cmpi(arith.CmpIPredicate.ne, exponent, end) for end in ends))


def _power_of_index(op: ir.Operation) -> ir.Value | None:
    of = op.result.type
    if not isinstance(emit.element_type(of), ir.IndexType):
        return None
    words = emit.with_element(of, emit.integer_type(64))
    power = emit.apply(op.name, *(arith.index_cast(words, value) for value in op.operands))
    return arith.index_cast(of, power)


def _bitcast_complex(op: ir.Operation) -> ir.Value:
    """Through a vector of the two parts."""
    value, to = op.operands[0], op.result.type
    if isinstance(of := value.type, ir.ComplexType):
        parts = [emit.op(f"complex.{name}", of.element_type, value) for name in ("re", "im")]
    else:
        parts = [value]
    lanes = vector.from_elements(ir.VectorType.get([len(parts)], parts[0].type), parts)
    if not isinstance(to, ir.ComplexType):
        return vector.extract(vector.bitcast(ir.VectorType.get([1], to), lanes), [], [0])
    pair = vector.bitcast(ir.VectorType.get([2], to.element_type), lanes)
    return emit.op("complex.create", to, *(vector.extract(pair, [], [n]) for n in (0, 1)))


def _atomic(op: ir.Operation) -> ir.Value | None:
    """A processor updates whole bytes, so another width takes a loop around the op."""
    value, *place = op.operands
    if not isinstance(value.type, ir.IntegerType) or value.type.width in (8, 16, 32, 64):
        return None
    kind = str(arith.AtomicRMWKind(op.attributes["kind"].value))
    built = ir.Operation.create("memref.generic_atomic_rmw", [value.type], place, regions=1)
    with ir.InsertionPoint(built.regions[0].blocks.append(value.type)):
        if kind != "assign":
            old = ops.body_of(built).arguments[0]
            value = emit.apply(f"arith.{_ATOMICS.get(kind, kind)}", old, value)
        emit.effect("memref.atomic_yield", value)
    return built.result


RULES: dict[str, Callable[[ir.Operation], ir.Value | None]] = {
    "arith.sitofp": rounding.convert_integer,
    "arith.truncf": rounding.truncate,
    "arith.uitofp": rounding.convert_integer,
    "complex.bitcast": _bitcast_complex,
    "math.clampf": _clamp,
    "math.ipowi": _power_of_index,
    "math.isnormal": _is_normal,
    "memref.atomic_rmw": _atomic,
}
