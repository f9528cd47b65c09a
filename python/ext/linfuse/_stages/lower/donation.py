"""Results that are computed in the memory of a donated argument.

`linfuse-bufferize` sees to it that they end there, by a copy if need be.
"""

from collections.abc import Iterator

from mlir import ir

from linfuse._ir import marks, ops
from linfuse._ir.shapes.sizes import Sizes

_RESHAPES = ("tensor.cast", "tensor.collapse_shape", "tensor.expand_shape")
_RANGES = ("static_offsets", "static_sizes", "static_strides")
_INDEX_OPS = ("affine.apply", "affine.min", "arith.constant", "tensor.dim")


def update_in_place(module: ir.Module) -> None:
    """Have a kernel that reads only its own tile of a donated argument start from that argument.

    scf.forall shared_outs(%new = %empty)          scf.forall shared_outs(%new = %old)
      generic ins(%old[%i]) outs(%new[%i])   =>      generic ins(%new[%i]) outs(%new[%i])
    """
    for argument, terminator, number in marks.donations(module):
        _update(argument, terminator.operands[number])


def _update(old: ir.Value, new: ir.Value) -> None:
    new = _origin(new)
    if branch := ops.producer(new, "scf.if"):
        for region in branch.regions:
            _update(old, ops.terminator_of(region.blocks[0]).operands[new.result_number])
    elif loop := ops.producer(new, "scf.for"):
        number, body = new.result_number, ops.body_of(loop)
        if _origin(loop.opview.initArgs[number]) == old:
            _update(body.arguments[1 + number], ops.terminator_of(body).operands[number])
    elif kernel := ops.producer(new, "scf.forall"):
        _update_tiles(old, kernel, new.result_number)


def _update_tiles(old: ir.Value, kernel: ir.Operation, number: int) -> None:
    position, body = number - len(kernel.results), ops.body_of(kernel)
    init, shared = list(kernel.operands)[position], list(body.arguments)[position]
    inserts = [use.owner for use in shared.uses if use.operand_number == 1]
    if (
        not ops.producer(_origin(init), "tensor.empty")
        or [insert.name for insert in inserts] != ["tensor.parallel_insert_slice"]
        or not _run_last(kernel, list(_readers(old)))
    ):
        return
    # Forwarding sees to a kernel that does not read it.
    uses = [
        use for view in _reshapes(old) for use in view.uses if kernel in ops.ancestors(use.owner)
    ]
    reads = [use for use in uses if use.owner.name != "tensor.dim"]
    sources = {use.owner.operands[use.operand_number] for use in reads}
    if len(sources) != 1 or (source := sources.pop()).type != init.type:
        return
    if not init.type.has_static_shape:
        sizes = Sizes(ops.enclosing_function(kernel))
        if sizes.shape(source) != sizes.shape(init):
            return
    (insert,) = inserts
    is_one_tile = insert.operands[0].type == init.type and init.type.has_static_shape
    if not is_one_tile and not all(_takes_part(use.owner, insert) for use in reads):
        return
    kernel.operands[len(kernel.operands) + position] = source
    for user, operand in [(use.owner, use.operand_number) for use in reads]:
        user.operands[operand] = shared
    # Only an op that reads and writes one value is known to do so element by element.
    parts = [op for op in body.operations if _takes_part(op, insert) and op.source == shared]
    for part in parts[1:]:
        if part.result.type == parts[0].result.type:
            ops.replace(part, parts[0].result)


def _origin(value: ir.Value) -> ir.Value:
    while reshape := ops.producer(value, *_RESHAPES):
        value = reshape.operands[0]
    return value


def _reshapes(value: ir.Value) -> Iterator[ir.Value]:
    yield value
    for use in value.uses:
        if use.owner.name in _RESHAPES:
            yield from _reshapes(use.owner.result)


def _readers(value: ir.Value) -> Iterator[ir.Operation]:
    for user in (use.owner.operation for use in value.uses):
        if user.name in (*_RESHAPES, "tensor.extract_slice"):
            yield from _readers(user.result)
        elif user.name != "tensor.dim":
            yield user


def _run_last(kernel: ir.Operation, readers: list[ir.Operation]) -> bool:
    """Have no reader come after `kernel`, by moving it if need be. Return whether that worked."""
    views = [view for result in kernel.results for view in _reshapes(result)]
    reshapes = [op for view in views if (op := ops.producer(view, *_RESHAPES))]
    moving = [kernel, *(op for op in reshapes if op.block == kernel.block)]
    users = [use.owner.operation for view in views for use in view.uses]
    users = [_side_by_side(kernel, user)[1] for user in users if user not in moving]
    for reader in readers:
        place, other = _side_by_side(kernel, reader)
        if place.is_before_in_block(other):
            if place != kernel or not all(map(other.is_before_in_block, users)):
                return False
            for op in reversed([op for op in moving if op.is_before_in_block(other)]):
                op.move_after(other)
    return True


def _side_by_side(a: ir.Operation, b: ir.Operation) -> tuple[ir.Operation, ir.Operation]:
    """The ops that hold `a` and `b`, in the innermost block that holds both."""
    first, second = ([op, *ops.ancestors(op)][:-1] for op in (a, b))
    return next((x, y) for x in first for y in second if x.block == y.block)


def _takes_part(op: ir.OpView, insert: ir.OpView) -> bool:
    """Whether `op` extracts the very slice that `insert` writes."""
    return (
        op.name == "tensor.extract_slice"
        and all(op.attributes[name] == insert.attributes[name] for name in _RANGES)
        and all(map(_are_equal, op.operands[1:], insert.operands[2:]))
    )


def _are_equal(a: ir.Value, b: ir.Value) -> bool:
    first, second = (ops.producer(value, *_INDEX_OPS) for value in (a, b))
    if a == b or not first or not second:
        return a == b
    return (
        first.name == second.name
        and all(first.attributes[name] == second.attributes[name] for name in first.attributes)
        and all(map(_are_equal, first.operands, second.operands))
    )
