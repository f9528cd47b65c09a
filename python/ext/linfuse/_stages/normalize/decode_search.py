"""Finds the elementwise work that widens a narrow array.

No format is known here. A decode is any tree of cheap ops whose leaves take fewer bytes than its
root.
"""

from dataclasses import dataclass
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import marks, ops
from linfuse._ir.generic import Generic
from linfuse._ir.shapes import reshapes
from linfuse._ir.types import element_bytes
from linfuse._stages.normalize.stacks import Stack
from linfuse._target import cost


@dataclass(frozen=True)
class Decode:
    stored: frozenset[ir.Value]
    steps: tuple[ir.Operation, ...] = ()  # Generics, and the last inserts of stacks.

    @property
    def largest(self) -> ir.Value | None:
        return max(self.stored, key=_bytes, default=None)

    @property
    def asserting(self) -> list[ir.Operation]:
        return [op for op in self.steps if ops.find(op, ["cf.assert"])]

    def widens_to(self, value: ir.Value) -> bool:
        """Whether `value` is mostly a wider form of one array, and not just copies of it."""
        if (largest := self.largest) is None:
            return False
        element = largest.type.element_type
        return (
            sum(map(_bytes, self.stored)) <= tuning.NARROW_SHARE * _bytes(value)
            and _bytes(largest) * tuning.MOST_WIDENING >= _bytes(value)
            and (element != value.type.element_type or isinstance(element, ir.IntegerType))
        )


class Finder:
    def __init__(self) -> None:
        self._known: dict[ir.Value, Decode] = {}

    def decode_of(self, value: ir.Value, depth: int = 0) -> Decode:
        """The fewest bytes from which cheap ops give `value`, or not many more."""
        if not ops.is_plain_tensor(value):
            return Decode(frozenset())
        if value not in self._known:
            found = self._expand(value, depth + 1) if depth < tuning.DEEPEST_DECODE else None
            most = tuning.SIDE_SLACK * _bytes(value)
            is_narrow = found and sum(map(_bytes, found.stored)) <= most
            self._known[value] = found if found and is_narrow else Decode(frozenset([value]))
        return self._known[value]

    def _expand(self, value: ir.Value, depth: int) -> Decode | None:
        if isinstance(value.owner, ir.Block):
            return None
        op, tables = value.owner.operation, []
        if op.name in reshapes.RESHAPES:
            source = op.operands[0]
            return self.decode_of(source, depth) if ops.is_plain_tensor(source) else None
        if stack := Stack.ending_in(op):
            parts = [self.decode_of(part, depth) for part in stack.parts]
            if len({part.largest for part in parts}) > 1:
                return None  # Each element would read all of them.
        elif (generic := Generic.editable(op)) and not _why_not_cheap(generic):
            parts = [self.decode_of(o.value, depth) for o in generic.inputs if o.is_read]
            tables = [gather.operands[0] for gather in ops.find(op, ["tensor.extract"])]
        else:
            return None
        steps = dict.fromkeys(step for part in parts for step in part.steps)
        return Decode(frozenset(tables).union(*(part.stored for part in parts)), (*steps, op))


def obstacle_before(value: ir.Value) -> str | None:
    """Why `value` is no decode, if it mostly comes from a narrower argument or constant."""
    at, reason = value, None
    for _ in range(tuning.DEEPEST_DECODE):
        if isinstance(at.owner, ir.Block) or ops.producer(at, "arith.constant"):
            is_broadcast = _bytes(at) * tuning.MOST_WIDENING < _bytes(value)
            if is_broadcast or _width(at) >= _width(value):
                return None
            return reason or "it reads nearly as many bytes as it gives"
        op = at.owner.operation
        arrays = list(op.operands[:1])
        if generic := Generic.editable(op):
            if generic.reductions:
                break
            arrays = [operand.value for operand in generic.inputs]
            reason = reason or _why_not_cheap(generic)
        elif op.name not in reshapes.RESHAPES and not Stack.ending_in(op):
            reason = reason or f"{op.name} is not elementwise"
        if not (arrays := list(filter(ops.is_plain_tensor, arrays))):
            break
        at = max(arrays, key=_count)
    return None


def _why_not_cheap(generic: Generic) -> str | None:
    init, *others = generic.inits
    is_map = init.is_projection and len(init.indices) == len(generic.loops)
    if others or generic.reductions or init.is_read or not is_map:
        return "one of its ops does more than to compute an element from elements"
    if marks.KEEP in generic.op.attributes:
        return "its result is marked to be kept"
    for op in list(generic.body.operations)[:-1]:
        if cost.is_function(op.name):
            return f"{op.name} costs more than the bytes that it would save"
        if op.name != "cf.assert" and not ops.is_pure(op.operation):
            return f"{op.name} cannot be repeated for each use"
    return None


def _count(value: ir.Value) -> int:
    return prod(tuning.TYPICAL_SIZE if size < 0 else size for size in value.type.shape)


def _width(value: ir.Value) -> int:
    return element_bytes(value.type.element_type)


def _bytes(value: ir.Value) -> int:
    return _count(value) * _width(value)
