"""Compiled programs and kernels on disk.

It is only a cache: an entry that cannot be read or written is passed over, and one from another
build is never looked for. An entry is a line with the sizes of its parts, the parts, and a checksum
of these and its key. The first part is a pickle, and the others are the arrays in it.
"""

import hashlib
import os
import pickle
import re
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import xxhash
from mlir import ir

from linfuse import _native
from linfuse._runtime.constants import aligned_bytes

_MOST_BYTES = 4 << 30
_MOST_ENTRIES = 2000
_ABANDONED_SECONDS = 3600  # A partial file this old belongs to a writer that died.
# Other releases share the folder, and the first wrote zip archives.
_ENTRY = re.compile(r"[0-9a-f]{64}\.(entry|zip)")
_PARTIAL = re.compile(r"tmp.*\.partial")
_PACKAGE = Path(__file__).parents[1]
_SHARED_LIBRARIES = ("mlir/_mlir_libs/libMLIRPythonCAPI.so", "llvm/lib/libLLVM.so")
_IMPORTED_NS = time.time_ns()


def key_of(*parts: object) -> str:
    """Name the entry for `parts`, which have to be all that decides what is compiled."""
    return hashlib.sha256(repr((_build(), *parts)).encode()).hexdigest()


def load(key: str, shelf: str = "") -> Any:
    """What was stored under `key`, or None. A `shelf` is a subfolder with limits of its own."""
    with suppress(OSError, RuntimeError, ValueError):
        path = _private_folder(shelf) / f"{key}.entry"
        with path.open("rb") as file:
            sizes = [int(size) for size in file.readline().split()]
            if sum(map(abs, sizes)) > os.fstat(file.fileno()).st_size:
                return None
            parts = [aligned_bytes(size).data for size in sizes]
            for part in parts:
                file.readinto(part)
            if file.read() != _checksum(key, parts):
                return None
        with suppress(OSError):  # The folder may be mounted read-only.
            os.utime(path, ns=(time.time_ns(),) * 2)
        return pickle.loads(parts[0], buffers=parts[1:])
    return None


def store(key: str, value: object) -> None:
    store_all({key: value})


def store_all(values: Mapping[str, object], shelf: str = "") -> None:
    with suppress(OSError, RuntimeError):
        for key, value in values.items():
            _write(_private_folder(shelf), key, value)
        if values:
            _evict(_private_folder(shelf))


def _write(folder: Path, key: str, value: object) -> None:
    arrays: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(value, 5, buffer_callback=arrays.append))]
    parts += [array.raw() for array in arrays]
    if sum(map(len, parts)) > _MOST_BYTES // 2:
        return
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".partial") as file:
        sizes = " ".join(str(len(part)) for part in parts)
        file.writelines([f"{sizes}\n".encode(), *parts, _checksum(key, parts)])
        file.flush()
        os.link(file.name, whole := Path(f"{file.name}.whole"))
        whole.replace(folder / f"{key}.entry")


def is_enabled() -> bool:
    return os.environ.get("LINFUSE_CACHE") != "0"


def _private_folder(shelf: str) -> Path:
    """Entries are run as code, so a folder that someone else can write to is not used."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "linfuse")
    top = Path(os.environ.get("LINFUSE_CACHE_DIR") or usual)
    for folder in (top, top / shelf):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError(f"{folder} is not private")
    return top / shelf


def _evict(folder: Path) -> None:
    """Remove the entries that were used longest ago."""
    files = list(os.scandir(folder))
    entries = [(file.stat(), file) for file in files if _ENTRY.fullmatch(file.name)]
    entries.sort(key=lambda entry: -entry[0].st_mtime)
    total = 0
    for count, (status, file) in enumerate(entries):
        total += status.st_size
        if total > _MOST_BYTES or count >= _MOST_ENTRIES:
            Path(file).unlink(missing_ok=True)
    for file in (file for file in files if _PARTIAL.match(file.name)):
        if time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
            Path(file).unlink(missing_ok=True)


def _checksum(key: str, parts: Iterable[memoryview | bytes]) -> bytes:
    state = xxhash.xxh3_128(key.encode())
    for part in parts:
        state.update(b"%d " % len(part))
        state.update(part)
    return state.digest()


@cache
def _build() -> object:
    """What changes whenever linfuse does: its contents, as Nix and Bazel give all files one time.

    MLIR and LLVM are too large to read. They are pinned, and go by their place, size and time.
    """
    paths = [*sorted(_modules(_PACKAGE)), _native.__file__]
    contents = _checksum("", map(_contents, paths))
    if any(os.stat(path).st_ctime_ns > _IMPORTED_NS for path in paths):
        return os.urandom(16)  # These may not be the files that this process runs.
    site = Path(ir.__file__).parents[1]
    shared = [path for name in _SHARED_LIBRARIES if (path := site / name).exists()]
    return contents, [(p.resolve(), p.stat().st_size, p.stat().st_mtime_ns) for p in shared]


def _contents(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # A Path for each would double the time.
        return file.readall()


def _modules(package: Path) -> Iterable[str]:
    for folder, inner, names in os.walk(package):
        inner[:] = set(inner) - {"__pycache__"}
        yield from (f"{folder}/{name}" for name in names if name.endswith((".py", ".pyc")))
