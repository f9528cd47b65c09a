"""Lays out the hidden arguments of an export.

The library holds them as the source has them, and its initializer packs them where it is loaded.
So no code for the target has to run on the host.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from linfuse import _tuning as tuning
from linfuse._runtime.constants import Bound, Initializer, Origin


@dataclass(frozen=True)
class Weights:
    initializer: Initializer
    offsets: Mapping[Origin, int]  # In the file, or for one that is computed, in that memory.
    kept_bytes: int  # The start of the file, which has all that the entry function reads of it.
    file_bytes: int
    computed_bytes: int


def write_weights(
    path: Path, initializer: Initializer, bound: Mapping[int, Bound], on_data: Callable[[Any], None]
) -> Weights:
    offsets, computed_bytes, kept_bytes = {}, 0, 0
    for number, slot in enumerate(initializer.computed):
        offsets[Origin("computed", number)] = computed_bytes
        size = prod(size or 0 for size in slot.shape) * slot.dtype.itemsize
        computed_bytes += size + -size % tuning.LINE_BYTES + tuning.LINE_BYTES
    with path.open("wb") as file:
        for origins in (initializer.outputs, initializer.inputs):
            kept_bytes = file.tell()
            for origin in (origin for origin in origins if origin not in offsets):
                if origin.kind == "literal":
                    data, first = initializer.literals[origin.number], 0
                else:
                    data, first = _bytes_of(bound[origin.number])
                offsets[origin] = file.tell() + first
                file.write(data.data)
                file.write(bytes(-data.size % tuning.LINE_BYTES))
                on_data(data)
        return Weights(initializer, offsets, kept_bytes, file.tell(), computed_bytes)


def _bytes_of(value: Bound) -> tuple[np.ndarray, int]:
    """The memory that the code expects, and where in it the first element is."""
    if value.odd_strides is None or not value.array.size:
        return value.row_major().reshape(-1).view(np.uint8), 0
    array = value.copy()
    low, high = byte_bounds(array)
    data, first = np.zeros(high - low, np.uint8), array.ctypes.data - low  # Also in the gaps.
    np.ndarray(array.shape, array.dtype, data, first, array.strides)[...] = array
    return data, first
