"""Has a transposed convolution skip the zeros that were inserted between its input's elements.

With elements `s` apart, an output meets them only at every `s`-th tap, from its *phase* on:

    y[s q + s - 1 - phase - shift] = Σ x[q + t - low] w[s t + phase] + Σ zero w[any other tap]

The second sum depends on the filters alone. It keeps what an infinite weight makes of a zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse._ir import emit, marks, ops
from linfuse._ir.body import Body, identity_of
from linfuse._ir.contraction import Contraction, contractions
from linfuse._ir.generic import Operand, fill_value
from linfuse._ir.repack import repack
from linfuse._ir.tile import part_of

_MOST_AXES = 3  # Each may double the ops.


@dataclass(frozen=True)
class _Axis:
    """A dimension of the image whose subscript is `position + tap`, which are loops."""

    dim: int
    position: int
    tap: int
    spread: int
    shift: int
    low: int
    outputs: int  # Of each phase.
    taps: int  # Of all phases together.

    @property
    def runs(self) -> list[range]:
        """The phases that have equally many taps."""
        longer = self.taps % self.spread
        return [run for run in (range(longer), range(longer, self.spread)) if run]

    def taps_of(self, phase: int) -> int:
        return len(range(phase, self.taps, self.spread))


def skip_inserted_zeros(module: ir.Module) -> None:
    if not any(map(_spreads, ops.find(module.operation, ["tensor.insert_slice"]))):
        return
    for expansion in ops.find(module.operation, ["tensor.expand_shape"]):
        with ir.InsertionPoint(expansion), expansion.location:
            _spread_after(expansion.opview)
    # The last first, so that the operands of the others stay what they were.
    for contraction in reversed(contractions(module.operation)):
        for each in contraction.with_weights() if _is_sum(contraction) else []:
            insert = ops.producer(each.lhs.stored.value, "tensor.insert_slice")
            if insert and _spreads(insert) and (axes := _axes(each, insert.opview)):
                with ir.InsertionPoint(op := each.generic.op), op.location:
                    ops.replace(op, _Phases(each, insert.opview, axes).result())
                break


def _spreads(insert: ir.Operation) -> bool:
    source, destination = insert.operands[:2]
    view = insert.opview
    return (
        max(view.static_strides, default=1) > 1
        and min(*view.static_strides, *view.static_offsets) >= 0
        and source.type.rank == destination.type.rank
        and fill_value(destination) is not None
    )


def _spread_after(expansion: ir.OpView) -> None:
    """Where channels are cut into groups after the zeros are inserted, cut them before."""
    insert, of = ops.producer(expansion.src, "tensor.insert_slice"), expansion.result.type
    if not (insert and _spreads(insert) and len(insert.operands) == 2 and of.has_static_shape):
        return
    view, groups = insert.opview, [[n.value for n in group] for group in expansion.reassociation]
    offsets, sizes, strides = [0] * of.rank, list(of.shape), [1] * of.rank
    for dim, (first, *others) in enumerate(groups):
        own = view.static_offsets[dim], view.static_sizes[dim], view.static_strides[dim]
        if not others:
            offsets[first], sizes[first], strides[first] = own
        elif own != (0, view.dest.type.shape[dim], 1):
            return
    part = ir.RankedTensorType.get(sizes, of.element_type)
    source = tensor.expand_shape(part, view.source, groups, [], sizes)
    zeros = emit.fill(emit.blank(source, of.shape, of.element_type), fill_value(view.dest))
    ops.replace(expansion, tensor.insert_slice(source, zeros, [], [], [], offsets, sizes, strides))


def _is_sum(contraction: Contraction) -> bool:
    generic = contraction.generic
    return (
        len(generic.inputs) == 2
        and generic.runs_anywhere
        and Body(generic).combiner(0) in ("arith.addf", "arith.addi")
        and contraction.init.loops == {*generic.loops} - {*generic.reductions}
        and 0 not in generic.extents
    )


def _axes(convolution: Contraction, insert: ir.OpView) -> list[_Axis]:
    """One for each dimension that is spread, or none at all."""
    generic, image, filters = convolution.generic, convolution.lhs.stored, convolution.rhs.stored
    axes = []
    for dim, spread in enumerate(insert.static_strides):
        if spread == 1:
            continue
        if not (window := convolution.window(dim)):
            return []
        position, tap = window
        reach = spread - 1 - insert.static_offsets[dim]
        shift, low = reach % spread, -(reach // spread)
        outputs = -(-(generic.points([position]) + shift) // spread)
        axes.append(_Axis(dim, position, tap, spread, shift, low, outputs, generic.points([tap])))
    has_whole_sum = filters.loops >= image.loops.intersection(generic.reductions)
    return axes if has_whole_sum and len(axes) <= _MOST_AXES else []


class _Phases:
    """Its convolutions have the loops of the original, and then one over each axis's phases."""

    def __init__(self, convolution: Contraction, insert: ir.OpView, axes: list[_Axis]) -> None:
        self.generic, self.init, self.axes = convolution.generic, convolution.init, axes
        self.image, self.filters = convolution.lhs.stored, convolution.rhs.stored
        self.combiner, of = str(Body(self.generic).combiner(0)), self.init.argument.type
        self.identity = emit.constant(of, identity_of(self.combiner, of))
        self.phase_loops = [len(self.generic.loops) + n for n in range(len(axes))]
        self.zero: ir.Value = fill_value(insert.dest)
        self.padded = self._padded(insert)
        self.kept = [n or 0 for n in self.filters.dim_loops if n in self.init.loops]
        self.skipped = self._skipped()

    def result(self) -> ir.Value:
        parts = {runs: self._part(runs) for runs in product(*(axis.runs for axis in self.axes))}
        dims = [self.init.dim_loops.index(axis.position) for axis in self.axes]

        def element(first: ir.Value, _: ir.Value) -> ir.Value:
            at, phases = [*map(emit.loop_index, loops)], []
            for axis, dim in zip(self.axes, dims, strict=True):
                place = ir.AffineDimExpr.get(0) + axis.shift
                phases.append(emit.affine(axis.spread - 1 - place % axis.spread, [at[dim]]))
                at[dim] = emit.affine(ir.AffineExpr.get_floor_div(place, axis.spread), [at[dim]])
            return emit.apply(self.combiner, first, self._pick(parts, phases, at, ()))

        loops, blank = range(len(self.init.shape)), self._blank(emit.sizes_of(self.init.value))
        # On its own it can run along the channels, where one of its consumers may gather.
        return _kept(
            emit.generic([(self.init.value, loops)], (blank, loops), [False] * len(loops), element)
        )

    def _pick(
        self,
        parts: dict[tuple[range, ...], ir.Value],
        phases: emit.Values,
        at: emit.Values,
        runs: tuple[range, ...],
    ) -> ir.Value:
        """The element of the part that has these phases, among those that start with `runs`."""
        if runs in parts:
            own = [
                arith.subi(p, emit.index(run.start)) for p, run in zip(phases, runs, strict=True)
            ]
            return emit.element(parts[runs], [*own, *at])
        sides = [
            lambda run=run: [self._pick(parts, phases, at, (*runs, run))]
            for run in self.axes[len(runs)].runs
        ]
        if len(sides) == 1:
            return sides[0]()[0]
        end = emit.index(self.axes[len(runs)].runs[0].stop)
        is_first = arith.cmpi(arith.CmpIPredicate.ult, phases[len(runs)], end)
        return emit.branch(is_first, [self.identity.type], *sides)[0]

    def _part(self, runs: Sequence[range]) -> ir.Value:
        """The sums of a run of phases on each axis. Those are its first dimensions."""
        filters, count = self.filters, len(runs)
        outputs = {axis.position: axis.outputs for axis in self.axes}
        pairs = zip(self.init.dim_loops, emit.sizes_of(self.init.value), strict=True)
        blank = self._blank([*map(len, runs), *(outputs.get(n or 0, size) for n, size in pairs)])
        bounds = [(run.start, len(run)) for run in runs]
        skipped = part_of(self.skipped, bounds + [(0, n) for n in self.skipped.type.shape[count:]])
        kept = [count + self.init.dim_loops.index(loop) for loop in self.kept]
        loops = range(blank.type.rank)
        spread = [(skipped, [*range(count), *kept])], (blank, loops), [False] * len(loops)
        first = emit.generic(*spread, lambda value, _: value)

        sizes = [*map(len, runs), *filters.value.type.shape]
        read = [ir.AffineDimExpr.get(count + dim) for dim in range(len(filters.shape))]
        for n, (axis, run) in enumerate(zip(self.axes, runs, strict=True)):
            dim, phase = filters.dim_loops.index(axis.tap), ir.AffineDimExpr.get(n) + run.start
            sizes[count + dim], read[dim] = axis.taps_of(run.start), read[dim] * axis.spread + phase
        if 0 in sizes:
            return first
        taps = _kept(repack(filters.value, sizes, [read]))  # As plain weights, to be packed.
        return emit.generic(
            [(self.padded, self.image.indices), (taps, [*self.phase_loops, *filters.indices])],
            (first, [*self.phase_loops, *self.init.indices]),
            self.generic.reduces + [False] * count,
            self._step,
        )

    def _step(self, x: ir.Value, w: ir.Value, total: ir.Value) -> ir.Value:
        operands: list[Operand] = [self.image, self.filters, self.init]
        given = zip((operand.argument for operand in operands), (x, w, total), strict=True)
        return self.generic.evaluate(dict(given), [])

    def _padded(self, insert: ir.OpView) -> ir.Value:
        """The input with its elements side by side, and the zeros that are needed around them."""
        source, sizes, lows = insert.source, emit.sizes_of(insert.dest), [*insert.static_offsets]
        for axis in self.axes:
            sizes[axis.dim], lows[axis.dim] = axis.outputs + axis.taps_of(0) - 1, axis.low
        limits = {
            dim: emit.index(size)
            for dim, size in enumerate(emit.sizes_of(source))
            if lows[dim] or not isinstance(size, int) or size != sizes[dim]
        }

        def element(at: emit.Values) -> ir.Value:
            own = [
                arith.subi(i, emit.index(low)) if low else i
                for i, low in zip(at, lows, strict=True)
            ]
            is_within = emit.is_within(own, limits)
            return emit.choose(is_within, lambda: emit.element(source, own), self.zero)

        return (
            emit.tabulate(emit.blank(source, sizes, self.zero.type), element) if limits else source
        )

    def _skipped(self) -> ir.Value:
        """For each phase and filter, the sum over the taps that meet only zeros."""
        generic, filters, count = self.generic, self.filters, len(self.axes)
        loops = [*(axis.tap for axis in self.axes), *self.kept]
        sizes = [generic.points([loop]) for loop in loops]
        by_tap = emit.generic(
            [(filters.value, range(len(filters.shape)))],
            (emit.fill(self._blank(sizes), self.identity), [*map(filters.dim_loops.index, loops)]),
            [loop not in loops for loop in filters.dim_loops],
            lambda w, total: self._step(self.zero, w, total),
        )

        def add(term: ir.Value, total: ir.Value) -> ir.Value:
            taps = (emit.loop_index(len(loops) + n) for n in range(count))
            own = (
                arith.remui(t, emit.index(a.spread)) for t, a in zip(taps, self.axes, strict=True)
            )
            meets = (
                arith.cmpi(arith.CmpIPredicate.eq, phase, emit.loop_index(n))
                for n, phase in enumerate(own)
            )
            term = arith.select(reduce(arith.andi, meets), self.identity, term)
            return emit.apply(self.combiner, total, term)

        blank = self._blank([*(axis.spread for axis in self.axes), *sizes[count:]])
        return emit.generic(
            [(by_tap, [*range(len(loops), len(loops) + count), *range(count, len(loops))])],
            (emit.fill(blank, self.identity), range(len(loops))),
            [False] * len(loops) + [True] * count,
            add,
        )

    def _blank(self, sizes: Sequence[int | ir.Value]) -> ir.Value:
        return emit.blank(self.init.value, sizes, self.identity.type)


def _kept(result: ir.Value) -> ir.Value:
    result.owner.attributes[marks.KEEP] = ir.UnitAttr.get()
    return result
