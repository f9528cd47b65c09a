"""MLIR's types as the parameters and results of an executable."""

from mlir import ir

from linfuse._errors import SourceError
from linfuse._ir.types import shape_of
from linfuse._runtime.signature import Slot, dtype_named

_DTYPES = {
    "i1": "bool",
    "index": "int64",
    "bf16": "bfloat16",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}i{bits}": f"int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "s")},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def slot_of(of: ir.Type, label: str) -> Slot:
    is_array = isinstance(of, ir.RankedTensorType | ir.MemRefType)
    dtype = _DTYPES.get(str(of.element_type if is_array else of))
    if dtype is None or (isinstance(of, ir.RankedTensorType) and of.encoding is not None):
        raise SourceError(
            f"{label} is {of}, which NumPy cannot hold; it has to be a scalar, a ranked dense "
            "tensor or a ranked memref, of bool, whole-byte integers, floats or complex"
        )
    kind = "memref" if isinstance(of, ir.MemRefType) else "tensor" if is_array else "scalar"
    return Slot(str(of), kind, dtype_named(dtype), tuple(shape_of(of)))  # type: ignore[arg-type]
