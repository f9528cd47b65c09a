"""A thread's floating-point mode: how it rounds, and whether it flushes subnormals."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_libm = ctypes.PyDLL("libm.so.6")
_FE_DFL_MODE = ctypes.c_void_p(-1)
# To the nearest, and in the three directions, as <fenv.h> numbers them.
ROUNDINGS = [mode << (10 if platform.machine() == "x86_64" else 22) for mode in range(4)]


@contextmanager
def default_float_mode(rounding: int = ROUNDINGS[0]) -> Iterator[None]:
    """Put this thread in IEEE 754's default mode, and with it the workers of its calls."""
    saved = (ctypes.c_uint64 * 2)()  # Room for a `femode_t`.
    _libm.fegetmode(saved)
    try:
        _libm.fesetmode(_FE_DFL_MODE)
        _libm.fesetround(rounding)
        yield
    finally:
        _libm.fesetmode(saved)
