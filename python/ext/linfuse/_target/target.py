"""What code generation needs to know about the machine."""

import os
import platform
from dataclasses import asdict, dataclass
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

from mlir import ir

from linfuse._errors import ArgumentError
from linfuse._ir import marks
from linfuse._lazy import cached_property
from linfuse._runtime.limits import usable_cores
from linfuse._target import features
from linfuse._target.cpus import MICROARCHITECTURES, Microarchitecture

# The extensions that each value of LINFUSE_VECTOR_BITS does without.
_WIDER_FEATURES = {"512": (), "256": ("avx512", "avx10"), "128": ("avx", "fma", "f16c", "xop")}


@dataclass(frozen=True)
class Target(Microarchitecture):
    """A CPU and the threads to use on it. It travels as an attribute of the module."""

    cpu: str = "generic"
    features: str = ""  # In LLVM's spelling: "+avx2,+fma,-avx512f".
    threads: int = 1
    may_flush_subnormals: bool = False  # Whether the user allows instructions that do.

    @classmethod
    def named(cls, cpu: str | None, threads: int) -> "Target":
        """The CPU that LLVM calls so, or else the host, within `LINFUSE_VECTOR_BITS`.

        A name gives the same code on every machine. Only the host's caches are read from Linux.
        """
        widest = os.environ.get("LINFUSE_VECTOR_BITS") or "512"
        if widest not in _WIDER_FEATURES:
            raise ArgumentError(f"LINFUSE_VECTOR_BITS has to be 128, 256 or 512, not {widest!r}")
        is_host = cpu in (None, "native")
        name, own = features.of_host() if is_host else (str(cpu), features.of_name(cpu))
        record = MICROARCHITECTURES.get(name, Microarchitecture())
        signs = (
            f"{'+' if is_on and not feature.startswith(_WIDER_FEATURES[widest]) else '-'}{feature}"
            for feature, is_on in sorted(own.items())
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
    def architecture(self) -> str:
        """As `platform.machine()` names it."""
        return "aarch64" if self.has("neon") else "x86_64"

    @property
    def triple(self) -> str:
        return features.TRIPLES[self.architecture]

    @property
    def llvm_cpu(self) -> str:
        """An Arm core's name would bring extensions beyond `features`, such as SVE."""
        return "generic" if self.architecture == "aarch64" else self.cpu

    @property
    def tuned_cpu(self) -> str:
        """The core that LLVM schedules instructions for."""
        return "generic" if self.cpu == features.ARM_BASELINE else self.cpu

    @property
    def llvm_features(self) -> list[str]:
        """SSE4a's `extrq` has no AVX form, and amid AVX code it takes hundreds of cycles on Zen."""
        unwanted = {"+prefer-no-gather": self.has_slow_gathers, "-sse4a": self.has("sse4a")}
        return self.features.split(",") + [switch for switch, is_on in unwanted.items() if is_on]

    @property
    def hwcaps(self) -> dict[str, tuple[int, int]]:
        """Where Linux reports each Arm extension that the code needs: see `features.HWCAPS`."""
        return {name: place for name, place in features.HWCAPS.items() if self.has(name)}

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

    @cached_property
    def narrowest_masked_bytes(self) -> float:
        """The narrowest element whose loads and stores can be masked. NEON and SSE mask none."""
        return 1 if self.vector_bytes == 64 else 4 if self.has("avx") else inf

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a product can take one lane of a register for all, and a broadcast is dear."""
        return self.has("neon")

    def why_not_on_host(self) -> str | None:
        if self.architecture != platform.machine():
            return f"that is an {self.architecture} CPU, and this is {platform.machine()}"
        host, own = features.of_host()
        missing = [name for name, is_on in sorted(own.items()) if not is_on and self.has(name)]
        return f"this {host} lacks {', '.join(missing)}" if missing else None


@cache
def _host_caches() -> dict[str, int]:
    """The sizes of the data caches that Linux lists, as fields of a `Microarchitecture`."""
    sizes = {}
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level = int(size.with_name("level").read_text())
        if level <= 3 and size.with_name("type").read_text().strip() != "Instruction":
            sizes[f"l{level}_bytes"] = int(size.read_text().strip().removesuffix("K")) << 10
    return sizes
