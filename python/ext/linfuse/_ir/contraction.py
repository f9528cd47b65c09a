"""A generic as a contraction: `init = combine(init, multiply(lhs, rhs))`.

GEMMs and convolutions are contractions, whatever their two ops are. Each side is an input as it is
stored, which the body may decode first, with the help of smaller inputs:

    %w = arith.sitofp %stored        // The decode,
    %rhs = arith.mulf %w, %scale     // with one side input.
    %product = arith.mulf %x, %rhs
    %sum = arith.addf %init, %product
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._ir import ops
from linfuse._ir.generic import Generic, Operand, is_pinned
from linfuse._ir.tile import Tile
from linfuse._ir.types import shape_of


@dataclass(frozen=True)
class Multiplicand:
    stored: Operand
    sides: list[Operand]  # Such as scales and zero points.
    decode: list[ir.Operation]  # The ops of the body that depend on no other input.
    value: ir.Value  # What the rest of the body takes of all this, or None if that is more.

    @property
    def is_decoded(self) -> bool:
        return bool(self.decode) and self.value is not None

    @property
    def loops(self) -> set[int]:
        return self.stored.loops.union(*(side.loops for side in self.sides))

    @property
    def slides(self) -> bool:
        """Whether it is read through a window, as the image of a convolution is."""
        return any(s.coefficients and s.loop is None for s in self.stored.subscripts)


@dataclass(frozen=True)
class Contraction:
    generic: Generic
    lhs: Multiplicand
    rhs: Multiplicand

    @classmethod
    def of(cls, generic: Generic) -> Contraction | None:
        if len(generic.inputs) < 2 or len(generic.inits) != 1 or not generic.reductions:
            return None
        if not generic.inits[0].is_projection or _native.why_not_reduction(generic.op, 0):
            return None
        used = {view.operation: _used_by(view) for view in generic.body.operations}
        sources = _sources(generic, used)
        if not (halves := _halves(generic, sources)):
            return None

        def multiplicand(half: set[Operand]) -> Multiplicand:
            inputs = [operand for operand in generic.inputs if operand in half]
            stored = max(inputs, key=lambda operand: generic.points(operand.loops))
            own = {value for value, origins in sources.items() if origins and origins <= half}
            decode = [
                op
                for op, values in used.items()
                if op.name != "linalg.yield"
                and own.intersection(values)
                and all(value in own or not sources.get(value) for value in values)
            ]
            taken = own & {v for op, values in used.items() if op not in decode for v in values}
            sides = [operand for operand in inputs if operand is not stored]
            return Multiplicand(stored, sides, decode, taken.pop() if len(taken) == 1 else None)

        lhs, rhs = sorted(map(multiplicand, halves), key=lambda m: m.stored.argument.arg_number)
        return cls(generic, lhs, rhs)

    @property
    def init(self) -> Operand:
        return self.generic.inits[0]

    @property
    def k(self) -> list[int]:
        return self.generic.reductions

    @property
    def n(self) -> list[int]:
        """The parallel loops that move through `rhs` alone: the output channels of its weights."""
        return sorted(self.rhs.stored.loops - self.lhs.loops - set(self.k))

    def broadcasts(self, side: Multiplicand) -> bool:
        """Whether a microkernel would take `side` an element at a time, for many columns."""
        extents, others = self.generic.extents, self.init.loops - side.loops
        # A last loop that only picks a field of the stored elements does not count.
        moving = self.lhs.loops | self.rhs.loops
        columns = [n for n in self.init.dim_loops if n in moving and extents[n or 0] != 1][-1:]
        is_shared = self.generic.points(others) >= tuning.LEAST_BROADCAST_REUSE
        return is_shared and others.issuperset(columns)

    def window(self, dim: int) -> tuple[int, int] | None:
        """The static loops `position` and `tap`, if `lhs` is read at their sum, in `dim` alone."""
        generic, subscripts = self.generic, self.lhs.stored.subscripts
        if subscripts[dim].offset or [*subscripts[dim].coefficients.values()] != [1, 1]:
            return None
        position, tap = loops = sorted(
            subscripts[dim].coefficients, key=generic.reduces.__getitem__
        )
        is_alone = sum(not {*loops}.isdisjoint(s.coefficients) for s in subscripts) == 1
        roles = [(generic.reduces[loop], loop in self.rhs.loops) for loop in loops]
        is_static = all(generic.extents[loop] for loop in loops)
        is_window = is_alone and is_static and roles == [(False, False), (True, True)]
        return (position, tap) if is_window else None

    def with_weights(self, of_tiles: bool = False) -> list[Contraction]:
        """It and its mirror image, as far as `rhs` can be weights: static, and read plainly.

        With `of_tiles` it may be of a dynamic size, if it is a tile of static weights.
        """
        return [
            each
            for each in (Contraction(self.generic, self.rhs, self.lhs), self)
            if (weights := each.rhs.stored).is_projection
            and weights.is_read
            and not {None, 0} & {*(_whole_shape(weights) if of_tiles else weights.shape)}
            and each.n
            and weights.loops & {*self.k}
            and all(subscript.is_linear for subscript in each.lhs.stored.subscripts)
        ]


def contractions(root: ops.Op) -> list[Contraction]:
    """Those on tensors in `root` whose operands may be laid out anew."""
    reducing = (op for op in ops.find(root, ["linalg.generic"]) if any(_native.reduction_flags(op)))
    found = (op for op in reducing if len(op.operands) > 2 and op.results and not is_pinned(op))
    # Most of a model's are alike, and only the first of a kind is taken apart.
    kinds: dict[bytes, Contraction | None] = {}
    every = []
    for op in found:
        if (kind := _native.fingerprint(op, "")) not in kinds:
            kinds[kind] = Contraction.of(Generic(op))
        if first := kinds[kind]:
            every.append(_in_alike(first, Generic(op)))
    return every


def _in_alike(first: Contraction, generic: Generic) -> Contraction:
    """The parts of `generic` that stand where those of `first` do."""
    twins = dict(zip(ops.nested(first.generic.op), ops.nested(generic.op), strict=True))

    def operand(own: Operand) -> Operand:
        return generic.inputs[own.argument.arg_number]

    def side(own: Multiplicand) -> Multiplicand:
        if isinstance(value := own.value, ir.BlockArgument):
            value = generic.inputs[value.arg_number].argument
        elif value is not None:
            value = twins[value.owner.operation].results[value.result_number]
        decode = [twins[op] for op in own.decode]
        return Multiplicand(operand(own.stored), list(map(operand, own.sides)), decode, value)

    return Contraction(generic, side(first.lhs), side(first.rhs))


def reused_inputs(generic: Generic) -> list[Operand]:
    """The inputs that a reduction moves through, and some parallel loop reads again."""
    parallel = set(generic.loops) - set(generic.reductions)
    return [o for o in generic.inputs if o.is_read and o.loops - parallel and parallel - o.loops]


def _whole_shape(operand: Operand) -> Sequence[int | None]:
    return shape_of(Tile.of(operand.value).whole.type) if operand.indices else ()


def _used_by(op: ops.Op) -> list[ir.Value]:
    return ops.outside_values(op) if op.regions else list(op.operands)


def _sources(
    generic: Generic, used: dict[ir.Operation, list[ir.Value]]
) -> dict[ir.Value, set[Operand]]:
    """The operands that each value of the body depends on."""
    sources = {operand.argument: {operand} for operand in generic.operands}
    for op, values in used.items():
        own: set[Operand] = set().union(*(sources.get(value, ()) for value in values))
        sources |= dict.fromkeys(op.results, own)
    return sources


def _halves(generic: Generic, sources: dict[ir.Value, set[Operand]]) -> list[set[Operand]] | None:
    """The inputs on either side of the op in which all of them first meet."""
    if len(generic.inputs) == 2:
        return [{operand} for operand in generic.inputs]
    inputs = set(generic.inputs)
    meeting = next((value.owner for value, own in sources.items() if own == inputs), None)
    halves = [sources.get(value, set()) for value in meeting.operands] if meeting else []
    is_split = len(halves) == 2 and all(halves) and halves[0].isdisjoint(halves[1])
    return halves if is_split else None
