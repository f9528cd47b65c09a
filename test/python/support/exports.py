"""Calls exported libraries from C, on this machine or under an emulator."""

import platform
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import linfuse
import numpy as np
import pytest
from linfuse._export.manifest import Manifest
from linfuse._runtime.arguments import convert
from linfuse._runtime.signature import Signature

STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror")


@dataclass(frozen=True)
class Machine:
    """A target, and the CPU that qemu emulates to run it. The default is the host."""

    target: str | None = None
    architecture: str = platform.machine()
    emulated: str | None = None

    @property
    def cc(self) -> str:
        return "gcc" if self.architecture == platform.machine() else f"{self._triple}-gcc"

    @property
    def emulator(self) -> list[str]:
        if not self.emulated:
            return []
        root = ["-L", f"/usr/{self._triple}"] * (self.architecture != platform.machine())
        return [f"qemu-{self.architecture}", "-cpu", self.emulated, *root]

    @property
    def _triple(self) -> str:
        return f"{self.architecture}-linux-gnu"

    def require(self) -> None:
        """Skip the test unless the tools are installed."""
        if self.emulated and not shutil.which(self.emulator[0]):
            pytest.skip("qemu is missing: apt install qemu-user")
        if not shutil.which(self.cc.replace("gcc", "g++")):
            pytest.skip(f"no cross compiler: apt install g++-{self._triple.replace('_', '-')}")

    def build(self, source: Path, *libraries: Path) -> Path:
        """Compile a C program, with the headers that are beside the libraries."""
        program = libraries[0].with_name(f"{source.stem}.out").absolute()
        flags = [f"-I{program.parent}", "-Wl,-rpath,$ORIGIN", "-pthread", "-lm", "-o", program]
        subprocess.run([self.cc, "-std=c99", *STRICT, source, *libraries, *flags], check=True)
        return program

    def run(self, program: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [*self.emulator, program, *arguments]
        return subprocess.run(
            command, cwd=program.parent, capture_output=True, text=True, timeout=600
        )


HOST = Machine()
NEOVERSE_N1 = Machine("neoverse-n1", "aarch64", "neoverse-n1")
NEHALEM = Machine("x86-64-v2", "x86_64", "Nehalem")
MACHINES = {"host": HOST, "neoverse-n1": NEOVERSE_N1, "nehalem": NEHALEM}

_CALLER = """\
#define _DEFAULT_SOURCE
#include "model.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* To read or write past its end is a crash. */
void *guarded(size_t bytes) {{
  size_t page = 1 << 16, size = (bytes + page - 1) / page * page;
  char *start = mmap(NULL, size + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + size, page, PROT_NONE)) abort();
  return start + size - bytes;
}}
void move(const char *name, const char *mode, void *data, size_t bytes) {{
  FILE *file = fopen(name, mode);
  if ((*mode == 'r' ? fread(data, 1, bytes, file) : fwrite(data, 1, bytes, file)) != bytes) abort();
  fclose(file);
}}
int64_t count(const int64_t *shape, int rank) {{
  return rank ? *shape * count(shape + 1, rank - 1) : 1;
}}

int main(void) {{
  model_t *model;
  int status = model_create(&model, {threads});
  {declare}
  /* The first call finds the dynamic shapes, and the second meets what that left behind. */
  for (int turn = 0; turn < 2 && !status; ++turn) {{
    {prepare}
    status = model_run({parameters});
    if (turn == 0 && status == MODEL_RESULT_TOO_LARGE) status = 0;
  }}
  if (status) return fputs(model_error(), stderr), status;
  {save}
  model_destroy(model);
  return 0;
}}
"""


class CalledFromC:
    """Exports a program, and calls it as an executable is called, through a generated C program."""

    def __init__(self, source: Any, folder: Path, machine: Machine, threads=2, **options) -> None:
        self.library, self.machine, self.threads = folder / "libmodel.so", machine, threads
        linfuse.export(source, self.library, threads=threads, target=machine.target, **options)
        self.signature = Manifest.of_library(self.library).signature

    def __call__(self, *arguments: Any) -> Any:
        signature, folder = self.signature, self.library.parent
        arrays = [convert(*each, "") for each in zip(arguments, signature.parameters, strict=True)]
        for n, array in enumerate(arrays):
            (folder / f"arg{n}").write_bytes(array.tobytes())
        (caller := folder / "caller.c").write_text(_caller(signature, arrays, self.threads))
        done = self.machine.run(self.machine.build(caller, self.library))
        if done.returncode:
            raise linfuse.ExecutionError(f"status {done.returncode}: {done.stderr}")

        results = {}
        for n, (array, slot) in enumerate(zip(arrays, signature.parameters, strict=True)):
            if (after := (folder / f"arg{n}").read_bytes()) != array.tobytes():
                array[...] = np.frombuffer(after, array.dtype).reshape(array.shape)
            results[slot.donated_to] = array
        for n, slot in enumerate(signature.results):
            if n not in results:
                shape = np.fromfile(folder / f"shape{n}", np.int64)
                array = np.fromfile(folder / f"result{n}", np.uint8).view(slot.dtype).reshape(shape)
                results[n] = array.item() if slot.kind == "scalar" else array
        listed = tuple(results[n] for n in range(len(signature.results)))
        return listed[0] if len(listed) == 1 else listed or None


def _caller(signature: Signature, arrays: Sequence[np.ndarray], threads: int) -> str:
    """It follows the manual's rules for the parameters, and the compiler holds it to the header."""
    declare, prepare, parameters, save = [], [], ["model"], []
    for n, (array, slot) in enumerate(zip(arrays, signature.parameters, strict=True)):
        declare.append(f"{_c_type(slot.dtype)} *arg{n} = guarded({array.nbytes});")
        prepare.append(f'move("arg{n}", "rb", arg{n}, {array.nbytes});')
        save.append(f'move("arg{n}", "wb", arg{n}, {array.nbytes});')
        if slot.kind == "scalar":
            parameters += [f"arg{n}[0]", f"arg{n}[1]"][: 1 + (slot.dtype.kind == "c")]
        else:
            sizes = zip(array.shape, slot.shape, strict=True)
            parameters += [f"arg{n}", *(str(size) for size, known in sizes if known is None)]
    donated = {slot.donated_to for slot in signature.parameters}
    for n, slot in enumerate(signature.results):
        if n in donated:
            continue
        rank, each = len(slot.shape), slot.dtype.itemsize
        shape = "".join(f"{size or 0}, " for size in slot.shape)
        declare.append(f"{_c_type(slot.dtype)} *result{n} = NULL;")
        declare.append(f"int64_t shape{n}[] = {{{shape}0}};")
        prepare.append(f"result{n} = guarded({each} * count(shape{n}, {rank}));")
        parameters += [f"result{n}", *[f"count(shape{n}, {rank}), shape{n}"] * (None in slot.shape)]
        save.append(f'move("shape{n}", "wb", shape{n}, {8 * rank});')
        save.append(f'move("result{n}", "wb", result{n}, {each} * count(shape{n}, {rank}));')
    return _CALLER.format(
        threads=threads,
        declare="\n  ".join(declare),
        prepare="\n    ".join(prepare),
        parameters=", ".join(parameters),
        save="\n  ".join(save),
    )


def _c_type(dtype: np.dtype) -> str:
    if dtype.name.startswith(("int", "uint")):
        return f"{dtype.name}_t"
    names = {"bool": "bool", "float32": "float", "float64": "double"}
    names |= {"complex64": "float", "complex128": "double"}
    return names.get(dtype.name, f"uint{8 * dtype.itemsize}_t")
