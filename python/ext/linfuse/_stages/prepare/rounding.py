"""Ops that are to round once, where MLIR's lowering would round more often, or in the wrong mode.

A value that is first rounded to odd, with two bits to spare, then rounds as it would have at once.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit
from linfuse._ir.types import is_narrow_float

_Mode: TypeAlias = arith.RoundingMode
_Is: TypeAlias = arith.CmpFPredicate
_F32_DIGITS = 24
# f8E4M3FN has no infinity. Its NaN has the bits that would come next, and would mean this.
_AFTER_LARGEST_E4M3 = 480


def compute_in_f32(op: ir.Operation) -> None:
    """Extend the narrow floats among the operands of `op`, and truncate those among its results."""
    # `vector.mask` holds nothing but its op, and has the same results.
    outer, single = op.parent if op.parent.name == "vector.mask" else op, ir.F32Type.get()
    with ir.InsertionPoint(outer):
        for position, value in enumerate(op.operands):
            op.operands[position] = widened(value)
    for inner, result in zip(op.results, outer.results, strict=True):
        if is_narrow_float(result.type):
            with ir.InsertionPoint.after(outer):
                retype(result, single, arith.truncf)
            inner.set_type(result.type)


def widened(value: ir.Value) -> ir.Value:
    """A narrow float as an f32. Anything else is left as it is."""
    if not is_narrow_float(value.type):
        return value
    return arith.extf(emit.with_element(value.type, ir.F32Type.get()), value)


def retype(
    value: ir.Value, element: ir.Type, convert: Callable[[ir.Type, ir.Value], ir.Value]
) -> None:
    """Give `value` another element type, and its users what `convert` makes of it."""
    of, users = value.type, [(use.owner, use.operand_number) for use in value.uses]
    value.set_type(emit.with_element(of, element))
    converted = convert(of, value)
    for user, position in users:
        user.operands[position] = converted


def truncate(op: ir.Operation) -> ir.Value | None:
    value, to = op.operands[0], op.result.type
    if "roundingmode" in op.attributes:
        return _rounded(value, to, _Mode(op.attributes["roundingmode"].value))
    return _to_nearest(value, to) if _skips_f32(value.type, to) else None


def convert_integer(op: ir.Operation) -> ir.Value | None:
    """An integer reaches bf16 through f32, so leave it no more digits than that has."""
    value, of = op.operands[0], op.operands[0].type
    if not isinstance(emit.element_type(op.result.type), ir.BF16Type) or _bits(of) <= _F32_DIGITS:
        return None
    size = emit.apply("math.absi", value) if op.name == "arith.sitofp" else value
    zeros = emit.apply("math.ctlz", arith.ori(size, emit.constant(of, 1)))
    ones = arith.extsi(of, emit.constant(emit.with_element(of, emit.integer_type(1)), 1))
    lost = arith.shrui(arith.shrui(ones, zeros), emit.constant(of, _F32_DIGITS))
    carry = arith.addi(arith.andi(value, lost), lost)
    odd = arith.andi(arith.ori(value, carry), arith.xori(lost, ones))
    return emit.op(op.name, op.result.type, odd)


def _bits(of: ir.Type) -> int:
    element = emit.element_type(of)
    return int((element if isinstance(element, ir.IntegerType) else ir.FloatType(element)).width)


def _skips_f32(of: ir.Type, to: ir.Type) -> bool:
    return _bits(of) > 32 and _bits(to) <= 16


def _as_integer(value: ir.Value) -> ir.Value:
    return arith.bitcast(emit.with_element(value.type, emit.integer_type(_bits(value.type))), value)


def _to_nearest(value: ir.Value, to: ir.Type) -> ir.Value:
    if _skips_f32(value.type, to):
        single = _rounded(value, emit.with_element(to, ir.F32Type.get()), _Mode.toward_zero)
        bits = _as_integer(single)
        is_inexact = arith.cmpf(_Is.ONE, arith.extf(value.type, single), value)
        value = arith.bitcast(single.type, arith.ori(bits, arith.extui(bits.type, is_inexact)))
    return arith.truncf(to, value)


def _rounded(value: ir.Value, to: ir.Type, mode: _Mode) -> ir.Value:
    """The nearest float, or else its neighbour on the other side of `value`."""
    nearest = _to_nearest(value, to)
    if mode == _Mode.to_nearest_even:
        return nearest
    found, bits = _extended(nearest, value, math.inf), _as_integer(nearest)
    is_beyond = arith.cmpf(_Is.OGT, *(emit.apply("math.absf", x) for x in (found, value)))
    step = arith.select(is_beyond, emit.constant(bits.type, -1), emit.constant(bits.type, 1))
    neighbour = arith.bitcast(to, arith.addi(bits, step))
    if mode == _Mode.toward_zero:
        is_wrong = is_beyond
    elif mode == _Mode.to_nearest_away:
        other = _extended(neighbour, value, _AFTER_LARGEST_E4M3)
        is_tie = arith.cmpf(_Is.OEQ, arith.subf(value, found), arith.subf(other, value))
        is_wrong = arith.select(is_beyond, emit.constant(is_tie.type, 0), is_tie)
    else:
        is_wrong = arith.cmpf(_Is.OLT if mode == _Mode.upward else _Is.OGT, found, value)
    return arith.select(is_wrong, neighbour, nearest)


def _extended(narrow: ir.Value, like: ir.Value, overflow: float) -> ir.Value:
    """In the type of `like`. Where NaN stands for an overflow, it takes that size instead."""
    wide = arith.extf(like.type, narrow)
    if not isinstance(emit.element_type(narrow.type), ir.Float8E4M3FNType):
        return wide
    beyond = emit.apply("math.copysign", emit.constant(like.type, overflow), like)
    return arith.select(arith.cmpf(_Is.UNO, wide, wide), beyond, wide)
