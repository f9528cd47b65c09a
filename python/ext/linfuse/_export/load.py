"""`linfuse.load`."""

import ctypes
import os
import platform
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from linfuse import _native
from linfuse._driver.options import Options
from linfuse._errors import ArgumentError, ExecutionError, SourceError
from linfuse._export.manifest import Manifest
from linfuse._runtime.executable import Executable
from linfuse._runtime.image import Program, open_library
from linfuse._runtime.limits import usable_bytes, usable_cores
from linfuse._runtime.signature import Signature

_UNSUPPORTED_CPU = 4  # A status of the header.


def load(path: str | os.PathLike[str], threads: int | None = None) -> Executable:
    """Return the executable in a library that `export` wrote. Nothing is compiled.

    Loading a library runs its code, so load only those that you trust.

    Args:
        path: The library.
        threads: The most threads that a call uses. By default, what the export said.

    Raises:
        SourceError: It is no such library, or this machine cannot run it.
        ArgumentError: An argument is invalid.
        ExecutionError: The program's work on its constants faulted.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"path has to be the path of a library, not {path!r}")
    library = Library(Path(os.fsdecode(path)), Options.checked(threads=threads).threads)
    return Executable(Program(library.manifest.signature, library, ()), library.threads)


class Library:
    """A model of an exported library, which has the hidden arguments and a runtime of its own."""

    def __init__(self, path: Path, threads: int | None) -> None:
        self.path, self.asked_threads = path.absolute(), threads
        self.manifest = manifest = Manifest.of_library(path)
        if manifest.architecture != platform.machine():
            raise SourceError(
                f"cannot load {path}: it is for {manifest.architecture}, and this machine is "
                f"{platform.machine()}"
            )
        self.threads = threads or manifest.threads or min(usable_cores(), _native.MAX_THREADS)
        try:
            self._library = open_library(path)
        except OSError as error:
            raise SourceError(f"cannot load {path}: {error}") from None

        self._model = ctypes.c_void_p()
        create = self._function("create", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
        if status := create(ctypes.byref(self._model), self.threads):
            message = self._function("error", ctypes.c_char_p)().decode(errors="replace")
            raise (SourceError if status == _UNSUPPORTED_CPU else ExecutionError)(message)
        destroy = self._function("destroy", None, ctypes.c_void_p)
        weakref.finalize(self, destroy, self._model).atexit = False  # A daemon may be in a call.

    def bind(
        self, name: str, signature: Signature, constants: Sequence[np.ndarray], threads: int
    ) -> _native.Function:
        _native.set_memory_limit(usable_bytes())  # For the results.
        address = ctypes.cast(self._function("linfuse_call", None), ctypes.c_void_p).value or 0
        function = _native.Function(address, signature.parameters, signature.results, (), threads)
        function.model = self._model.value or 0
        return function

    def _function(self, name: str, *types: Any) -> Any:
        """It keeps the GIL, so that no fork copies the library's locks while they are held."""
        return ctypes.PYFUNCTYPE(*types)((f"{self.manifest.prefix}_{name}", self._library))
