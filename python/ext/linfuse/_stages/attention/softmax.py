"""A softmax that meets its scores block by block, and what the program's own reductions find."""

from __future__ import annotations

from functools import reduce
from math import inf
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import emit
from linfuse._stages.attention.matching import Attention, Statistic
from linfuse._stages.attention.terms import Scalar, Term, apply, constant
from linfuse._stages.attention.windows import Array, Window

_Float = arith.CmpFPredicate
_LARGEST = {"f32": float(np.finfo(np.float32).max), "f64": float(np.finfo(np.float64).max)}


class Rows(NamedTuple):
    """What a tile knows of each of its rows."""

    peak: Array  # The greatest score.
    # A finite number near that. After the sweep, the weight that the program gives to that number.
    shift: Array
    total: Array  # The sum of exp(score - shift). It is NaN just if a score is.

    def holding(self, values: emit.Values) -> Rows:
        return Rows(*(Array(value, old.order) for value, old in zip(values, self, strict=False)))

    @property
    def values(self) -> list[ir.Value]:
        return [array.value for array in self]


class Softmax:
    def __init__(self, attention: Attention, lanes: int | None) -> None:
        self._attention, self._lanes, self._of = attention, lanes, attention.weight.type
        self.lowest = -_LARGEST[str(self._of)]

    def start(self, tile: Window) -> Rows:
        loops = tile.moving(self._attention.rows)
        return Rows(*(tile.filled(loops, self._of, n) for n in (-inf, self.lowest, 0)))

    def greater(self, peak: Term, score: Term) -> Term:
        """A NaN shows in the total, so this may drop it, unless the maximum itself is needed."""
        if any(each.combiner == "arith.maximumf" for each in self._attention.needed):
            return apply("arith.maximumf", peak, score)
        if self._lanes is None:  # The steps of a comparison could not be reordered.
            return apply("arith.maxnumf", peak, score)
        return _at_least(peak, score)

    def catch_up(self, block: Window, rows: Rows, sums: list[Array]) -> tuple[Rows, list[Array]]:
        """Raise the shifts to the peaks if one lags far behind, and shrink all that was summed."""

        def lags(peak: ir.Value, shift: ir.Value) -> ir.Value:
            limit = arith.addf(shift, emit.constant(self._of, tuning.SHIFT_SLACK))
            return arith.cmpf(_Float.OGT, peak, limit)

        def rise() -> emit.Values:
            lowest, highest = (constant(self._of, n) for n in (self.lowest, -self.lowest))
            raised = apply("arith.minnumf", _at_least(lowest, rows.peak), highest)
            decay = _weight(rows.shift, raised)
            shift, total, decays = block.update(
                {
                    rows.shift: raised,
                    rows.total: apply("arith.mulf", rows.total, decay),
                    block.blank(rows.peak.order, self._of): decay,
                }
            )
            shrunk = (block.update({each: apply("arith.mulf", each, decays)})[0] for each in sums)
            return [array.value for array in (shift, total, *shrunk)]

        before = [rows.shift, rows.total, *sums]
        kept = [array.value for array in before]
        test = Term(lags, rows.peak, rows.shift, of=emit.integer_type(1))
        is_due = block.total("arith.ori", test, 0)
        after = emit.branch(is_due, [value.type for value in kept], rise, lambda: kept)
        shift, total, *sums = (Array(v, old.order) for v, old in zip(after, before, strict=True))
        return Rows(rows.peak, shift, total), sums

    def weigh(self, block: Window, rows: Rows, scores: Array, own: Term) -> tuple[Rows, Array]:
        """Turn the scores into `own` of their weights, and add those weights to the totals."""
        weight = _weight(scores, rows.shift)
        weights, total = block.update(
            {
                scores: own.where({self._attention.weight: weight}),
                rows.total: apply("arith.addf", rows.total, weight),
            },
            vector_loop=self._lanes,
        )
        return rows._replace(total=total), weights

    def unit(self, rows: Rows) -> Term:
        """The weight that the program gives to a score that equals the shift of the sweep."""
        attention = self._attention
        weight = self.as_written(attention.weight, rows, rows.shift)
        if all(map(attention.extent, attention.keys)):
            return weight
        count = reduce(arith.muli, map(attention.size, attention.keys))
        has_keys = Scalar(arith.cmpi(arith.CmpIPredicate.ne, count, emit.index(0)))
        return apply("arith.select", has_keys, weight, constant(self._of, 0))

    def as_written(self, term: Term, rows: Rows, score: Term) -> Term:
        """A term of the program for `score`, once the sweep has ended."""
        return term.where(self.statistics(rows, rows.shift) | {self._attention.score: score})

    def statistics(self, rows: Rows, unit: Term) -> dict[Term, Term]:
        """The value of each element that a reduction over the keys gives in the program."""

        def with_nan(peak: ir.Value, total: ir.Value) -> ir.Value:
            return arith.select(arith.cmpf(_Float.UNO, total, total), total, peak)

        def compared(predicate: arith.CmpFPredicate) -> Term:
            def test(peak: ir.Value) -> ir.Value:
                return arith.cmpf(predicate, peak, emit.constant(self._of, -inf))

            return Term(test, maximum, of=emit.integer_type(1))

        def value(statistic: Statistic) -> Term:
            return apply(statistic.combiner, statistic.first, found[statistic.combiner])

        maximum = Term(with_nan, rows.peak, rows.total)
        found = {
            "arith.addf": apply("arith.mulf", rows.total, unit),
            "arith.maximumf": maximum,
            "arith.maxnumf": rows.peak,
            "arith.andi": compared(_Float.OEQ),
            "arith.ori": compared(_Float.UNE),
        }
        return {statistic.element: value(statistic) for statistic in self._attention.statistics}


def _weight(score: Term, shift: Term) -> Term:
    return apply("math.exp", apply("arith.subf", score, shift))


def _at_least(floor: Term, value: Term) -> Term:
    """`floor` for a NaN. It is one instruction, which neither of `arith`'s maxima is on x86."""
    return Term(lambda x, y: arith.select(arith.cmpf(_Float.OGT, y, x), y, x), floor, value)
