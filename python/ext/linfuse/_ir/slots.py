"""MLIR's types as the parameters and results of an executable."""

from mlir import ir

from linfuse._errors import SourceError
from linfuse._ir.types import shape_of
from linfuse._runtime.signature import ML_DTYPES, Slot, dtype_named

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


def has_slot(of: ir.Type) -> bool:
    return _dtype_name(of) is not None


def slot_of(of: ir.Type, label: str) -> Slot:
    if (name := _dtype_name(of)) is None:
        raise SourceError(
            f"{label} is {of}, which NumPy cannot hold; it has to be a scalar, a ranked dense "
            "tensor or a ranked memref, of bool, whole-byte integers, floats or complex"
        )
    return _slot(of, name)


def hidden_slot_of(of: ir.Type) -> Slot:
    """For what no user sees. It holds narrow floats as their bits, which spares a slow import."""
    if (name := _dtype_name(of)) in ML_DTYPES:
        return _slot(of, "uint16" if name == "bfloat16" else "uint8")
    return slot_of(of, "a constant")


def _dtype_name(of: ir.Type) -> str | None:
    if isinstance(of, ir.RankedTensorType) and of.encoding is not None:
        return None
    is_array = isinstance(of, ir.RankedTensorType | ir.MemRefType)
    return _DTYPES.get(str(of.element_type if is_array else of))


def _slot(of: ir.Type, dtype: str) -> Slot:
    is_tensor = isinstance(of, ir.RankedTensorType)
    kind = "memref" if isinstance(of, ir.MemRefType) else "tensor" if is_tensor else "scalar"
    return Slot(str(of), kind, dtype_named(dtype), tuple(shape_of(of)))  # type: ignore[arg-type]
