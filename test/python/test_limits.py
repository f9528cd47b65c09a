"""A container's quota, read from files laid out as Linux does."""

import math
import os
from pathlib import Path

import linfuse
import numpy as np
import pytest
from linfuse import _native
from linfuse._runtime import limits
from support.checks import in_child, raises
from support.programs import FULL, add

GIB = 1 << 30


def container(cgroups, mounts, files):
    """A folder like /proc/self. `mounts` has the root, folder, type and options of each."""
    here = Path.cwd()
    lines = [
        f"3{n} 2 0:3{n} {root} {here}/{point} rw shared:9 - {kind} cgroup rw{options}"
        for n, (root, point, kind, options) in enumerate(mounts)
    ]
    contents = {"self/cgroup": cgroups, "self/mountinfo": "\n".join(lines), **files}
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")
    return str(here / "self")


def unified(files, path="/pod/job", root="/"):
    return container(f"0::{path}", [(root, r"c\040groups", "cgroup2", "")], files)


def test_version_2_takes_the_least_on_the_way_up():
    process = unified(
        {
            "c groups/pod/job/cpu.max": "max 100000",
            "c groups/pod/cpu.max": "250000 100000",
            "c groups/other/cpu.max": "10000 100000",
            "c groups/pod/job/memory.max": 2 * GIB,
            "c groups/pod/memory.max": "max",
            "c groups/pod/memory.swap.max": GIB,
        }
    )
    assert _native.cpu_quota(process) == 2.5
    assert _native.memory_quota(process, 64 * GIB, 8 * GIB) == 3 * GIB
    assert _native.memory_quota(process, GIB, 0) == GIB


def test_version_1_with_only_its_own_part_mounted():
    mounts = [
        ("/docker/a", "cpuset", "cgroup", ",cpuset"),
        ("/docker/a", "cpu", "cgroup", ",cpu,cpuacct"),
        ("/docker/a", "memory", "cgroup", ",memory"),
    ]
    files = {
        "cpu/cpu.cfs_quota_us": 150000,
        "cpu/cpu.cfs_period_us": 50000,
        "cpu/inner/cpu.cfs_quota_us": -1,
        "cpu/inner/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2 * GIB,
        "memory/memory.memsw.limit_in_bytes": 3 * GIB,
    }
    cgroups = "5:cpuset:/\n4:cpu,cpuacct:/docker/a/inner\n3:memory:/docker/a\n0::/"
    process = container(cgroups, mounts, files)
    assert _native.cpu_quota(process) == 3
    assert _native.memory_quota(process, 64 * GIB, 8 * GIB) == 3 * GIB
    assert _native.memory_quota(process, 64 * GIB, 0) == 2 * GIB


def test_no_cgroups_is_no_limit():
    assert _native.cpu_quota("absent") == math.inf
    assert _native.memory_quota("absent", 4 * GIB, GIB) == 5 * GIB


# Two temporaries of %n floats that are live together.
TWO_BUFFERS = """func.func @main(%n: index, %at: index, %x: f32) -> f32 {
  %a = memref.alloc(%n) : memref<?xf32>
  %b = memref.alloc(%n) : memref<?xf32>
  %c0 = arith.constant 0 : index
  memref.store %x, %a[%c0] : memref<?xf32>
  memref.store %x, %b[%c0] : memref<?xf32>
  %y = memref.load %a[%at] : memref<?xf32>
  %z = memref.load %b[%at] : memref<?xf32>
  %sum = arith.addf %y, %z : f32
  return %sum : f32
}"""


def test_compile_and_calls_respect_the_quota():
    def check():
        files = {"c groups/cpu.max": "50000 100000", "c groups/memory.max": 64 << 20}
        limits._PROCESS = unified(files, "/")
        limits._cores.cache_clear()
        limits._bytes.cache_clear()
        full, two = linfuse.compile(FULL), linfuse.compile(TWO_BUFFERS)
        assert full.threads == 1
        assert np.all(full(1 << 10, 1 << 10, 1) == 1)
        with raises("memory"):
            full(1 << 13, 1 << 12, 1)
        assert two(6 << 20, 0, 1.0) == 2
        with raises("memory"):
            two(10 << 20, 0, 1.0)

    in_child(check)


@pytest.mark.parametrize("count", [1, 2])
def test_the_default_follows_the_affinity(count):
    def check():
        os.sched_setaffinity(0, cores := sorted(os.sched_getaffinity(0))[:count])
        limits._PROCESS = "absent"
        limits._cores.cache_clear()
        assert linfuse.compile(add()).threads == len(cores)

    in_child(check)


def test_hyperthreads_count_as_one_core(tmp_path):
    for cpu, siblings in enumerate(["0,3", "1-2", "1-2", "0,3", "4"]):
        (topology := tmp_path / f"cpu{cpu}" / "topology").mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{siblings}\n")
    assert _native.count_cores(str(tmp_path), [0, 1, 2, 3, 4]) == 3
    assert _native.count_cores(str(tmp_path), [2, 3]) == 2
    assert _native.count_cores(str(tmp_path), [0, 3, 8, 9]) == 3  # Linux lists neither 8 nor 9.
