"""Erasing ops so that a stale Python handle raises an error, where MLIR's own way would crash.

The bindings make a new handle each time an op is reached, and cannot invalidate them all. So an
erased op is only cut loose from the program, and is freed with its context. A pass frees what it
erases, so where patterns have given handles out, it runs on copies of the ops.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from mlir import ir

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse._ir import ops
from linfuse._ir.dominance import parent_of

_Item = TypeVar("_Item")
_is_tracking = ContextVar("is_tracking", default=True)


@dataclass
class Lease:
    """Stands for the handles into one module that were given out since its last pass."""

    is_expired: bool = False


def erase(op: ir.Operation) -> None:
    """Erase `op`, whose results have no uses."""
    if len(op.successors):  # It would remain their predecessor, so it gets a block to take along.
        point = ir.InsertionPoint(op)
        holder = ir.Operation.create("builtin.module", regions=1, loc=op.location, ip=point)
        block = holder.regions[0].blocks.append()
        block.append(op)
        for position in range(len(op.successors)):
            op.successors[position] = block
        op = holder.operation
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
        raise PipelineError(
            f"{ops.place_of(op.location)}: this {op.name} has been erased, or a pass has run since "
            "it was found"
        )
    return item


def lease(op: ir.Operation) -> Lease:
    """Note that handles into the module of `op` are being given out."""
    if not is_tracking():
        return Lease()
    top = [op, *ops.ancestors(op)][-1] if parent_of(op) else op
    if top.name != "builtin.module":
        return Lease()
    return _leases(op.context).setdefault(hash(ops.body_of(top)), Lease())


def expire_handles(module: ir.Module) -> None:
    """Call this before anything that frees ops of `module`."""
    if given := _leases(module.context).pop(hash(module.body), None):
        given.is_expired = True
        _renew(module.operation)


@contextmanager
def untracked() -> Iterator[None]:
    """For linfuse's own steps, which keep no handle, and so need no copies to be made."""
    token = _is_tracking.set(False)
    try:
        yield
    finally:
        _is_tracking.reset(token)


def is_tracking() -> bool:
    return _is_tracking.get()


def _leases(context: ir.Context) -> dict[int, Lease]:
    """By the address of the module's block, since a handle to it would keep the context alive."""
    leases: dict[int, Lease] = vars(context).setdefault("_linfuse_leases", {})
    return leases


def _renew(module: ops.Op) -> None:
    """Put a copy in the place of each op in the functions, which themselves stay."""
    for top in ops.body_of(module).operations:
        if top.operation.name == "builtin.module":
            _renew(top)
            continue
        for op in [op for region in top.regions for block in region for op in block]:
            copy = op.operation.clone(ir.InsertionPoint(op))
            for old, new in zip(op.results, copy.results, strict=True):
                old.replace_all_uses_with(new)
            erase(op.operation)
