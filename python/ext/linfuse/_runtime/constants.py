"""Gives loaded code its constants: literals, bound arguments, and what it computes from both."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from linfuse import _tuning as tuning
from linfuse._runtime.arguments import strided_copy
from linfuse._runtime.image import INITIALIZER, Image
from linfuse._runtime.signature import Signature, Slot

_logger = logging.getLogger("linfuse")


@dataclass(frozen=True, eq=False)
class Bound:
    """A value for an argument of the source. The array may still be the user's."""

    slot: Slot
    array: np.ndarray

    @property
    def key(self) -> object:
        """All that the code depends on: the value of a scalar, and the shape of an array."""
        return self.array.tobytes() if self.slot.kind == "scalar" else self.array.shape

    def copy(self) -> np.ndarray:
        """The elements in memory of their own, laid out as the code expects."""
        if (strides := self.odd_strides) is not None:
            return strided_copy(self.array, self.slot.dtype, strides)
        own = aligned_bytes(self.array.nbytes).view(self.slot.dtype).reshape(self.array.shape)
        own[...] = self.array
        return own

    def row_major(self) -> np.ndarray:
        return np.require(self.array, self.slot.dtype, ["C_CONTIGUOUS", "ALIGNED"])

    @property
    def odd_strides(self) -> tuple[int | None, ...] | None:
        """The strides of a memref whose layout rules out row-major order."""
        step = 1
        for wanted, size in zip(
            (self.slot.strides or ())[::-1], self.array.shape[::-1], strict=False
        ):
            if wanted not in (None, step):
                return self.slot.strides
            step *= size
        return None


class Origin(NamedTuple):
    """What a hidden argument is: the literal, source's argument or computed result `number`."""

    kind: Literal["literal", "bound", "computed"]
    number: int


@dataclass(frozen=True, eq=False)
class Initializer:
    """How to get the hidden arguments of the entry function. It holds no bound array."""

    literals: Sequence[np.ndarray]  # As bytes.
    inputs: Sequence[Origin]  # Of the function that runs once.
    computed: tuple[Slot, ...]  # Its results.
    outputs: Sequence[Origin]

    def run(
        self, image: Image, name: str, bound: Mapping[int, Bound], threads: int
    ) -> dict[Origin, np.ndarray]:
        """The array for each of `outputs`. What only `inputs` has is read where it lies."""
        arrays = {Origin("literal", n): literal for n, literal in enumerate(self.literals)}
        arrays |= {o: bound[o.number].copy() for o in set(self.outputs) if o.kind == "bound"}
        if self.computed:
            _logger.debug("computing constants")
            given = [arrays[o] if o in arrays else bound[o.number].row_major() for o in self.inputs]
            once = image.bind(INITIALIZER, Signature(name, (), self.computed), given, threads)
            once.call((), results := _side_by_side(self.computed), True)
            arrays |= {Origin("computed", n): result for n, result in enumerate(results)}
        return {origin: arrays[origin] for origin in self.outputs}


def _side_by_side(slots: Sequence[Slot]) -> tuple[np.ndarray, ...]:
    """Arrays in one block, which gets huge pages where none of them alone would."""
    shapes = [[n or 0 for n in slot.shape] for slot in slots]
    sizes = [prod(shape) * slot.dtype.itemsize for slot, shape in zip(slots, shapes, strict=True)]
    starts = [0, *accumulate(size + -size % tuning.LINE_BYTES for size in sizes)]
    block = aligned_bytes(starts[-1])
    return tuple(
        block[start : start + size].view(slot.dtype).reshape(shape)
        for slot, shape, start, size in zip(slots, shapes, starts, sizes, strict=False)
    )


def aligned_bytes(count: int) -> np.ndarray:
    """Memory that starts a cache line."""
    spare = np.empty(count + tuning.LINE_BYTES, np.uint8)
    return spare[-spare.ctypes.data % tuning.LINE_BYTES :][:count]
