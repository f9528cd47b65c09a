"""Slices: taken before the work that they would discard, and without unit dimensions."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import tensor

from linfuse._ir import ops
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.polynomial import Shape, Size
from linfuse._ir.shapes.sizes import Sizes


@dataclass(frozen=True)
class Range:
    """What a slice takes of one dimension."""

    offset: int | ir.Value
    size: Size
    stride: int | ir.Value


def ranges_of(sizes: Sizes, op: ir.Operation) -> list[Range]:
    view = op.opview
    offsets = ops.mixed(view.static_offsets, iter(view.offsets))
    extents = map(sizes.value, ops.mixed(view.static_sizes, iter(view.sizes)))
    strides = ops.mixed(view.static_strides, iter(view.strides))
    return list(map(Range, offsets, extents, strides))


def slice_arguments(sizes: Sizes, ranges: list[Range]) -> list[list[ir.Value] | list[int]]:
    """The three lists of operands, then the three of numbers, that a slicing op is built from."""
    offsets, static_offsets = ops.unmixed([taken.offset for taken in ranges])
    extents, static_extents = ops.unmixed([sizes.operand(taken.size) for taken in ranges])
    strides, static_strides = ops.unmixed([taken.stride for taken in ranges])
    return [offsets, extents, strides, static_offsets, static_extents, static_strides]


def _extract(sizes: Sizes, source: ir.Value, ranges: list[Range], shape: Shape) -> ir.Value:
    kind = reshapes.tensor_type(shape, source.type.element_type)
    return sizes.record(tensor.extract_slice(kind, source, *slice_arguments(sizes, ranges)), shape)


def corner(sizes: Sizes, source: ir.Value, shape: Shape) -> ir.Value:
    """The slice of `source` that starts at its first element."""
    return _extract(sizes, source, [Range(0, size, 1) for size in shape], shape)


def merge_slices(module: ir.Module) -> None:
    """Make one slice of `x[1:][:, 2:]`, through which the ops on either side can share tiles."""
    for function in ops.functions(module):
        found = ops.find(function, ["tensor.extract_slice"])
        if not any(ops.producer(op.operands[0], "tensor.extract_slice") for op in found):
            continue
        sizes = Sizes(function)
        for op in found:
            first = ops.producer(op.operands[0], "tensor.extract_slice")
            if first and ops.is_plain_tensor(op.result) and (ranges := _merged(sizes, first, op)):
                with ir.InsertionPoint(op), op.location:
                    shape = tuple(taken.size for taken in ranges)
                    part = _extract(sizes, first.operands[0], ranges, shape)
                    reshapes.replace(sizes, op.result, part)
        ops.erase(op for op in reversed(found) if not ops.is_used(op.result))


def _merged(sizes: Sizes, first: ir.Operation, second: ir.Operation) -> list[Range] | None:
    outer, inner, merged = ranges_of(sizes, first), ranges_of(sizes, second), []
    for a, b in zip(outer, inner, strict=True) if len(outer) == len(inner) else ():
        is_static = all(isinstance(n, int) for n in (a.offset, a.stride, b.offset, b.stride))
        if not is_static or b.size == 0:
            return None
        merged.append(Range(a.offset + b.offset * a.stride, b.size, a.stride * b.stride))
    return merged


def squeeze_accesses(module: ir.Module) -> None:
    """Drop the unit dimensions on both sides of each slice, and of each `tensor.extract`.

    Generics have lost theirs, and a reshape next to a slice can cost a copy.
    """
    for function in ops.functions(module):
        accesses = ops.find(function, _SQUEEZERS)
        if not accesses:
            continue
        sizes, replaced = Sizes(function), []
        for op in accesses:
            if ops.is_plain_tensor(op.operands[0]):
                with ir.InsertionPoint(op), op.location:
                    if _SQUEEZERS[op.name](sizes, op):
                        replaced.append(op)
        ops.erase(replaced)


def _squeeze_slice(sizes: Sizes, op: ir.Operation) -> bool:
    inserts = op.name == "tensor.insert_slice"
    whole, ranges = op.operands[int(inserts)], ranges_of(sizes, op)
    if all(taken.size != 1 for taken in ranges):
        return False
    kept = [
        (size, taken)
        for size, taken in zip(sizes.shape(whole), ranges, strict=True)
        if not size == taken.size == 1
    ]
    shape, ranges = tuple(size for size, _ in kept), [taken for _, taken in kept]
    whole = reshapes.reshape(sizes, whole, shape)
    part_shape = reshapes.squeezed(tuple(taken.size for taken in ranges))
    if not inserts:
        result = _extract(sizes, whole, ranges, part_shape)
    elif reshapes.squeezed(sizes.shape(op.operands[0])) == part_shape:
        part = reshapes.reshape(sizes, op.operands[0], part_shape)
        result = sizes.record(
            tensor.insert_slice(part, whole, *slice_arguments(sizes, ranges)), shape
        )
    else:
        return False
    reshapes.replace(sizes, op.result, result)
    return True


def _squeeze_extract(sizes: Sizes, op: ir.Operation) -> bool:
    source, *indices = op.operands
    shape, owner = sizes.shape(source), source.owner
    if 1 not in shape:
        return False
    # Beside the tensor, since the op may be in the body of a generic.
    is_argument = isinstance(owner, ir.Block)
    with ir.InsertionPoint.at_block_begin(owner) if is_argument else ir.InsertionPoint.after(owner):
        source = reshapes.reshape(sizes, source, reshapes.squeezed(shape))
    kept = [index for index, size in zip(indices, shape, strict=True) if size != 1]
    op.result.replace_all_uses_with(tensor.extract(source, kept))
    return True


_SQUEEZERS = {
    "tensor.extract_slice": _squeeze_slice,
    "tensor.insert_slice": _squeeze_slice,
    "tensor.extract": _squeeze_extract,
}


def slice_early(module: ir.Module) -> None:
    """Where only one slice of a generic's result is used, compute just that slice."""
    for function in ops.functions(module):
        pending = ops.find(function, ["tensor.extract_slice"])
        if not pending:
            continue
        sizes, replaced = Sizes(function), []
        while pending:
            op = pending.pop()
            if generic := _sliceable_producer(op):
                with ir.InsertionPoint(op), generic.op.location:
                    pending += _slice_operands(sizes, generic, op)
                replaced += [op, generic.op]
        ops.erase(replaced)


def _sliceable_producer(slice_op: ir.Operation) -> Generic | None:
    source = slice_op.operands[0]
    op = ops.producer(source, "linalg.generic")
    generic = op and Generic.editable(op)
    if not generic or len(generic.inits) != 1 or generic.op.block != slice_op.block:
        return None
    if any(use.owner.operation != slice_op and _is_live(use.owner) for use in source.uses):
        return None
    if not all(operand.is_projection for operand in generic.operands):
        return None
    return generic if generic.runs_anywhere else None


def _is_live(user: ir.OpView) -> bool:
    """False for a generic that has handed its body on and waits to be erased."""
    return user.operation.name != "linalg.generic" or len(user.regions[0].blocks) > 0


def _slice_operands(sizes: Sizes, generic: Generic, slice_op: ir.Operation) -> list[ir.Operation]:
    """Replace a slice of `generic` with a generic on slices, and return those."""
    taken = dict(zip(generic.inits[0].dim_loops, ranges_of(sizes, slice_op), strict=True))
    new_slices = []

    def part_of(operand: Operand) -> Operand:
        if not operand.indices:
            return operand
        entire = [Range(0, size, 1) for size in sizes.shape(operand.value)]
        ranges = [
            taken.get(loop, other) for loop, other in zip(operand.dim_loops, entire, strict=True)
        ]
        shape = tuple(taken.size for taken in ranges)
        if ranges == entire:
            return operand
        if reshapes.is_uniform(operand.value):
            return Operand(reshapes.uniform_like(sizes, operand.value, shape), operand.indices)
        part = _extract(sizes, operand.value, ranges, shape)
        new_slices.append(part.owner.operation)
        return Operand(part, operand.indices)

    generic.inputs = [part_of(operand) for operand in generic.inputs]
    generic.inits = [part_of(operand) for operand in generic.inits]
    result = sizes.record(generic.rebuild().result, sizes.shape(generic.inits[0].value))
    reshapes.replace(sizes, slice_op.result, result)
    return new_slices
