"""Lowers the views of a buffer that upstream's passes cannot, or get wrong."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from mlir import ir
from mlir.dialects import arith, memref

from linfuse._ir import emit, ops


def view_of(
    whole: memref.ExtractStridedMetadataOp,
    of: ir.Type,
    sizes: Sequence[int | ir.Value],
    strides: emit.Values,
) -> ir.Value:
    """A view of type `of` that starts where `whole` does."""
    known_strides, known_offset = of.get_strides_and_offset()
    dynamic = ir.ShapedType.get_dynamic_size()
    static = [known_offset], of.shape, known_strides
    values = (
        [emit.index(value) for value, n in zip(given, known, strict=True) if n == dynamic]
        for given, known in zip(([whole.offset], sizes, strides), static, strict=True)
    )
    return memref.reinterpret_cast(of, whole.base_buffer, *values, *static)


def _row_major(sizes: Sequence[int | ir.Value], last: ir.Value) -> list[ir.Value]:
    strides = accumulate(map(emit.index, reversed(sizes[1:])), arith.muli, initial=last)
    return list(strides)[: len(sizes)][::-1]


def _groups(op: ir.Operation) -> list[list[int]]:
    return [[dim.value for dim in group] for group in op.attributes["reassociation"]]


def _expand(op: ir.Operation) -> None:
    """Upstream divides to find a dynamic size, and aborts if a group has two."""
    source, *dynamic = op.operands
    if op.result.type.has_static_shape:
        return
    sizes = ops.mixed(op.attributes["static_output_shape"], iter(dynamic))
    whole, strides = memref.ExtractStridedMetadataOp(source), []
    for group, stride in zip(_groups(op), whole.strides, strict=True):
        strides += _row_major([sizes[dim] for dim in group], stride)
    ops.replace(op, view_of(whole, op.result.type, sizes, strides))


def _collapse(op: ir.Operation) -> None:
    """Upstream takes the stride of a group's last dynamic size, even if that is 1 in the end."""
    of = op.operands[0].type
    if of.has_static_shape or not isinstance(of.layout, ir.StridedLayoutAttr):
        return
    whole, sizes, strides = memref.ExtractStridedMetadataOp(op.operands[0]), [], []
    for first, *rest in _groups(op):
        sizes.append(whole.sizes[first])
        strides.append(whole.strides[first])
        for dim in rest:
            is_unit = arith.cmpi(arith.CmpIPredicate.eq, whole.sizes[dim], emit.index(1))
            sizes[-1] = arith.muli(sizes[-1], whole.sizes[dim])
            strides[-1] = arith.select(is_unit, strides[-1], whole.strides[dim])
    ops.replace(op, view_of(whole, op.result.type, sizes, strides))


def _reshape(op: ir.Operation) -> None:
    (source, shape), of = op.operands, op.result.type
    if not (isinstance(source.type, ir.MemRefType) and isinstance(of, ir.MemRefType)):
        return
    sizes = [emit.element(shape, [emit.index(dim)]) for dim in range(of.rank)]
    if not isinstance(shape.type.element_type, ir.IndexType):
        sizes = [arith.index_cast(emit.index_type(), size) for size in sizes]
    whole = memref.ExtractStridedMetadataOp(source)
    ops.replace(op, view_of(whole, of, sizes, _row_major(sizes, emit.index(1))))


RULES: dict[str, Callable[[ir.Operation], None]] = {
    "memref.collapse_shape": _collapse,
    "memref.expand_shape": _expand,
    "memref.reshape": _reshape,
}
