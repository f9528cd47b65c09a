"""The columns of tensors, and the ways from a tensor to them and back."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks
from linfuse._ir.shapes import polynomial, reshapes
from linfuse._ir.shapes.polynomial import Shape
from linfuse._ir.shapes.sizes import Sizes


@dataclass(frozen=True)
class Layout:
    """A shape without its unit dimensions, cut before the short ones at its end."""

    rows: Shape
    inner: tuple[int, ...]

    @classmethod
    def of(cls, shape: Shape) -> Layout:
        rows, inner = list(reshapes.squeezed(shape)), list[int]()
        while rows and isinstance(size := rows[-1], int):
            is_small = not inner or max(size, *inner) <= tuning.FEW_COLUMNS
            if not (is_small and 0 < size * prod(inner) <= tuning.MOST_COLUMNS):
                break
            inner.insert(0, size)
            rows.pop()
        return cls(tuple(rows), tuple(inner))

    @property
    def places(self) -> list[tuple[int, ...]]:
        """The last indices of each column."""
        return list(product(*map(range, self.inner)))

    @property
    def has_many_rows(self) -> bool:
        count = polynomial.product(self.rows)
        return not isinstance(count, int) or count >= tuning.MANY_ROWS


@dataclass(frozen=True)
class Column:
    """The elements of `array` that have these last indices."""

    array: ir.Value
    place: tuple[int, ...] = ()

    def at(self, indices: list[ir.AffineExpr]) -> emit.Indexed:
        return self.array, (*indices, *map(ir.AffineConstantExpr.get, self.place))


class Table:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.split: dict[ir.Value, list[Column]] = {}
        self.joined: dict[ir.Value, ir.Value] = {}

    def layout(self, value: ir.Value) -> Layout:
        return Layout.of(self.sizes.shape(value))

    def columns(self, value: ir.Value) -> list[Column]:
        if value in self.split:
            return self.split[value]
        layout = self.layout(value)
        if reshapes.is_uniform(source := reshapes.origin(self.sizes, value)):
            column = Column(reshapes.uniform_like(self.sizes, source, layout.rows))
            return [column] * len(layout.places)
        array = reshapes.reshape(self.sizes, value, layout.rows + layout.inner)
        return [Column(array, place) for place in layout.places]

    def reshaped(self, column: Column, rows: Shape) -> Column:
        inner = self.sizes.shape(column.array)[column.array.type.rank - len(column.place) :]
        return Column(reshapes.reshape(self.sizes, column.array, rows + inner), column.place)

    def join(self, columns: list[Column], layout: Layout) -> ir.Value:
        """The tensor that has these columns. A microkernel unrolls the loops that choose one."""
        if not layout.inner and not columns[0].place:
            return columns[0].array
        shape, first = layout.rows + layout.inner, len(layout.rows)

        def choose(*elements: ir.Value) -> ir.Value:
            options = list(elements[:-1])
            for loop, size in reversed(list(enumerate(layout.inner, first))):
                number, starts = emit.loop_index(loop), range(0, len(options), size)
                options = [emit.nth(options[start : start + size], number) for start in starts]
            return options[0]

        inputs = [column.at([*map(ir.AffineDimExpr.get, range(first))]) for column in columns]
        blank = reshapes.empty(self.sizes, shape, columns[0].array.type.element_type)
        whole = emit.generic(inputs, (blank, range(len(shape))), [False] * len(shape), choose)
        if layout.inner and layout.has_many_rows:
            whole.owner.attributes[marks.JOIN] = ir.UnitAttr.get()
        return self.sizes.record(whole, shape)
