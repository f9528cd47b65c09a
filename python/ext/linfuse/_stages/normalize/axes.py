"""Deciding how to split loops so that the reshapes between them vanish.

An axis is a set of loops and tensor dimensions that have to be split alike, since each indexes
another. A reshape says that a run of axes holds the same elements as another run. Both are cut
wherever either has a boundary, until nothing changes:

    (6, 20) reshaped to (2, 3, 4, 5)    cuts 6 into 2 x 3, and 20 into 4 x 5
    (6, 4) reshaped to (4, 6)           has no common cuts, so that reshape stays
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.polynomial import Shape, Size, exact_quotient, magnitude


@dataclass(eq=False)
class Axis:
    size: Size
    whole: bool = False  # Whether it must not be split.
    cuts: set[Size] = field(default_factory=set)  # The strides of its factors, all but the last.
    merged_into: Axis | None = None

    def leader(self) -> Axis:
        """The axis that speaks for all that have been merged with this one."""
        axis = self
        while axis.merged_into is not None:
            axis.merged_into = axis.merged_into.merged_into or axis.merged_into
            axis = axis.merged_into
        return axis

    def factors(self) -> Shape:
        """The sizes that it is split into, outermost first. A unit axis has none."""
        if self.size == 1:
            return ()
        cuts = self.leader().cuts
        factors = _between(cuts, self.size) if cuts else (self.size,)
        assert factors is not None
        return factors


def _between(cuts: set[Size], size: Size) -> Shape | None:
    """The factors of `size` that have `cuts` for strides, if each cut divides the next."""
    strides = [size, *sorted(cuts, key=magnitude, reverse=True), 1]
    factors = [exact_quotient(outer, inner) for outer, inner in pairwise(strides)]
    return None if None in factors else tuple(f for f in factors if f is not None)


Run = Sequence[Axis]


class Splitter:
    def __init__(self) -> None:
        self._reshapes: list[tuple[Run, Run]] = []

    def connect(self, source: Run, target: Run) -> None:
        """Note that a tensor is written with the axes `source` and read with `target`."""
        before, after = tuple(a.size for a in source), tuple(a.size for a in target)
        if before == after:
            runs = [([a], [b]) for a, b in zip(source, target, strict=True)]
        else:
            runs = [
                ([source[dim] for dim in left], [target[dim] for dim in right])
                for left, right in zip(*reshapes.align(before, after), strict=True)
            ]
        for left, right in runs:
            if len(left) == len(right) == 1:
                _merge(left[0].leader(), right[0].leader())
            elif 0 not in before:
                self._reshapes.append((left, right))

    def solve(self) -> None:
        """Cut the axes. Where two reshapes disagree, the one that was connected first wins."""
        touching: dict[Axis, list[tuple[Run, Run]]] = {}
        for runs in self._reshapes:
            for axis in (*runs[0], *runs[1]):
                touching.setdefault(axis.leader(), []).append(runs)
        pending = deque(self._reshapes)
        while pending:
            for axis, cuts in _common_cuts(*pending.popleft()).items():
                if cuts != axis.cuts:
                    axis.cuts = cuts
                    pending.extend(touching[axis])


def _merge(kept: Axis, merged: Axis) -> None:
    if kept is not merged:
        kept.whole |= merged.whole
        merged.merged_into = kept


def _common_cuts(source: Run, target: Run) -> dict[Axis, set[Size]]:
    """The cuts that give two runs the same factors. Nothing if there are none."""
    placed: list[tuple[Axis, Size]] = []
    for run in (source, target):
        stride: Size = 1
        for axis in reversed(run):
            placed.append((axis.leader(), stride))
            stride = stride * axis.size
    boundaries = {start * cut for axis, start in placed for cut in (1, *axis.cuts)}
    if _between(boundaries - {1}, stride) is None:
        return {}

    wanted: dict[Axis, set[Size]] = {}
    for axis, start in placed:
        cuts = wanted.setdefault(axis, set())
        for boundary in boundaries:
            cut = exact_quotient(boundary, start)
            if cut not in (None, 1, axis.size) and exact_quotient(axis.size, cut) is not None:
                cuts.add(cut)
        # An axis can be in both runs, or twice in one, and get cuts that do not fit each other.
        if cuts and (axis.whole or _between(cuts, axis.size) is None):
            return {}
    return wanted
