"""Erasing ops so that a stale Python handle raises an error, where MLIR's own way would crash.

The bindings make a new handle each time an op is reached, and cannot invalidate them all. So an
erased op is only cut loose from the program, and is freed with its context.
"""

from typing import TypeVar

from mlir import ir

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse._ir import ops

_Item = TypeVar("_Item")


def erase(op: ir.Operation) -> None:
    """Erase `op`, whose results have no uses."""
    vars(op.context).setdefault("_linfuse_erased", _native.ErasedOps()).add(op)


def is_erased(op: ir.Operation) -> bool:
    erased = vars(op.context).get("_linfuse_erased")
    return erased is not None and bool(erased.holds(op))


def checked(item: _Item) -> _Item:
    """Return `item`, unless it is an erased op or value, or a list with one."""
    owner: object = item.owner if isinstance(item, ir.Value) else item
    owner = owner.owner if isinstance(owner, ir.Block) else owner
    if isinstance(owner, list):
        for each in owner:
            checked(each)
    elif isinstance(owner, ir.Operation | ir.OpView) and is_erased(op := owner.operation):
        raise PipelineError(f"{ops.place_of(op.location)}: this {op.name} has been erased")
    return item
