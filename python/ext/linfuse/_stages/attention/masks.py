"""Finds the blocks of scores that a mask hides, without computing them.

A mask is whatever the scores are selected by or added to. From its range over a block follows a
*ceiling*: a number that no score of the block exceeds, and NaN or infinity if a score may be
NaN. So masks of minus infinity, masks of a very negative number and steep biases are one case.
"""

from collections.abc import Callable, Mapping
from functools import cache, reduce
from math import inf, nan

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit
from linfuse._stages.attention.matching import Attention, Dot
from linfuse._stages.attention.ranges import Range, range_of
from linfuse._stages.attention.terms import Scalar, Term
from linfuse._stages.attention.windows import Window

_Float = arith.CmpFPredicate
_SUMS = ("arith.addf", "arith.subf")
_RISING = ("arith.addf", "arith.maximumf", "arith.extf", "arith.truncf", "math.tanh")
_VANISHING = {"f32": -110, "f64": -750}  # The exp of anything less is zero.


class Masks:
    """Those of an attention, for blocks in which the loops of `moving` take several steps."""

    def __init__(self, attention: Attention, moving: set[int]) -> None:
        self._attention, self._moving = attention, moving
        self._dots = {dot.element: dot for dot in attention.dots}
        self._masks: dict[Term, None] = {}
        self.may_hide = False
        self.are_added = False  # Whether it takes a bound on the products to know that they hide.
        self._gather = cache(self._gather_from)
        self._gather(attention.score, False)

    def _gather_from(self, term: Term, is_added: bool) -> None:
        parts = self._parts(term)
        for part in parts:
            self._gather(part, is_added or term in self._dots or term.name in _SUMS)
        if parts and term.name == "arith.subf":
            term, parts, is_added = term.operands[1], [], True
        if not parts and term.loops & self._moving and not term.has(self._dots):
            self._masks[term] = None
            if not term.loops.isdisjoint(self._attention.keys):
                self.may_hide, self.are_added = True, self.are_added or is_added

    def _parts(self, term: Term) -> list[Term]:
        """The terms from which the ceiling of `term` follows, if there are such."""
        operands = list(term.operands)
        if term in self._dots:
            return [self._dots[term].first] if self._dots[term].is_float else []
        if not (isinstance(term.type, ir.FloatType) and term.loops & self._moving):
            return []
        if term.name == "arith.select":
            return [] if operands[0].has(self._dots) else operands
        if not term.has(self._dots):
            return []
        if term.name in _RISING:
            return operands
        if term.name == "arith.subf":
            return [] if operands[1].has(self._dots) else operands[:1]
        varying = [each for each in operands if each.loops & self._moving]
        is_divided = term.name == "arith.divf" and varying == operands[:1]
        return varying if is_divided or (term.name == "arith.mulf" and len(varying) == 1) else []

    def ranges(self, block: Window) -> dict[Term, Range]:
        return {mask: range_of(mask, block) for mask in self._masks}

    def hide(
        self,
        block: Window,
        ranges: Mapping[Term, Range],
        floor: ir.Value,
        longest: Mapping[Dot, ir.Value],
    ) -> ir.Value:
        """Whether a block adds nothing to sums whose shifts are all at least `floor`.

        That takes finite values, since zero times infinity is NaN. `longest` is the magnitude of
        the queries of each contraction, which only masks that `are_added` need.
        """

        def is_low(bound: Callable[[Dot], ir.Value]) -> ir.Value:
            gap = arith.subf(self._ceiling(block, ranges, bound), floor)
            return is_below(gap, _VANISHING[str(floor.type)])

        def bound(dot: Dot) -> ir.Value:
            # Twice the steps, which covers any rounding.
            steps = reduce(arith.muli, map(self._attention.size, dot.depth), emit.index(2))
            steps = arith.sitofp(dot.element.type, arith.index_cast(emit.integer_type(64), steps))
            return arith.mulf(steps, arith.mulf(longest[dot], block.magnitude(dot.key)))

        def confirm() -> ir.Value:
            is_finite = is_below(block.magnitude(self._attention.value), inf)
            return arith.andi(is_finite, is_low(bound)) if self.are_added else is_finite

        seems = is_low(lambda dot: emit.constant(dot.element.type, 0 if self.are_added else nan))
        return emit.choose(seems, confirm, seems)

    def _ceiling(
        self, block: Window, ranges: Mapping[Term, Range], bound: Callable[[Dot], ir.Value]
    ) -> ir.Value:
        def ends(term: Term) -> Range:
            return ranges.get(term) or range_of(term, block)

        @cache
        def ceiling(term: Term) -> ir.Value:
            parts, unknown = self._parts(term), emit.constant(term.type, nan)
            if not parts:
                return unknown if term.has(self._dots) else ends(term)[1]
            if term in self._dots:
                return arith.addf(ceiling(parts[0]), bound(self._dots[term]))
            if term.name == "arith.select":
                (always, ever), (first, second) = ends(parts[0]), map(ceiling, parts[1:])
                either = arith.select(ever, arith.maximumf(first, second), second)
                return arith.select(always, first, either)
            if term.name == "arith.subf":
                return arith.subf(ceiling(parts[0]), ends(term.operands[1])[0])
            if term.name == "math.tanh":
                is_number = is_below(ceiling(parts[0]), inf)
                return arith.select(is_number, emit.constant(term.type, 2), unknown)
            factors = {each: block.scalar(each) for each in term.operands if each not in parts}
            result = term.build(*(factors.get(each) or ceiling(each) for each in term.operands))
            for factor in factors.values():
                keeps_order = arith.andi(is_below(factor, inf), is_below(arith.negf(factor), 0))
                result = arith.select(keeps_order, result, unknown)
            return result

        return ceiling(self._attention.score)

    def if_uniform(self, ranges: Mapping[Term, Range]) -> tuple[ir.Value, dict[Term, Term]] | None:
        """Whether each mask that varies by query and key is constant here, and the constants."""
        costly = {m: ends for m, ends in ranges.items() if len(m.loops & self._moving) > 1}
        tests = [
            arith.cmpf(_Float.OEQ, *ends)
            if isinstance(mask.type, ir.FloatType)
            else arith.cmpi(arith.CmpIPredicate.eq, *ends)
            for mask, ends in costly.items()
        ]
        constants: dict[Term, Term] = {mask: Scalar(most) for mask, (_, most) in costly.items()}
        return (reduce(arith.andi, tests), constants) if tests else None


def is_below(value: ir.Value, limit: float) -> ir.Value:
    """False for NaN."""
    return arith.cmpf(_Float.OLT, value, emit.constant(value.type, limit))
