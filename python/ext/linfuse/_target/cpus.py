"""What LLVM does not say of a CPU: its caches, and how it likes to move data."""

from dataclasses import dataclass

_KIB, _MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Microarchitecture:
    """The defaults are safe on any core: small caches, and no instruction that may be slow."""

    l1_bytes: int = 32 * _KIB
    l2_bytes: int = 512 * _KIB
    l3_bytes: int = 8 * _MIB
    # Whether a few cores share an L3 beside them, where others reach it across the whole chip.
    has_local_l3: bool = False
    # Whether the instruction beats a load for each lane. It does not on AMD's cores, nor on Intel's
    # that have the microcode against Downfall.
    has_fast_gather: bool = False


# By LLVM's names. The size of an L3 varies between models, so each is that of a common one.
_KNOWN = {
    "haswell broadwell skylake": Microarchitecture(l2_bytes=256 * _KIB),
    "skylake-avx512 cascadelake cooperlake": Microarchitecture(32 * _KIB, _MIB, 33 * _MIB),
    "icelake-client rocketlake": Microarchitecture(l1_bytes=48 * _KIB),
    "tigerlake": Microarchitecture(48 * _KIB, 1280 * _KIB, 12 * _MIB),
    "icelake-server": Microarchitecture(48 * _KIB, 1280 * _KIB, 54 * _MIB),
    "alderlake raptorlake meteorlake arrowlake arrowlake-s lunarlake pantherlake": (
        Microarchitecture(48 * _KIB, 1280 * _KIB, 12 * _MIB, has_fast_gather=True)
    ),
    "sapphirerapids emeraldrapids graniterapids graniterapids-d diamondrapids": (
        Microarchitecture(48 * _KIB, 2 * _MIB, 105 * _MIB, has_fast_gather=True)
    ),
    "gracemont sierraforest grandridge clearwaterforest": Microarchitecture(has_fast_gather=True),
    "znver1": Microarchitecture(has_local_l3=True),
    "znver2": Microarchitecture(l3_bytes=16 * _MIB, has_local_l3=True),
    "znver3": Microarchitecture(l3_bytes=32 * _MIB, has_local_l3=True),
    "znver4": Microarchitecture(32 * _KIB, _MIB, 32 * _MIB, has_local_l3=True),
    "znver5": Microarchitecture(48 * _KIB, _MIB, 32 * _MIB, has_local_l3=True),
    "cortex-a53 cortex-a55 cortex-a72": Microarchitecture(l2_bytes=256 * _KIB, l3_bytes=_MIB),
    "cortex-a76 cortex-a78": Microarchitecture(64 * _KIB, 512 * _KIB, 2 * _MIB, has_local_l3=True),
    "neoverse-n1 neoverse-n2 neoverse-v1": Microarchitecture(64 * _KIB, _MIB, 32 * _MIB),
    "neoverse-v2 neoverse-v3": Microarchitecture(64 * _KIB, 2 * _MIB, 36 * _MIB),
    "grace": Microarchitecture(64 * _KIB, _MIB, 114 * _MIB),
}
MICROARCHITECTURES = {cpu: record for names, record in _KNOWN.items() for cpu in names.split()}
