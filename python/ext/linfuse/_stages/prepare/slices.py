"""Moves the constant offsets, sizes and strides of a tensor's slice into its attributes.

    extract_slice %x[%c3] [%c4] [1] : tensor<?xf32>   =>   cast(extract_slice %x[3] [4] [1])

Upstream's patterns do the same, but choose anew which unit dimensions the slice drops.
"""

from mlir import ir
from mlir.dialects import tensor

from linfuse._ir import ops
from linfuse._stages.prepare.decompose import cast

_SLICES = ("tensor.extract_slice", "tensor.insert_slice", "tensor.parallel_insert_slice")
_LISTS = ("offsets", "sizes", "strides")

_Entry = int | ir.Value


def fold_constant_ranges(module: ir.Module) -> bool:
    """Return whether any slice has changed."""
    return any([_fold(op) for op in ops.find(module.operation, _SLICES)])


def _fold(op: ir.Operation) -> bool:
    is_extract = op.name == "tensor.extract_slice"
    operands = list(op.operands)
    tensors, dynamic = operands[: 2 - is_extract], operands[2 - is_extract :]
    known = [value if (number := ops.integer(value)) is None else number for value in dynamic]
    if not any(isinstance(entry, int) for entry in known):
        return False
    rest = iter(known)
    lists = [ops.mixed(op.attributes[f"static_{name}"], rest) for name in _LISTS]
    if not all(map(_fits, tensors[-1].type.shape, *lists)):
        return False  # It would not verify. If it is ever reached, its guard fails.

    part = op.result.type if is_extract else tensors[0].type
    sizes = iter(new for old, new in zip(op.opview.static_sizes, lists[1], strict=True) if old < 0)
    shape = ops.unmixed([size if size >= 0 else next(sizes) for size in part.shape])[1]
    narrowed = ir.RankedTensorType.get(shape, part.element_type, part.encoding, op.location)
    values, static = zip(*map(ops.unmixed, lists), strict=True)
    if not is_extract:
        is_parallel = op.name == "tensor.parallel_insert_slice"
        with ir.InsertionPoint(op.parent if is_parallel else op), op.location:
            tensors[0] = cast(tensors[0], narrowed)
    with ir.InsertionPoint(op), op.location:
        if is_extract:
            sliced = tensor.extract_slice(narrowed, *tensors, *values, *static)
            ops.replace(op, cast(sliced, part))
        else:
            ops.replace(op, *type(op.opview)(*tensors, *values, *static).results)
    return True


def _fits(limit: int, offset: _Entry, size: _Entry, stride: _Entry) -> bool:
    """Whether the verifier accepts this range of a dimension, which is dynamic if negative."""
    if any(isinstance(entry, int) and entry < 0 for entry in (offset, size)):
        return False
    if limit < 0 or not isinstance(offset, int):
        return True
    if isinstance(size, int) and isinstance(stride, int):
        return offset < limit and offset + (size - 1) * stride < limit
    return offset < limit
