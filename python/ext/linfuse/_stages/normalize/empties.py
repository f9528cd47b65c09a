"""Dropping the work on tensors that have no elements.

MLIR takes every static offset into a dimension of size 0 to be out of bounds, so such an op could
be neither tiled nor bufferized.
"""

from mlir import ir

from linfuse._ir import ops
from linfuse._ir.generic import Generic
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.normalize.pads import generalize_pad

_INSERTS = ("tensor.insert_slice", "tensor.parallel_insert_slice")
_SHAPED = ("tensor.extract_slice", "tensor.collapse_shape", "tensor.expand_shape", "tensor.pad")


def drop_empty_ops(module: ir.Module) -> None:
    for function in ops.functions(module):
        analyze_without_empty_ops(function)


def analyze_without_empty_ops(function: ir.Operation) -> Sizes:
    """The sizes of `function`, once such ops are gone. Finding that there are none is free."""
    sizes, dropped = Sizes(function), []
    if not sizes.has_empty_tensor:
        return sizes
    for op in ops.find(function, ("linalg.generic", *_INSERTS, *_SHAPED)):
        with ir.InsertionPoint(op), op.location:
            if _bypass(op, sizes):
                dropped.append(op)
    ops.erase(dropped)
    return Sizes(function)


def _bypass(op: ir.Operation, sizes: Sizes) -> bool:
    """Returns whether nothing needs `op` any longer."""
    if op.name == "linalg.generic":
        if not op.results or 0 not in (generic := Generic(op)).loop_sizes(sizes):
            return False
        values = [init.value for init in generic.inits]
    elif op.name in _SHAPED and (
        0 in sizes.shape(op.result)
        or (op.name == "tensor.extract_slice" and 0 in sizes.shape(op.operands[0]))
    ):
        blank = reshapes.empty(sizes, sizes.shape(op.result), op.result.type.element_type)
        values = [reshapes.cast(sizes, blank, op.result.type)]
    elif op.name in _INSERTS and any(0 in sizes.shape(each) for each in op.operands[:2]):
        values = [op.operands[1]]
    elif 0 not in sizes.shape(op.operands[0]):
        return False
    elif op.name == "tensor.pad":
        generalize_pad(op, sizes)
        return True
    else:
        return False  # Its guard fails.
    for result, value in zip(op.results, values, strict=False):
        result.replace_all_uses_with(value)
    return True
