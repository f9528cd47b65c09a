"""Builds a transposing copy."""

from mlir import ir

from linfuse._ir import emit, ops


def transposed(value: ir.Value, order: list[int]) -> ir.Value:
    """A tensor whose dimensions are those of `value` that `order` lists."""
    sizes, loops = emit.sizes_of(value), range(len(order))
    blank = emit.blank(value, [sizes[dim] for dim in order], value.type.element_type)
    if ops.producer(value, "tensor.empty"):
        return blank
    read = [order.index(dim) for dim in loops]
    return emit.generic([(value, read)], (blank, loops), [False] * len(order), lambda x, _: x)
