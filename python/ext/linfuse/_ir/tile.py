"""A tensor as a part of a larger one, as the operands are of an op that the program has tiled."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from math import gcd
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse._ir import emit, ops
from linfuse._ir.subscripts import subscripts

Index: TypeAlias = int | ir.Value


@dataclass(frozen=True)
class Tile:
    whole: ir.Value
    slices: list[ir.OpView]  # From the tile outwards. Each keeps the rank, and has unit strides.

    @classmethod
    def of(cls, value: ir.Value) -> Tile:
        slices = []
        while (op := ops.producer(value, "tensor.extract_slice")) and _is_plain(op.opview):
            slices.append(op.opview)
            value = op.operands[0]
        moves = any(each.offsets for each in slices)
        return cls(value, slices) if moves or not slices else cls(slices[0].result, [])

    def alignment(self, dim: int) -> int:
        """What its offset is known to be a multiple of. 0 if that is zero."""
        return gcd(*(_divisor(_offsets(each)[dim]) for each in self.slices))

    def extent(self, dim: int) -> int:
        """Its size, or that of the tiles before the last one. Negative if that is dynamic."""
        if not self.slices:
            return int(self.whole.type.shape[dim])
        size = _sizes(self.slices[0])[dim]
        if isinstance(size, int):
            return size
        least = ops.producer(size, "affine.min")
        limits = subscripts(least.attributes["map"].value) if least else []
        numbers = (limit.offset for limit in limits if limit.is_linear and not limit.coefficients)
        return min(numbers, default=self.whole.type.shape[dim])

    def bounds(self, dim: int) -> tuple[Index, Index]:
        """Builds its offset and its size."""
        terms = [emit.index(n) for each in self.slices if not _is_zero(n := _offsets(each)[dim])]
        return reduce(arith.addi, terms) if terms else 0, _sizes(self.slices[0])[dim]

    def erase_if_unused(self) -> None:
        for each in self.slices:
            if ops.is_used(each.result):
                break
            each.erase()


def part_of(whole: ir.Value, bounds: list[tuple[Index, Index]]) -> ir.Value:
    (offsets, at), (sizes, shape) = (ops.unmixed(list(each)) for each in zip(*bounds, strict=True))
    kind = ir.RankedTensorType.get(shape, whole.type.element_type)
    return tensor.extract_slice(kind, whole, offsets, sizes, [], at, shape, [1] * len(shape))


def _is_plain(op: ir.OpView) -> bool:
    return op.result.type.rank == op.source.type.rank and set(op.static_strides) <= {1}


def _is_zero(index: Index) -> bool:
    return isinstance(index, int) and index == 0


def _offsets(op: ir.OpView) -> list[Index]:
    return ops.mixed(op.static_offsets, iter(op.offsets))


def _sizes(op: ir.OpView) -> list[Index]:
    return ops.mixed(op.static_sizes, iter(op.sizes))


def _divisor(index: Index, depth: int = 8) -> int:
    """A number that divides every value of `index`."""
    if (number := index if isinstance(index, int) else ops.integer(index)) is not None:
        return abs(number)
    assert not isinstance(index, int)
    if not depth:
        return 1
    if isinstance(index.owner, ir.Block):
        return gcd(*(_divisor(each, depth - 1) for each in _start_and_step(index)))
    op = index.owner.operation
    if op.name not in ("arith.addi", "arith.muli", "affine.apply"):
        return 1
    parts = [_divisor(operand, depth - 1) for operand in op.operands]
    if op.name != "affine.apply":
        return gcd(*parts) if op.name == "arith.addi" else parts[0] * parts[1]
    (result,) = subscripts(op.attributes["map"].value)
    terms = (parts[n] * factor for n, factor in result.coefficients.items())
    return gcd(result.offset, *terms) if result.is_linear else 1


def _start_and_step(argument: ir.Value) -> list[Index]:
    loop, number = argument.owner.owner, argument.arg_number
    if loop.operation.name == "scf.for" and number == 0:
        return [loop.operands[0], loop.operands[2]]
    if loop.operation.name == "scf.forall" and number < len(loop.staticStep):
        starts = ops.mixed(loop.staticLowerBound, iter(loop.dynamicLowerBound))
        return [starts[number], ops.mixed(loop.staticStep, iter(loop.dynamicStep))[number]]
    return [1]
