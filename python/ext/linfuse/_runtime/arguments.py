"""Makes arguments exactly what native code takes, or says why they cannot be."""

import numbers
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from linfuse._errors import ArgumentError
from linfuse._runtime.overlaps import may_repeat_elements, overlapping
from linfuse._runtime.signature import ML_DTYPES, Signature, Slot, dtype_named


@contextmanager
def prepared(signature: Signature, arguments: Sequence[Any]) -> Iterator[tuple[np.ndarray, ...]]:
    """Give an array for each argument. A memref that had to be copied is updated afterwards."""
    slots = signature.parameters
    if len(arguments) != len(slots):
        bound = f"; {len(signature.bound)} more of the source's are bound as constants"
        raise ArgumentError(
            f"{signature} takes {len(slots)} arguments, but got {len(arguments)}"
            + (bound if signature.bound else "")
        )
    given = [convert(value, slots[n], signature.label(n)) for n, value in enumerate(arguments)]
    ready = [_with_layout(array, slot) for array, slot in zip(given, slots, strict=True)]

    written = {n for n, slot in enumerate(slots) if slot.is_written or slot.donated_to is not None}
    for first, second in overlapping(dict(enumerate(given)), written):
        is_donated = (slots[first].donated_to, slots[second].donated_to) != (None, None)
        if is_donated or slots[first].kind == slots[second].kind:
            raise ArgumentError(
                f"{signature.label(first)} and {signature.label(second)} overlap in memory, and "
                f"one of them is {'donated' if is_donated else 'written'}; pass a copy of the other"
            )
        value = second if slots[first].is_written else first
        ready[value] = ready[value].copy()
    yield tuple(ready)
    for slot, original, copy in zip(slots, given, ready, strict=True):
        if slot.is_written and copy is not original:
            original[...] = copy


def convert(value: Any, slot: Slot, label: str) -> np.ndarray:
    """`value` as an array of the slot's dtype and shape, in any layout."""
    # TOSA and StableHLO have tensors of rank 0 in the place of scalars.
    is_boxed = (slot.kind, slot.shape, slot.donated_to) == ("tensor", (), None)
    if slot.kind == "scalar" or (is_boxed and type(value) in (bool, int, float, complex)):
        return _as_scalar(value, slot, label)
    return as_array(value, slot, label)


def as_array(value: Any, slot: Slot, label: str, *, is_output: bool = False) -> np.ndarray:
    """A view of `value`, if it is an array of the slot's dtype and shape."""
    is_written = slot.is_written or slot.donated_to is not None or is_output
    array = _view(_resolved(value, label, is_written), slot, label)
    if (array.dtype.kind, slot.dtype.kind, array.itemsize) == ("u", "i", slot.dtype.itemsize):
        if slot.signed_use:
            raise ArgumentError(
                f"{label} has dtype {array.dtype}, but {slot.signed_use} reads it as signed, so "
                f"that {np.iinfo(array.dtype).max} would be -1; have the program use unsigned ops, "
                f"or pass .view('{slot.dtype}') if that is what you mean"
            )
        array = array.view(slot.dtype.newbyteorder(array.dtype.byteorder))
    if array.dtype == f"V{slot.dtype.itemsize}" and slot.dtype.name in ML_DTYPES:
        array = array.view(slot.dtype)  # It is what `numpy.load` gives for these.
    if array.dtype != slot.dtype and array.dtype != slot.dtype.newbyteorder():
        raise ArgumentError(
            f"{label} has dtype {array.dtype}, but {slot.type} needs {slot.dtype}; "
            f"convert it with .astype('{slot.dtype}')"
        )
    sizes = zip(slot.shape, array.shape, strict=False)
    if array.ndim != len(slot.shape) or any(wanted not in (None, size) for wanted, size in sizes):
        raise ArgumentError(f"{label} has shape {array.shape}, which does not fit {slot.type}")
    if is_written:
        if not array.flags.writeable or isinstance(value, np.generic):
            raise ArgumentError(f"{label} is read-only, but the program writes to it")
        if may_repeat_elements(array):
            raise ArgumentError(f"{label} is written, but its strides give elements one address")
    is_plain = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    if slot.donated_to is not None and not is_plain:
        raise ArgumentError(
            f"{label} is donated, so it has to be C-contiguous, aligned and in the machine's byte "
            "order; pass a copy that is"
        )
    return array


def _resolved(value: Any, label: str, is_written: bool) -> Any:
    """Apply a negation or a conjugation that PyTorch has put off, and that DLPack would drop."""
    for bit in ("neg", "conj") if _is_torch(value) else ():
        if getattr(value, f"is_{bit}")():
            if is_written:
                raise ArgumentError(
                    f"{label} is written, but PyTorch's is_{bit}() says that it is a lazy view; "
                    f"pass the result of .resolve_{bit}()"
                )
            value = getattr(value, f"resolve_{bit}")()
    return value


def _view(value: Any, slot: Slot, label: str) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f"{label} is a masked array; pass .filled(value) or .data")
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    try:
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value)
        if hasattr(value, "__array_interface__"):
            return np.asarray(value)
        return np.asarray(memoryview(value))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"{label} has to be a CPU array for {slot.type}, and this "
            f"{type(value).__name__} cannot be read as one: {error}"
        ) from None


def _from_dlpack(value: Any) -> np.ndarray:
    name = str(getattr(value, "dtype", "")).rpartition(".")[2]
    if name not in ML_DTYPES:
        array = np.from_dlpack(value)
        # Before 2.3 NumPy takes most that come through DLPack for read-only.
        return value.numpy() if _is_torch(value) and not array.flags.writeable else array
    # NumPy's DLPack has none of these. PyTorch can show the bits instead, and JAX converts itself.
    if not _is_torch(value):
        return np.asarray(value)
    bits = getattr(sys.modules["torch"], f"int{8 * value.element_size()}")
    return _from_dlpack(value.view(bits)).view(dtype_named(name))


def _is_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _as_scalar(value: Any, slot: Slot, label: str) -> np.ndarray:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.void):
        return as_array(value, slot, label)
    if isinstance(value, np.generic) and value.dtype.kind in "biufcV":
        value = value.item()
    kind = slot.dtype.kind
    wanted: Any = {"c": numbers.Complex, "f": numbers.Real, "V": numbers.Real}.get(kind, int)
    if not isinstance(value, wanted):
        name = {"b": "a bool", "i": "an int", "u": "an int"}.get(kind, "a number")
        raise ArgumentError(f"{label} has to be {name} for {slot.type}, not {_brief(value)}")
    if kind in "biu":
        bits = 1 if kind == "b" else 8 * slot.dtype.itemsize
        if not (-(2 ** (bits - 1)) if kind == "i" else 0) <= int(value) < 2**bits:
            raise ArgumentError(f"{label} is {value}, which does not fit {slot.type}")
        if kind == "i" and slot.signed_use and int(value) >= 2 ** (bits - 1):
            raise ArgumentError(
                f"{label} is {value}, but {slot.signed_use} reads {slot.type} as signed, so that "
                f"it would be {int(value) - 2**bits}"
            )
        return np.array(int(value) % 2**bits, f"u{slot.dtype.itemsize}").view(slot.dtype)
    try:
        with np.errstate(over="ignore"):
            return np.array(complex(value) if kind == "c" else float(value), slot.dtype)
    except OverflowError:
        raise ArgumentError(f"{label} is too large for {slot.type}") from None


def _brief(value: Any) -> str:
    return repr(value) if isinstance(value, numbers.Number | None) else f"a {type(value).__name__}"


def _with_layout(array: np.ndarray, slot: Slot) -> np.ndarray:
    """`array` itself if its memory is as the slot says, and otherwise a copy that is."""
    try:
        if slot.strides is None:
            return np.require(array, slot.dtype, ["C_CONTIGUOUS", "ALIGNED"])
        size = slot.dtype.itemsize
        dims = zip(slot.strides, array.strides, array.shape, strict=True)
        if (array.dtype == slot.dtype and array.flags.aligned) and all(
            count < 2 or (found % size == 0 and wanted in (None, found // size))
            for wanted, found, count in dims
        ):
            return array
        return strided_copy(array, slot.dtype, slot.strides)
    except MemoryError as error:
        raise ArgumentError(f"an argument needs a contiguous copy: {error}") from None


def strided_copy(
    array: np.ndarray, dtype: np.dtype[Any], wanted: tuple[int | None, ...]
) -> np.ndarray:
    lasts = [max(size - 1, 0) for size in array.shape]
    reach = 1 + sum(abs(stride or 0) * last for stride, last in zip(wanted, lasts, strict=True))
    strides = [stride or 0 for stride in wanted]
    for dim in reversed(range(array.ndim)):
        if wanted[dim] is None:
            strides[dim], reach = reach, reach * (lasts[dim] + 1)
    start = sum(-min(stride, 0) * last for stride, last in zip(strides, lasts, strict=True))
    steps = [stride * dtype.itemsize for stride in strides]
    copy = as_strided(np.empty(reach, dtype)[start:], array.shape, steps)
    copy[...] = array
    if may_repeat_elements(copy) and not np.array_equal(copy, array, equal_nan=True):
        raise ArgumentError(f"an array of shape {array.shape} cannot have the strides {wanted}")
    return copy
