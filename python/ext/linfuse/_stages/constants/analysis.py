"""Finds the work that depends on constants alone."""

from mlir import ir

from linfuse._errors import SourceError
from linfuse._ir import ops
from linfuse._ir.slots import slot_of
from linfuse._ir.types import bytes_of

# A result may be this much larger than its operands, as a padded one is, and still be kept.
_MOST_GROWTH = 4
_VIEWS = {"tensor.collapse_shape", "tensor.expand_shape", "tensor.extract_slice"}
_CONSTANT_OPS = {"arith.constant", "linalg.generic", "tensor.empty", "tensor.insert_slice", *_VIEWS}


class Constants:
    """The ops of a function's block that depend on constants alone, each with what it reads."""

    def __init__(self, function: ops.Op) -> None:
        self.sources: dict[ir.Operation, list[ir.Value]] = {}
        self._weight: dict[ir.Operation, int] = {}  # The bytes of literals behind each op.
        for view in ops.body_of(function).operations:
            op = view.operation
            if (
                op.name not in _CONSTANT_OPS
                or not op.results
                or not all(map(_is_static, op.results))
            ):
                continue
            if op.name.endswith("_slice") and len(op.operands) > 1 + (op.name not in _VIEWS):
                continue  # The guard of its offsets would stay behind.
            if not all(map(self.has, op.operands)):
                continue
            values = list(ops.outside_uses(op))
            if all(map(self.has, values)) and not ops.find(op, ("func.call", "memref.get_global")):
                self.sources[op] = values
                own = (bytes_of(op.result) or 0) if op.name == "arith.constant" else 0
                self._weight[op] = own + sum(self._weight[v.owner.operation] for v in values)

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
                if computes and 0 < size <= _MOST_GROWTH * self._weight[op] and has_dtypes(op):
                    kept.append(op)
                else:
                    remaining.add(op)
        return kept[::-1]


def _top(op: ir.Operation) -> ir.Operation:
    """The op of the function's own block that holds `op`."""
    while op.parent.name != "func.func":
        op = op.parent
    return op


def _is_static(value: ir.Value) -> bool:
    return not isinstance(value.type, ir.ShapedType) or value.type.has_static_shape


def has_dtypes(op: ir.Operation) -> bool:
    try:
        return all(slot_of(result.type, "") for result in op.results)
    except SourceError:
        return False
