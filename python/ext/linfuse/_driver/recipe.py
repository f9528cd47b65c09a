"""What it takes to compile an executable again, on another machine."""

import mmap
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from linfuse._driver.front_ends import in_linalg
from linfuse._driver.handle import MOST_HELD_BYTES, SourceHandle
from linfuse._driver.options import Options
from linfuse._driver.specialization import Specialization
from linfuse._runtime.constants import Bound

_ALIGNMENT_BYTES = 16


class Recipe:
    def __init__(
        self,
        source: SourceHandle,
        options: Options,
        special: Specialization,
        copies: Mapping[int, np.ndarray],
    ) -> None:
        """`copies` are those of the bound arrays that the executable holds anyway."""
        others = {n: value for n, value in special.bound.items() if n not in copies}
        constants = dict(sorted({**copies, **_set_aside(others)}.items()))
        for array in constants.values():
            array.flags.writeable = False  # A pickle may hand out the memory itself.
        example = options.example and tuple(map(special.hints.get, range(len(options.example))))
        self._source = source
        self._translated: bytes | None = None
        self._options = replace(options, constants=constants, example=example)

    def ingredients(self) -> tuple[bytes, Options]:
        """The program needs no front end, which the other machine may lack."""
        content = self._source.read()
        self._translated = self._translated or in_linalg(content, self._options)
        return self._translated or content.data, self._options


def _set_aside(bound: Mapping[int, Bound]) -> dict[int, np.ndarray]:
    """Copies of the arrays. Large ones map a file that has no name, unless the disk is full."""
    if sum(value.array.nbytes for value in bound.values()) > MOST_HELD_BYTES:
        with suppress(OSError):
            return _on_disk(bound)
    return {n: value.array.astype(value.slot.dtype, order="C") for n, value in bound.items()}


def _on_disk(bound: Mapping[int, Bound]) -> dict[int, np.ndarray]:
    starts = {}
    with tempfile.TemporaryFile() as file:
        for number, value in bound.items():
            file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
            starts[number] = file.tell()
            file.write(value.row_major().reshape(-1).view(np.uint8).data)
        file.flush()
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return {n: np.ndarray(b.array.shape, b.slot.dtype, pages, starts[n]) for n, b in bound.items()}
