"""What a compiled function takes and gives."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from linfuse._lazy import cached_property

# The floats that NumPy lacks, and that `ml_dtypes` adds.
ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


def dtype_named(name: str) -> np.dtype[Any]:
    if name in ML_DTYPES:  # Only then, since the import can take seconds.
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


@dataclass(frozen=True)
class Slot:
    """A parameter or a result."""

    type: str  # As MLIR spells it.
    kind: Literal["scalar", "tensor", "memref"]
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None for a dynamic size.
    # In elements, with None for a dynamic one. Only a memref with a layout has them.
    strides: tuple[int | None, ...] | None = None
    is_written: bool = False  # Whether it is a memref that the program may write to.
    signed_use: str | None = None  # An op that reads these integers as signed.
    donated_to: int | None = None  # The result that is written into this argument's memory.
    name: str | None = None  # Of an argument whose location has one, as from JAX or PyTorch.


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Slot, ...]
    results: tuple[Slot, ...]
    # The source's numbers of the arguments that are bound, and so are not among `parameters`.
    bound: tuple[int, ...] = ()
    # Whether the program calls a function that it does not define, or has a mutable global.
    has_side_effects: bool = False

    @cached_property
    def numbers(self) -> list[int]:
        """The source's number of each parameter."""
        return sorted(set(range(len(self.parameters) + len(self.bound))) - set(self.bound))

    def label(self, position: int) -> str:
        number = self.numbers[position]
        own = f"argument {number} of @{self.name}"
        return own if number == position else f"{own} (at position {position} in the call)"

    def __str__(self) -> str:
        given, returned = (
            ", ".join(slot.type for slot in slots) for slots in (self.parameters, self.results)
        )
        arrow = {0: "", 1: f" -> {returned}"}.get(len(self.results), f" -> ({returned})")
        return f"@{self.name}({given}){arrow}"
