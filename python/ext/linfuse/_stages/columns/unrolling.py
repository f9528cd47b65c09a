"""A generic with its loops along short rows unrolled, which has a result for each column."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, ops
from linfuse._ir.body import Body
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.shapes import reshapes
from linfuse._stages.columns.table import Column, Layout, Table

_Point = dict[int, int]  # Where each unrolled loop stands.


@dataclass
class Unrolling:
    table: Table
    generic: Generic
    unrolled: dict[int, int]  # The loops, in order, and their sizes.
    loops: dict[Operand, list[int]]  # The one that indexes each dimension, but the unit ones.

    @classmethod
    def of(cls, op: ir.Operation, table: Table) -> Unrolling | None:
        generic = Generic.editable(op)
        if not generic or not _is_plain(generic):
            return None
        extents, loops = generic.loop_sizes(table.sizes), {}
        short = {loop for loop, size in enumerate(extents) if size == 1}
        for operand in generic.operands:
            shape = table.sizes.shape(operand.value) if operand.indices else ()
            dims = list(zip(operand.dim_loops, operand.subscripts, shape, strict=True))
            if any(size != (1 if s.loop is None else extents[s.loop]) for _, s, size in dims):
                return None
            own = loops[operand] = [n for n, _, size in dims if n is not None and size != 1]
            if (layout := Layout.of(shape)).has_many_rows:
                short.update(own[len(layout.rows) :])
        sizes = {loop: n for loop in sorted(short) if isinstance(n := extents[loop], int)}
        found = cls(table, generic, sizes, loops)
        return found if 0 not in extents and found._is_possible() else None

    @property
    def kept(self) -> list[int]:
        return [loop for loop in self.generic.loops if loop not in self.unrolled]

    @property
    def sources(self) -> list[ir.Value]:
        return [o.value for o in self.generic.operands if o.is_read and o.indices]

    @property
    def mixes_columns(self) -> bool:
        """Whether it transposes very short rows, or reduces those that do not fill a vector."""
        reductions = self.generic.reductions
        steps = [self.unrolled.get(loop, tuning.MANY_ROWS) for loop in reductions]
        few = {loop for loop, size in self.unrolled.items() if 1 < size <= tuning.FEW_COLUMNS}
        orders = [[n for n in own if n in few] for own in self.loops.values()]
        is_short = 1 < prod(steps) <= tuning.MOST_REDUCED_COLUMNS or not few.isdisjoint(reductions)
        return is_short or any(order != sorted(order) for order in orders)

    def _is_possible(self) -> bool:
        generic, unrolled, points = self.generic, self.unrolled, prod(self.unrolled.values())
        if points == 1 or points * len(generic.body.operations) > tuning.MOST_COLUMN_OPS // 2:
            return False
        for init in generic.inits:
            own, layout = self.loops[init], self.table.layout(init.value)
            expected = [False] * len(layout.rows) + [True] * len(layout.inner)
            if [loop in unrolled for loop in own] != expected or len(set(own)) < len(own):
                return False
        long = [loop for loop in generic.reductions if loop not in unrolled]
        if long and not any(set(self.kept) <= o.loops for o in generic.inputs):
            return False  # A matrix product needs its registers for blocks.
        is_in_order = all(
            unrolled.get(n, 1) == 1 for n in generic.reductions if long and n < long[-1]
        )
        return is_in_order or all(map(Body(generic).combiner, range(len(generic.inits))))

    def build(self) -> list[list[Column]]:
        generic, sizes = self.generic, self.table.sizes
        for operand in generic.operands:
            if operand.value not in self.table.split:
                operand.value = self.table.joined.get(operand.value, operand.value)
        steps = product(*map(range, self.unrolled.values()))
        points = [dict(zip(self.unrolled, own, strict=True)) for own in steps]
        reads = [{o: self._element(o, at) for o in generic.inputs} for at in points]
        inputs = list(dict.fromkeys(read for own in reads for read in own.values()))
        starts = {
            (init, place): (start, self._indices(init, points[0])[: start.type.rank])
            for init in generic.inits
            for place, start in self._first_values(init)
        }
        reduces = [generic.reduces[loop] for loop in self.kept]
        built = emit.bare_generic(inputs, list(starts.values()), reduces)
        body = built.regions[0].blocks.append(*(v.type.element_type for v in built.operands))
        arguments = dict(zip([*inputs, *starts], body.arguments, strict=True))
        with ir.InsertionPoint(body):
            position = {loop: emit.loop_index(n) for n, loop in enumerate(self.kept)}
            for at, own in zip(points, reads, strict=True):
                totals = {init: (init, self._place(init, at)) for init in generic.inits}
                elements = {o.argument: arguments[key] for o, key in (own | totals).items()}
                here = position | {loop: emit.index(step) for loop, step in at.items()}
                values = generic.copy_body(elements, here)
                for key, value in zip(totals.values(), generic.terminator.operands, strict=True):
                    arguments[key] = values.get(value, value)
            emit.effect("linalg.yield", *(arguments[key] for key in starts))
        columns: dict[Operand, list[Column]] = {init: [] for init in generic.inits}
        for ((init, _), (start, _)), result in zip(starts.items(), built.results, strict=True):
            columns[init].append(Column(sizes.record(result, sizes.shape(start))))
        return list(columns.values())

    def _indices(self, operand: Operand, at: _Point) -> list[ir.AffineExpr]:
        return [
            ir.AffineConstantExpr.get(at[n])
            if n in at
            else ir.AffineDimExpr.get(self.kept.index(n))
            for n in self.loops[operand]
        ]

    def _place(self, operand: Operand, at: _Point) -> tuple[int, ...]:
        rows = self.table.layout(operand.value).rows
        return tuple(at[loop] for loop in self.loops[operand][len(rows) :])

    def _element(self, operand: Operand, at: _Point) -> emit.Indexed:
        table, indices = self.table, self._indices(operand, at)
        layout = table.layout(operand.value)
        if not layout.has_many_rows:
            array = reshapes.reshape(table.sizes, operand.value, layout.rows + layout.inner)
            return array, tuple(indices)
        column = table.columns(operand.value)[layout.places.index(self._place(operand, at))]
        return column.at(indices[: len(layout.rows)])

    def _first_values(self, init: Operand) -> list[tuple[tuple[int, ...], ir.Value]]:
        table, layout = self.table, self.table.layout(init.value)
        if init.is_read or not init.loops.issuperset(self.kept):
            starts = [table.join([c], Layout(layout.rows, ())) for c in table.columns(init.value)]
        else:
            starts = [reshapes.empty(table.sizes, layout.rows, init.argument.type)]
            starts *= len(layout.places)
        return list(zip(layout.places, starts, strict=True))


def _is_plain(generic: Generic) -> bool:
    """Whether nothing has been decided about the op, and its body can be copied op by op."""
    inner = [view.operation for view in generic.body.operations][:-1]
    return (
        not any(name.startswith("linfuse.") for name in generic.op.attributes)
        and all(ops.is_pure(op) or op.name == "cf.assert" for op in inner)
        and all(isinstance(o.value.type, ir.RankedTensorType) for o in generic.operands)
        and not generic.why_sequential()
        and not reshapes.is_uniform(generic.op.results[0])
    )
