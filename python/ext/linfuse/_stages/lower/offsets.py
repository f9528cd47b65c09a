"""Takes the static offset out of a kernel's types, so that kernels on different rows are equal.

    %v = subview %m[3, 0] : memref<8xf32, strided<[1], offset: 24>>
    forall { use(%v) }     ==>     forall { use(%w : memref<8xf32, strided<[1]>>) }

The caller hands the kernel a base address that is so much further on.
"""

from mlir import ir

from linfuse._ir import emit, flow, ops
from linfuse._ir.types import element_bytes

_VIEWS = {f"memref.{name}" for name in ("cast", "collapse_shape", "expand_shape", "subview")}
# These reach elements by their indices, and so cannot tell where the base is.
_ACCESSES = {
    *("linalg.generic", "memref.copy", "memref.dim", "memref.load", "memref.store"),
    *("vector.load", "vector.store", "vector.transfer_read", "vector.transfer_write"),
}


def drop_offsets(kernel: ops.Op) -> dict[ir.Value, tuple[ir.Value, int]]:
    """For each of `kernel`'s outside values: what it now uses, and how many bytes further on.

    A new value only stands for a type: nothing may use it in the end.
    """
    used = {value: (value, 0) for value in ops.outside_values(kernel)}
    offsets = {v: offset for v in used if (offset := _offset_of(v.type)) and offset > 0}
    uses = ops.outside_uses(kernel) if offsets else {}
    return used | {v: _drop_offset(v, offset, uses[v]) for v, offset in offsets.items()}


def _drop_offset(
    value: ir.Value, offset: int, inner: list[tuple[ir.Operation, int]]
) -> tuple[ir.Value, int]:
    views, pending = [], list(inner)
    while pending:
        op, number = pending.pop()
        if op.name in _VIEWS and _can_shift(op.result.type, offset):
            views.append(op.result)
            pending += flow.uses_of(op.result)
        elif op.name not in _ACCESSES or (op.name, number) == ("memref.store", 0):
            return value, 0
    moved = emit.op("builtin.unrealized_conversion_cast", _shifted(value.type, offset), value)
    for op, number in inner:
        op.operands[number] = moved
    for view in views:
        view.set_type(_shifted(view.type, offset))
    return moved, offset * element_bytes(value.type.element_type)


def _offset_of(of: ir.Type) -> int | None:
    """None unless `of` is a buffer whose layout spells out an offset. A dynamic one is negative."""
    is_strided = isinstance(of, ir.MemRefType) and isinstance(of.layout, ir.StridedLayoutAttr)
    return of.layout.offset if is_strided else None


def _can_shift(of: ir.Type, by: int) -> bool:
    offset = _offset_of(of)
    return offset is not None and (offset >= by or _is_dynamic(offset))


def _is_dynamic(offset: int) -> bool:
    return bool(offset == ir.ShapedType.get_dynamic_stride_or_offset())


def _shifted(of: ir.MemRefType, by: int) -> ir.MemRefType:
    if _is_dynamic(offset := of.layout.offset):
        return of
    layout = ir.StridedLayoutAttr.get(offset - by, of.layout.strides)
    return ir.MemRefType.get(of.shape, of.element_type, layout, of.memory_space)
