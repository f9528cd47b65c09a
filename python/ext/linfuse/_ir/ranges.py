"""Bounds on an integer, from the ops that make it, through bodies and the tensors between them."""

from collections.abc import Callable
from itertools import product
from operator import add, lshift, mul, rshift, sub

from mlir import ir

from linfuse._ir import ops
from linfuse._ir.generic import Generic

Bounds = tuple[int, int]  # The least and the greatest value, read as signed.

_DEEPEST = 24  # How many ops are followed.
# Their extremes are at the ends of their operands' ranges.
_MONOTONIC: dict[str, Callable[..., int]] = {
    "arith.addi": add,
    "arith.subi": sub,
    "arith.muli": mul,
    "arith.shli": lshift,
    "arith.shrsi": rshift,
    "arith.shrui": rshift,
    "arith.maxsi": max,
    "arith.minsi": min,
    **dict.fromkeys(("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast"), int),
}
_COPIES = {
    *("tensor.cast", "tensor.collapse_shape", "tensor.expand_shape"),
    *("tensor.extract", "tensor.extract_slice"),
}


class Ranges:
    """It knows values by address, so it does not outlive a change to the IR."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, Bounds] = {}

    def of(self, value: ir.Value, depth: int = 0) -> Bounds:
        """Of an integer, or of each element of a tensor."""
        if value not in self._known:
            found = self._exact(value, depth + 1) if depth < _DEEPEST else None
            self._known[value] = found if found and _fits(found, value) else _whole(value)
        return self._known[value]

    def may_wrap(self, value: ir.Value) -> bool:
        """Whether the op that makes `value` may give other than unbounded integers would."""
        return not ((found := self._exact(value, 0)) and _fits(found, value))

    def _exact(self, value: ir.Value, depth: int) -> Bounds | None:
        if sources := _sources(value):
            lows, highs = zip(*(self.of(source, depth) for source in sources), strict=True)
            return min(lows), max(highs)
        if (number := ops.integer(value)) is not None and _width(value) > 1:
            return number, number
        if index := ops.producer(value, "linalg.index"):
            return _positions(index)
        if (op := ops.producer(value, *_MONOTONIC, "arith.andi")) is None:
            return None
        operands, width = [self.of(each, depth) for each in op.operands], _width(op.operands[0])
        if op.name == "arith.andi":
            return min(((0, high) for low, high in operands if low >= 0), default=None)
        if op.name in ("arith.extui", "arith.shrui") and operands[0][0] < 0:
            operands[0] = 0, 2**width - 1
        if ".sh" in op.name and not 0 <= operands[1][0] <= operands[1][1] < width:
            operands[1] = 0, width - 1  # Any other amount gives poison.
        ends = [_MONOTONIC[op.name](*corner) for corner in product(*operands)]
        return min(ends), max(ends)


def _sources(value: ir.Value) -> list[ir.Value]:
    """The values of which `value` is always one, or holds only elements."""
    if isinstance(value.owner, ir.Block):
        op, number = value.owner.owner.operation, ir.BlockArgument(value).arg_number
        is_input = op.name == "linalg.generic" and number < op.attributes["operandSegmentSizes"][0]
        source = op.operands[number] if is_input else None
        return [source] if source and not isinstance(source.type, ir.MemRefType) else []
    op, number = value.owner.operation, ir.OpResult(value).result_number
    if op.name in _COPIES:
        return [op.operands[0]]
    if op.name == "arith.select":
        return list(op.operands[1:])
    if op.name == "scf.if" or (op.name == "linalg.generic" and _writes_all(op, number)):
        return [ops.terminator_of(region.blocks[0]).operands[number] for region in op.regions]
    return []


def _positions(index: ir.Operation) -> Bounds:
    is_generic = index.parent.name == "linalg.generic"
    extent = Generic(index.parent).extents[index.attributes["dim"].value] if is_generic else None
    return 0, (extent or 2**63) - 1


def _writes_all(generic: ir.Operation, result: int) -> bool:
    inputs = generic.attributes["operandSegmentSizes"][0]
    return bool(generic.attributes["indexing_maps"][inputs + result].value.is_permutation)


def _width(value: ir.Value) -> int:
    return int(getattr(getattr(value.type, "element_type", value.type), "width", 64))


def _whole(value: ir.Value) -> Bounds:
    half = 1 << _width(value) - 1
    return -half, half - 1


def _fits(bounds: Bounds, value: ir.Value) -> bool:
    least, most = _whole(value)
    return least <= bounds[0] and bounds[1] <= most
