"""A generic on memrefs as a nest of loops, each of which moves a pointer into each operand."""

from dataclasses import dataclass, replace
from itertools import permutations
from math import prod
from typing import TypeAlias, TypeVar

from mlir import ir

from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.decoded import Decoded, picks_a_field
from linfuse._codegen.extent import Extent, extent_of
from linfuse._codegen.memory import Access
from linfuse._ir import marks
from linfuse._ir.body import Body
from linfuse._ir.contraction import Multiplicand
from linfuse._ir.generic import Generic, Operand

# Where a body's argument comes from: memory, one scalar for all iterations, or (unread) nowhere.
Source: TypeAlias = Access | ir.Value | None

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Nest:
    body: Body
    extents: tuple[Extent, ...]
    reduces: tuple[bool, ...]
    positions: tuple[Index, ...]  # Where the op's loops stand. Kept only if the body asks.
    inputs: tuple[Source, ...]
    inits: tuple[Source, ...]  # The first value of each output. As a rule, the output itself.
    outputs: tuple[Access, ...]
    # For each output that accumulates, the op that merges its partial results, if there is one.
    combiners: dict[int, str | None]
    # What to prefetch, for later and for the next few steps. These move with the loops too.
    upcoming: tuple[Access, ...] = ()
    imminent: tuple[Access, ...] = ()

    @classmethod
    def of(cls, b: Builder, generic: Generic, body: Body, dense_rows: bool) -> "Nest":
        """With `dense_rows`, take each unknown stride of a last dimension to be 1."""
        extents = [None if size is None else Extent.of(size) for size in generic.extents]
        for operand in generic.operands:
            for dim, subscript in enumerate(operand.subscripts):
                loop = subscript.loop
                if loop is not None and ((known := extents[loop]) is None or known.bound is None):
                    size = memory.describe(b, operand.value)[1][dim]
                    extents[loop] = extent_of(b, operand.value, dim, size)
        if marks.BOUNDS in generic.op.attributes:
            hints = (generic.op.attributes[name] for name in (marks.TYPICAL_SIZES, marks.BOUNDS))
            extents = [
                extent.knowing(*known) if extent and not isinstance(extent.value, int) else extent
                for extent, *known in zip(extents, *hints, strict=True)
            ]
        loops = len(extents)
        outputs = tuple(access_of(b, init, generic, dense_rows) for init in generic.inits)
        return cls(
            body,
            tuple(extent or Extent.of(1) for extent in extents),
            tuple(generic.reduces),
            (0,) * loops,
            tuple(source_of(b, operand, generic, dense_rows) for operand in generic.inputs),
            tuple(
                output if init.is_read or len(init.loops) < loops else None
                for output, init in zip(outputs, generic.inits, strict=True)
            ),
            outputs,
            {
                n: body.combiner(n)
                for n, init in enumerate(generic.inits)
                if len(init.loops) < loops
            },
        )

    @property
    def loops(self) -> list[int]:
        """Those that may run other than once."""
        return [loop for loop, extent in enumerate(self.extents) if not equals(extent.value, 1)]

    @property
    def may_reorder(self) -> bool:
        """Whether the reduction's steps may be taken in any order."""
        return all(self.combiners.values())

    @property
    def accesses(self) -> list[Access]:
        sides = (side for a in self.decoded for side in a.sides)
        sources = (*self.inputs, *sides, *self.inits, *self.outputs)
        return [a for a in sources if isinstance(a, Access)]

    @property
    def decoded(self) -> list[Decoded]:
        return [source for source in self.inputs if isinstance(source, Decoded)]

    def picks_a_field(self, loop: int) -> bool:
        return any(picks_a_field(a, loop, self.extents[loop].value) for a in self.decoded)

    def surely_runs(self, loops: list[int]) -> bool:
        """Whether each of `loops` has a static size other than 0."""
        return all(isinstance(n := self.extents[loop].value, int) and n for loop in loops)

    def points(self, loops: list[int]) -> int:
        return prod(self.extents[loop].typical for loop in loops)

    def at(self, b: Builder, loop: int, start: Index, extent: Extent | None = None) -> "Nest":
        """The same nest with `loop` begun at `start`, and perhaps cut to `extent`."""
        extents = self.extents if extent is None else with_item(self.extents, loop, extent)
        if equals(start, 0):
            return self if extent is None else replace(self, extents=extents)

        def move(sources: tuple[_Item, ...]) -> tuple[_Item, ...]:
            return tuple(
                s.along(b, loop, start) if isinstance(s, Access) and s.depends_on(loop) else s  # type: ignore[misc]
                for s in sources
            )

        positions = self.positions
        if loop in self.body.indexed_loops:
            positions = with_item(positions, loop, b.add(positions[loop], start))
        moved = move(self.inputs), move(self.inits), move(self.outputs)
        ahead = move(self.upcoming), move(self.imminent)
        return Nest(self.body, extents, self.reduces, positions, *moved, self.combiners, *ahead)

    def decoding(self, side: Multiplicand) -> "Nest":
        """The same nest, in which reading `side` gives what the body has made of it."""
        stored, *sides = (o.argument.arg_number for o in (side.stored, *side.sides))
        at, others = self.inputs[stored], [self.inputs[n] for n in sides]
        # A product with what the body itself loads may have become part of a multiply-add.
        if not isinstance(at, Access) or side.value not in self.body.definitions:
            return self
        arguments = [operand.argument for operand in (side.stored, *side.sides)]
        decode = self.body.part(arguments, side.decode, side.value)
        rest = {step.op.operation for step in self.body.instructions}.difference(side.decode)
        body = self.body.part([*with_item(tuple(self.body.inputs), stored, side.value)], rest)
        inputs = tuple(None if n in sides else source for n, source in enumerate(self.inputs))
        source = Decoded.of(at, decode, tuple(others), self.positions)
        return replace(self, body=body, inputs=with_item(inputs, stored, source))

    def without_reductions(self) -> "Nest":
        """A nest that only gives each accumulator its first value."""
        pairs = zip(self.extents, self.reduces, strict=True)
        return replace(self, extents=tuple(Extent.of(0) if r else size for size, r in pairs))

    def from_outputs(self) -> "Nest":
        """The same nest, whose accumulators start from what its outputs hold."""
        inits = (self.outputs[n] if n in self.combiners else i for n, i in enumerate(self.inits))
        return replace(self, inits=tuple(inits))

    def coalesced(self, b: Builder, kept: set[int]) -> "Nest":
        """Merge each loop, but those `kept`, into one that continues it in every operand."""
        for outer, inner in permutations(self.loops, 2):
            size = self.extents[inner].value
            if outer not in kept and isinstance(size, int) and self._may_merge(outer, inner, size):
                extents = with_item(self.extents, inner, self.extents[outer].times(b, size))
                merged = replace(self, extents=with_item(extents, outer, Extent.of(1)))
                return merged.coalesced(b, kept)
        return self

    def _may_merge(self, outer: int, inner: int, size: int) -> bool:
        indexed = self.body.indexed_loops.union(*(a.body.indexed_loops for a in self.decoded))
        if self.reduces[outer] != self.reduces[inner] or {outer, inner} & indexed:
            return False
        if self.reduces[outer] and not self.may_reorder:
            between = [n for n in self.loops if self.reduces[n] and outer <= n <= inner]
            if between != [outer, inner]:
                return False
        return all(
            isinstance(stride := access.strides[inner], int)
            and equals(access.strides[outer], stride * size)
            for access in self.accesses
        )


def source_of(b: Builder, operand: Operand, generic: Generic, dense_rows: bool) -> Source:
    if not operand.is_read:
        return None
    if isinstance(operand.value.type, ir.MemRefType):
        return access_of(b, operand, generic, dense_rows)
    return b.from_index_type(operand.value)


def access_of(b: Builder, operand: Operand, generic: Generic, dense_rows: bool) -> Access:
    first, _ = memory.describe(b, operand.value)
    dims = list(first.strides)
    # A folder may have dropped the cast that gave the operand the static sizes of its loops.
    is_contiguous = not isinstance(operand.value.type.layout, ir.StridedLayoutAttr)
    for dim in reversed(range(1, len(dims)) if is_contiguous and None in operand.shape else []):
        loop = operand.dim_loops[dim]
        if loop is not None and (size := generic.extents[loop]) and isinstance(dims[dim], int):
            dims[dim - 1] = b.multiply(dims[dim], size)
    if dense_rows and dims and not isinstance(dims[-1], int):
        dims[-1] = 1
    strides: list[Index] = [0] * len(generic.loops)
    for subscript, stride in zip(operand.subscripts, dims, strict=True):
        if subscript.is_linear or subscript.is_within_panel:
            first = first.moved(b, b.multiply(subscript.offset, stride))
            for loop, coefficient in subscript.coefficients.items():
                strides[loop] = b.add(strides[loop], b.multiply(coefficient, stride))
    return replace(first, strides=tuple(strides))


def with_item(items: tuple[_Item, ...], position: int, item: _Item) -> tuple[_Item, ...]:
    return (*items[:position], item, *items[position + 1 :])
