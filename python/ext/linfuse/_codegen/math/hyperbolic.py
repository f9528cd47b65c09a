"""sinh and cosh from expm1, and the inverse hyperbolic functions from log1p."""

import math

from linfuse._codegen.math.exponential import scaled_expm1
from linfuse._codegen.math.lanes import Floats, fma
from linfuse._codegen.math.logarithm import Split, log1p

_LN2 = math.log(2)


def sinh(x: Floats) -> Floats:
    """`(e + e / (e + 1)) / 2` with `e = expm1(x)`, in which nothing cancels."""
    quarter = _quarter_expm1(x)
    size = fma(quarter / (quarter + 0.25), 0.5, quarter + quarter)
    return size.with_sign_of(x).where(abs(x) < 2.0**-x.format.fraction_bits, x)


def cosh(x: Floats) -> Floats:
    quarter = _quarter_expm1(x) + 0.25
    return fma(quarter, 2, 0.125 / quarter)


def _quarter_expm1(x: Floats) -> Floats:
    """`expm1(abs(x)) / 4`. It stays finite, and twice it overflows where sinh and cosh do."""
    return scaled_expm1(abs(x).at_most((x.format.bias + 2.25) * _LN2), power=-2)


def asinh(x: Floats, split: Split) -> Floats:
    a = abs(x)
    excess = fma(a, a / (fma(a, a, 1).apply("math.sqrt") + 1), a)
    return _log_of_sum(a, excess, split).with_sign_of(x)


def acosh(x: Floats, split: Split) -> Floats:
    t = x - 1
    excess = t + fma(t, t, t + t).apply("math.sqrt")
    return _log_of_sum(x, excess, split).where(x < 1, math.nan)


def _log_of_sum(a: Floats, excess: Floats, split: Split) -> Floats:
    """`log(1 + excess)`. For a large `a` that is `log(2 a)`, and `excess` may have overflowed."""
    is_large = a > 2.0 ** (a.format.fraction_bits + 2)
    return log1p(excess.where(is_large, a), split) + a.like(0).where(is_large, _LN2)


def atanh(x: Floats, split: Split) -> Floats:
    a = abs(x)
    return (log1p((a + a) / (1 - a), split) * 0.5).with_sign_of(x)
