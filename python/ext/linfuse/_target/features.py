"""The extensions that generated code may use, and which of them a CPU has."""

import ctypes
import platform

from linfuse import _native
from linfuse._errors import ArgumentError

# By `platform.machine()`.
TRIPLES = {"x86_64": "x86_64-unknown-linux-gnu", "aarch64": "aarch64-unknown-linux-gnu"}
ARM_BASELINE = "armv8-a"  # LLVM calls this CPU "generic", as it does one of x86's.

# How the names of x86's start. The rest, which a hypervisor often hides, do not decide where code
# runs. Naming one could also bring back what it implies.
_X86 = (
    *("sse", "ssse3", "avx", "fma", "f16c", "xop", "gfni"),
    *("adx", "bmi", "cx16", "lzcnt", "movbe", "popcnt", "sahf", "tbm"),
    *("ccmp", "cf", "egpr", "ndd", "nf", "ppx", "push2pop2", "zu"),  # APX.
)
# LLVM lists these among the features of a name, but no CPU reports them.
_X86_SWITCHES = {"sse-unaligned-mem", "avx10.1-512", "avx10.2-512"}

# Arm's, each with where Linux reports it: an entry of the auxiliary vector, and a bit of that.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
HWCAPS = {
    "neon": (_AT_HWCAP, 1),
    "dotprod": (_AT_HWCAP, 20),
    "i8mm": (_AT_HWCAP2, 13),
    "bf16": (_AT_HWCAP2, 14),
}

Features = dict[str, bool]


def of_host() -> tuple[str, Features]:
    """LLVM's name for this CPU, and its features."""
    name, features = _native.host_cpu()
    if platform.machine() != "aarch64":
        return name, _used_on_x86(features)
    # LLVM goes by the core's name for most of Arm's, but only Linux knows which are usable.
    reported = {feature: bool(_auxiliary(at) >> bit & 1) for feature, (at, bit) in HWCAPS.items()}
    return ARM_BASELINE if name == "generic" else name, reported


def of_name(cpu: object) -> Features:
    if isinstance(cpu, str) and cpu.isascii() and cpu:
        if (x86 := _native.cpu_features(TRIPLES["x86_64"], cpu)) and x86["64bit"]:
            return _used_on_x86(x86)
        arm = _native.cpu_features(TRIPLES["aarch64"], "generic" if cpu == ARM_BASELINE else cpu)
        if arm and arm["neon"]:
            return {feature: arm[feature] for feature in HWCAPS}
    raise ArgumentError(
        "target has to be LLVM's name for a 64-bit CPU, such as 'x86-64-v3', 'znver4' or "
        f"'neoverse-n1', or {ARM_BASELINE!r}, not {cpu!r}"
    )


def _used_on_x86(features: Features) -> Features:
    return {f: on for f, on in features.items() if f.startswith(_X86) and f not in _X86_SWITCHES}


def _auxiliary(entry: int) -> int:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(getauxval(entry))
