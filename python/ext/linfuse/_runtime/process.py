"""Keeps a compile on one thread from harming a fork or an exit on another."""

import atexit
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from linfuse._runtime.float_mode import default_float_mode

# What a compile imports when it first needs it, mostly through MLIR's bindings.
LATE_IMPORTS = (
    *(f"mlir.dialects.{name}" for name in ("affine", "bufferization", "builtin", "complex")),
    *(f"mlir.dialects.{name}" for name in ("index", "llvm", "math", "scf", "ub")),
    *("encodings.cp437", "encodings.utf_8_sig"),
)
# A thread that does not leave in this many turns is blocked in a step of its user's.
_MOST_TURNS, _TURN_SECONDS = 200, 0.005

_compiling: list[int] = []  # The threads, once for each `compiling` that they are in.
_gate = threading.RLock()
_exiting_thread: int | None = None


@contextmanager
def compiling() -> Iterator[None]:
    """Enclose work on MLIR, which runs in the default floating-point mode.

    In a daemon thread it raises SystemExit once Python is exiting.
    """
    thread = threading.get_ident()
    with _gate:
        _compiling.append(thread)
    try:
        _leave_if_exiting()
        with default_float_mode():
            yield
    finally:
        _compiling.remove(thread)
        _leave_if_exiting()  # A callback's SystemExit may have become another error.


def _leave_if_exiting() -> None:
    if _exiting_thread not in (None, threading.get_ident()):
        raise SystemExit


def _others() -> set[int]:
    return set(_compiling) - {threading.get_ident()}


def _before_exit() -> None:
    """Python is about to end daemon threads where they stand, which MLIR's bindings abort on."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    raise_in = ctypes.pythonapi["PyThreadState_SetAsyncExc"]
    for _ in range(_MOST_TURNS):
        for thread in _others():
            raise_in(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))
            time.sleep(_TURN_SECONDS)


def _before_fork() -> None:
    """A child would wait for ever for a module that another thread was importing."""
    _gate.acquire()
    if _others():
        for name in LATE_IMPORTS:
            import_module(name)
        if "ml_dtypes" in sys.modules:  # It is slow, so only wait for one that has begun.
            import_module("ml_dtypes")


def _in_child() -> None:
    _compiling[:] = [thread for thread in _compiling if thread == threading.get_ident()]
    _gate.release()


atexit.register(_before_exit)
os.register_at_fork(before=_before_fork, after_in_parent=_gate.release, after_in_child=_in_child)
