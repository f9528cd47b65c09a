"""The system's C++ compiler, which builds the runtime for a target and links a library."""

import hashlib
import logging
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from linfuse._errors import ArgumentError
from linfuse._export.destination import Destination
from linfuse._export.wrapper import WEIGHTS_SECTION
from linfuse._runtime import cache as disk
from linfuse._runtime.image import ObjectCode, undefined

_RUNTIME = Path(__file__).with_name("runtime")
_FLAGS = ("-std=c++17", "-fPIC", "-pipe", "-pthread", "-Wa,--noexecstack")
_RUNTIME_FLAGS = (*_FLAGS, "-O2", "-fvisibility=hidden")
# The threads of the runtime never end, so it must not be unloaded.
_LINKER_FLAGS = ("-z", "nodelete", "-z", "defs", "-z", "now", "-z", "noexecstack", "--as-needed")
# Code reaches only 2 GiB, so the weights must not come between it and its data. The numbers that
# loops load start a page, as they do in the JIT. Elsewhere in one, a streaming loop on Zen 3 took
# up to 5% longer.
_LAYOUT = f"""SECTIONS {{
  {WEIGHTS_SECTION} ALIGN(CONSTANT(MAXPAGESIZE)) : {{ *({WEIGHTS_SECTION}) }}
}} INSERT AFTER .bss;
SECTIONS {{
  .linfuse.numbers ALIGN(4096) : {{ code*.o(.rodata.cst*) }}
}} INSERT AFTER .rodata;
"""
_MOST_REPORTED_CHARACTERS = 2000

_logger = logging.getLogger("linfuse")
_runtimes: dict[str, bytes] = {}  # The objects that this process has met, by their keys on disk.


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]

    @classmethod
    def find(cls, cxx: object, architecture: str) -> "Toolchain":
        """`cxx` is a program, or a command line such as "ccache g++"."""
        if not isinstance(cxx, str | os.PathLike | None):
            raise ArgumentError(f"cxx has to be the name or the path of a compiler, not {cxx!r}")
        cross = f"{architecture}-linux-gnu"
        if architecture == platform.machine():
            usual, package = os.environ.get("CXX") or "c++", "g++"
        else:
            usual, package = f"{cross}-g++", f"g++-{cross.replace('_', '-')}"
        advice = f"install one, as with `apt install {package}`, and name it with --cxx or cxx="
        given = usual if cxx is None else os.fsdecode(cxx)
        try:
            name, *flags = [given] if shutil.which(given) else shlex.split(given)
        except ValueError:
            name, flags = given, []
        if "\0" in given or not (program := shutil.which(name)):
            raise ArgumentError(
                f"an export needs a C++ compiler, and there is no {name!r}; {advice}"
            )
        found = cls((os.path.abspath(program), *flags))
        machine = found._run("-dumpmachine").strip()
        if not re.match(rf"{architecture}-.*linux", machine):
            raise ArgumentError(
                f"the target needs a compiler for {cross}, but {given} is for {machine!r}; {advice}"
            )
        return found

    def link(
        self,
        folder: Path,
        sources: Sequence[str],
        code: ObjectCode,
        libraries: Sequence[Path],
        destination: Destination,
        uses_disk: bool,
    ) -> Path:
        """Make a library in `folder`, where `sources` are."""
        objects = {"runtime.o": self._runtime(folder, uses_disk)}
        objects |= {f"code{n}.o": file for n, file in enumerate(code.files)}
        for name, file in objects.items():
            (folder / name).write_bytes(file)
        (folder / "layout").write_text(_LAYOUT)
        (folder / "names").write_text(f"{{global: {'; '.join(destination.functions)}; local: *;}};")
        flags = [*_LINKER_FLAGS, "-T", "layout", "--version-script", "names"]
        flags += ["-soname", destination.library.name, *["-rpath", "$ORIGIN"] * bool(libraries)]
        needed = []
        for path in libraries:
            if not os.path.isfile(path):
                raise ArgumentError(f"cannot link {path}: there is no such file")
            flags += ["-rpath", str(path.parent)]
            needed += [f"-L{path.parent}", f"-l:{path.name}"]
        _logger.debug("linking")
        try:
            self._run(
                *(*_FLAGS, f"-I{_RUNTIME}", "-O1", "-shared", "-o", "library"),
                *(word for flag in flags for word in ("-Xlinker", flag)),
                *(*sources, *objects, *needed, "-ldl", "-lm"),
                folder=folder,
            )
        except ArgumentError as error:
            missing = re.findall(r"undefined (?:reference to .|symbol: )([^'\n]+)", str(error))
            if declared := [name for name in missing if name in code.imports]:
                raise undefined(declared[0]) from None
            raise
        return folder / "library"

    def _runtime(self, folder: Path, uses_disk: bool) -> bytes:
        """Its object file, which depends on nothing in Python, so builds of linfuse share it.

        As one translation unit it takes a third of the time.
        """
        files = sorted(path for path in _RUNTIME.rglob("*") if path.suffix in (".cpp", ".h"))
        inputs = self.command, self._run("--version"), _RUNTIME_FLAGS, *map(Path.read_bytes, files)
        key = hashlib.sha256(repr(inputs).encode()).hexdigest()
        if key not in _runtimes and uses_disk and (stored := disk.load(key)):
            _runtimes[key] = stored
        if key not in _runtimes:
            _logger.debug("compiling the runtime")
            names = (path.relative_to(_RUNTIME) for path in files if path.suffix == ".cpp")
            (folder / "runtime.cpp").write_text("".join(f"#include <{name}>\n" for name in names))
            self._run(*_RUNTIME_FLAGS, f"-I{_RUNTIME}", "-c", "runtime.cpp", folder=folder)
            _runtimes[key] = (folder / "runtime.o").read_bytes()
            if uses_disk:
                disk.store(key, _runtimes[key])
        return _runtimes[key]

    def _run(self, *arguments: str, folder: Path | None = None) -> str:
        """Its temporary files go to `folder` too, since the weights may not fit in /tmp."""
        variables = {"LC_ALL": "C"} | ({"TMPDIR": str(folder)} if folder else {})
        try:
            done = subprocess.run(
                [*self.command, *arguments],
                cwd=folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise ArgumentError(f"cannot run {self.command[0]}: {error.strerror}") from None
        if done.returncode:
            raise ArgumentError(
                f"{self.command[0]} failed with status {done.returncode}:\n"
                f"{done.stderr.strip()[:_MOST_REPORTED_CHARACTERS]}".strip()
            )
        return done.stdout
