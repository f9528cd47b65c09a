"""Frees the reference's buffers where that is plainly safe. The end of the call frees the rest."""

from mlir import ir

from linfuse._ir import emit, ops

# They own the tensors that they carry and give, since each is a copy that was made for them.
_CARRIERS = ("scf.for", "scf.while", "scf.if", "scf.index_switch", "scf.execute_region")
# The only users of a buffer that are sure to keep nothing of it but the views that they give.
_BORROWERS = ("linalg.", "vector.", "memref.", "arith.select", "scf.forall")
_KEEPERS = ("memref.dealloc", "memref.extract_aligned_pointer_as_index")


def free_carried_tensors(module: ir.Module) -> None:
    """Free the copies made for a loop, a branch or a call, at the end of their block."""
    ops.erase(ops.find(module.operation, ["bufferization.dealloc_tensor"]))
    defined = {function.attributes["sym_name"].value for function in ops.functions(module)}
    for op in ops.find(module.operation, (*_CARRIERS, "func.call")):
        if op.name == "func.call" and op.attributes["callee"].value not in defined:
            continue
        lent = op.operands if op.name == "func.call" else []
        takers = [(op.block, [*op.results, *lent])]
        takers += [(b, b.arguments) for region in op.regions for b in list(region.blocks)[:1]]
        for block, values in takers:
            for value in values:
                if isinstance(value.type, ir.RankedTensorType) and len(block.region.blocks) == 1:
                    with ir.InsertionPoint(ops.terminator_of(block)), op.location:
                        emit.effect("bufferization.dealloc_tensor", value)


def free_buffers(module: ir.Module) -> None:
    """Free each allocation after the last use of any view of it, unless it may escape."""
    positions: dict[ir.Block, dict[ir.Operation, int]] = {}
    for alloc in ops.find(module.operation, ["memref.alloc"]):
        block = alloc.block
        if block not in positions:
            positions[block] = {view.operation: n for n, view in enumerate(block.operations)}
        if (users := _users(alloc.result)) is None:
            continue
        places = [
            next((o for o in (u, *ops.ancestors(u)) if o.block == block), None) for u in users
        ]
        if all(places):
            last = max([alloc, *places], key=positions[block].__getitem__)
            with ir.InsertionPoint.after(last), alloc.location:
                emit.effect("memref.dealloc", alloc.result)


def _users(buffer: ir.Value) -> list[ir.Operation] | None:
    """The users of `buffer` and of its views, unless one of them may keep it."""
    users, pending = [], [buffer]
    while pending:
        for use in pending.pop().uses:
            user = use.owner.operation
            is_stored = user.name == "memref.store" and use.operand_number == 0
            if is_stored or user.name in _KEEPERS or not user.name.startswith(_BORROWERS):
                return None
            users.append(user)
            pending += [view for view in user.results if _is_buffer(view)]
    return users


def _is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType)
