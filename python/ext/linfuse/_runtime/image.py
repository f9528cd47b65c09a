"""Machine code, and all that it needs to run."""

import ctypes
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np
from mlir import ir

from linfuse import _native
from linfuse._errors import ArgumentError, SourceError
from linfuse._runtime.limits import usable_bytes, usable_cores
from linfuse._runtime.signature import Signature

# The functions of a lowered module. The second, if it is there, computes constants for the first.
MAIN = "linfuse_main"
INITIALIZER = "linfuse_initialize"

_loaded: dict[str, dict[tuple[int, int], int]] = {}  # For each path, a number for each file.


@dataclass(frozen=True)
class ObjectCode:
    """Position-independent object files, to link into this process or into a library."""

    files: tuple[bytes, ...]
    imports: tuple[str, ...]  # What the module declares, and does not define.

    @classmethod
    def of(cls, module: ir.Module, triple: str, others: Sequence[ir.Module] = ()) -> "ObjectCode":
        """Compile a lowered module, on all cores and without the GIL.

        The first files are those of `others`, one for each.
        """
        imports = (op.attributes["sym_name"].value for op in module.body if _is_import(op))
        wholes = [other.operation for other in others]
        files = _native.emit_objects(wholes, module.operation, triple, usable_cores())
        return cls(tuple(files), tuple(imports))


class Linked(Protocol):
    """An `Image`, or an exported library."""

    def bind(
        self, name: str, signature: Signature, constants: Sequence[np.ndarray], threads: int
    ) -> _native.Function: ...


class Image:
    """Code that is linked into this process. Its memory goes when this does."""

    def __init__(self, code: ObjectCode, libraries: Sequence[Path]) -> None:
        self.code = code
        self._loaded = _native.LoadedObjects(code.files, _resolve(code.imports, libraries))

    def bind(
        self, name: str, signature: Signature, constants: Sequence[np.ndarray], threads: int
    ) -> _native.Function:
        """The function `name`. It can be called for as long as this image lives."""
        try:
            address = self._loaded.lookup(name)
        except RuntimeError as error:
            raise SourceError(f"@{signature.name} could not be linked: {error}") from None
        _native.set_memory_limit(usable_bytes())
        slots = signature.parameters, signature.results
        return _native.Function(address, *slots, tuple(constants), threads)


@dataclass(frozen=True)
class Program:
    """Linked code, and the hidden arguments that it takes."""

    signature: Signature
    image: Linked
    constants: tuple[np.ndarray, ...]


def _is_import(op: ir.OpView) -> bool:
    if op.operation.name == "llvm.mlir.global":
        return "value" not in op.attributes and not op.regions[0].blocks
    return op.operation.name == "llvm.func" and not op.regions[0].blocks


@cache
def _system_libraries() -> list[ctypes.CDLL]:
    """Global, since LLVM's back end adds calls to them that the module does not declare."""
    return [ctypes.CDLL(name, ctypes.RTLD_GLOBAL) for name in ("libm.so.6", "libgcc_s.so.1")]


def open_library(path: Path) -> ctypes.CDLL:
    """The library that is at `path` now, also if another was loaded from there before."""
    status, name = path.stat(), os.path.abspath(path)
    files = _loaded.setdefault(name, {})
    # dlopen takes a name that it knows for the same library, so each file gets its own spelling.
    spelling = files.setdefault((status.st_dev, status.st_ino), len(files) + 1)
    return ctypes.CDLL("/." * spelling + name)


def undefined(name: str) -> SourceError:
    return SourceError(
        f"the program uses @{name}, which it does not define; pass a shared library that does, "
        "with libraries=[...] or --library"
    )


def _resolve(names: Iterable[str], paths: Sequence[Path]) -> dict[str, int]:
    try:
        libraries = [open_library(path) for path in paths]
    except OSError as error:
        raise ArgumentError(f"cannot load a library: {error}") from None
    libraries += _system_libraries()

    def find(name: str) -> int:
        for library in libraries:
            try:
                return ctypes.cast(library[name], ctypes.c_void_p).value or 0
            except AttributeError:
                continue
        raise undefined(name)

    own = _native.RUNTIME_SYMBOLS
    return {name: find(name) for name in names if name not in own} | own
