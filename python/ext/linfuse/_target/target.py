"""What code generation needs to know about the machine."""

import os
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from mlir import ir

from linfuse import _native
from linfuse._errors import ArgumentError

_ATTRIBUTE = "linfuse.target"


@dataclass(frozen=True)
class Target:
    """A CPU and the threads to use on it. It travels as an attribute of the module."""

    cpu: str
    features: str  # In LLVM's spelling: "+avx2,+fma,-avx512f".
    vector_bytes: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int
    threads: int

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def has_slow_gathers(self) -> bool:
        """Whether a load for each lane is faster than the instruction.

        So it is on AMD's cores, and on Intel's that have the microcode against Downfall. The first
        that need none are also the first to have `serialize`.
        """
        return self.has("avx2") and not self.has("serialize")

    @property
    def has_near_l3(self) -> bool:
        """Whether a few cores share the last cache, and not a mesh of dozens.

        So it is on AMD's chips, which alone have `sse4a`.
        """
        return self.has("sse4a")

    def attach(self, module: ir.Module) -> None:
        with module.context:
            i64 = ir.IntegerType.get_signless(64)
            module.operation.attributes[_ATTRIBUTE] = ir.DictAttr.get(
                {
                    name: ir.StringAttr.get(v) if isinstance(v, str) else ir.IntegerAttr.get(i64, v)
                    for name, v in asdict(self).items()
                }
            )

    @classmethod
    def of(cls, module: ir.Module) -> "Target":
        """The target that `module` is being compiled for: the host, unless one is attached."""
        if _ATTRIBUTE not in module.operation.attributes:
            return cls.host()
        return cls(**{e.name: e.attr.value for e in module.operation.attributes[_ATTRIBUTE]})

    @classmethod
    def host(cls, threads: int | None = None) -> "Target":
        """This machine, less the vector extensions wider than `LINFUSE_VECTOR_BITS`."""
        cpu, features = _native.host_cpu()
        widest = os.environ.get("LINFUSE_VECTOR_BITS") or "512"
        if widest not in ("128", "256", "512"):
            raise ArgumentError(f"LINFUSE_VECTOR_BITS has to be 128, 256 or 512, not {widest!r}")
        for bits, prefixes in ((512, ("avx512", "avx10", "amx")), (256, ("avx", "fma", "f16c"))):
            if int(widest) < bits:
                features = {f: on and not f.startswith(prefixes) for f, on in features.items()}
        if features.get("avx512bw") and features.get("avx512vl"):
            vector_bytes, registers = 64, 32
        elif features.get("avx2"):
            vector_bytes, registers = 32, 16
        else:
            vector_bytes, registers = 16, 32 if features.get("neon") else 16
        return cls(
            cpu,
            ",".join(f"{'+' if on else '-'}{name}" for name, on in sorted(features.items())),
            vector_bytes,
            registers,
            *_cache_bytes(),
            threads or len(os.sched_getaffinity(0)),
        )


@cache
def _cache_bytes() -> tuple[int, int, int]:
    """The sizes of the data caches. A level that Linux does not list gets a modest size."""
    sizes = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        if size.with_name("type").read_text().strip() != "Instruction":
            level = int(size.with_name("level").read_text())
            sizes[level] = int(size.read_text().strip().removesuffix("K")) << 10
    return sizes[1], sizes[2], sizes[3]
