"""Reads the weights that end an exported model, several times as fast as MLIR's parser does.

Their digits are read a piece at a time, so a large file is never in memory. Only the form that
MLIR prints is known here. Anything else is left to the parser, which also says what is wrong.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from mlir import ir

from linfuse import _native

_HEAD = re.compile(rb"\n\{-#\s*dialect_resources:\s*\{\s*builtin:\s*\{")
_KEY = re.compile(rb'\s*([A-Za-z_][\w$.]*): "0x')
_TAIL = re.compile(rb"\s*\}\s*\}\s*#-\}\s*")
_PIECE_BYTES = 256 << 10
_MOST_MARKUP_BYTES = 4 << 10  # Around the digits of one resource.


@dataclass(frozen=True)
class Weights:
    file: BinaryIO
    start: int  # Where the code ends.
    digits: dict[str, range]  # Where those of each resource are, by its name.

    @classmethod
    def ending(cls, file: BinaryIO) -> "Weights | None":
        size = file.seek(0, io.SEEK_END)
        if b"#-}" not in _markup(file, max(0, size - 64)):
            return None
        start = _find(file, b"\n{-#", 0)
        if not (head := _HEAD.match(_markup(file, start))):
            return None
        digits, position = {}, start + head.end()
        while key := _KEY.match(_markup(file, position)):
            end = _find(file, b'"', position + key.end())
            digits[key[1].decode()] = range(position + key.end(), end)
            following = _markup(file, end + 1)
            if size - end <= _MOST_MARKUP_BYTES and _TAIL.fullmatch(following):
                return cls(file, start + 1, digits)
            if not following.startswith(b","):
                break
            position = end + 2
        return None

    def code(self) -> bytes:
        self.file.seek(0)
        return self.file.read(self.start)

    def give_to(self, module: ir.Module) -> bool:
        """Fill the resources of a module that was parsed without. Return whether all were sound."""
        return all(
            _native.fill_resource(module.context, name, len(span), self._pieces(span))
            for name, span in self.digits.items()
        )

    def _pieces(self, span: range) -> Iterator[bytes]:
        self.file.seek(span.start)
        return (self.file.read(min(_PIECE_BYTES, span.stop - at)) for at in span[::_PIECE_BYTES])


def _markup(file: BinaryIO, start: int) -> bytes:
    file.seek(start)
    return file.read(_MOST_MARKUP_BYTES)


def _find(file: BinaryIO, text: bytes, start: int) -> int:
    """Where `text` next is, or else the end of the file."""
    size = _MOST_MARKUP_BYTES
    while True:
        file.seek(start)
        if (found := (piece := file.read(size)).find(text)) >= 0 or len(piece) < size:
            return start + (len(piece) if found < 0 else found)
        start, size = start + size - len(text) + 1, min(2 * size, _PIECE_BYTES)
