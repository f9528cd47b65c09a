"""Which arrays share memory."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress

import numpy as np
from numpy.lib.array_utils import byte_bounds

# How hard NumPy tries to show that two interleaved arrays are disjoint.
_EFFORT = 100_000


def overlapping(
    arrays: Mapping[int, np.ndarray], written: Container[int]
) -> Iterator[tuple[int, int]]:
    """The keys of each two arrays that share memory, if one or both are written."""
    if len(arrays) < 2 or not written:
        return
    # Of those read and of those written, the ones that reach as far as the sweep has come.
    open_ends: list[dict[int, int]] = [{}, {}]
    for (begin, end), key in sorted((byte_bounds(array), key) for key, array in arrays.items()):
        for kind in (0, 1) if key in written else (1,):
            open_ends[kind] = {other: at for other, at in open_ends[kind].items() if at > begin}
            for other in open_ends[kind]:
                if _overlap(arrays[key], arrays[other]):
                    yield min(key, other), max(key, other)
        open_ends[key in written][key] = end


def may_repeat_elements(array: np.ndarray) -> bool:
    if array.flags.c_contiguous:
        return False
    reach = 0
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach + array.itemsize:
            return array.size > 0
        reach += stride * (size - 1)
    return False


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    with suppress(np.exceptions.TooHardError):
        return np.shares_memory(first, second, max_work=_EFFORT)  # type: ignore[arg-type]
    return True
