"""Powers, roots and the remainder."""

import math

from linfuse._codegen.math import avx512, fitted
from linfuse._codegen.math.exponential import scaled_exp
from linfuse._codegen.math.lanes import F32, Floats, Integers, fma, polynomial, shifter
from linfuse._codegen.math.logarithm import Split, precise_log

# The series of `((1 - e)**-0.5 - 1) / e`. Each term adds 13 bits to an estimate of 14.
_RSQRT_SERIES = (1 / 2, 3 / 8, 5 / 16, 35 / 128)


def powf(x: Floats, y: Floats, split: Split) -> Floats:
    log_high, log_low = precise_log(abs(x), split)
    high = y * log_high
    size = scaled_exp(1, high, fma(y, log_low, fma(y, log_high, -high)))

    whole = _is_whole(y)
    odd = whole & ~_is_whole(y * 0.5)
    not_real = (x < 0) & (x > -math.inf) & ~whole
    one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    return size.where(odd, size.with_sign_of(x)).where(not_real, math.nan).where(one, 1)


def rsqrt(x: Floats) -> Floats:
    return 1 / x.apply("math.sqrt")


def rsqrt_by_estimate(x: Floats) -> Floats:
    estimate = avx512.estimate_rsqrt(x)
    error = fma(-(x * estimate), estimate, 1)
    series = _RSQRT_SERIES[:1] if x.format is F32 else _RSQRT_SERIES
    refined = fma(estimate * error, polynomial(error, series), estimate)
    # At zero and infinity the error is NaN, and the estimate exact.
    return estimate.where(error.equals(error), refined)


def cbrt(x: Floats, split: Split) -> Floats:
    """`cbrt(m * 2**rest) * 2**third`, from an estimate and Newton's steps."""
    m, e = split(abs(x))
    shift = shifter(x.format) + x.format.bias
    shifted = fma(e, 1 / 3, shift)
    rest = fma(shifted - shift, -3, e)
    cube = m * _power_of(2, rest)
    root = polynomial(m, fitted.CBRT) * _power_of(2 ** (1 / 3), rest)
    slope = (1 / 3) / cube
    for _ in range(1 if x.format is F32 else 2):
        root = fma(fma(-(root * root), root, cube), root * slope, root)
    size = root * x.from_bits(shifted.bits << x.format.fraction_bits)
    return x.where(abs(e) < math.inf, size.with_sign_of(x))


def _power_of(base: float, n: Floats) -> Floats:
    """For an `n` of -1, 0 or 1: the parabola through those three."""
    return polynomial(n, [1, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1])


def remf(x: Floats, y: Floats) -> Floats:
    """Exact, but for `has_hard_remainder`. The quotient may have been rounded up to an integer."""
    a, b = abs(x), abs(y)
    rest = fma(-(a / b).apply("math.trunc"), b, a)
    return rest.where(rest < 0, rest + b).with_sign_of(x)


def has_hard_remainder(x: Floats, y: Floats) -> Integers:
    return (abs(x) / abs(y) > 2.0**x.format.fraction_bits) | abs(y).equals(math.inf)


def _is_whole(x: Floats) -> Integers:
    return x.apply("math.trunc").equals(x)
