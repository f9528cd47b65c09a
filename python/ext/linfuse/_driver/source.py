"""From what a user hands over to a verified module."""

import codecs
import io
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import xxhash
from mlir import ir

from linfuse._errors import UNNAMED_SOURCE, SourceError
from linfuse._ir import ops

Source: TypeAlias = str | bytes | os.PathLike[str] | ir.Module

# MLIR's parser and passes recurse on nesting. Exported models nest less than 10 deep.
MOST_NESTING = 200
MOST_BYTES = 32 << 30
MOST_OPS = 1_000_000

_BYTECODE_MAGIC = b"ML\xefR"
_STRING_OR_COMMENT = re.compile(rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//[^\n]*|->|>=|<=')
_DEPTH_CHANGE = bytes(1 if c in b"{([<" else 255 for c in range(256))
_NO_BRACKET = bytes(c for c in range(256) if c not in b"{([<>])}")
_LONGEST_EXCERPT = 160

_DIALECTS = {
    *("affine", "arith", "bufferization", "builtin", "cf", "complex", "func", "index"),
    *("linalg", "llvm", "math", "memref", "scf", "tensor", "ub", "vector"),
}
_ADVICE = {
    "torch": "lower it first, with output_type='linalg-on-tensors' in torch-mlir",
    "tm_tensor": "torch-mlir has no Linalg form of this op; decompose it in PyTorch first",
    "stablehlo": "lower it first, with stablehlo-opt --stablehlo-legalize-to-linalg",
    "mhlo": "lower it first, with mlir-hlo-opt --hlo-legalize-to-linalg",
    "tosa": "lower it first, with mlir-opt --tosa-to-linalg-pipeline",
}
_FOREIGN = re.compile(rf"\b({'|'.join(_ADVICE)})\b")


@dataclass(frozen=True)
class Content:
    """A program as text or bytecode, and the file that it is from."""

    data: bytes
    path: Path | None = None

    @classmethod
    def of(cls, source: Source) -> "Content":
        if isinstance(source, str):
            return cls(source.encode(errors="surrogatepass"))
        if isinstance(source, bytes | bytearray | memoryview):
            return cls(bytes(source))
        if isinstance(source, ir.Module):
            return cls(_bytecode_of(source))
        if not isinstance(source, os.PathLike):
            raise SourceError(
                "a source is IR in a str or bytes, a pathlib.Path, or an mlir.ir.Module, "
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
        """Text without a byte-order mark, and with the only line end that MLIR counts."""
        if self.is_bytecode:
            return self.data
        text = self.data.removeprefix(codecs.BOM_UTF8)
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def parse(content: Content) -> ir.Module:
    """Parse and verify the program, in a context of its own."""
    data = content.cleaned
    if not content.is_bytecode:
        _check_text(data)
    context = ir.Context(load_on_create_dialects=sorted(_DIALECTS))  # Loading all takes 20 ms.
    context.enable_multithreading(False)  # MLIR's threads would not survive a fork.
    try:
        module = ir.Module.parse(data, context)
    except ir.MLIRError as error:
        explain = _explain_bytecode_error if content.is_bytecode else _explain_text_error
        raise SourceError(explain(error, data)) from None
    _drop_schedules(module)
    _check_ops(module)
    return module


def _bytecode_of(module: ir.Module) -> bytes:
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        raise SourceError(_describe(error)) from None
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def _check_text(data: bytes) -> None:
    try:
        data.isascii() or data.decode()
    except UnicodeDecodeError as error:
        raise SourceError(
            f"{UNNAMED_SOURCE} is neither UTF-8 text nor MLIR bytecode (see byte "
            f"{error.start}); if it is text in another encoding, save it as UTF-8"
        ) from None
    if b"\0" in data[:1024]:
        raise SourceError(f"{UNNAMED_SOURCE} has zero bytes, so it is not UTF-8 text")
    # Weights come last, in a section of their own that nests no further.
    end = data.rfind(b"\n{-#") if data[-64:].rstrip().endswith(b"#-}") else -1
    code = _STRING_OR_COMMENT.sub(b"", data if end < 0 else data[:end])
    changes = np.frombuffer(code.translate(_DEPTH_CHANGE, _NO_BRACKET), np.int8)
    if changes.cumsum(dtype=np.int32).max(initial=0) > MOST_NESTING:
        raise SourceError(f"{UNNAMED_SOURCE} nests deeper than the limit of {MOST_NESTING}")


def _drop_schedules(module: ir.Module) -> None:
    """A Transform schedule stays in the file after it has been applied, but is no part of it."""
    for op in list(module.body.operations):
        holds_schedules = "transform.with_named_sequence" in op.attributes
        if op.operation.name.startswith("transform.") or holds_schedules:
            op.erase()


def _check_ops(module: ir.Module) -> None:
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
        for op in level:
            if (dialect := op.name.partition(".")[0]) not in _DIALECTS:
                advice = _ADVICE.get(dialect, "lower it to Linalg first")
                raise SourceError(f"{ops.place_of(op.location)}: cannot run {op.name}; {advice}")
        if not level:
            return
    raise SourceError(f"{UNNAMED_SOURCE} nests deeper than the limit of {MOST_NESTING}")


def _describe(error: ir.MLIRError) -> str:
    problem = error.error_diagnostics[0]
    return f"{ops.place_of(problem.location)}: {problem.message[:1000]}"


def _advise(message: str) -> str:
    foreign = _FOREIGN.search(message)
    return f"{message}\nlinfuse runs Linalg: {_ADVICE[foreign[1]]}" if foreign else message


def _explain_bytecode_error(error: ir.MLIRError, _: bytes) -> str:
    return (
        f"{_advise(_describe(error))}\nThe bytecode is damaged, or from a newer MLIR than 22; "
        "save the program as text instead"
    )


def _explain_text_error(error: ir.MLIRError, data: bytes) -> str:
    message = _describe(error)
    if re.fullmatch(rb"[^\n{]{1,4096}\.mlir(bc)?", data):
        return f"{message}\nA str is taken for IR; to read a file, pass pathlib.Path(name)"
    name, line, column = ops.position_of(error.error_diagnostics[0].location) or ("", 0, 0)
    if name != UNNAMED_SOURCE or line < 1:
        return _advise(message)
    start = 0
    for _ in range(line - 1):
        start = data.find(b"\n", start) + 1
    first = start + max(0, column - _LONGEST_EXCERPT // 2)
    excerpt = data[first : first + _LONGEST_EXCERPT].partition(b"\n")[0].decode(errors="replace")
    printable = "".join(c if c.isprintable() else " " for c in excerpt).rstrip()
    return _advise(f"{message}\n  {printable}\n  {' ' * (start + column - 1 - first)}^")
