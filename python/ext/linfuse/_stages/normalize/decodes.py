"""Finds the elementwise work that widens a narrow array, so that its readers do that themselves.

    %w = flatten(sitofp(%bytes) * %scales)        %y = generic ins(%x, %bytes, %scales),
    %y = matmul(%x, %w)                       =>       with loops m, n, group, k

No format is known here. A decode is any tree of cheap ops whose leaves take fewer bytes than its
root. Its ops get `linfuse.inline`, which elementwise fusion obeys.
"""

from dataclasses import dataclass
from functools import cache
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import marks, ops
from linfuse._ir.contraction import Contraction, Multiplicand, contractions
from linfuse._ir.generic import Generic
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes
from linfuse._ir.types import element_bytes
from linfuse._stages.normalize.elements import element_of
from linfuse._stages.normalize.stacks import Stack
from linfuse._target import cost


@dataclass(frozen=True)
class _Decode:
    stored: frozenset[ir.Value]
    steps: tuple[ir.Operation, ...] = ()  # Generics, and the last inserts of stacks.

    @property
    def largest(self) -> ir.Value | None:
        return max(self.stored, key=_bytes, default=None)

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


def mark_decodes(module: ir.Module) -> None:
    for function in ops.functions(module):
        finder, steps = _Finder(), dict[ir.Operation, None]()
        for contraction in contractions(function):
            for side in (contraction.lhs, contraction.rhs):
                value = side.stored.value
                decode = finder.decode_of(value)
                if decode.widens_to(value) and _may_decode(contraction, side, decode):
                    steps |= dict.fromkeys(decode.steps)
        gathers = []
        for gather in ops.find(function, ["tensor.extract"]):
            decode = finder.decode_of(table := gather.operands[0])
            # An op that asserts has to run on the whole table, unless a contraction does that.
            asserting = (op for op in decode.steps if ops.find(op, ["cf.assert"]))
            if decode.widens_to(table) and all(op in steps for op in asserting):
                steps |= dict.fromkeys(decode.steps)
                gathers.append(gather)
        _mark(function, list(steps))
        for gather in gathers:
            with ir.InsertionPoint(gather), gather.location:
                table, *indices = gather.operands
                ops.replace(gather, element_of(table, indices))


def unmark_decodes(module: ir.Module) -> None:
    """What has not fused after all is an op like any other, and is stored if it is constant."""
    for op in ops.find(module.operation, ["linalg.generic"]):
        if marks.INLINE in op.attributes:
            del op.attributes[marks.INLINE]


def _may_decode(contraction: Contraction, side: Multiplicand, decode: _Decode) -> bool:
    """A side that is read an element at a time is better widened beforehand, once for all."""
    if decode.steps[-1].block != contraction.generic.op.block:
        return False
    assert decode.largest is not None
    return (
        isinstance(contraction.init.argument.type, ir.IntegerType)
        or ops.producer(decode.largest, "arith.constant") is not None
        or not (side.slides or contraction.broadcasts(side))
    )


def _mark(function: ir.Operation, steps: list[ir.Operation]) -> None:
    sizes, replaced = cache(lambda: Sizes(function)), []
    for op in steps:
        if stack := Stack.ending_in(op):
            replaced += stack.inserts
            with ir.InsertionPoint(op), op.location:
                op = stack.generalize(sizes())
        op.attributes[marks.INLINE] = ir.UnitAttr.get()
    ops.erase(replaced)


class _Finder:
    def __init__(self) -> None:
        self._known: dict[ir.Value, _Decode] = {}

    def decode_of(self, value: ir.Value, depth: int = 0) -> _Decode:
        """The fewest bytes from which cheap ops give `value`, or not many more."""
        if not ops.is_plain_tensor(value):
            return _Decode(frozenset())
        if value not in self._known:
            found = self._expand(value, depth + 1) if depth < tuning.DEEPEST_DECODE else None
            most = tuning.SIDE_SLACK * _bytes(value)
            is_narrow = found and sum(map(_bytes, found.stored)) <= most
            self._known[value] = found if found and is_narrow else _Decode(frozenset([value]))
        return self._known[value]

    def _expand(self, value: ir.Value, depth: int) -> _Decode | None:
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
        elif (generic := Generic.editable(op)) and _is_cheap_map(generic):
            parts = [self.decode_of(o.value, depth) for o in generic.inputs if o.is_read]
            tables = [gather.operands[0] for gather in ops.find(op, ["tensor.extract"])]
        else:
            return None
        steps = dict.fromkeys(step for part in parts for step in part.steps)
        return _Decode(frozenset(tables).union(*(part.stored for part in parts)), (*steps, op))


def _is_cheap_map(generic: Generic) -> bool:
    (init, *others), inner = generic.inits, generic.body.operations
    return (
        not (others or generic.reductions or init.is_read or marks.KEEP in generic.op.attributes)
        and init.is_projection
        and len(init.indices) == len(generic.loops)
        and all(
            (ops.is_pure(op.operation) and not cost.is_function(op.name))
            or op.name in ("cf.assert", "linalg.yield")
            for op in inner
        )
    )


def _bytes(value: ir.Value) -> int:
    sizes = (tuning.TYPICAL_SIZE if size < 0 else size for size in value.type.shape)
    return prod(sizes) * element_bytes(value.type.element_type)
