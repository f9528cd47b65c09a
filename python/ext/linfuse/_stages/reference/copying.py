"""Bufferization that leaves upstream's analysis no choice: each write is to a copy of its own.

Upstream's `copy-before-write` would not do. It crashes on a call, and leaves out the copy of a
destination that it takes for unread, though the op may write only a part.
"""

from mlir import ir
from mlir.dialects import bufferization, func

from linfuse import passes
from linfuse._ir import emit, marks, ops
from linfuse._stages.reference.lifetimes import free_buffers, free_carried_tensors
from linfuse.passes._pipeline import Step

_ALL = slice(None)
# The operands that each op writes, or hands to someone who may write them and will free them.
_WRITTEN = {
    **dict.fromkeys(("scf.for", "scf.while", "scf.forall", "func.call"), _ALL),
    **dict.fromkeys(("scf.yield", "scf.condition", "func.return"), _ALL),
    **dict.fromkeys(("tensor.insert", "tensor.insert_slice", "vector.transfer_write"), slice(1, 2)),
    "bufferization.materialize_in_destination": slice(1, 2),
    "tensor.parallel_insert_slice": slice(1),  # Its part may be a view of an output.
}
_WRAPPERS = ("scf.forall.in_parallel", "vector.mask")  # Nothing else may stand in these.


def bufferize_by_copying() -> list[Step]:
    return [
        inline_scopes,
        replace_refused_ops,
        insert_in_place,
        copy_before_writes,
        free_carried_tensors,
        passes.one_shot_bufferize(
            allow_return_allocs_from_loops=True,
            bufferize_function_boundaries=True,
            function_boundary_type_conversion="identity-layout-map",
        ),
        passes.bufferization_lower_deallocations(),
        passes.Pass("convert-bufferization-to-memref"),
        spell_out_copies,
        free_buffers,
    ]


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def _copy(tensor: ir.Value) -> ir.Value:
    return bufferization.alloc_tensor(tensor.type, [], copy=tensor)


def insert_in_place(module: ir.Module) -> None:
    """Have a loop that only inserts elements store them in one copy, or a scatter is quadratic."""
    for loop in ops.find(module.operation, ["scf.for"]):
        for position, result in enumerate(loop.results):
            if not _is_tensor(result) or not (versions := _inserted_versions(loop, position)):
                continue
            with ir.InsertionPoint(loop), loop.location:
                init, of = loop.operands[3 + position], result.type
                view = ir.MemRefType.get(of.shape, of.element_type)
                buffer = _copy_of_buffer(bufferization.to_buffer(view, init, read_only=True))
                loop.operands[3 + position] = unused = emit.index(0)
            with ir.InsertionPoint.after(loop), loop.location:
                result.replace_all_uses_with(bufferization.to_tensor(of, buffer, restrict=True))
            for version in (result, *versions):
                version.set_type(unused.type)
                if insert := ops.producer(version, "tensor.insert"):
                    scalar, before, *indices = insert.operands
                    with ir.InsertionPoint(insert), insert.location:
                        emit.effect("memref.store", scalar, buffer, *indices)
                    ops.replace(insert, before)


def _inserted_versions(loop: ir.Operation, position: int) -> list[ir.Value]:
    """The values that a carried tensor goes through, if nothing but `tensor.insert` uses them."""
    found = [ops.body_of(loop).arguments[1 + position]]
    while len(uses := list(found[-1].uses)) == 1 and uses[0].owner.operation.parent == loop:
        user, number = uses[0].owner.operation, uses[0].operand_number
        if user.name == "scf.yield" and number == position:
            return found
        if user.name == "tensor.insert":
            found.append(user.result)
        elif user.name == "scf.for" and (inner := _inserted_versions(user, number - 3)):
            found += [*inner, user.results[number - 3]]
        else:
            break
    return []


def copy_before_writes(module: ir.Module) -> None:
    for op in ops.nested(module.operation):
        written = _WRITTEN.get(op.name, slice(0))
        if op.name == "linalg.generic" and op.results:
            written = slice(-len(op.results), None)
        is_wrapped = op.parent is not None and op.parent.name in _WRAPPERS
        for position in range(len(op.operands))[written]:
            if _is_tensor(op.operands[position]):
                with ir.InsertionPoint(op.parent if is_wrapped else op), op.location:
                    op.operands[position] = _copy(op.operands[position])


def inline_scopes(module: ir.Module) -> None:
    """A `memref.alloca_scope` cannot hold lowered loops, and nothing will be on the stack."""
    for scope in reversed(ops.find(module.operation, ["memref.alloca_scope"])):
        *inner, end = ops.body_of(scope).operations
        for op in inner:
            op.move_before(scope)
        ops.replace(scope, *end.operands)


def replace_refused_ops(module: ir.Module) -> None:
    """Upstream takes no tensor through an indirect call, from poison, or from a shared buffer."""
    for op in ops.find(module.operation, ["func.call_indirect"]):
        if known := ops.producer(op.operands[0], "func.constant"):
            with ir.InsertionPoint(op), op.location:
                callee, operands = known.attributes["value"], list(op.operands)[1:]
                ops.replace(op, *func.CallOp(op.results.types, callee, operands).results)
            if not ops.is_used(known.result):
                known.erase()
    for op in ops.find(module.operation, ("ub.poison", "bufferization.to_tensor")):
        if _is_tensor(op.result):
            with ir.InsertionPoint(op), op.location:
                if op.name == "ub.poison":
                    sizes = [emit.index(0) for size in op.result.type.shape if size < 0]
                    ops.replace(op, emit.op("tensor.empty", op.result.type, *sizes))
                else:
                    op.operands[0] = _copy_of_buffer(op.operands[0])
                    op.attributes["restrict"] = ir.UnitAttr.get()


def spell_out_copies(module: ir.Module) -> None:
    """Make generics of the copies, and give each result the allocation that `lower` expects."""
    entry = marks.entry_function(module)
    terminator = ops.terminator_of(ops.body_of(entry))
    for position, result in enumerate(terminator.operands):
        if isinstance(result.type, ir.MemRefType):
            with ir.InsertionPoint(terminator), terminator.location:
                terminator.operands[position] = _copy_of_buffer(result)
    signature = ir.FunctionType.get(entry.type.inputs, [v.type for v in terminator.operands])
    entry.attributes["function_type"] = ir.TypeAttr.get(signature)
    for op in ops.find(module.operation, ["memref.copy", "memref.alloca"]):
        with ir.InsertionPoint(op), op.location:
            if op.name == "memref.alloca":  # The stack is small.
                attributes = {name: op.attributes[name] for name in op.attributes}
                ops.replace(op, emit.op("memref.alloc", op.result.type, *op.operands, **attributes))
            elif all(isinstance(operand.type, ir.MemRefType) for operand in op.operands):
                _copy_elements(*op.operands)
                op.erase()


def _copy_of_buffer(buffer: ir.Value) -> ir.Value:
    return _copy_elements(
        buffer, emit.blank(buffer, emit.sizes_of(buffer), buffer.type.element_type)
    )


def _copy_elements(source: ir.Value, target: ir.Value) -> ir.Value:
    loops = range(source.type.rank)
    return emit.generic([(source, loops)], (target, loops), [False] * len(loops), lambda x, _: x)
