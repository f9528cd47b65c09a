"""Reducing the idioms of dynamic shapes to what a static program would say."""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import ops
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.shapes.polynomial import Size
from linfuse._ir.shapes.sizes import Sizes

_SIZED_OPS = {
    f"tensor.{name}"
    for name in ("dim", "empty", "splat", "expand_shape", "extract_slice", "insert_slice", "pad")
}


def resolve_sizes(module: ir.Module) -> None:
    """Give equal sizes one value, and check the arguments' sizes before any work is done.

    A size that follows from the arguments' shapes is computed at the top of the function. An
    assert on such sizes moves there too, unless the earlier ones imply it.
    """
    for function in ops.functions(module):
        # Before the new checks are built, whose sizes must not be taken for equal.
        sizes, sized = Sizes(function), ops.find(function, _SIZED_OPS)
        for check, condition in sizes.checks:
            if condition != 1:
                with check.location:
                    sizes.symbols.check(condition, check.attributes["msg"])
        for op in sized:
            with ir.InsertionPoint(op), op.location:
                _use_canonical_sizes(op, sizes)
        ops.erase(check for check, _ in sizes.checks)


def _use_canonical_sizes(op: ir.Operation, sizes: Sizes) -> None:
    if op.name == "tensor.dim":
        if (size := sizes.dim(op)) is not None:
            ops.redirect(op.result, sizes.symbols.compute(size))
        return
    # A tile is computed in place only if it is read and written at the same values of offsets.
    offsets = list(op.opview.offsets) if op.name.endswith("_slice") else []
    for position, operand in enumerate(op.operands):
        if operand in offsets and ops.producer(operand, "affine.apply"):
            continue
        if isinstance(operand.type, ir.IndexType) and (position or op.name != "tensor.splat"):
            op.operands[position] = sizes.symbols.compute(sizes.value(operand))


def expose_inputs(module: ir.Module) -> None:
    """Turn each `tensor.extract` that follows the loops of its generic into an input.

    Exporters write a broadcast of dynamic sizes as `x[size == 1 ? 0 : i]`. Once the size is known
    to be that of the loop, this is `x[i]`.
    """
    for function in ops.functions(module):
        parents = dict.fromkeys(op.parent for op in ops.find(function, ["tensor.extract"]))
        if not parents:
            continue
        sizes, replaced = Sizes(function), list[ir.OpView]()
        for op in parents:
            if (generic := Generic.editable(op)) and _add_inputs(generic, sizes, replaced):
                with ir.InsertionPoint(op), op.location:
                    for old, new in zip(op.results, generic.rebuild().results, strict=True):
                        old.replace_all_uses_with(sizes.record(new, sizes.shape(old)))
                replaced.append(op)
        ops.erase(replaced)


def _add_inputs(generic: Generic, sizes: Sizes, replaced: list[ir.Operation]) -> bool:
    count, loop_sizes = len(generic.inputs), generic.loop_sizes(sizes)
    for op in [view.operation for view in generic.body.operations if view.name == "tensor.extract"]:
        source, *indices = op.operands
        owner = source.owner
        block = owner if isinstance(owner, ir.Block) else owner.operation.block
        if block == generic.body or not ops.is_plain_tensor(source):
            continue
        pairs = zip(indices, sizes.shape(source), strict=True)
        operand = Operand(source, [_affine_index(*pair, loop_sizes, sizes) for pair in pairs])
        loops = [loop for loop in operand.dim_loops if loop is not None]
        if all(index is not None for index in operand.indices) and len(set(loops)) == len(loops):
            op.result.replace_all_uses_with(generic.add_input(operand))
            replaced.append(op)  # Left there, it would get a guard, which nothing removes.
    return len(generic.inputs) > count


def _affine_index(
    index: ir.Value, size: Size, loop_sizes: list[Size], sizes: Sizes
) -> ir.AffineExpr | None:
    """`index` as a loop or a constant, if it is one and stays within a dimension of `size`."""
    if choice := ops.producer(index, "arith.select"):
        condition, first, index = choice.operands
        if ops.number(first) != 0 or not _tests_for_one(condition, size, sizes):
            return None
        if size == 1:
            return ir.AffineConstantExpr.get(0)
    if position := ops.producer(index, "linalg.index"):
        loop = position.attributes["dim"].value
        return ir.AffineDimExpr.get(loop) if loop_sizes[loop] == size else None
    constant = ops.integer(index)
    if choice is None and isinstance(size, int) and constant is not None and 0 <= constant < size:
        return ir.AffineConstantExpr.get(constant)
    return None


def _tests_for_one(condition: ir.Value, size: Size, sizes: Sizes) -> bool:
    test = ops.producer(condition, "arith.cmpi")
    if test is None or test.attributes["predicate"].value != arith.CmpIPredicate.eq:
        return False
    return [sizes.value(operand) for operand in test.operands] == [size, 1]
