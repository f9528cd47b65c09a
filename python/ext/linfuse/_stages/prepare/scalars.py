"""Rewrites the ops on single elements that upstream does not lower for every type."""

import math
from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, vector

from linfuse._ir import emit, ops
from linfuse._stages.prepare import rounding

_CLASSES = {
    "math.isfinite": arith.CmpFPredicate.OLT,
    "math.isinf": arith.CmpFPredicate.OEQ,
    "math.isnan": arith.CmpFPredicate.UNO,
}
_INDEX_OPS = {
    "index.constant": "arith.constant",
    **{f"index.{n}": f"arith.{n}i" for n in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{
        f"index.{name}{sign}": f"arith.{name}{sign}i"
        for name in ("div", "ceildiv", "rem", "min", "max", "shr")
        for sign in "su"
    },
    "index.floordivs": "arith.floordivsi",
}
# The kinds of `memref.atomic_rmw` that are not their op's name.
_ATOMICS = {"maxs": "maxsi", "maxu": "maxui", "mins": "minsi", "minu": "minui"}


def _clamp(op: ir.Operation) -> ir.Value:
    value, least, most = op.operands
    return arith.maximumf(arith.minimumf(value, most), least)


def _is_normal(op: ir.Operation) -> ir.Value:
    value = op.operands[0]
    integers = emit.with_element(value.type, emit.integer_type(emit.element_type(value.type).width))
    # The bits of the exponent. Where the format has no infinity, they are not all of a NaN's.
    has_infinity = not isinstance(emit.element_type(value.type), ir.Float8E4M3FNType)
    ones = arith.bitcast(integers, emit.constant(value.type, math.inf if has_infinity else 256))
    exponent = arith.andi(arith.bitcast(integers, value), ones)
    is_large = arith.cmpi(arith.CmpIPredicate.ne, exponent, emit.constant(integers, 0))
    return arith.andi(is_large, _compare_with_infinity(_CLASSES["math.isfinite"], value))


def _classify(op: ir.Operation) -> ir.Value:
    return _compare_with_infinity(_CLASSES[op.name], op.operands[0])


def _compare_with_infinity(predicate: arith.CmpFPredicate, value: ir.Value) -> ir.Value:
    size = emit.apply("math.absf", rounding.widened(value))
    return arith.cmpf(predicate, size, emit.constant(size.type, math.inf))


def _sine_and_cosine(op: ir.Operation) -> list[ir.Value]:
    return [emit.apply(name, op.operands[0]) for name in ("math.sin", "math.cos")]


def _on_words(op: ir.Operation) -> list[ir.Value] | None:
    """These ops take an `index`, but their lowerings do not."""
    of = op.results[0].type
    if not isinstance(emit.element_type(of), ir.IndexType):
        return None
    words = emit.with_element(of, emit.integer_type(64))
    types = [words if result.type == of else result.type for result in op.results]
    built = ir.Operation.create(op.name, types, [arith.index_cast(words, x) for x in op.operands])
    return [arith.index_cast(of, new) if new.type == words else new for new in built.results]


def _in_arith(op: ir.Operation) -> ir.Value:
    """Later steps know only that dialect."""
    own = {name: op.attributes[name] for name in op.attributes}
    return emit.op(_INDEX_OPS[op.name], op.result.type, *op.operands, **own)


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
    """A processor updates whole bytes, and cannot multiply. The rest takes a loop around the op."""
    value, *place = op.operands
    kind = str(arith.AtomicRMWKind(op.attributes["kind"].value))
    is_odd = isinstance(value.type, ir.IntegerType) and value.type.width not in (8, 16, 32, 64)
    if not (is_odd or kind.startswith("mul")):
        return None
    built = ir.Operation.create("memref.generic_atomic_rmw", [value.type], place, regions=1)
    with ir.InsertionPoint(built.regions[0].blocks.append(value.type)):
        if kind != "assign":
            old = ops.body_of(built).arguments[0]
            value = emit.apply(f"arith.{_ATOMICS.get(kind, kind)}", old, value)
        emit.effect("memref.atomic_yield", value)
    return built.result


RULES: dict[str, Callable[[ir.Operation], ir.Value | list[ir.Value] | None]] = {
    **{f"arith.{name}_extended": _on_words for name in ("addui", "mulsi", "mului")},
    **dict.fromkeys(_CLASSES, _classify),
    **dict.fromkeys(_INDEX_OPS, _in_arith),
    **{f"math.{name}": _on_words for name in ("absi", "ctlz", "ctpop", "cttz", "ipowi")},
    "arith.sitofp": rounding.convert_integer,
    "arith.truncf": rounding.truncate,
    "arith.uitofp": rounding.convert_integer,
    "complex.bitcast": _bitcast_complex,
    "math.clampf": _clamp,
    "math.isnormal": _is_normal,
    "math.sincos": _sine_and_cosine,
    "memref.atomic_rmw": _atomic,
}
