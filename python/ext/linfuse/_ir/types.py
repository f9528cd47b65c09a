"""The shapes of types, and their sizes in memory."""

from math import prod

from mlir import ir

# The floats that are stored as they are, and computed on in f32.
_NARROW_FLOATS = ir.F16Type | ir.BF16Type | ir.Float8E4M3FNType | ir.Float8E5M2Type


def is_narrow_float(of: ir.Type) -> bool:
    """Whether a scalar, or each lane of a vector, is one."""
    return isinstance(of.element_type if isinstance(of, ir.VectorType) else of, _NARROW_FLOATS)


def element_bytes(of: ir.Type) -> int:
    """The distance between two elements of a buffer: their size, up to a power of two."""
    if isinstance(of, ir.IntegerType | ir.FloatType):
        return 1 << ((of.width - 1) // 8).bit_length()
    if isinstance(of, ir.ComplexType):
        return 2 * element_bytes(of.element_type)
    if isinstance(of, ir.VectorType):
        size = element_bytes(of.element_type) << ((of.shape or [1])[-1] - 1).bit_length()
        for rows in of.shape[:-1]:
            size *= rows
        return size
    if isinstance(of, ir.MemRefType):
        return 8 * (3 + 2 * of.rank)
    # The bindings have no class for the two widest floats.
    return 16 if isinstance(of, ir.UnrankedMemRefType) or str(of) in ("f80", "f128") else 8


def shape_of(of: ir.Type) -> list[int | None]:
    if not isinstance(of, ir.RankedTensorType | ir.MemRefType):
        return []
    return [None if size < 0 else size for size in of.shape]


def bytes_of(value: ir.Value) -> int | None:
    """The size of an array, or None if that is dynamic. Anything else has 0."""
    if not isinstance(value.type, ir.RankedTensorType | ir.MemRefType):
        return 0
    if not value.type.has_static_shape:
        return None
    return int(prod(value.type.shape)) * element_bytes(value.type.element_type)
