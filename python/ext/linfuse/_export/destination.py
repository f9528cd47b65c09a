"""The two files of an export, which appear together or not at all."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from linfuse._errors import ArgumentError
from linfuse._export.header import FIRST_WORDS

_NAME = re.compile(r"([A-Za-z][\w.+-]*)\.so(\.\d+)*", re.ASCII)
_STANDARD_TYPE = re.compile(r"u?int((_least|_fast)?(8|16|32|64)|ptr|max)|size|ptrdiff")  # Less _t.
_FUNCTIONS = ("create", "run", "destroy", "error", "linfuse_call")


@dataclass(frozen=True)
class Destination:
    library: Path
    header: Path
    prefix: str

    @classmethod
    def of(cls, path: object) -> "Destination":
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"path has to be the path of a library, not {path!r}")
        library = Path(os.fsdecode(path))
        name = _NAME.fullmatch(library.name.removeprefix("lib"))
        if not name or "\0" in str(library):
            raise ArgumentError(
                f"cannot export to {str(library)!r}: the library needs a name like libmodel.so, "
                "where 'model' starts with a letter, and has only letters, digits and _.+-"
            )
        made = cls(library, library.with_name(f"{name[1]}.h"), re.sub(r"\W", "_", name[1]))
        taken = [n for n in made.functions if hasattr(ctypes.CDLL("libc.so.6"), n)]
        taken += [f"{made.prefix}_t"] * bool(_STANDARD_TYPE.fullmatch(made.prefix))
        if taken:
            raise ArgumentError(f"the C library has a {taken[0]} too; rename {library.name}")
        with made._writing():
            made._earlier_header()  # Now too, rather than after a long compile.
        return made

    @property
    def functions(self) -> list[str]:
        """All that the library exports."""
        return [f"{self.prefix}_{name}" for name in _FUNCTIONS]

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A temporary folder on the same file system."""
        nearest = next(filter(os.path.exists, self.library.absolute().parents))
        with self._writing(), TemporaryDirectory(dir=nearest, prefix=".linfuse-") as folder:
            yield Path(folder).absolute()

    def replace(self, library: Path, header: Path) -> None:
        """Move in the staged files. A process that runs the earlier library keeps that."""
        earlier = self._earlier_header()
        (spare := header.with_name("earlier.h")).write_bytes(earlier or b"")
        self.library.parent.mkdir(parents=True, exist_ok=True)
        try:
            header.replace(self.header)
            library.replace(self.library)
        finally:
            if library.exists() and not header.exists():
                spare.replace(self.header)
                if earlier is None:
                    self.header.unlink()

    def _earlier_header(self) -> bytes | None:
        """Refuses to replace what may be the user's own work."""
        for file in (self.library, self.header):
            if file.exists() and not file.is_file():
                raise ArgumentError(f"cannot write {file}: it is there, and is not a file")
        earlier = self.header.read_bytes() if self.header.exists() else None
        if earlier and not earlier.startswith(FIRST_WORDS.encode()):
            raise ArgumentError(
                f"{self.header} is there, and linfuse did not write it; move it away, or give the "
                "library another name"
            )
        return earlier

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ArgumentError(f"cannot write {self.library}: {error.strerror or error}") from None
