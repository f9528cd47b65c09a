"""Where a CPU reports each feature, for a library to check before it runs any generated code."""

from typing import NamedTuple

from linfuse._target.target import Target


class Feature(NamedTuple):
    """As in runtime/library/Program.h."""

    name: str
    source: int
    subleaf: int
    word: int
    mask: int
    least: int


_EAX, _EBX, _ECX, _EDX = range(4)
_APX = ("ccmp", "cf", "egpr", "ndd", "nf", "ppx", "push2pop2", "zu")
# By the leaf, subleaf and register of CPUID, the bit for each of LLVM's names.
_CPUID: dict[tuple[int, int, int], dict[str, int]] = {
    (1, 0, _ECX): {"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19, "sse4.2": 20}
    | {"movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29},
    (1, 0, _EDX): {"sse": 25, "sse2": 26},
    (7, 0, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "adx": 19}
    | {"avx512ifma": 21, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    (7, 0, _ECX): {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11}
    | {"avx512bitalg": 12, "avx512vpopcntdq": 14},
    (7, 0, _EDX): {"avx512vp2intersect": 8, "avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10, "avx10.1": 19}
    | dict.fromkeys(_APX, 21),
    (0x80000001, 0, _ECX): {"sahf": 0, "lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
}
_X86 = {
    name: Feature(name, *place, 1 << bit, 1)
    for place, bits in _CPUID.items()
    for name, bit in bits.items()
} | {"avx10.2": Feature("avx10.2", 0x24, 0, _EBX, 0xFF, 2)}
# The bits of XCR0 that say that the system saves the registers of an extension.
_SAVED_STATE = {"avx": 0x6, "avx512f": 0xE0, "egpr": 1 << 19}


def required_features(target: Target) -> list[Feature]:
    if target.architecture == "aarch64":
        places = target.hwcaps.items()
        return [Feature(name, at, 0, bit // 32, 1 << bit % 32, 1) for name, (at, bit) in places]
    found = [_X86[name[1:]] for name in target.features.split(",") if name[0] == "+"]
    return found + [
        Feature(f"the registers of {name}", 0, 0, 0, bits, bits)
        for name, bits in _SAVED_STATE.items()
        if target.has(name)
    ]
