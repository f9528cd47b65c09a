"""Ways to compile, to make data, and to check results and errors."""

import gc
import io
import multiprocessing
import re
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import linfuse
import numpy as np
from mlir import ir

RANDOM = np.random.default_rng(0)


def build(source: Any, **options: Any) -> Any:
    return linfuse.compile(source, threads=2, **options)


def data(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return RANDOM.integers(-4, 5, shape).astype(dtype)


def equal(got: Any, expected: Any, label: str = "the result") -> None:
    assert np.array_equal(got, expected), f"{label} is wrong"


def mentions(error: Exception, *patterns: str) -> None:
    for pattern in patterns:
        assert re.search(pattern, str(error), re.I), f"no /{pattern}/ in {str(error)!r}"


@contextmanager
def raises(*patterns: str) -> Iterator[None]:
    """The block must raise linfuse.Error, with a message that matches every pattern."""
    try:
        yield
    except linfuse.Error as error:
        mentions(error, r"\w", *patterns)
    else:
        raise AssertionError("linfuse.Error was not raised")


def adds(exe: Any, a: np.ndarray | None = None, b: np.ndarray | None = None) -> None:
    """`exe` must return a + b as a fresh, ordinary array and leave both inputs alone."""
    a = data(37, 67) if a is None else a
    b = data(*a.shape) if b is None else b
    old_a, old_b = a.copy(), b.copy()
    got = exe(a, b)
    equal(got, old_a + old_b)
    equal([a, b], [old_a, old_b], "an input, after the call,")
    assert got.dtype == np.float32, f"the result is {got.dtype}"
    assert got.flags.c_contiguous and got.flags.writeable, "the result is strided or read-only"


def multiplies(exe: Any, size: int) -> None:
    a, b = data(size, size), data(size, size)
    equal(exe(a, b), a @ b @ b)


def parse(text: str) -> Any:
    return ir.Module.parse(text, ir.Context())


def bytecode(text: str) -> bytes:
    stream, module = io.BytesIO(), parse(text)
    module.operation.write_bytecode(stream)
    return stream.getvalue()


def file(content: bytes) -> Path:
    """A file in this test's own working directory."""
    path = Path("program.mlir").absolute()
    path.write_bytes(content)
    return path


def library(code: str, name: str = "library.so") -> Path:
    """A shared library of C code, in this test's own working directory."""
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", name]
    subprocess.run(command, input=code, text=True, check=True)
    return Path(name).absolute()


def in_child(check: Callable[..., object], *arguments: Any) -> None:
    """Run `check` in a fork of this process, where it may hang, or change what it likes."""
    child = multiprocessing.get_context("fork").Process(target=check, args=arguments)
    child.start()
    child.join(60)
    status = child.exitcode
    child.kill()
    assert status is not None, "the child hangs"
    assert status == 0, f"the child ended with status {status}"


def in_new_python(code: str, *arguments: str) -> str:
    """What `code` prints. It has to exit cleanly, and print no error."""
    command = [sys.executable, "-B", "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def resident() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
