"""The machine code of a program, for any CPU."""

import subprocess
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from linfuse._driver.compile import code_of
from linfuse._driver.options import Options
from linfuse._driver.recipe import SourceHandle
from linfuse._target.target import Target


def assembly(source: str, cpu: str | None = None, constants=None, **traits) -> str:
    target, options = replace(Target.named(cpu, 2), **traits), Options.checked(constants=constants)
    code, _ = code_of(SourceHandle(source), options, target, cache=False)
    paths = [Path(f"part{number}.o") for number in range(len(code.objects.files))]
    for path, content in zip(paths, code.objects.files, strict=True):
        path.write_bytes(content)
    command = [str(files("llvm") / "bin" / "llvm-objdump"), "-d", "--no-show-raw-insn", *paths]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
