"""exp and its relatives, all from `exp(x) = 2**n * exp(r)` with `r = x - n * ln(2)` small."""

import math
from collections.abc import Callable, Sequence

from linfuse._codegen.math import avx512, fitted
from linfuse._codegen.math.lanes import Floats, Format, Operand, fma, polynomial, shifter, shortcut

_LN2 = math.log(2)


def exp(x: Floats) -> Floats:
    terms = [1, *fitted.EXP[x.format]]
    return _power(x, _LN2, lambda y, n: polynomial(_remainder(y, n), terms))


def exp2(x: Floats) -> Floats:
    return _power(x, 1, lambda y, n: polynomial(y - n, [1, *fitted.EXP2[x.format]]))


def _power(x: Floats, doubling: float, unscaled: Callable[[Floats, Floats], Floats]) -> Floats:
    """`unscaled(x, n) * 2**n`. Where that is a normal number, `n` is just added to the exponent."""

    def normal() -> Floats:
        shifted = fma(x, 1 / doubling, shifter(x.format))
        bits = unscaled(x, shifted - shifter(x.format)).bits
        return x.from_bits(bits + (shifted.bits << x.format.fraction_bits))

    def general() -> Floats:
        clamped = _clamp(x, doubling)
        shifted, n = _nearest(clamped, 1 / doubling)
        return _scale(unscaled(clamped, n), shifted, n)

    return shortcut(x, x.like((x.format.bias - 3) * doubling).bits - abs(x).bits, normal, general)


def exp_by_table(x: Floats) -> Floats:
    shift = shifter(x.format, steps=2 * x.count)
    shifted = fma(x, 1 / _LN2, shift)
    n = shifted - shift
    return _finish_by_table(shifted, n, _remainder(x, n), fitted.EXP_STEP[x.format])


def exp2_by_table(x: Floats) -> Floats:
    shift = shifter(x.format, steps=2 * x.count)
    shifted = x + shift
    n = shifted - shift
    return _finish_by_table(shifted, n, x - n, fitted.EXP2_STEP[x.format])


def _finish_by_table(shifted: Floats, n: Floats, r: Floats, terms: Sequence[float]) -> Floats:
    """`2**n * (1 + r * terms(r))`, where a table has the powers for the fractions of `n`.

    Nothing was clamped. A huge argument leaves nonsense in `r`, but the polynomial has even degree
    and no root, so it is positive and scales to infinity, as does a NaN when `n` is infinite.
    Lanes that underflow to zero are masked off: computing them takes a microcode assist, and
    attention masks make them common.
    """
    power = avx512.lookup(fitted.POWERS_OF_TWO[r.format], shifted)
    unscaled = fma(power * r, polynomial(r, terms), power)
    return avx512.scale(unscaled, n, keep=~(n < _vanishing_power(r.format)))


def scaled_exp(factor: Operand, high: Floats, low: Floats) -> Floats:
    """`factor * exp(high + low)`, for a factor in (2**-8, 1] and a `low` far smaller than 1."""
    x = _clamp(high, _LN2)
    shifted, n = _nearest(x, 1 / _LN2)
    r = _remainder(x, n) + x.like(0).where(x.equals(high), low)
    return _scale(fma(_small_expm1(r), factor, factor), shifted, n)


def expm1(x: Floats) -> Floats:
    # Working with half the result keeps 2**n finite, but would round a subnormal.
    clamped = x.at_least(-_saturation(x.format)).at_most((x.format.bias + 1.25) * _LN2)
    half = scaled_expm1(clamped, power=-1)
    return (half + half).where(abs(x) < 2.0 ** -(x.format.fraction_bits + 2), x)


def moderate_expm1(x: Floats) -> Floats:
    """expm1 where `exp(x)` is a normal number. The sign of a zero is lost."""
    return scaled_expm1(x, power=0)


def negative_expm1(x: Floats) -> Floats:
    """The same for `x <= 0`, where `2**n` shrinks the error of a rough remainder."""
    return scaled_expm1(x, 0, lambda y, n: fma(n, -_LN2, y))


def tanh(x: Floats) -> Floats:
    grown = moderate_expm1(abs(x + x).at_most(_saturation(x.format)))
    return (grown / (grown + 2)).with_sign_of(x)


def scaled_expm1(
    x: Floats, power: int, remainder: Callable[[Floats, Floats], Floats] | None = None
) -> Floats:
    """`expm1(x) * 2**power`."""
    shift = shifter(x.format) + x.format.bias + power
    shifted = fma(x, 1 / _LN2, shift)
    scale = x.from_bits(shifted.bits << x.format.fraction_bits)
    return fma(
        _small_expm1((remainder or _remainder)(x, shifted - shift)), scale, scale - 2.0**power
    )


def _small_expm1(r: Floats) -> Floats:
    return fma(r * r, polynomial(r, fitted.EXPM1[r.format]), r)


def _remainder(x: Floats, n: Floats) -> Floats:
    high, low = fitted.LN2[x.format]
    return fma(n, -low, fma(n, -high, x))


def _saturation(of: Format) -> float:
    """A number whose exp is so large that adding 2 to it changes nothing."""
    return (of.fraction_bits + 4) * _LN2


def _vanishing_power(of: Format) -> int:
    """A power of two so small that twice it rounds to zero."""
    return -(of.bias + of.fraction_bits + 2)


def _clamp(x: Floats, doubling: float) -> Floats:
    """Limit `x` to what `_scale` takes, if adding `doubling` to it doubles the result."""
    return x.at_least(_vanishing_power(x.format) * doubling).at_most((x.format.bias + 2) * doubling)


def _nearest(x: Floats, factor: float) -> tuple[Floats, Floats]:
    """The integer `n` nearest `x * factor`: as `n + 2 * bias` in low bits, and as a float."""
    shift = shifter(x.format) + 2 * x.format.bias
    shifted = fma(x, factor, shift)
    return shifted, shifted - shift


def _scale(x: Floats, shifted: Floats, n: Floats) -> Floats:
    """`x * 2**n` in two steps, so that it can overflow and underflow gradually.

    At the vanishing power the first factor's bits are exactly zero. Very negative arguments
    therefore give zero without the slow arithmetic of an underflow.
    """
    reach = x.format.fraction_bits + 2
    second = x.like(2.0**reach).where(n < 0, 2.0**-reach)
    first = x.from_bits((shifted.bits << x.format.fraction_bits) - second.bits)
    return x * first * second
