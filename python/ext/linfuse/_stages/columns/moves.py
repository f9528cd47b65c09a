"""The ops that only move columns about: slices, inserts, pads and reshapes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from mlir import ir
from mlir.dialects import tensor

from linfuse import _tuning as tuning
from linfuse._ir import emit, ops
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.polynomial import product
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.columns.table import Column, Table
from linfuse._stages.normalize.slices import Range, ranges_of, slice_arguments

SLICES = ("tensor.extract_slice", "tensor.insert_slice")


@dataclass
class Move:
    sources: list[ir.Value]
    build: Callable[[], list[list[Column]]]
    mixes_columns: bool = False  # Whether it parts a few columns from the rest, or adds some.

    @classmethod
    def of(cls, op: ir.Operation, table: Table) -> Move | None:
        if op.name not in _RULES or not all(map(ops.is_plain_tensor, (op.operands[0], op.result))):
            return None
        return _RULES[op.name](op, table) if table.layout(op.result).has_many_rows else None


def _reshape(op: ir.Operation, table: Table) -> Move | None:
    source = op.operands[0]
    before, after = table.layout(source), table.layout(op.result)
    if prod(before.inner) != prod(after.inner) or product(before.rows) != product(after.rows):
        return None
    return Move([source], lambda: [[table.reshaped(c, after.rows) for c in table.columns(source)]])


def _extract(op: ir.Operation, table: Table) -> Move | None:
    whole = op.operands[0]
    if not (taken := _taken(table, op.result, whole, ranges_of(table.sizes, op))):
        return None

    def build() -> list[list[Column]]:
        return [list(map(table.columns(whole).__getitem__, taken))]

    return Move([whole], build, len(taken) <= tuning.FEW_COLUMNS)


def _insert(op: ir.Operation, table: Table) -> Move | None:
    part, whole = op.operands[0], op.operands[1]
    if not (taken := _taken(table, part, whole, ranges_of(table.sizes, op))):
        return None

    def build() -> list[list[Column]]:
        new = dict(zip(taken, table.columns(part), strict=True))
        return [[new.get(n, column) for n, column in enumerate(table.columns(whole))]]

    return Move([part, whole], build, len(taken) <= tuning.FEW_COLUMNS)


def _pad(op: ir.Operation, table: Table) -> Move | None:
    sizes, part, (end, *others) = table.sizes, op.operands[0], ops.body_of(op).operations
    starts = ops.mixed(op.attributes["static_low"], iter(op.opview.low))
    ranges = [Range(start, size, 1) for start, size in zip(starts, sizes.shape(part), strict=True)]
    if others or end.operands[0] in list(ops.body_of(op).arguments):
        return None
    if not (taken := _taken(table, part, op.result, ranges)):
        return None

    def build() -> list[list[Column]]:
        layout, scalar = table.layout(op.result), end.operands[0]
        padding = emit.fill(reshapes.empty(sizes, layout.rows, scalar.type), scalar)
        new = dict(zip(taken, table.columns(part), strict=True))
        other = Column(sizes.record(padding, layout.rows))
        return [[new.get(n, other) for n in range(len(layout.places))]]

    return Move([part], build, len(taken) <= tuning.FEW_COLUMNS)


def _taken(table: Table, part: ir.Value, whole: ir.Value, ranges: list[Range]) -> list[int] | None:
    """The numbers of the columns of `whole` that `part` has, if it has all the rows of some."""
    layout = table.layout(whole)
    if not layout.inner or table.layout(part).rows != layout.rows:
        return None
    dims = zip(table.sizes.shape(whole), ranges, strict=True)
    cut = [(n, taken) for n, taken in dims if not (n == 1 and taken == Range(0, 1, taken.stride))]
    rows, inner = cut[: len(layout.rows)], cut[len(layout.rows) :]
    if len(inner) != len(layout.inner) or any(taken != Range(0, n, 1) for n, taken in rows):
        return None
    numbers = np.arange(prod(layout.inner)).reshape(layout.inner)
    for dim, (_, taken) in enumerate(inner):
        start, count, step = taken.offset, taken.size, taken.stride
        if not (isinstance(start, int) and isinstance(count, int) and isinstance(step, int)):
            return None
        indices = [start + n * step for n in range(count)]
        if len(set(indices)) < count or not set(indices) <= set(range(numbers.shape[dim])):
            return None
        numbers = numbers.take(indices, dim)
    return list(map(int, numbers.flat))


def expose_column(op: ir.Operation, sizes: Sizes) -> bool:
    """Write every second element of a long row, or the like, as a column of rows of two.

    Returns whether other ops have taken the place of the slice or insert `op`.
    """
    inserts = op.name == "tensor.insert_slice"
    whole, strides = op.operands[int(inserts)], list(op.opview.static_strides)
    if not (strides and 1 < (step := strides[-1]) <= tuning.FEW_COLUMNS):
        return False
    if not ops.is_plain_tensor(whole):
        return False
    (*rows, length), (*outer, last) = sizes.shape(whole), ranges_of(sizes, op)
    is_column = last.offset in range(step) and last.size * step == length
    is_long = not isinstance(length, int) or length > tuning.MOST_COLUMNS
    if not (is_column and is_long and outer == [Range(0, size, 1) for size in rows]):
        return False
    shape = (*rows, last.size)
    ranges = [*outer, Range(0, last.size, 1), replace(last, size=1, stride=1)]
    array, where = reshapes.reshape(sizes, whole, (*shape, step)), slice_arguments(sizes, ranges)
    if inserts:
        part = reshapes.reshape(sizes, op.operands[0], (*shape, 1))
        result = sizes.record(tensor.insert_slice(part, array, *where), (*shape, step))
    else:
        of = reshapes.tensor_type((*shape, 1), whole.type.element_type)
        result = sizes.record(tensor.extract_slice(of, array, *where), (*shape, 1))
    reshapes.replace(sizes, op.result, result)
    return True


_RULES: dict[str, Callable[[ir.Operation, Table], Move | None]] = {
    "tensor.extract_slice": _extract,
    "tensor.insert_slice": _insert,
    "tensor.pad": _pad,
    **dict.fromkeys(reshapes.RESHAPES, _reshape),
}
