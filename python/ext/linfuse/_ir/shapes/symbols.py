"""The variables of sizes: what each stands for, what is known of it, and how to compute it.

Sizes are taken to fit in 64 bits, as those of any tensor that can be allocated do.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from operator import floordiv
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit
from linfuse._ir.shapes import polynomial
from linfuse._ir.shapes.polynomial import Size

Range = tuple[float, float]
Predicate: TypeAlias = arith.CmpIPredicate

_ANY: Range = (-math.inf, math.inf)
_DIVISIONS = ("arith.divsi", "arith.floordivsi", "arith.ceildivsi")
# The signs of `left - right` for which each comparison holds.
_SIGNS = {
    Predicate.eq: {0},
    Predicate.ne: {-1, 1},
    Predicate.slt: {-1},
    Predicate.sle: {-1, 0},
    Predicate.sgt: {1},
    Predicate.sge: {0, 1},
}
_SIGNED = {
    Predicate.ult: Predicate.slt,
    Predicate.ule: Predicate.sle,
    Predicate.ugt: Predicate.sgt,
    Predicate.uge: Predicate.sge,
}
# What the derived ops compute, other than comparisons and divisions.
_ESTIMATES: dict[str, Callable[..., int]] = {
    "arith.andi": min,
    "arith.ori": max,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.select": lambda condition, a, b: a if condition else b,
}
# Far above what sizes need. These stop other integer arithmetic from growing without bound.
_MAX_TERMS = 16
_MAX_DEGREE = 8
_MAX_DEPTH = 32
_MAX_COEFFICIENT = 2**62


@dataclass(frozen=True)
class _Given:
    """An integer value of the program, or a dimension of a tensor value."""

    value: ir.Value
    dim: int | None = None


@dataclass(frozen=True)
class _Derived:
    """An `arith` op on early sizes that no polynomial expresses. A condition is 0 or 1."""

    name: str
    operands: tuple[Size, ...]
    predicate: Predicate | None = None


class Symbols:
    """The variables of one function.

    A size is *early* if it depends on the shapes of the arguments alone. Early sizes are computed
    once, at the top of the function, and only they are reasoned about beyond sums and products.
    """

    def __init__(self, entry: ir.Block) -> None:
        self._top = ir.InsertionPoint(entry.operations[0])
        self._numbers: dict[_Given | _Derived, int] = {}
        self._meanings: list[_Given | _Derived] = []
        self._ranges: dict[int, Range] = {}
        self._depths: dict[int, int] = {}  # Of the early variables.
        self._solutions: dict[int, Size] = {}
        self._truths: set[Size] = set()
        self._computed: dict[Size, ir.Value] = {}
        # What values equal: those of the program, and those that `compute` has built.
        self.values: dict[ir.Value, Size] = {}

    def argument_dim(self, argument: ir.Value, dim: int) -> Size:
        return self._variable(_Given(argument, dim), (0, math.inf), depth=0)

    def unknown(self, value: ir.Value, dim: int | None = None) -> Size:
        return self._variable(_Given(value, dim), _ANY, depth=None)

    def _variable(self, meaning: _Given | _Derived, within: Range, depth: int | None) -> Size:
        number = self._numbers.setdefault(meaning, len(self._meanings))
        if number == len(self._meanings):
            self._meanings.append(meaning)
            self._ranges[number] = within
            if depth is not None:
                self._depths[number] = depth
        return self.resolve(polynomial.variable(number))

    def evaluate(self, size: Size, given: Callable[[Size, ir.Value, int | None], int]) -> int:
        """An estimate of `size`, from one of each variable: of its value, or of that dimension."""

        @cache
        def variable(number: int) -> int:
            meaning = self._meanings[number]
            if isinstance(meaning, _Given):
                return given(polynomial.variable(number), meaning.value, meaning.dim)
            operands = [total(operand) for operand in meaning.operands]
            if meaning.predicate is not None:
                signs = _SIGNS[_SIGNED.get(meaning.predicate, meaning.predicate)]
                return int((operands[0] > operands[1]) - (operands[0] < operands[1]) in signs)
            return int(_ESTIMATES.get(meaning.name, floordiv)(*operands))

        def total(size: Size) -> int:
            return sum(c * math.prod(map(variable, term)) for term, c in polynomial.terms(size))

        return total(size)

    def is_early(self, size: Size) -> bool:
        return polynomial.variables(size) <= self._depths.keys()

    def resolve(self, size: Size) -> Size:
        """The canonical form of `size`, given all that has been assumed."""
        return size if isinstance(size, int) else polynomial.substitute(size, self._solutions)

    def assume(self, condition: Size) -> None:
        """Take an early condition for true from now on."""
        (number,) = polynomial.variables(condition)
        meaning = self._meanings[number]
        assert isinstance(meaning, _Derived)
        self._truths.add(condition)
        if meaning.name == "arith.andi":
            for operand in set(meaning.operands) - self._truths:
                self.assume(operand)
        elif meaning.predicate == Predicate.eq:
            left, right = meaning.operands
            if solution := polynomial.solve(self.resolve(left - right)):
                self._solutions[solution[0]] = solution[1]

    def holds(self, condition: Size) -> bool:
        return condition == 1 or condition in self._truths

    def apply(
        self, name: str, operands: list[Size], predicate: Predicate | None = None
    ) -> Size | None:
        """The result of the `arith` op called `name`, if it can be expressed."""
        match name, operands:
            case "arith.addi", [a, b]:
                return _if_small(a + b)
            case "arith.subi", [a, b]:
                return _if_small(a - b)
            case "arith.muli", [a, b]:
                return _if_small(a * b)
            case "arith.select", [condition, a, b] if condition == 0 or self.holds(condition):
                return b if condition == 0 else a
            case "arith.select", [_, a, b] if a == b:
                return a
            case "arith.cmpi", [a, b] if a == b and predicate in _SIGNS:
                return int(0 in _SIGNS[predicate])
        if not all(map(self.is_early, operands)):
            return None
        return self._apply_early(_Derived(name, tuple(operands), predicate))

    def _apply_early(self, op: _Derived) -> Size | None:
        ranges = [polynomial.bounds(operand, self._ranges) for operand in op.operands]
        lows, highs = [low for low, _ in ranges], [high for _, high in ranges]
        match op.name, op.operands:
            case "arith.cmpi", (a, b):
                assert op.predicate is not None
                signed = _SIGNED.get(op.predicate, op.predicate) if min(lows) >= 0 else op.predicate
                if signed in _SIGNS:
                    possible = self._signs(a - b)
                    if possible <= _SIGNS[signed] or possible.isdisjoint(_SIGNS[signed]):
                        return int(possible <= _SIGNS[signed])
                return self._derive(op, (0, 1))
            case (("arith.andi" | "arith.ori"), (a, b)):
                neutral = int(op.name == "arith.andi")
                if neutral in (a, b):
                    return b if a == neutral else a
                return 1 - neutral if 1 - neutral in (a, b) else self._derive(op, (0, 1))
            case "arith.select", _:
                return self._derive(op, (min(lows[1:]), max(highs[1:])))
            case (("arith.minsi" | "arith.maxsi"), (a, b)):
                pick, signs = min if op.name == "arith.minsi" else max, self._signs(a - b)
                if not signs >= {-1, 1}:
                    lesser, greater = (b, a) if 1 in signs else (a, b)
                    return lesser if pick is min else greater
                return self._derive(op, (pick(lows), pick(highs)))
            case name, (a, b) if name in _DIVISIONS:
                if (quotient := polynomial.exact_quotient(a, b)) is not None:
                    return quotient
                if isinstance(b, int) and b > 0:  # Any other divisor could trap at the top.
                    return self._derive(op, (min(lows[0], 0), max(highs[0], 0)))
        return None

    def _signs(self, size: Size) -> set[int]:
        low, high = polynomial.bounds(size, self._ranges)
        candidates = {-1: low < 0, 0: low <= 0 <= high, 1: high > 0}
        return {sign for sign, possible in candidates.items() if possible}

    def _derive(self, op: _Derived, within: Range) -> Size | None:
        used = [n for operand in op.operands for n in polynomial.variables(operand)]
        depth = 1 + max((self._depths[number] for number in used), default=0)
        return self._variable(op, within, depth) if depth <= _MAX_DEPTH else None

    def check(self, condition: Size, message: ir.Attribute) -> None:
        """Assert an early condition at the top of the function."""
        with self._top:
            emit.effect("cf.assert", self._condition(condition), msg=message)

    def compute(self, size: Size) -> ir.Value:
        """An `index` value: at the top if `size` is early, else at the insertion point."""
        if size in self._computed:
            return self._computed[size]
        if self.is_early(size):
            with self._top:
                value = self._computed[size] = self._sum(size)
        else:
            value = self._sum(size)
        self.values[value] = size
        return value

    def _sum(self, size: Size) -> ir.Value:
        if isinstance(size, int):
            return emit.constant(emit.index_type(), size)
        (monomial, coefficient), *others = size.terms
        first = polynomial.variable(monomial[0])
        if size == first:
            return self._lone(self._meanings[monomial[0]])
        if others:
            head = polynomial.Polynomial(((monomial, coefficient),))
            return emit.apply("arith.addi", self.compute(head), self.compute(size - head))
        rest = polynomial.product(map(polynomial.variable, monomial[1:])) * coefficient
        return emit.apply("arith.muli", self.compute(first), self.compute(rest))

    def _lone(self, meaning: _Given | _Derived) -> ir.Value:
        index = emit.index_type()
        if isinstance(meaning, _Given):
            if meaning.dim is not None:
                return emit.op("tensor.dim", index, meaning.value, self.compute(meaning.dim))
            if meaning.value.type == index:
                return meaning.value
            return emit.op("arith.index_cast", index, meaning.value)
        if meaning.name == "arith.select":
            condition, *choices = meaning.operands
            return emit.apply(meaning.name, self._condition(condition), *map(self.compute, choices))
        return emit.apply(meaning.name, *map(self.compute, meaning.operands))

    def _condition(self, condition: Size) -> ir.Value:
        if isinstance(condition, int):
            return emit.constant(emit.integer_type(1), condition)
        (number,) = polynomial.variables(condition)
        op = self._meanings[number]
        assert isinstance(op, _Derived)
        if op.predicate is not None:
            return arith.cmpi(op.predicate, *map(self.compute, op.operands))
        return emit.apply(op.name, *map(self._condition, op.operands))


def _if_small(size: Size) -> Size | None:
    terms = polynomial.terms(size)
    if len(terms) > _MAX_TERMS or len(terms[0][0]) > _MAX_DEGREE:
        return None
    return size if all(abs(coefficient) <= _MAX_COEFFICIENT for _, coefficient in terms) else None
