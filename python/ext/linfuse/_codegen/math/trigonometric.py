"""sin, cos and tan of moderate arguments, each from a polynomial over half a period."""

import math

from linfuse._codegen.math import fitted
from linfuse._codegen.math.lanes import F32, F64, Floats, Integers, fma, odd_polynomial, shifter

# Up to here, three floats of pi leave an accurate remainder even next to a zero of the function.
_LARGEST = {F32: 2.0**17, F64: 2.0**30}


def is_huge(x: Floats) -> Integers:
    """The lanes that these routines get wrong."""
    return abs(x) > _LARGEST[x.format]


def sin(x: Floats) -> Floats:
    shift = shifter(x.format)
    shifted = fma(x, 1 / math.pi, shift)
    return _sine(x, shifted - shift, shifted).where(x.equals(0), x)


def cos(x: Floats) -> Floats:
    shift = shifter(x.format)
    shifted = fma(abs(x), 1 / math.pi, 0.5) + shift
    return _sine(abs(x), shifted - shift - 0.5, shifted).where(x.equals(0), 1)


def tan(x: Floats) -> Floats:
    """`tan(r)` next to a zero, and `-1 / tan(r)` next to a pole."""
    shift = shifter(x.format, steps=2)
    shifted = fma(x, 1 / math.pi, shift)
    r = _remainder(x, shifted - shift)
    tangent = odd_polynomial(r, r * r, fitted.TAN[x.format])
    is_by_pole = (shifted.bits & 1).equals(1)
    return tangent.where(is_by_pole, -1 / tangent).where(x.equals(0), x)


def _remainder(x: Floats, half_turns: Floats) -> Floats:
    for part in fitted.PI[x.format]:
        x = fma(half_turns, -part, x)
    return x


def _sine(x: Floats, half_turns: Floats, parity: Floats) -> Floats:
    """`sin(x - half_turns * pi)`, negated where the lowest bit of `parity` is set."""
    r = _remainder(x, half_turns)
    sine = odd_polynomial(r, r * r, fitted.SIN[x.format])
    # Rounding can pass 1, which would turn a later `sqrt(1 - y * y)` or `acos(y)` into NaN.
    sine = sine.at_most(1).at_least(-1)
    return x.from_bits(sine.bits ^ (parity.bits << (x.format.width - 1)))
