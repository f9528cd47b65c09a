"""The error functions, and the table-driven forms of erf and tanh."""

from collections.abc import Sequence

from linfuse._codegen.math import avx512, fitted
from linfuse._codegen.math.exponential import negative_expm1, scaled_exp
from linfuse._codegen.math.lanes import Floats, fma, polynomial, shifter


def erf(x: Floats) -> Floats:
    """The f64 erf, as `1 - exp(log(erfc(x)))`. That logarithm is nearly a parabola."""
    a = abs(x).at_most(fitted.ERF_LIMIT[x.format])
    log_erfc = fma(a, polynomial(a, fitted.ERF[x.format]), -a)
    return negative_expm1(log_erfc).with_sign_of(x)


def erf_by_odds(x: Floats) -> Floats:
    """The f32 erf, from its ratio to erfc, whose error matters less the nearer erf is to 1.

    Its two short polynomials run side by side, where `erf` is one long chain.
    """
    a = abs(x).at_most(fitted.ERF_LIMIT[x.format])
    share = a * polynomial(a, fitted.ERF_P)
    return (share / (share + polynomial(a, fitted.ERF_Q))).with_sign_of(x)


def erfc(x: Floats) -> Floats:
    """`exp(-a**2) * (1 + p) / (1 + 2 a)`, where `p` is small, and smooth in `a / (a + center)`."""
    a = abs(x).at_most(fitted.ERFC_LIMIT[x.format])
    center = fitted.ERFC_CENTER
    p = polynomial((a - center) / (a + center), fitted.ERFC[x.format])
    # The quotient is corrected by its residual, in which neither sum is rounded.
    reciprocal = 1 / fma(a, 2, 1)
    rough = fma(p, reciprocal, reciprocal)
    quotient = fma(fma(rough * -2, a, 1 - rough) + p, reciprocal, rough)
    square = a * a
    tail = scaled_exp(quotient, -square, fma(-a, a, square))
    return tail.where(x < 0, 2 - tail)


def erf_by_table(x: Floats) -> Floats:
    """The f32 erf, from 32 pieces of equal width."""
    a = abs(x).at_most(fitted.ERF_LIMIT[x.format])
    piece = fma(a, fitted.ERF_PIECES_PER_UNIT, shifter(x.format))
    return _piecewise(a, piece, fitted.ERF_PIECES).with_sign_of(x)


def tanh_by_table(x: Floats) -> Floats:
    """The f32 tanh, from 32 pieces that widen as it flattens."""
    a = abs(x).at_most(fitted.TANH_LIMIT)
    piece = polynomial(a, [shifter(x.format), *fitted.TANH_PIECE_NUMBER])
    return _piecewise(a, piece, fitted.TANH_PIECES).with_sign_of(x)


def _piecewise(a: Floats, piece: Floats, polynomials: Sequence[Sequence[float]]) -> Floats:
    start, *coefficients = (avx512.lookup(c, piece) for c in zip(*polynomials, strict=True))
    return polynomial(a - start, coefficients)
