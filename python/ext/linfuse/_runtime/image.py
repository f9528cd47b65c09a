"""Machine code, and all that it needs to run."""

import ctypes
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from mlir import ir
from mlir.execution_engine import ExecutionEngine

from linfuse import _native
from linfuse._errors import ArgumentError, SourceError
from linfuse._runtime.limits import usable_bytes
from linfuse._runtime.signature import Signature

# The functions of a lowered module. The second, if it is there, computes constants for the first.
MAIN = "linfuse_main"
INITIALIZER = "linfuse_initialize"

_loaded: dict[str, dict[tuple[int, int], int]] = {}  # For each path, a number for each file.


@dataclass(frozen=True)
class Image:
    """Linked code. Its memory goes when `engine` does."""

    engine: Any  # An ExecutionEngine, or a loaded object file.
    imports: tuple[str, ...]

    @classmethod
    def of_module(cls, module: ir.Module, libraries: Sequence[Path]) -> "Image":
        imports = tuple(
            op.attributes["sym_name"].value for op in module.body.operations if _is_import(op)
        )
        symbols = _resolve(imports, libraries)
        # The code is already vectorized, and the back end optimizes at any level.
        engine = ExecutionEngine(module, opt_level=0, enable_object_dump=True)
        for name, address in symbols.items():
            engine.raw_register_runtime(name, ctypes.c_void_p(address))
        engine.raw_lookup(MAIN)
        return cls(engine, imports)

    @classmethod
    def of_object(cls, code: bytes, imports: Sequence[str], libraries: Sequence[Path]) -> "Image":
        return cls(_native.LoadedObject(code, _resolve(imports, libraries)), tuple(imports))

    def object_code(self) -> bytes:
        return _native.object_code(self.engine)

    def bind(
        self, name: str, signature: Signature, constants: Sequence[np.ndarray], threads: int
    ) -> _native.Function:
        """The function `name`. It can be called for as long as this image lives."""
        address = self.engine.raw_lookup(name)
        if not address:
            raise SourceError(f"@{signature.name} could not be linked")
        _native.set_memory_limit(usable_bytes())
        slots = signature.parameters, signature.results
        return _native.Function(address, *slots, tuple(constants), threads)


@dataclass(frozen=True)
class Program:
    """What compiling gives, and the cache keeps."""

    signature: Signature
    image: Image
    constants: tuple[np.ndarray, ...]


def _is_import(op: ir.OpView) -> bool:
    if op.operation.name == "llvm.mlir.global":
        return "value" not in op.attributes and not op.regions[0].blocks
    return op.operation.name == "llvm.func" and not op.regions[0].blocks


@cache
def _system_libraries() -> list[ctypes.CDLL]:
    """Global, since LLVM's back end adds calls to them that the module does not declare."""
    return [ctypes.CDLL(name, ctypes.RTLD_GLOBAL) for name in ("libm.so.6", "libgcc_s.so.1")]


def _load(path: Path) -> ctypes.CDLL:
    """The library that is at `path` now, also if another was loaded from there before."""
    status, name = path.stat(), os.path.abspath(path)
    files = _loaded.setdefault(name, {})
    # dlopen takes a name that it knows for the same library, so each file gets its own spelling.
    spelling = files.setdefault((status.st_dev, status.st_ino), len(files) + 1)
    return ctypes.CDLL("/." * spelling + name)


def _resolve(names: Iterable[str], paths: Sequence[Path]) -> dict[str, int]:
    try:
        libraries = [_load(path) for path in paths]
    except OSError as error:
        raise ArgumentError(f"cannot load a library: {error}") from None
    libraries += _system_libraries()

    def find(name: str) -> int:
        for library in libraries:
            try:
                return ctypes.cast(library[name], ctypes.c_void_p).value or 0
            except AttributeError:
                continue
        raise SourceError(
            f"the program uses @{name}, which it does not define; pass a shared library that "
            "does, with libraries=[...] or --library"
        )

    own = _native.RUNTIME_SYMBOLS
    return {name: find(name) for name in names if name not in own} | own
