"""The least and the most that a term can be within a window.

A condition on sums of indices, or of entries of vectors, needs only the ranges of those. Any other
term is evaluated at each point.
"""

from functools import cache, reduce
from math import inf

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit
from linfuse._ir.body import identity_of
from linfuse._stages.attention import terms
from linfuse._stages.attention.terms import Position, Term
from linfuse._stages.attention.windows import Window

Range = tuple[ir.Value, ir.Value]  # False is less than true. With a NaN, both ends are NaN.

_Integer = arith.CmpIPredicate
_ARITHMETIC = ("arith.addi", "arith.subi", "arith.muli")
_CASTS = ("arith.index_cast", "arith.extsi", "arith.trunci")
_MIRRORED = {"gt": "lt", "ge": "le"}


def range_of(term: Term, window: Window) -> Range:
    """For a float or a condition. Its ends may lie further out than any value does."""
    return _Ranges(window).of(term)


class _Ranges:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.of, self._integer = cache(self._of), cache(self._integer_range)
        self._is_separable = cache(self._separates)

    def _of(self, term: Term) -> Range:
        if not self.window.moving(term.loops):
            return (value := self.window.scalar(term)), value
        if isinstance(term.type, ir.FloatType):
            return self._scan(term, {"arith.minimumf": inf, "arith.maximumf": -inf})
        if term.name in ("arith.andi", "arith.ori"):
            least, most = zip(*map(self.of, term.operands), strict=True)
            return emit.apply(term.name, *least), emit.apply(term.name, *most)
        if term.negated:
            return _negated(self.of(term.negated))
        if term.name == "arith.select" and not self.window.moving(term.operands[0].loops):
            condition = self.window.scalar(term.operands[0])
            least, most = zip(*map(self.of, term.operands[1:]), strict=True)
            return arith.select(condition, *least), arith.select(condition, *most)
        if term.name == "arith.cmpi" and all(map(self._is_separable, term.operands)):
            return _compared(term.predicate, *map(self._integer, term.operands))
        return self._scan(term, {"arith.andi": 1, "arith.ori": 0})

    def _separates(self, term: Term) -> bool:
        """Whether only arithmetic combines what moves with different loops."""
        if not 1 < _width(term.type) <= 64:
            return False
        if term.name in _ARITHMETIC + _CASTS:
            return all(map(self._is_separable, term.operands))
        return len(self.window.moving(term.loops)) < 2

    def _integer_range(self, term: Term) -> Range:
        """In integers so wide that no step overflows."""
        window = self.window
        if not window.moving(term.loops):
            return (value := _widened(window.scalar(term))), value
        if isinstance(term, Position) and isinstance(term.index, ir.AffineDimExpr):
            start, size = (
                emit.index(of[term.index.position]) for of in (window.starts, window.sizes)
            )
            return _widened(start), _widened(arith.addi(start, arith.subi(size, emit.index(1))))
        if term.name in _CASTS:
            ends = list(self._integer(term.operands[0]))
        elif term.name in _ARITHMETIC:
            left, right = map(self._integer, term.operands)
            ends = [emit.apply(term.name, x, y) for x in left for y in right]
        else:
            folds = {name: identity_of(name, term.type) for name in ("arith.minsi", "arith.maxsi")}
            least, most = map(_widened, self._scan(term, folds))
            return least, most
        least, most = reduce(arith.minsi, ends), reduce(arith.maxsi, ends)
        half = 1 << (_width(term.type) - 1)
        lowest, highest = (emit.constant(least.type, n) for n in (-half, half - 1))
        fits = arith.andi(_holds("sge", least, lowest), _holds("sle", most, highest))
        return arith.select(fits, least, lowest), arith.select(fits, most, highest)

    def _scan(self, term: Term, folds: dict[str, float]) -> Range:
        ends = {name: self.window.filled([], term.type, start) for name, start in folds.items()}
        least, most = self.window.update(
            {e: terms.apply(name, e, term) for name, e in ends.items()}
        )
        return emit.element(least.value, []), emit.element(most.value, [])


def _compared(predicate: str, left: Range, right: Range) -> Range:
    if predicate == "ne":
        return _negated(_compared("eq", left, right))
    if predicate == "eq":
        below, above = _compared("sle", left, right), _compared("sge", left, right)
        return arith.andi(below[0], above[0]), arith.andi(below[1], above[1])
    sign, order = predicate[0], predicate[1:]
    if order in _MIRRORED:
        return _compared(sign + _MIRRORED[order], right, left)
    always, ever = _holds(f"s{order}", left[1], right[0]), _holds(f"s{order}", left[0], right[1])
    if sign == "s":
        return always, ever
    least, zero = arith.minsi(left[0], right[0]), emit.constant(left[0].type, 0)
    return arith.andi(always, _holds("sge", least, zero)), arith.ori(
        ever, _holds("slt", least, zero)
    )


def _negated(condition: Range) -> Range:
    always, ever = (arith.xori(end, emit.constant(end.type, 1)) for end in condition)
    return ever, always


def _holds(predicate: str, x: ir.Value, y: ir.Value) -> ir.Value:
    return arith.cmpi(_Integer[predicate], x, y)


def _widened(value: ir.Value) -> ir.Value:
    extend = arith.index_cast if isinstance(value.type, ir.IndexType) else arith.extsi
    return extend(emit.integer_type(128), value)


def _width(of: ir.Type) -> int:
    return 64 if isinstance(of, ir.IndexType) else int(of.width)
