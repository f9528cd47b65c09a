"""How much of the machine this process may use, which in a container is less than it sees.

Each limit is read once a second at most, since that takes as long as loading a cached program.
"""

import os
import time
from functools import lru_cache

from linfuse import _native

_PROCESS = "/proc/self"


def usable_cores() -> int:
    """The cores that the process may run on, but no more than its CPU quota keeps busy."""
    return _cores(int(time.monotonic()), frozenset(os.sched_getaffinity(0)))


def usable_bytes() -> int:
    """The memory and swap of the machine, but no more than the process's quota."""
    return _bytes(int(time.monotonic()))


@lru_cache(maxsize=1)
def _cores(second: int, affinity: frozenset[int]) -> int:
    return _native.usable_cores(_PROCESS)


@lru_cache(maxsize=1)
def _bytes(second: int) -> int:
    return _native.usable_bytes(_PROCESS)
