"""The AVX-512 instructions that shorten math functions. Each takes whole 512-bit registers."""

from collections.abc import Sequence

from mlir import ir

from linfuse._codegen.math.lanes import F32, Floats, Integers
from linfuse._ir import emit

_CURRENT_ROUNDING = 4
_NAN_IF_NEGATIVE = 0b1000
_FROM_THREE_QUARTERS = 0b0011


def lookup(entries: Sequence[float], index: Floats) -> Floats:
    """The entries that the low bits of `index` choose, of a table that fills two registers."""
    low, high = index.table(entries[: index.count]), index.table(entries[index.count :])
    return _call("vpermi2var", low, index.bits.value, high.value)


def scale(x: Floats, power: Floats, keep: Integers) -> Floats:
    """`x * 2**floor(power)` in the lanes of `keep`. The rest are zero, and are not computed."""
    mask = emit.op("llvm.bitcast", emit.integer_type(x.count), keep.value)
    return _call("mask.scalef", x, power.value, x.like(0).value, mask, _i32(_CURRENT_ROUNDING))


def exponent(x: Floats) -> Floats:
    """`floor(log2(abs(x)))`, also for subnormals, zeros and infinities."""
    return _call("mask.getexp", x, *_every_lane(x), _i32(_CURRENT_ROUNDING))


def significand(x: Floats, *, centered: bool) -> Floats:
    """`x` scaled by a power of two into [0.75, 1.5) or else [1, 2). NaN if `x` is negative."""
    control = _NAN_IF_NEGATIVE | (_FROM_THREE_QUARTERS if centered else 0)
    return _call("mask.getmant", x, _i32(control), *_every_lane(x), _i32(_CURRENT_ROUNDING))


def estimate_rsqrt(x: Floats) -> Floats:
    """`1 / sqrt(x)` to 14 bits."""
    return _call("rsqrt14", x, *_every_lane(x))


def _call(name: str, first: Floats, *rest: ir.Value) -> Floats:
    suffix = "ps" if first.format is F32 else "pd"
    full_name = f"llvm.x86.avx512.{name}.{suffix}.512"
    return Floats(emit.intrinsic(full_name, first.value.type, first.value, *rest))


def _every_lane(x: Floats) -> tuple[ir.Value, ir.Value]:
    """The pass-through and mask operands of an instruction that is not masked."""
    return x.value, emit.constant(emit.integer_type(x.count), -1)


def _i32(number: int) -> ir.Value:
    return emit.constant(emit.integer_type(32), number)
