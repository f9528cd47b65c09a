"""An operand of a contraction whose elements are computed from narrow ones as they are loaded.

To the planner it is an operand whose loads cost more. A register block then shares them between
its rows, or packing does them once for all the rows of a tile.
"""

from collections.abc import Container
from dataclasses import dataclass, replace

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.emit.vectorize import evaluate
from linfuse._codegen.memory import Access, Lanes
from linfuse._ir.body import Body, Steps
from linfuse._ir.emit import Values
from linfuse._target import cost


@dataclass(frozen=True)
class Decoded(Access):
    """As an `Access` it is the stored array, the first input of `body`."""

    body: Body
    sides: tuple[Access | ir.Value, ...]  # The other inputs.
    positions: tuple[Index, ...]  # Where the loops stand.

    @classmethod
    def of(
        cls,
        at: Access,
        body: Body,
        sides: tuple[Access | ir.Value, ...],
        positions: tuple[Index, ...],
    ) -> "Decoded":
        return cls(at.pointer, at.offset, at.strides, at.element, body, sides, positions)

    def along(self, b: Builder, loop: int, steps: Index) -> "Decoded":
        sides = (s.along(b, loop, steps) if isinstance(s, Access) else s for s in self.sides)
        positions = list(self.positions)
        if loop in self.body.indexed_loops:
            positions[loop] = b.add(positions[loop], steps)
        return self.of(super().along(b, loop, steps), self.body, tuple(sides), tuple(positions))

    def depends_on(self, loop: int) -> bool:
        return loop in self.body.indexed_loops or any(self.varying(loop))

    def steps(self, loop: int) -> Steps:
        return self.body.steps(loop, self.varying(loop))

    def varying(self, loop: int) -> list[bool]:
        """Whether `loop` moves through each input."""
        sides = (isinstance(side, Access) and side.depends_on(loop) for side in self.sides)
        return [super().depends_on(loop), *sides]

    def factored(self, loops: list[int]) -> tuple["Decoded", "Decoded"] | None:
        """If it is a product: one factor, and the other, which `loops` do not change."""
        body = self.body
        last = body.definitions.get(body.region.yielded[0])
        if last is None or last.name != "arith.mulf" or not loops:
            return None
        steady = body.independent_of(self.changing(loops), loops).region.yielded
        for rest, factor in (last.operands, last.operands[::-1]):
            if factor in steady and rest not in steady:
                every = {step.op.operation for step in body.instructions}
                parts = body.part(body.inputs, every, rest), body.part(body.inputs, (), factor)
                return replace(self, body=parts[0]), replace(self, body=parts[1])
        return None

    def changing(self, loops: list[int]) -> list[ir.Value]:
        """The inputs of `body` that some of `loops` move through."""
        moved = map(any, zip(*map(self.varying, loops), strict=True))
        return [value for value, moves in zip(self.body.inputs, moved, strict=True) if moves]


def read(b: Builder, at: Access, loop: int, lanes: Lanes) -> ir.Value:
    """The vector of elements along `loop`, decoded if they need to be."""
    if not isinstance(at, Decoded):
        return memory.load(b, at, at.strides[loop], lanes)
    return _evaluate(b, at, at.body, loop, lanes)[0]


def read_invariants(b: Builder, at: Access, loop: int, lanes: Lanes, inner: list[int]) -> None:
    """Build what `read` needs that the `inner` loops do not change, such as a group's scale."""
    if isinstance(at, Decoded) and at.sides:
        changing = at.changing(inner)
        _evaluate(b, at, at.body.independent_of(changing, inner), loop, lanes, changing)


def _evaluate(
    b: Builder, at: Decoded, body: Body, loop: int, lanes: Lanes, unread: Container[ir.Value] = ()
) -> Values:
    steps = at.steps(loop)

    def argument(source: Access | ir.Value, value: ir.Value) -> ir.Value | None:
        if not isinstance(source, Access) or value in unread:
            return None if value in unread else source
        if steps.get(value, 0) is None:
            return memory.load(b, source, source.strides[loop], lanes)
        return memory.load_scalar(b, source)

    arguments = list(map(argument, (at, *at.sides), body.inputs))
    return evaluate(b, body, steps, lanes, at.positions, arguments)


def read_scalar(b: Builder, at: Access) -> ir.Value:
    if not isinstance(at, Decoded):
        return memory.load_scalar(b, at)
    still = next(loop for loop in range(len(at.strides)) if not at.depends_on(loop))
    return b.lane(read(b, at, still, Lanes(1)), 0)


def type_read(at: Access) -> ir.Type:
    return at.body.region.yielded[0].type if isinstance(at, Decoded) else at.element


def picks_a_field(at: object, loop: int, extent: Index) -> bool:
    """Whether `loop` goes through the fields of one stored element, and so is to be unrolled."""
    is_short = isinstance(extent, int) and extent <= tuning.MOST_UNROLLED_PARTS
    return (
        is_short and isinstance(at, Decoded) and equals(at.strides[loop], 0) and at.depends_on(loop)
    )


def decoding_cycles(at: Access, loop: int, lanes: int) -> float:
    """For one vector along `loop`. What the side inputs alone decide leaves the inner loop."""
    if not isinstance(at, Decoded):
        return 0
    return cost.arithmetic(at.body.behind_first_input, at.steps(loop), lanes)
