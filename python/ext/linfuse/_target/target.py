"""What code generation needs to know about the machine."""

import os
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mlir import ir

from linfuse import _native
from linfuse._errors import ArgumentError
from linfuse._ir import marks
from linfuse._lazy import cached_property
from linfuse._runtime.limits import usable_cores
from linfuse._target.cpus import MICROARCHITECTURES, Microarchitecture

# How the names of the extensions start that generated code may use. The rest, which a hypervisor
# often hides, do not decide where it runs. Naming one could also bring back what it implies.
_USED_FEATURES = (
    *("sse", "ssse3", "avx", "fma", "f16c", "xop", "gfni", "neon"),
    *("adx", "bmi", "cx16", "lzcnt", "movbe", "popcnt", "sahf", "tbm"),
    *("ccmp", "cf", "egpr", "ndd", "nf", "ppx", "push2pop2", "zu"),  # APX.
)
# The extensions that each value of LINFUSE_VECTOR_BITS does without.
_WIDER_FEATURES = {"512": (), "256": ("avx512", "avx10"), "128": ("avx", "fma", "f16c", "xop")}


@dataclass(frozen=True)
class Target(Microarchitecture):
    """A CPU and the threads to use on it. It travels as an attribute of the module."""

    cpu: str = "generic"
    features: str = ""  # In LLVM's spelling: "+avx2,+fma,-avx512f".
    threads: int = 1

    @classmethod
    def named(cls, cpu: str | None, threads: int) -> "Target":
        """The CPU that LLVM calls so, or else the host, within `LINFUSE_VECTOR_BITS`.

        A name gives the same code on every machine. Only the host's caches are read from Linux.
        """
        widest = os.environ.get("LINFUSE_VECTOR_BITS") or "512"
        if widest not in _WIDER_FEATURES:
            raise ArgumentError(f"LINFUSE_VECTOR_BITS has to be 128, 256 or 512, not {widest!r}")
        is_host = cpu in (None, "native")
        name, features = _native.host_cpu() if is_host else (str(cpu), _features_of(cpu))
        record = MICROARCHITECTURES.get(name, Microarchitecture())
        signs = (
            f"{'+' if is_on and not feature.startswith(_WIDER_FEATURES[widest]) else '-'}{feature}"
            for feature, is_on in sorted(features.items())
            if feature.startswith(_USED_FEATURES)
        )
        traits: dict[str, Any] = asdict(record) | (_host_caches() if is_host else {})
        return cls(**traits, cpu=name, features=",".join(signs), threads=threads)

    @classmethod
    def of(cls, module: ir.Module) -> "Target":
        """The target that `module` is being compiled for: the host, unless one is attached."""
        if marks.TARGET not in module.operation.attributes:
            return cls.named(None, usable_cores())
        return cls(**{e.name: e.attr.value for e in module.operation.attributes[marks.TARGET]})

    def attach(self, module: ir.Module) -> None:
        with module.context:
            module.operation.attributes[marks.TARGET] = marks.encode(asdict(self))

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @cached_property
    def vector_bytes(self) -> int:
        return (
            64 if self.has("avx512bw") and self.has("avx512vl") else 32 if self.has("avx2") else 16
        )

    @cached_property
    def vector_registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.has("neon") else 16

    @property
    def has_slow_gathers(self) -> bool:
        return self.has("avx2") and not self.has_fast_gather

    def why_not_on_host(self) -> str | None:
        host, features = _native.host_cpu()
        missing = [name for name, is_on in sorted(features.items()) if not is_on and self.has(name)]
        return f"this {host} lacks {', '.join(missing)}" if missing else None


def _features_of(cpu: object) -> dict[str, bool]:
    features = _native.cpu_features(cpu) if isinstance(cpu, str) and cpu.isascii() and cpu else None
    if not features or not features.get("64bit", True):
        raise ArgumentError(
            "target has to be LLVM's name for a 64-bit CPU, such as 'x86-64-v3' or 'znver4', "
            f"not {cpu!r}"
        )
    # LLVM lists its switches for tuning among the features of a name, but not of the host.
    return {name: features[name] for name in _native.host_cpu()[1] if name in features}


@cache
def _host_caches() -> dict[str, int]:
    """The sizes of the data caches that Linux lists, as fields of a `Microarchitecture`."""
    sizes = {}
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level = int(size.with_name("level").read_text())
        if level <= 3 and size.with_name("type").read_text().strip() != "Instruction":
            sizes[f"l{level}_bytes"] = int(size.read_text().strip().removesuffix("K")) << 10
    return sizes
