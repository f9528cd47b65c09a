"""Leaving each generic the operands and results that it needs, and no others."""

from mlir import ir

from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic, Operand, fill_value
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.normalize.empties import analyze_without_empty_ops


def simplify_operands(module: ir.Module) -> None:
    for function in ops.functions(module):
        sizes, replaced = analyze_without_empty_ops(function), []
        for op in ops.find(function, ["linalg.generic"]):
            if generic := Generic.editable(op):
                with ir.InsertionPoint(op), op.location:
                    if _simplify(generic, sizes):
                        replaced.append(op)
        ops.erase(replaced)


def _simplify(generic: Generic, sizes: Sizes) -> bool:
    """Returns whether another op has taken the place of `generic`."""
    before = [operand.value for operand in generic.operands]
    results = _drop_dead_results(generic)
    _simplify_inits(generic, sizes)
    _simplify_inputs(generic, sizes)
    if [operand.value for operand in generic.operands] == before:
        return False
    for old, new in zip(results, generic.rebuild().results, strict=True):
        old.replace_all_uses_with(sizes.record(new, sizes.shape(old)))
    return True


def _drop_dead_results(generic: Generic) -> list[ir.Value]:
    """Drop the results that nothing depends on, such as the position of a maximum.

    Returns the others.
    """
    results = list(generic.op.results)
    for position in reversed(range(len(results))):
        argument = generic.inits[position].argument
        if len(results) == 1 or ops.is_used(results[position]):
            continue
        if not _is_redundant(generic, generic.inits[position]):
            continue
        if not _feeds_only(argument, generic, position):
            continue
        terminator = generic.terminator
        with ir.InsertionPoint(terminator), terminator.location:
            kept = [value for i, value in enumerate(terminator.operands) if i != position]
            emit.effect("linalg.yield", *kept)
        terminator.erase()
        generic.drop_unused_ops()
        generic.body.erase_argument(argument.arg_number)
        del generic.inits[position], results[position]
    return results


def _feeds_only(argument: ir.Value, generic: Generic, position: int) -> bool:
    """Whether `argument` affects nothing but the value that is yielded at `position`."""
    terminator = generic.terminator
    reached = {argument}
    pending = [argument]
    while pending:
        for use in pending.pop().uses:
            user = use.owner.operation
            if user == terminator and use.operand_number == position:
                continue
            if not ops.is_pure(user) or user.parent != generic.op:
                return False
            pending += set(user.results) - reached
            reached.update(user.results)
    return True


def _is_redundant(generic: Generic, operand: Operand) -> bool:
    """Whether the other operands give the sizes of all the loops."""
    others = {
        loop for other in generic.operands if other is not operand for loop in other.dim_loops
    }
    return others.issuperset(range(len(generic.reduces)))


def _simplify_inits(generic: Generic, sizes: Sizes) -> None:
    """Start each result that is written once and in full from an empty tensor.

    If the body reads such an init, it becomes an input, which fusion can follow.
    """
    for init in generic.inits:
        value = init.value
        if ops.producer(value, "tensor.empty") or _is_carried(value):
            continue
        shape, element = sizes.shape(value), value.type.element_type
        if _writes_each_once(generic, init, sizes):
            if ops.is_used(init.argument):
                added = generic.add_input(Operand(value, init.indices))
                init.argument.replace_all_uses_with(added)
            start = reshapes.empty(sizes, shape, element)
        elif ops.producer(value, "linalg.generic") is None and (scalar := _scalar(value, sizes)):
            start = sizes.record(emit.fill(reshapes.empty(sizes, shape, element), scalar), shape)
        else:
            continue
        init.value = reshapes.cast(sizes, start, value.type)


def _is_carried(value: ir.Value) -> bool:
    """Whether a loop hands `value` to its body, which had better update it in place."""
    return isinstance(value.owner, ir.Block) and value.owner.owner.operation.name != "func.func"


def _writes_each_once(generic: Generic, init: Operand, sizes: Sizes) -> bool:
    loop_sizes = generic.loop_sizes(sizes)
    loops = [loop for loop, size in enumerate(loop_sizes) if size != 1]
    dimensions = zip(init.dim_loops, sizes.shape(init.value), strict=True)
    written = [loop for loop, size in dimensions if size != 1]
    if len(written) != len(loops) or set(written) != set(loops):
        return False
    return all(not generic.reduces[loop] for loop in loops)


def _simplify_inputs(generic: Generic, sizes: Sizes) -> None:
    """Use uniform inputs as scalars, merge equal inputs, and drop those that are not read."""
    arguments = list(generic.body.arguments)
    first: dict[tuple[ir.Value, tuple[ir.AffineExpr, ...]], ir.Value] = {}
    for operand, argument in zip(generic.inputs, arguments, strict=False):
        same = first.setdefault((operand.value, tuple(operand.indices)), argument)
        replacement = _scalar(operand.value, sizes) or same
        if replacement != argument:
            argument.replace_all_uses_with(replacement)

    for position, operand in reversed(list(enumerate(generic.inputs))):
        if ops.is_used(arguments[position]):
            continue
        if _is_redundant(generic, operand):
            generic.body.erase_argument(position)
            del generic.inputs[position]
        elif not ops.producer(operand.value, "tensor.empty"):  # Only its shape matters.
            kind = operand.value.type
            blank = reshapes.empty(sizes, sizes.shape(operand.value), kind.element_type)
            operand.value = reshapes.cast(sizes, blank, kind)


def _scalar(value: ir.Value, sizes: Sizes) -> ir.Value | None:
    """The scalar that every element of `value` equals, if that is known."""
    if not isinstance(value.type, ir.RankedTensorType):
        return value
    value = reshapes.origin(sizes, value)
    while part := ops.producer(value, "tensor.extract_slice"):
        value = reshapes.origin(sizes, part.operands[0])
    constant = ops.producer(value, "arith.constant")
    if constant is None:
        return fill_value(value)
    elements, element = ops.literal(constant), value.type.element_type
    if elements is not None and ops.is_splat(elements):
        return emit.op("arith.constant", element, value=elements.get_splat_value())
    return None
