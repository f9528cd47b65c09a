"""The inverses of sin, cos and tan, each from an odd polynomial and its symmetries."""

from linfuse._codegen.math import fitted
from linfuse._codegen.math.lanes import Floats, Integers, odd_polynomial


def asin(x: Floats) -> Floats:
    angle, is_steep = _reduced_asin(abs(x))
    return angle.where(is_steep, _from_turns(0.5, angle + angle)).with_sign_of(x)


def acos(x: Floats) -> Floats:
    angle, is_steep = _reduced_asin(abs(x))
    steep = (angle + angle).where(x < 0, _from_turns(1, angle + angle))
    return _from_turns(0.5, angle.with_sign_of(x)).where(is_steep, steep)


def _reduced_asin(a: Floats) -> tuple[Floats, Integers]:
    """`asin(a)`, or where `a` is above a half, `acos(a) / 2 = asin(sqrt((1 - a) / 2))`."""
    is_steep = a > 0.5
    square = (a * a).where(is_steep, 0.5 - a * 0.5)
    r = a.where(is_steep, square.apply("math.sqrt"))
    return odd_polynomial(r, square, fitted.ASIN[a.format]), is_steep


def atan(x: Floats) -> Floats:
    a = abs(x)
    return _in_quadrant(a.at_most(1) / a.at_least(1), a > 1).with_sign_of(x)


def atan2(y: Floats, x: Floats) -> Floats:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    slope = rise.where(is_steep, run) / run.where(is_steep, rise)
    # Two zeros and two infinities have no quotient.
    slope = slope.where(rise.equals(run), x.like(0).where(rise > 0, 1))
    angle = _in_quadrant(slope, is_steep)
    return angle.where(x.like(1).with_sign_of(x) < 0, _from_turns(1, angle)).with_sign_of(y)


def _in_quadrant(slope: Floats, is_steep: Integers) -> Floats:
    """The angle of a slope of at most 1. Where `is_steep`, that of its reciprocal."""
    angle = odd_polynomial(slope, slope * slope, fitted.ATAN[slope.format])
    return angle.where(is_steep, _from_turns(0.5, angle))


def _from_turns(half_turns: float, angle: Floats) -> Floats:
    """`half_turns * pi - angle`, without the error of a rounded pi."""
    high, low, _ = (half_turns * part for part in fitted.PI[angle.format])
    return (low - angle) + high
