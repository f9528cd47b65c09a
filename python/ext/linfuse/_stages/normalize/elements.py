"""Computes one element of a tensor, through the ops that are marked to be inlined."""

from functools import reduce

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic
from linfuse._ir.shapes import reshapes


def element_of(array: ir.Value, indices: emit.Values) -> ir.Value:
    if not isinstance(array.type, ir.ShapedType):
        return array
    reshape = ops.producer(array, *reshapes.RESHAPES)
    if reshape and all(each.type.has_static_shape for each in (reshape.operands[0], array)):
        source = reshape.operands[0]
        return element_of(source, _reshaped(indices, array.type.shape, source.type.shape))
    op = ops.producer(array, "linalg.generic")
    if op is None or marks.INLINE not in op.attributes:
        return emit.element(array, indices)
    generic = Generic(op)
    by_loop = dict(zip(generic.inits[0].dim_loops, indices, strict=True))
    position = [by_loop[loop] for loop in generic.loops]
    elements = {
        o.argument: element_of(o.value, [emit.affine(index, position) for index in o.indices])
        for o in generic.inputs
        if o.is_read
    }
    return generic.evaluate(elements, position)


def _reshaped(indices: emit.Values, before: list[int], after: list[int]) -> emit.Values:
    """The indices of the same element in another shape."""
    found = [emit.index(0)] * len(after)
    for sources, targets in zip(*reshapes.align(tuple(before), tuple(after)), strict=True):
        flat = reduce(
            lambda outer, dim: arith.addi(arith.muli(outer, emit.index(before[dim])), indices[dim]),
            sources,
            emit.index(0),
        )
        for dim in reversed(targets[1:]):
            size = emit.index(after[dim])
            found[dim], flat = arith.remui(flat, size), arith.divui(flat, size)
        found[targets[0]] = flat
    return found
