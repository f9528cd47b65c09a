"""Finds the work that depends on constants alone."""

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._ir import marks, ops
from linfuse._ir.slots import has_slot
from linfuse._ir.types import bytes_of

_UNGUARDED = {"tensor.collapse_shape", "tensor.empty", "tensor.expand_shape"}


class Constants:
    """The ops of a function's block that depend on constants alone, each with what it reads."""

    def __init__(self, function: ops.Op) -> None:
        self.sources: dict[ir.Operation, list[ir.Value]] = {}
        self.guards: dict[ir.Operation, list[ir.Operation]] = {}  # The assertions of its result.
        self._weight: dict[ir.Operation, int] = {}  # The bytes of literals behind each op.
        for view in ops.body_of(function).operations:
            op = view.operation
            if op.name == "cf.assert" and self.has(condition := op.operands[0]):
                if ops.integer(condition) == 0:
                    break  # What follows never runs, and may not be safe to.
                self.guards.setdefault(condition.owner.operation, []).append(op)
            if not (all(map(self.has, op.operands)) and _can_run_early(op)):
                continue
            values = ops.outside_values(op) if op.regions else list(op.operands)
            if all(map(self.has, values)):
                self.sources[op] = values
                own = (bytes_of(op.result) or 0) if op.name == "arith.constant" else 0
                self._weight[op] = own + sum(self._weight[v.owner.operation] for v in set(values))

    def has(self, value: ir.Value) -> bool:
        return not isinstance(value.owner, ir.Block) and value.owner.operation in self.sources

    def worth_keeping(self) -> list[ir.Operation]:
        """The last ops whose results are better stored than computed in every call."""
        kept, remaining = [], set()
        for op in reversed(self.sources):
            users = (_top(use.owner.operation) for result in op.results for use in result.uses)
            if any(user not in self.sources or user in remaining for user in users):
                size = sum(bytes_of(result) or 0 for result in op.results)
                computes = op.name in ("linalg.generic", "tensor.insert_slice")
                is_small = 0 < size <= tuning.MOST_CONSTANT_GROWTH * self._weight[op]
                if computes and is_small and has_dtypes(op) and marks.INLINE not in op.attributes:
                    kept.append(op)
                else:
                    remaining.add(op)
        return kept[::-1]


def _can_run_early(op: ir.Operation) -> bool:
    """Whether `op` has no effect, calls no library, and would leave no guard behind."""
    if not op.results or not all(map(_is_static, op.results)):
        return False
    match op.name:
        case "linalg.generic":
            return _native.why_not_pure(op) is None
        case "tensor.extract_slice" | "tensor.insert_slice":
            return all(isinstance(value.type, ir.ShapedType) for value in op.operands)
        case "tensor.extract":
            array, *indices = op.operands
            pairs = zip(map(ops.integer, indices), array.type.shape, strict=True)
            return all(index is not None and 0 <= index < size for index, size in pairs)
    return op.name in _UNGUARDED or (ops.is_pure(op) and not ops.divides_integers(op.name))


def _top(op: ir.Operation) -> ir.Operation:
    """The op of the function's own block that holds `op`."""
    while op.parent.name != "func.func":
        op = op.parent
    return op


def _is_static(value: ir.Value) -> bool:
    return not isinstance(value.type, ir.ShapedType) or value.type.has_static_shape


def has_dtypes(op: ir.Operation) -> bool:
    return all(map(has_slot, op.results.types))
