"""A source that can be read again, without a large one staying in memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import xxhash

from linfuse._driver.source import MOST_BYTES, Content, Source
from linfuse._errors import SourceError

# Only a pickle needs a source, or weights that have been packed. More than this stays on disk.
MOST_HELD_BYTES = 16 << 20
_CHUNK_BYTES = 64 << 10


class SourceHandle:
    """A large file is read each time that it is needed, and has to stay the same."""

    def __init__(self, source: Source) -> None:
        self._held: Content | _Stamp
        self.path: Path | None
        if isinstance(source, os.PathLike) and _is_large(path := Path(os.fsdecode(source))):
            with suppress(OSError):  # `Content` says what is wrong.
                self._held, self.path = _Stamp(path.absolute()), path
                return
        self._held = Content.of(source)
        self.path = self._held.path

    @property
    def digest(self) -> str:
        return self._held.digest

    def read(self) -> Content:
        return self._held if isinstance(self._held, Content) else _Unread(self._held)


def _is_large(path: Path) -> bool:
    return os.path.isfile(path) and MOST_HELD_BYTES < path.stat().st_size <= MOST_BYTES


class _Stamp:
    """What a file held when it was first seen."""

    def __init__(self, path: Path) -> None:
        self.path, state = path, xxhash.xxh3_128()
        with path.open("rb", buffering=0) as file:
            self.version = _version_of(file)
            while chunk := file.read(_CHUNK_BYTES):
                state.update(chunk)
        self.digest = state.hexdigest()

    def read(self) -> bytes:
        if (content := Content.of(self.path)).digest != self.digest:
            raise SourceError(f"{self.path} has changed since it was given to compile")
        return content.data


def _version_of(file: BinaryIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_ctime_ns


class _Unread(Content):
    """It is read whole only if its `data` is asked for."""

    def __init__(self, stamp: _Stamp) -> None:
        super().__init__(b"", stamp.path)
        self._stamp = stamp

    @property
    def data(self) -> bytes:
        self._data = self._data or self._stamp.read()
        return self._data

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self._stamp.path.open("rb") as file:
                yield file
                is_untouched = _version_of(file) == self._stamp.version
        except OSError as error:
            raise SourceError(f"cannot read {self.path}: {error.strerror}") from None
        if not is_untouched:
            self._stamp.read()
