"""Integer polynomials, in which sizes that are written differently compare equal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

# A product of variables, as their numbers in descending order.
Monomial = tuple[int, ...]


@dataclass(frozen=True)
class Polynomial:
    """A sum that has at least one variable. Arithmetic gives an `int` when they all cancel."""

    terms: tuple[tuple[Monomial, int], ...]  # With their coefficients, the leading term first.

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms, *terms(other)])

    def __mul__(self, other: Size) -> Size:
        return _sum(
            (tuple(sorted(left + right, reverse=True)), a * b)
            for left, a in self.terms
            for right, b in terms(other)
        )

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: int) -> Size:
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__


Size = int | Polynomial
Shape = tuple[Size, ...]


def _sum(addends: Iterable[tuple[Monomial, int]]) -> Size:
    total: Counter[Monomial] = Counter()
    for monomial, coefficient in addends:
        total[monomial] += coefficient
    kept = [term for term in total.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return total[()]
    return Polynomial(tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True)))


def variable(number: int) -> Polynomial:
    return Polynomial((((number,), 1),))


def terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def variables(size: Size) -> set[int]:
    return {number for monomial, _ in terms(size) for number in monomial}


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def magnitude(size: Size) -> tuple[int, int]:
    """A sort key that puts a divisor before its multiples."""
    monomial, coefficient = terms(size)[0]
    return len(monomial), abs(coefficient)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if the division leaves no remainder whatever the variables are."""
    if divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    leading, scale = terms(divisor)[0]
    quotient: Size = 0
    while dividend != 0:
        monomial, coefficient = terms(dividend)[0]
        if coefficient % scale or Counter(leading) - Counter(monomial):
            return None
        rest = tuple((Counter(monomial) - Counter(leading)).elements())
        step = _sum([(rest, coefficient // scale)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def substitute(size: Size, values: Mapping[int, Size]) -> Size:
    """Replace variables until none of `values` is left. A value has only earlier variables."""
    while not values.keys().isdisjoint(variables(size)):
        total: Size = 0
        for monomial, coefficient in terms(size):
            total = total + product(values.get(n, variable(n)) for n in monomial) * coefficient
        size = total
    return size


def solve(zero: Size) -> tuple[int, Size] | None:
    """Solve `zero == 0` for its last variable, if that occurs in one linear term only."""
    if isinstance(zero, int):
        return None
    last = max(variables(zero))
    scale = dict(zero.terms).get((last,), 0)
    value = exact_quotient(variable(last) * scale - zero, scale)
    return None if value is None or last in variables(value) else (last, value)


def bounds(size: Size, ranges: Mapping[int, tuple[float, float]]) -> tuple[float, float]:
    """The least and the greatest value, given those of the variables."""
    least: float = 0
    greatest: float = 0
    for monomial, coefficient in terms(size):
        ends: list[float] = [coefficient]
        for number in monomial:
            ends = [a * b if a and b else 0 for a in ends for b in ranges[number]]  # 0 * inf is 0.
            ends = [min(ends), max(ends)]
        least, greatest = least + min(ends), greatest + max(ends)
    return least, greatest
