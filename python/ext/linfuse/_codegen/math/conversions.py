"""Conversions between f32 and the narrow floats, as arithmetic on their bits.

LLVM knows no float8, calls a function for each f16 if the target has no instruction, and may
convert to bf16 with one that flushes subnormals.
"""

from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from linfuse._codegen.math.lanes import F32, Floats, Integers
from linfuse._ir import emit, ops
from linfuse._ir.types import is_narrow_float


class _Encoding(NamedTuple):
    fraction_bits: int
    bias: int
    overflow: int  # The bits of what is too large: infinity, or NaN in a format that has none.
    nan: int


_ENCODINGS = {
    "f16": _Encoding(10, 15, 0x7C00, 0x7E00),
    "f8E5M2": _Encoding(2, 15, 0x7C, 0x7E),
    "f8E4M3FN": _Encoding(3, 7, 0x7F, 0x7F),
}
_HALF = _ENCODINGS["f16"]
_DIGITS = {"bf16": 8, "f16": 11}
_FROM_INTEGERS = ("arith.sitofp", "arith.uitofp")


def extend(op: ir.Operation, converts_f16: bool) -> ir.Value | None:
    """What `arith.extf` gives, unless LLVM is left to it."""
    value, to = op.operands[0], op.result.type
    while earlier := ops.producer(value, "arith.extf"):
        value = earlier.operands[0]
    if not is_narrow_float(value.type):
        return None
    single = _before_exact_rounding(value) or _to_single(value, converts_f16)
    if single.type == to:
        return single
    if _name(to) in _DIGITS:
        return _from_single(single, to, converts_f16)
    return arith.extf(to, single)


def truncate(op: ir.Operation, converts_f16: bool) -> ir.Value | None:
    """The same for `arith.truncf`. Stage `prepare` has sent wider types through f32."""
    value, to = op.operands[0], op.result.type
    if not is_narrow_float(to) or _name(value.type) not in ("f32", *_DIGITS):
        return None
    return _from_single(_to_single(value, converts_f16), to, converts_f16)


def _to_single(value: ir.Value, converts_f16: bool) -> ir.Value:
    match _name(value.type):
        case "bf16":
            return _bitcast(ir.F32Type.get(), _resized("arith.extui", _bits(value), 32) << 16)
        case "f16":
            return _from_half(_bits(value), converts_f16)
        case "f8E5M2":
            return _from_half(_resized("arith.extui", _bits(value), 16) << 8, converts_f16)
        case "f8E4M3FN":
            return _from_e4m3(_bits(value), converts_f16)
    return value


def _before_exact_rounding(value: ir.Value) -> ir.Value | None:
    """An integer that fits the digits of a narrow float, as an f32."""
    rounding = ops.producer(value, "arith.truncf")
    conversion = ops.producer(rounding.operands[0] if rounding else value, *_FROM_INTEGERS)
    if conversion is None:
        return None
    integer = conversion.operands[0]
    if emit.element_type(integer.type).width > _DIGITS.get(_name(value.type), 0):
        return None
    return emit.op(conversion.name, emit.with_element(value.type, ir.F32Type.get()), integer)


def _from_e4m3(bits: Integers, converts_f16: bool) -> ir.Value:
    """With a fifth bit in front of its exponent, it is an f16 that is 256 times too small.

    That bit is set only in a NaN, whose other bits are all ones and so carry into it. Extension
    has put a copy of the sign there, which the two terms of the `xor` share.
    """
    moved = _resized("arith.extsi", bits, 16) << 7
    half = moved ^ ((moved + (1 << 7)) & (1 << 14))
    return (Floats(_from_half(half, converts_f16)) * 256).value


def _from_half(bits: Integers, converts_f16: bool) -> ir.Value:
    single = emit.with_element(bits.value.type, ir.F32Type.get())
    if converts_f16:
        return arith.extf(single, _bitcast(ir.F16Type.get(), bits))
    bits, rebias = _resized("arith.extsi", bits, 32), (F32.bias - _HALF.bias) << F32.fraction_bits
    moved = ((bits & 0x7FFF) << (F32.fraction_bits - _HALF.fraction_bits)) + rebias
    size, least = Floats(arith.bitcast(single, moved.value)), 2.0 ** (1 - _HALF.bias)
    # A subnormal was taken for half the least normal number, plus half of itself.
    size = size.where(size < least, size + size - least)
    size = size.where(size > 2.0 ** (_HALF.bias + 1) - 1, size.from_bits(moved + rebias))
    return size.from_bits(size.bits | (bits & -(1 << 31))).value


def _from_single(value: ir.Value, to: ir.Type, converts_f16: bool) -> ir.Value:
    x, width = Floats(value), emit.element_type(to).width
    if _name(to) == "f16" and converts_f16:
        return arith.truncf(to, value)
    if _name(to) == "bf16":
        # Its lanes stay wide until the end, so that LLVM can cancel a later extension.
        rounded = x.from_bits(_rounded(x.bits, 16))
        bits = rounded.where(x.is_nan, x.from_bits(x.bits | 1 << 22)).bits >> 16
    else:
        bits = _encoded(abs(x), _ENCODINGS[_name(to)]) | (x.bits >> 31 << (width - 1))
    return arith.bitcast(to, _resized("arith.trunci", bits, width).value)


def _encoded(size: Floats, to: _Encoding) -> Integers:
    lost = F32.fraction_bits - to.fraction_bits
    normal = _rounded(size.bits - ((F32.bias - to.bias) << F32.fraction_bits), lost) >> lost
    # The last place of this number is the least subnormal, so adding it rounds to those.
    shift = size.like(2.0 ** (1 - to.bias + lost))
    subnormal = (size + shift).bits - shift.bits
    finite = normal.at_most(to.overflow).where(size < 2.0 ** (1 - to.bias), subnormal)
    return finite.where(size.is_nan, to.nan)


def _rounded(bits: Integers, lost: int) -> Integers:
    """Ready to lose so many low bits: to the nearest, and a tie to the even one."""
    return bits + ((1 << (lost - 1)) - 1) + (bits >> lost & 1)


def _name(of: ir.Type) -> str:
    return str(emit.element_type(of))


def _bits(value: ir.Value) -> Integers:
    integer = emit.integer_type(emit.element_type(value.type).width)
    return Integers(arith.bitcast(emit.with_element(value.type, integer), value))


def _bitcast(element: ir.Type, bits: Integers) -> ir.Value:
    return arith.bitcast(emit.with_element(bits.value.type, element), bits.value)


def _resized(name: str, bits: Integers, width: int) -> Integers:
    to = emit.with_element(bits.value.type, emit.integer_type(width))
    return Integers(emit.op(name, to, bits.value))
