"""Compiled programs on disk.

An entry is a zip archive, whose checksums tell a damaged one. It is only a cache: an entry that
cannot be read or written is passed over, and one from another build is never looked for.
"""

import hashlib
import json
import os
import tempfile
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from linfuse import _native
from linfuse._runtime.image import Image, Program
from linfuse._runtime.signature import Signature, Slot, dtype_named

_MOST_BYTES = 4 << 30
_MOST_ENTRIES = 2000
_ABANDONED_SECONDS = 3600  # A partial file this old belongs to a writer that died.
_CHUNK_BYTES = 1 << 20


def key_of(*parts: object) -> str:
    """Name the entry for `parts`, which have to be all that decides what is compiled."""
    return hashlib.sha256(repr((_build(), *parts)).encode()).hexdigest()


def load(key: str, libraries: Sequence[Path]) -> Program | None:
    # A damaged archive can raise nearly anything, depending on the field that is hit.
    try:
        path = _private_folder() / f"{key}.zip"
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
            code = archive.read("code.o")
            constants = tuple(_read_bytes(archive, str(n)) for n in range(header["constants"]))
        os.utime(path)
    except Exception:
        return None
    if header["key"] != key:
        return None
    name, *slots = header["signature"].values()
    signature = Signature(name, *(tuple(map(_decode_slot, part)) for part in slots))
    return Program(signature, Image.of_object(code, header["imports"], libraries), constants)


def store(key: str, program: Program) -> None:
    if sum(array.nbytes for array in program.constants) > _MOST_BYTES // 2:
        return
    header = {
        "key": key,
        "signature": asdict(program.signature),
        "imports": program.image.imports,
        "constants": len(program.constants),
    }
    with suppress(OSError, RuntimeError):
        folder = _private_folder()
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".partial") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("header.json", json.dumps(header, default=str))
                archive.writestr("code.o", program.image.object_code())
                for number, array in enumerate(program.constants):
                    archive.writestr(str(number), array.reshape(-1).view(np.uint8).data)
            file.flush()
            os.link(file.name, whole := Path(f"{file.name}.whole"))
            whole.replace(folder / f"{key}.zip")
        _evict(folder)


def is_enabled() -> bool:
    return os.environ.get("LINFUSE_CACHE") != "0"


def _private_folder() -> Path:
    """Entries are run as code, so a folder that someone else can write to is not used."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "linfuse")
    folder = Path(os.environ.get("LINFUSE_CACHE_DIR") or usual)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not private")
    return folder


def _evict(folder: Path) -> None:
    """Remove the entries that were used longest ago."""
    entries = [(path.stat(), path) for path in folder.glob("[0-9a-f]" * 64 + ".zip")]
    entries.sort(key=lambda entry: -entry[0].st_mtime)
    total = 0
    for count, (status, path) in enumerate(entries):
        total += status.st_size
        if total > _MOST_BYTES or count >= _MOST_ENTRIES:
            path.unlink(missing_ok=True)
    for path in folder.glob("tmp*.partial*"):
        if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
            path.unlink(missing_ok=True)


def _read_bytes(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    array = _native.empty_bytes(archive.getinfo(name).file_size)
    with archive.open(name) as member:
        for start in range(0, array.size, _CHUNK_BYTES):
            part = array[start : start + _CHUNK_BYTES]
            part[:] = np.frombuffer(member.read(part.size), np.uint8)
        if member.read(1):
            raise EOFError(name)
    return array


def _decode_slot(fields: dict[str, Any]) -> Slot:
    frozen = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
    return Slot(**frozen | {"dtype": dtype_named(fields["dtype"])})  # type: ignore[arg-type]


@cache
def _build() -> str:
    """What changes whenever linfuse does. Its native module fits only one MLIR."""
    package = Path(str(files("linfuse") / "__init__.py")).parent
    paths = [*sorted(package.rglob("*.py")), Path(_native.__file__)]
    return repr([(s.st_size, s.st_mtime_ns) for s in map(os.stat, paths)])
