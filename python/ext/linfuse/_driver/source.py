"""From what a user hands over to a verified module."""

import io
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
import xxhash
from mlir import ir

from linfuse import _native
from linfuse._driver import respelling
from linfuse._driver.weights import Weights
from linfuse._errors import UNNAMED_SOURCE, SourceError
from linfuse._ir import ops
from linfuse._lazy import cached_property
from linfuse._stages.prepare.dialects import DIALECTS

Source: TypeAlias = str | bytes | os.PathLike[str] | ir.Module

# MLIR's parser and passes recurse on nesting. Exported models nest less than 10 deep.
MOST_NESTING = 200
MOST_BYTES = 32 << 30
MOST_OPS = 1_000_000

_BYTECODE_MAGIC = b"ML\xefR"
_NO_NESTING = re.compile(respelling.STRING_OR_COMMENT + rb"|->|>=|<=")
_DEPTH_CHANGE = bytes(1 if c in b"{([<" else 255 for c in range(256))
_NO_BRACKET = bytes(c for c in range(256) if c not in b"{([<>])}")
_LONGEST_EXCERPT = 160
_MOST_ALIGNMENT = 2 << 20  # A huge page.
_FOREIGN = re.compile(r"\b(stablehlo|chlo|vhlo|sdy|tm_tensor|mhlo|torch|tosa)\b(?=[.'`])")


class ForeignSource(SourceError):
    """The parser stopped at a dialect that it lacks."""

    dialect = ""


class Content:
    """A program as text or bytecode, and the file that it is from."""

    def __init__(self, data: bytes, path: Path | None = None) -> None:
        self._data, self.path = data, path

    @property
    def data(self) -> bytes:
        return self._data

    def open(self) -> AbstractContextManager[BinaryIO]:
        return io.BytesIO(self.data)

    @classmethod
    def of(cls, source: Source) -> "Content":
        if isinstance(source, str):
            return cls(source.encode(errors="surrogatepass"))
        if isinstance(source, bytes | bytearray | memoryview):
            return cls(bytes(source))
        if isinstance(source, ir.Module):
            return cls(bytecode_of(source))
        if not isinstance(source, os.PathLike):
            raise SourceError(
                "a source is IR in a str or bytes, a pathlib.Path, an mlir.ir.Module, or what "
                "torch.export.export or jax.jit(f).lower returns, "
                f"not a {type(source).__name__}"
            )
        path = Path(source)
        try:
            if path.stat().st_size > MOST_BYTES:
                raise SourceError(f"{path} is larger than the limit of {MOST_BYTES >> 30} GiB")
            return cls(path.read_bytes(), path)
        except OSError as error:
            raise SourceError(f"cannot read {path}: {error.strerror}") from None

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.data)  # SHA-256 takes longer than reading a model.

    @property
    def is_bytecode(self) -> bool:
        return self.data.startswith(_BYTECODE_MAGIC)

    @property
    def cleaned(self) -> bytes:
        """What MLIR's parser is given."""
        return self.data if self.is_bytecode else _text_to_parse(self.data, respelling.respell)

    @property
    def decoded(self) -> bytes:
        """What another project's MLIR is given, whose spelling need not be ours."""
        return self.data if self.is_bytecode else _text_to_parse(self.data, bytes)


def parse(content: Content, scripted: bool = False, is_lenient: bool = False) -> ir.Module:
    """Parse and verify the program, in a context of its own.

    For a user's steps, `scripted` admits ops of any dialect. Loading them all takes 20 ms.
    `is_lenient` admits them in the generic form.
    """
    with content.open() as file:
        if file.read(len(_BYTECODE_MAGIC)) != _BYTECODE_MAGIC and (weights := Weights.ending(file)):
            module = parse(Content(weights.code(), content.path), scripted, is_lenient)
            if weights.give_to(module):
                return module
    data = content.cleaned
    context = ir.Context(load_on_create_dialects=None if scripted else [])
    for dialect in sorted(DIALECTS):
        context.get_dialect_descriptor(dialect)  # This loads it, but not its module in Python.
    context.allow_unregistered_dialects = scripted or is_lenient
    context.enable_multithreading(False)  # MLIR's threads would not survive a fork.
    try:
        module = ir.Module.parse(data, context)
    except ir.MLIRError as error:
        if is_lenient and not content.is_bytecode:  # The lines may be those of another text.
            raise _error(_describe(error), error.error_diagnostics[0].message) from None
        if not content.is_bytecode:
            raise _text_error(error, data) from None
        module = _parse_aligned(data, context) if "align" in str(error) else None
        if module is None:
            raise _bytecode_error(error) from None
    _check_limits(module)
    return module


def _parse_aligned(data: bytes, context: ir.Context) -> ir.Module | None:
    """Bytecode has to lie in memory as aligned as its resources, and `bytes` lie anywhere."""
    memory = np.empty(len(data) + _MOST_ALIGNMENT, np.uint8)  # Unwritten pages cost nothing.
    start = -memory.ctypes.data % _MOST_ALIGNMENT
    aligned = memory[start : start + len(data)]
    aligned[:] = np.frombuffer(data, np.uint8)
    with context.attach_diagnostic_handler(lambda _: True):
        return _native.parse_in_place(aligned, context)


def verify(module: ir.Module) -> None:
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise SourceError(_describe(error)) from None


def bytecode_of(module: ir.Module) -> bytes:
    verify(module)
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def split(text: bytes) -> tuple[bytes, memoryview]:
    """The code, and the weights, which come last and are too large to copy lightly."""
    has_weights = text[-64:].rstrip().endswith(b"#-}")
    code = text[: text.rfind(b"\n{-#") + 1 or None] if has_weights else text
    return code, memoryview(text)[len(code) :]


def _text_to_parse(data: bytes, respell: Callable[[bytes], bytes]) -> bytes:
    original, weights = split(data)
    try:
        code = io.TextIOWrapper(io.BytesIO(original), encoding="utf-8-sig").read().encode()
    except UnicodeDecodeError as error:
        raise SourceError(
            f"{UNNAMED_SOURCE} is neither UTF-8 text nor MLIR bytecode (see byte "
            f"{error.start}); if it is text in another encoding, save it as UTF-8"
        ) from None
    brackets = _NO_NESTING.sub(b"", code).translate(_DEPTH_CHANGE, _NO_BRACKET)
    if np.frombuffer(brackets, np.int8).cumsum(dtype=np.int32).max(initial=0) > MOST_NESTING:
        raise SourceError(f"{UNNAMED_SOURCE} nests deeper than the limit of {MOST_NESTING}")
    code = respell(code)
    return data if code == original else code + weights


def _check_limits(module: ir.Module) -> None:
    level, count = [module.operation], 0
    for _ in range(MOST_NESTING):
        level = [
            inner.operation
            for op in level
            for region in op.regions
            for block in region.blocks
            for inner in block.operations
        ]
        if (count := count + len(level)) > MOST_OPS:
            raise SourceError(f"{UNNAMED_SOURCE} has more than the limit of {MOST_OPS:,} ops")
        if not level:
            return
    raise SourceError(f"{UNNAMED_SOURCE} nests deeper than the limit of {MOST_NESTING}")


def _describe(error: ir.MLIRError) -> str:
    problem = error.error_diagnostics[0]
    return f"{ops.place_of(problem.location)}: {problem.message[:1000]}"


def _error(message: str, evidence: str) -> SourceError:
    """`evidence` is what the parser says, and where it stopped."""
    if not (foreign := _FOREIGN.search(evidence)):
        return SourceError(message)
    error = ForeignSource(message)
    error.dialect = foreign[1]
    return error


def _bytecode_error(error: ir.MLIRError) -> SourceError:
    message = _describe(error)
    return _error(
        f"{message}\nThe bytecode is damaged, or from a newer MLIR than 22; "
        "save the program as text instead",
        message,
    )


def _text_error(error: ir.MLIRError, data: bytes) -> SourceError:
    message = _describe(error)
    if re.fullmatch(rb"[^\n{]{1,4096}\.mlir(bc)?", data):
        return SourceError(
            f"{message}\nA str is taken for IR; to read a file, pass pathlib.Path(name)"
        )
    if b"\0" in data[:1024]:
        return SourceError(
            f"{message}\nThe text has zero bytes; if it is in UTF-16, save it as UTF-8"
        )
    name, line, column = ops.position_of(error.error_diagnostics[0].location) or ("", 0, 0)
    said = error.error_diagnostics[0].message
    if name != UNNAMED_SOURCE or line < 1:
        return _error(message, said)
    start = 0
    for _ in range(line - 1):
        start = data.find(b"\n", start) + 1
    first = start + max(0, column - _LONGEST_EXCERPT // 2)
    excerpt = data[first : first + _LONGEST_EXCERPT].partition(b"\n")[0].decode(errors="replace")
    printable = "".join(c if c.isprintable() else " " for c in excerpt).rstrip()
    message = f"{message}\n  {printable}\n  {' ' * (start + column - 1 - first)}^"
    return _error(message, f"{said} {printable}")
