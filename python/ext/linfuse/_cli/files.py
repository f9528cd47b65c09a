"""The files that the command reads and writes."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import numpy as np

from linfuse._errors import ArgumentError, SourceError
from linfuse._runtime.signature import ML_DTYPES, dtype_named


def rereadable(path: Path) -> Path | bytes:
    """`path`, or the content of a pipe, which gives it only once."""
    try:
        return path.read_bytes() if path.is_fifo() else path
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from None


def read_arrays(paths: Sequence[Path]) -> list[np.ndarray]:
    return [_read_array(path) for path in paths]


def _read_array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            # ml_dtypes has `numpy.save` give this type a name that `numpy.load` refuses.
            if b"{'descr': '<f1'" in file.peek()[:32]:
                renamed = io.BytesIO(file.read().replace(b"<f1", b"|V1", 1))
                return np.lib.format.read_array(renamed).view(dtype_named("float8_e5m2"))
            return np.lib.format.read_array(file if file.seekable() else io.BytesIO(file.read()))
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ArgumentError(f"{path} is not an array as numpy.save writes it: {error}") from None


def savable(array: np.ndarray) -> np.ndarray:
    """The format has no name for the floats of ml_dtypes, so they go as plain bytes."""
    return array.view(f"V{array.itemsize}") if array.dtype.name in ML_DTYPES else array


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    try:
        if path.exists() and not path.is_file():  # A device or a pipe has to stay what it is.
            yield (buffer := io.BytesIO())  # NumPy cannot write to a pipe.
            path.write_bytes(buffer.getbuffer())
            return
        final = path.resolve()
        with TemporaryDirectory(dir=final.parent, prefix=".linfuse-") as folder:
            with Path(folder, "partial").open("wb") as file:
                yield file
            os.replace(file.name, final)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from None
