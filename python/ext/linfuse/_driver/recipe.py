"""What it takes to compile an executable again, on another machine."""

import mmap
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import xxhash

from linfuse._driver.front_ends import in_linalg
from linfuse._driver.options import Options
from linfuse._driver.source import MOST_BYTES, Content, Source
from linfuse._driver.specialization import Specialization
from linfuse._errors import SourceError
from linfuse._runtime.constants import Bound

# Only a pickle needs a source, or weights that have been packed. More than this stays on disk.
_MOST_HELD_BYTES = 16 << 20
_CHUNK_BYTES = 64 << 10
_ALIGNMENT_BYTES = 16


class SourceHandle:
    """A source. A large file is read each time that it is needed, and has to stay the same."""

    def __init__(self, source: Source) -> None:
        self._digest: str | None = None
        self._held: Content | Path
        self.path: Path | None
        if isinstance(source, os.PathLike) and _is_large(path := Path(os.fsdecode(source))):
            self._held, self.path = path.absolute(), path
        else:
            self._held = Content.of(source)
            self.path = self._held.path

    @property
    def digest(self) -> str:
        if isinstance(self._held, Path) and self._digest is None:
            with suppress(OSError), self._held.open("rb", buffering=0) as file:
                state = xxhash.xxh3_128()
                while chunk := file.read(_CHUNK_BYTES):
                    state.update(chunk)
                self._digest = state.hexdigest()
        return self._digest or self.read().digest

    def read(self) -> Content:
        if isinstance(self._held, Content):
            return self._held
        content = Content.of(self._held)
        self._digest = self._digest or content.digest
        if content.digest != self._digest:
            raise SourceError(f"{self.path} has changed since it was given to compile")
        return content


def _is_large(path: Path) -> bool:
    return os.path.isfile(path) and _MOST_HELD_BYTES < path.stat().st_size <= MOST_BYTES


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
    if sum(value.array.nbytes for value in bound.values()) > _MOST_HELD_BYTES:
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
