"""Keeps each slice in a form that upstream reads rightly, whichever unit dimensions it drops.

    extract_slice %x[%c3] [%c4] [1] : tensor<?xf32>   =>   cast(extract_slice %x[3] [4] [1])
    extract_slice [1, 4, 1] to tensor<1x4xf32>        =>   expand_shape(... to tensor<4xf32>)

Upstream takes the first unit dimensions for the dropped ones, when it folds a tensor's constant
operands, and wherever a buffer's strides do not tell them apart. Steps other than 1 make it abort.
"""

from itertools import pairwise
from math import prod
from typing import TypeAlias

from mlir import ir
from mlir.dialects import memref, tensor

from linfuse._ir import emit, ops
from linfuse._stages.lower.views import view_of

SLICES = (
    *("tensor.extract_slice", "tensor.insert_slice", "tensor.parallel_insert_slice"),
    "memref.subview",
)
_LISTS = ("offsets", "sizes", "strides")

_Entry: TypeAlias = int | ir.Value


def settle(op: ir.Operation) -> bool:
    """Return whether `op` has been replaced."""
    return _settle_subview(op) if op.name == "memref.subview" else _settle_slice(op)


def _settle_slice(op: ir.Operation) -> bool:
    is_extract = op.name == "tensor.extract_slice"
    operands = list(op.operands)
    tensors, dynamic = operands[: 2 - is_extract], operands[2 - is_extract :]
    part = op.result.type if is_extract else tensors[0].type
    if not dynamic and part.rank == tensors[-1].type.rank:
        return False
    written = _ranges(op, dynamic)
    ranges = _ranges(op, [v if (number := ops.integer(v)) is None else number for v in dynamic])
    ranges[2] = [1 if _is_one(n) else step for n, step in zip(*ranges[1:], strict=True)]
    for dim, fits in enumerate(list(map(_fits, tensors[-1].type.shape, *ranges))):
        for own, old in zip(ranges, written, strict=True):
            # It might not verify. If it is out of range and ever reached, its guard fails.
            own[dim] = own[dim] if fits else old[dim]
    sizes = (new for old, new in zip(written[1], ranges[1], strict=True) if type(old) is not int)
    shape = [size if size >= 0 else next(sizes) for size in part.shape]
    values, static = zip(*map(ops.unmixed, ranges), strict=True)
    known = sliced = _with_shape(part, shape)
    if _is_ambiguous(static[1], static[2], known.shape):
        sliced = _with_shape(part, [size for size in shape if not _is_one(size)])
    elif sum(map(len, values)) == len(dynamic) and static[2] == [*op.attributes["static_strides"]]:
        return False

    if is_extract:
        result = tensor.extract_slice(sliced, *tensors, *values, *static)
        if sliced != known:
            result = tensor.expand_shape(known, result, _groups(shape), *ops.unmixed(shape))
        ops.replace(op, emit.cast(result, part))
        return True
    with ir.InsertionPoint(op if op.results else op.parent):
        tensors[0] = emit.cast(tensors[0], known)
        if sliced != known:
            tensors[0] = tensor.collapse_shape(sliced, tensors[0], _groups(shape))
    ops.replace(op, *type(op.opview)(*tensors, *values, *static).results)
    return True


def _settle_subview(op: ir.Operation) -> bool:
    """Take the whole rank, and then drop dimensions by their strides."""
    (source, *dynamic), of = op.operands, op.result.type
    sizes, steps = (list(op.attributes[f"static_{name}"]) for name in _LISTS[1:])
    may_abort = len(sizes) > of.rank and set(steps) != {1} and not of.has_static_shape
    if not (may_abort or _is_ambiguous(sizes, steps, of.shape)):
        return False
    ranges = _ranges(op, dynamic)
    values, static = zip(*map(ops.unmixed, ranges), strict=True)
    strides = map(_product, zip(source.type.get_strides_and_offset()[0], static[2], strict=True))
    layout = ir.StridedLayoutAttr.get(of.get_strides_and_offset()[1], list(strides))
    whole = ir.MemRefType.get(sizes, of.element_type, layout, of.memory_space)
    full = memref.ExtractStridedMetadataOp(memref.SubViewOp(whole, source, *values, *static))
    dims = iter(range(whole.rank))
    kept = [next(dim for dim in dims if sizes[dim] == size) for size in of.shape]
    ops.replace(
        op, view_of(full, of, [full.sizes[d] for d in kept], [full.strides[d] for d in kept])
    )
    return True


def _product(factors: tuple[int, int]) -> int:
    dynamic = ir.ShapedType.get_dynamic_size()
    return dynamic if dynamic in factors else prod(factors)


def _ranges(op: ir.Operation, dynamic: list[_Entry]) -> list[list[_Entry]]:
    rest = iter(dynamic)
    return [ops.mixed(op.attributes[f"static_{name}"], rest) for name in _LISTS]


def _is_one(size: _Entry) -> bool:
    return isinstance(size, int) and size == 1


def _is_ambiguous(sizes: list[int], steps: list[int], shape: list[int]) -> bool:
    if len(sizes) == len(shape) or 1 not in shape:
        return False
    rest = list(sizes)
    for _ in range(len(sizes) - len(shape)):
        rest.remove(1)
    return rest != shape or set(steps) != {1}


def _with_shape(of: ir.Type, shape: list[_Entry]) -> ir.Type:
    return ir.RankedTensorType.get(ops.unmixed(shape)[1], of.element_type, of.encoding)


def _groups(shape: list[_Entry]) -> list[list[int]]:
    """Each unit dimension joins the other one before it, or else the first."""
    others = [dim for dim, size in enumerate(shape) if not _is_one(size)]
    return [list(range(*ends)) for ends in pairwise([0, *others[1:], len(shape)])] if others else []


def _fits(limit: int, offset: _Entry, size: _Entry, stride: _Entry) -> bool:
    """Whether the verifier accepts this range of a dimension, which is dynamic if negative."""
    if any(isinstance(entry, int) and entry < 0 for entry in (offset, size)):
        return False
    if isinstance(stride, int) and stride <= 0:
        return False
    if limit < 0 or not isinstance(offset, int):
        return True
    if isinstance(size, int) and isinstance(stride, int):
        return offset < limit and offset + (size - 1) * stride < limit
    return offset < limit
