"""Logarithms, all from `log(x) = e * log(2) + log(m)` with `m = x / 2**e` near 1."""

import math
from collections.abc import Callable

from linfuse._codegen.math import avx512, fitted
from linfuse._codegen.math.lanes import Floats, fma, polynomial, shifter, shortcut

# Gives `m` in [0.75, 1.5) and `e`. Where the logarithm is infinite, `e` is that infinity and `m`
# is finite. Where it is NaN, so is one of them.
Split = Callable[[Floats], tuple[Floats, Floats]]

_TABLE_INDEX_BITS = 5


def split_by_bits(x: Floats) -> tuple[Floats, Floats]:
    subnormal, reach = x < 2.0 ** (1 - x.format.bias), x.format.fraction_bits
    m, e = _split_normal(x.where(subnormal, x * 2.0**reach))
    special = x.where(x < 0, math.nan).where(x.equals(0), -math.inf)
    return m, special.where((x > 0) & (x < math.inf), e.where(subnormal, e - reach))


def _split_normal(x: Floats) -> tuple[Floats, Floats]:
    fraction_bits, bias = x.format.fraction_bits, x.format.bias
    biased = (x.bits + (1 << (fraction_bits - 1))) >> fraction_bits
    m = x.from_bits(x.bits + (bias << fraction_bits) - (biased << fraction_bits))
    # The shifter converts to a float, which AVX2 cannot do for 64-bit integers.
    shift = shifter(x.format)
    return m, x.from_bits(biased | x.like(shift).bits) - (shift + bias)


def log_by_bits(x: Floats) -> Floats:
    """`log`, which spares positive normal numbers the special cases."""
    least, most = x.like(2.0 ** (1 - x.format.bias)), x.like(2.0**x.format.bias)
    margins = (x.bits - least.bits) | (most.bits - x.bits)
    return shortcut(x, margins, lambda: log(x, _split_normal), lambda: log(x, split_by_bits))


def split_by_avx512(x: Floats) -> tuple[Floats, Floats]:
    m = avx512.significand(x, centered=True)
    return m, avx512.exponent(x) - avx512.exponent(m)


def log(x: Floats, split: Split) -> Floats:
    m, e = split(x)
    return fma(e, math.log(2), _near_one(m, 1))


def log2(x: Floats, split: Split) -> Floats:
    m, e = split(x)
    return e + _near_one(m, 1 / math.log(2))


def log10(x: Floats, split: Split) -> Floats:
    m, e = split(x)
    return fma(e, math.log10(2), _near_one(m, math.log10(math.e)))


def log1p(x: Floats, split: Split) -> Floats:
    rounded = x + 1
    # What the sum lost, times the logarithm's slope. It is NaN at -1 and at infinity.
    lost = (x - (rounded - 1)) / rounded
    return (log(rounded, split) + x.like(0).where(lost.equals(lost), lost)).with_sign_of(x)


def log_by_table(x: Floats) -> Floats:
    """The f32 logarithm, with a table that brings the significand within 1/32 of 1."""
    m = avx512.significand(x, centered=False)
    index = x.from_bits(m.bits >> (x.format.fraction_bits - _TABLE_INDEX_BITS))
    r = fma(m, avx512.lookup(fitted.LOG_RECIPROCALS, index), -1)
    coarse = fma(avx512.exponent(x), math.log(2), avx512.lookup(fitted.LOG_VALUES, index))
    return polynomial(r, [coarse, 1, *fitted.LOG_STEP])


def precise_log(x: Floats, split: Split) -> tuple[Floats, Floats]:
    """The logarithm as a sum of two floats, with the ten extra bits that pow needs.

    With `s = (m - 1) / (m + 1)`, `log(m) = 2 s + 2/3 s**3 + ...`. Those two terms are computed to
    double length. If the logarithm is not finite, the first float is it and the second is NaN.
    """
    m, e = split(x)
    above, below = m - 1, m + 1
    reciprocal = 1 / below
    s = above * reciprocal
    s_low = fma(-s, above, fma(s, -2, above)) * reciprocal

    square = s * s
    cube = square * s
    cube_low = fma(fma(s, s, -square), s, fma(square, s, -cube))
    third_high, third_low = fitted.TWO_THIRDS[x.format]
    term = cube * third_high
    term_low = fma(cube_low, third_high, fma(cube, third_low, fma(cube, third_high, -term)))
    rest = fma(cube * square, polynomial(square, fitted.ATANH[x.format]), term_low)
    rest = fma(s_low, polynomial(square, [2, 2, 2]), rest)

    ln2_high, ln2_low = fitted.LN2[x.format]
    whole = e * ln2_high
    rest = rest + fma(e, ln2_low, fma(e, ln2_high, -whole))
    total, first_error = _add_exactly(whole, s + s)
    total, second_error = _add_exactly(total, term)
    high, low = _add_exactly(total, rest + first_error + second_error)
    return total.where(high.equals(high), high), low


def _near_one(m: Floats, factor: float) -> Floats:
    """`factor * log(m)`."""
    f = m - 1
    curve = polynomial(f, [factor * c for c in fitted.LOG[m.format]])
    return fma(f * f, curve, f) if factor == 1 else fma(f, factor, f * f * curve)


def _add_exactly(larger: Floats, smaller: Floats) -> tuple[Floats, Floats]:
    """A rounded sum and its rounding error. `larger` may also be zero."""
    total = larger + smaller
    return total, smaller - (total - larger)
