"""Machines to compile for."""

import platform
from dataclasses import replace

import pytest
from linfuse._target.target import Target

_NARROWEST = "armv8-a" if platform.machine() == "aarch64" else "x86-64-v2"
CPU_OF_WIDTH = {128: _NARROWEST, 256: "x86-64-v3", 512: "x86-64-v4"}


def of_width(vector_bits: int, threads: int = 2, **traits) -> Target:
    """A target with vectors that wide. The test is skipped if the host cannot run it."""
    target = replace(Target.named(CPU_OF_WIDTH[vector_bits], threads), **traits)
    if reason := target.why_not_on_host():
        pytest.skip(f"no vectors of {vector_bits} bits: {reason.partition(',')[0]}")
    return target


def with_caches(l1: int, l2: int, l3: int, threads: int = 2, **traits) -> Target:
    """The host, with caches of so many kB."""
    caches = {"l1_bytes": l1 << 10, "l2_bytes": l2 << 10, "l3_bytes": l3 << 10}
    return replace(Target.named(None, threads), **caches, **traits)
