"""Arguments to try a program on, when its user gives none."""

from typing import Any

import numpy as np

from linfuse._errors import ArgumentError
from linfuse._runtime.signature import Signature, Slot

DYNAMIC_SIZE = 64


def sample_arguments(signature: Signature) -> list[Any]:
    """The same random arguments each time."""
    random = np.random.default_rng(0)
    try:
        return [_sample(slot, random) for slot in signature.parameters]
    except (MemoryError, ValueError) as error:
        raise ArgumentError(f"cannot make inputs for @{signature.name}: {error}") from None


def _sample(slot: Slot, random: "np.random.Generator") -> Any:  # It is slow to import.
    if slot.type == "index":  # Most likely a size.
        return DYNAMIC_SIZE
    shape = [DYNAMIC_SIZE if size is None else size for size in slot.shape]
    values: np.ndarray
    if slot.dtype.kind == "b":
        values = random.integers(0, 2, shape, np.int8)
    elif slot.dtype.kind in "iu":  # These divide safely, and index most tables.
        values = random.integers(1, 4, shape, np.int8)
    else:  # These can be variances and probabilities too.
        values = 1 - random.random(shape, np.float32)
        if slot.dtype.kind == "c":
            values = values + 1j * random.random(shape, np.float32)
    values = np.asarray(values, slot.dtype)
    return values.item() if slot.kind == "scalar" else values
