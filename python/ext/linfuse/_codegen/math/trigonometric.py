"""sin and cos of moderate arguments, from the sine's polynomial over half a period."""

import math

from linfuse._codegen.math import fitted
from linfuse._codegen.math.lanes import F32, F64, Floats, Integers, fma, polynomial, shifter

# Up to here, three floats of pi leave an accurate remainder even next to a zero of the function.
_LARGEST = {F32: 2.0**17, F64: 2.0**30}


def is_huge(x: Floats) -> Integers:
    """The lanes that `sin` and `cos` get wrong."""
    return abs(x) > _LARGEST[x.format]


def sin(x: Floats) -> Floats:
    shift = shifter(x.format)
    shifted = fma(x, 1 / math.pi, shift)
    return _sine(x, shifted - shift, shifted).where(x.equals(0), x)


def cos(x: Floats) -> Floats:
    shift = shifter(x.format)
    shifted = fma(abs(x), 1 / math.pi, 0.5) + shift
    return _sine(abs(x), shifted - shift - 0.5, shifted).where(x.equals(0), 1)


def _sine(x: Floats, half_turns: Floats, parity: Floats) -> Floats:
    """`sin(x - half_turns * pi)`, negated where the lowest bit of `parity` is set."""
    r = x
    for part in fitted.PI[x.format]:
        r = fma(half_turns, -part, r)
    square = r * r
    sine = fma(square * r, polynomial(square, fitted.SIN[x.format]), r)
    # Rounding can pass 1, which would turn a later `sqrt(1 - y * y)` or `acos(y)` into NaN.
    sine = sine.at_most(1).at_least(-1)
    return x.from_bits(sine.bits ^ (parity.bits << (x.format.width - 1)))
