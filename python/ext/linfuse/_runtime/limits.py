"""How much of the machine this process may use, which in a container is less than it sees."""

import math
import os
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from linfuse import _native

_PROCESS = Path("/proc/self")


def usable_cores() -> int:
    """The cores that the process may run on, but no more than its CPU quota keeps busy."""
    return math.ceil(min(_native.allowed_cores(), _quotas(int(time.monotonic()))[0]))


def usable_bytes() -> int:
    """The memory and swap of the machine, but no more than the process's quota."""
    return _quotas(int(time.monotonic()))[1]


@lru_cache(maxsize=1)
def _quotas(second: int) -> tuple[float, int]:
    """Read once a second at most, since that takes as long as loading a cached program."""
    swap = re.search(r"SwapTotal: *(\d+) kB", _text(_PROCESS.parent / "meminfo"))
    ram_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    swap_bytes = int(swap[1]) << 10 if swap else 0
    return cpu_quota(_PROCESS), memory_quota(_PROCESS, ram_bytes, swap_bytes)


def cpu_quota(process: Path) -> float:
    """The cores' worth of time that the cgroups of `process`, a folder of /proc, allow it."""
    quota = math.inf
    for group in _cgroups(process, "cpu"):
        both = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(both) == 2:
            quota = min(quota, both[0] / both[1])
    return quota


def memory_quota(process: Path, ram_bytes: int, swap_bytes: int) -> int:
    """The bytes of memory and swap that the cgroups of `process` allow it on such a machine."""
    groups = list(_cgroups(process, "memory"))

    def least(most: int, *names: str) -> int:
        return min([most, *(n for g in groups for name in names for n in _numbers(g / name))])

    ram = least(ram_bytes, "memory.max", "memory.limit_in_bytes")
    return least(ram + least(swap_bytes, "memory.swap.max"), "memory.memsw.limit_in_bytes")


def _cgroups(process: Path, controller: str) -> Iterator[Path]:
    """The folder of the process's cgroup and of each above it, in both versions of cgroups."""
    paths = {}  # By the type of the file system.
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    mounts = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _text(process / "mountinfo"), re.M
    )
    for root, point, kind, options in mounts:
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            # A container may have only its own part of the tree mounted.
            for group in (paths[kind], *paths[kind].parents):
                if group.is_relative_to(_unescape(root)):
                    yield _unescape(point) / group.relative_to(_unescape(root))


def _unescape(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))


def _numbers(path: Path) -> list[int]:
    """The limits in a file. No limit is spelled `max` or -1."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
