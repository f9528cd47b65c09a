"""Respells the valid text that MLIR's parser would misread, or abort on."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

STRING_OR_COMMENT = rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//[^\n]*'

# A transpose of rank 0 aborts the verifier. A broadcast along no dimension is the same copy.
_EMPTY_TRANSPOSE = re.compile(
    rb"linalg\.transpose(\s*ins\s*\([^()]*\)\s*outs\s*\([^()]*\)\s*)permutation(?=\s*=\s*\[\s*\])"
)
# No affine expression holds any of these characters.
_STRETCH = re.compile(rb"(?<=[][,<>{}=:])(?=[^][,<>{}=:]*?\bfloordiv\b)[^][,<>{}=:]*")
_TOKEN = re.compile(rb"%\d+|%[\w$.-]+|[\w$.#]+|\S")
_BOOLEANS_END = re.compile(rb'">\s*:\s*(?:tensor|vector)<((?:\d+x)+)i1>')
_PRODUCTS = (b"*", b"floordiv", b"ceildiv", b"mod")


@dataclass
class _Group:
    """What has been read since an opening parenthesis."""

    is_added: bool  # It is inside a term that follows a sign.
    is_sum: bool = False
    divisions: list[tuple[int, int]] = field(default_factory=list)
    open_division: int | None = None  # Where a floordiv starts whose divisor has not ended.


def respell(text: bytes) -> bytes:
    text = _EMPTY_TRANSPOSE.sub(rb"linalg.broadcast\1dimensions ", text)
    return _respell_divisions(_pack_booleans(text))


def _pack_booleans(text: bytes) -> bytes:
    """In a hexadecimal constant, later versions of MLIR give each `i1` a byte, and ours a bit."""
    pieces, done = [], 0
    for found in _BOOLEANS_END.finditer(text):
        end, count = found.start(), math.prod(map(int, found[1].split(b"x")[:-1]))
        start = end - 2 * count
        if count > 1 and start > done and text.endswith(b'dense<"0x', 0, start):
            bits = np.frombuffer(text[start:end], np.uint8)[1::2] != ord("0")
            packed = np.packbits(bits, bitorder="little").tobytes().hex().encode()
            pieces += [text[done:start], packed]
            done = end
    return b"".join([*pieces, text[done:]]) if pieces else text


def _respell_divisions(text: bytes) -> bytes:
    """The parser takes `e + ((e floordiv q) * q - 1)` for `e mod q` (llvm/llvm-project#181613).

    That needs a floordiv inside a parenthesized sum, which is itself added to something. There,
    `a floordiv q` becomes `a * -1 ceildiv q * -1`.
    """
    if b"floordiv" not in text:
        return text
    code = re.sub(STRING_OR_COMMENT, lambda found: b" " * len(found[0]), text)
    edits = set()
    for stretch in _STRETCH.finditer(code):
        for start, end in _misread_divisions(code, *stretch.span()):
            edits |= {(start, start + len(b"floordiv"), b"* -1 ceildiv"), (end, end, b" * -1 ")}
    pieces, done = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[done:start], replacement]
        done = end
    return b"".join([*pieces, text[done:]])


def _misread_divisions(code: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield where each such floordiv starts, and where its divisor ends."""
    groups, follows_operand = [_Group(is_added=False)], False
    for match in _TOKEN.finditer(code, start, end):
        token, group = match[0], groups[-1]
        is_sign = follows_operand and token in (b"+", b"-")
        if group.open_division is not None and (is_sign or token in (*_PRODUCTS, b")")):
            group.divisions.append((group.open_division, match.start()))
            group.open_division = None
        group.is_sum |= is_sign
        if token == b"floordiv" and follows_operand:
            group.open_division = match.start()
        elif token == b"(":
            groups.append(_Group(group.is_added or group.is_sum))
        elif token == b")" and len(groups) > 1:
            groups.pop()
            if group.is_added and group.is_sum:
                yield from group.divisions
            else:
                groups[-1].divisions += group.divisions
        follows_operand = token not in (*_PRODUCTS, b"+", b"-", b"(")
