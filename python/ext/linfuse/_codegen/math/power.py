"""Powers and the reciprocal square root."""

import math

from linfuse._codegen.math import avx512
from linfuse._codegen.math.exponential import scaled_exp
from linfuse._codegen.math.lanes import F32, Floats, Integers, fma, polynomial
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


def _is_whole(x: Floats) -> Integers:
    return x.apply("math.trunc").equals(x)
