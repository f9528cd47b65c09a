"""What it takes to compile an executable again, on another machine."""

import mmap
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from linfuse._driver.options import Options
from linfuse._driver.source import Content
from linfuse._driver.specialization import Specialization
from linfuse._errors import SourceError
from linfuse._runtime.constants import Bound

# Only a pickle needs a source, or weights that have been packed. More than this stays on disk.
_MOST_HELD_BYTES = 16 << 20
_ALIGNMENT_BYTES = 16


class Recipe:
    def __init__(
        self,
        content: Content,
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
        self._options = replace(options, constants=constants, example=example)
        self._source: bytes | Path = content.data
        self._digest = None
        if content.path and content.path.is_file() and len(content.data) > _MOST_HELD_BYTES:
            self._source, self._digest = content.path.absolute(), content.digest

    def ingredients(self) -> tuple[bytes, Options]:
        content = Content.of(self._source)
        if self._digest and content.digest != self._digest:
            raise SourceError(f"cannot pickle the executable: {content.path} has changed")
        return content.data, self._options


def _set_aside(bound: Mapping[int, Bound]) -> dict[int, np.ndarray]:
    """Copies of the arrays. Large ones map a file that has no name, unless the disk is full."""
    if sum(value.array.nbytes for value in bound.values()) > _MOST_HELD_BYTES:
        try:
            return _on_disk(bound)
        except OSError:
            pass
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
