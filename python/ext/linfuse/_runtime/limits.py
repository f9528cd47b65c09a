"""How much of the machine this process may use, which in a container is less than it sees."""

import math
import time
from functools import lru_cache

from linfuse import _native

_PROCESS = "/proc/self"


def usable_cores() -> int:
    """The cores that the process may run on, but no more than its CPU quota keeps busy."""
    return math.ceil(min(_native.allowed_cores(), _quotas(int(time.monotonic()))[0]))


def usable_bytes() -> int:
    """The memory and swap of the machine, but no more than the process's quota."""
    return _quotas(int(time.monotonic()))[1]


@lru_cache(maxsize=1)
def _quotas(second: int) -> tuple[float, int]:
    """Read once a second at most, since that takes as long as loading a cached program."""
    return _native.cpu_quota(_PROCESS), _native.usable_bytes(_PROCESS)
