"""The dot-product instructions of each target.

Each takes two vectors of words. A word holds a few narrow fields, which are neighbours along K.
A lane of the result is the sum of the products of their fields, and none of these saturates.
"""

from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, marks
from linfuse._target.target import Target


@dataclass(frozen=True)
class Field:
    bits: int
    least: int | None  # None for `bf16`.

    @property
    def type(self) -> ir.Type:
        return ir.BF16Type.get() if self.least is None else emit.integer_type(self.bits)

    def of(self, word: ir.Value, number: int) -> ir.Value:
        """One field of a word, as an `i32` or an `f32`."""
        wide = emit.with_element(word.type, emit.integer_type(32))
        word = word if word.type == wide else arith.extui(wide, word)
        rest, start = emit.constant(word.type, 32 - self.bits), number * self.bits
        if self.least is None:
            high = arith.shli(arith.shrui(word, emit.constant(word.type, start)), rest)
            return arith.bitcast(emit.with_element(word.type, ir.F32Type.get()), high)
        high = arith.shli(word, emit.constant(word.type, 32 - self.bits - start))
        return (arith.shrsi if self.least else arith.shrui)(high, rest)


U8, S8, S16, BF16 = Field(8, 0), Field(8, -128), Field(16, -32768), Field(16, None)


@dataclass(frozen=True)
class DotProduct:
    name: str
    fields: tuple[Field, Field]  # If the second is narrower, it is widened in registers.
    forms: dict[int, tuple[str, str]]  # By the bytes of a vector: its feature, and its intrinsic.
    accumulates: bool = True  # Whether it takes a total to add to, as its first operand.

    @property
    def steps(self) -> int:
        """Of K, in one word."""
        return 32 // self.fields[0].bits

    @property
    def is_float(self) -> bool:
        return BF16 in self.fields

    def intrinsic(self, target: Target) -> str | None:
        """Its name in LLVM, if code for `target` may use it. Those on floats flush subnormals."""
        feature, name = self.forms.get(target.vector_bytes, (None, None))
        is_allowed = target.may_flush_subnormals or not self.is_float
        return name if feature and target.has(feature) and is_allowed else None

    def spell(self, *operands: ir.Value) -> ir.Value:
        """Build what it computes from plain ops, the last of which is marked with its name."""
        *total, first, second = operands
        add, multiply = (arith.addf, arith.mulf) if self.is_float else (arith.addi, arith.muli)
        products = (
            multiply(self.fields[0].of(first, n), self.fields[1].of(second, n))
            for n in range(self.steps)
        )
        result = reduce(add, [*total, *products])
        result.owner.attributes[marks.DOT_PRODUCT] = ir.StringAttr.get(self.name)
        return result


_PMADDWD = {
    16: ("sse2", "llvm.x86.sse2.pmadd.wd"),
    32: ("avx2", "llvm.x86.avx2.pmadd.wd"),
    64: ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
}
# `vpmaddubsw` is not here, since it saturates.
_TABLE = [
    DotProduct(
        "vpdpbusd",
        (U8, S8),
        {
            32: ("avxvnni", "llvm.x86.avx512.vpdpbusd.256"),
            64: ("avx512vnni", "llvm.x86.avx512.vpdpbusd.512"),
        },
    ),
    DotProduct(
        "vpdpbssd",
        (S8, S8),
        {
            32: ("avxvnniint8", "llvm.x86.avx2.vpdpbssd.256"),
            64: ("avx10.2", "llvm.x86.avx10.vpdpbssd.512"),
        },
    ),
    DotProduct(
        "vpdpbuud",
        (U8, U8),
        {
            32: ("avxvnniint8", "llvm.x86.avx2.vpdpbuud.256"),
            64: ("avx10.2", "llvm.x86.avx10.vpdpbuud.512"),
        },
    ),
    # With VNNI, LLVM merges these and the addition after them into `vpdpwssd`.
    DotProduct("pmaddwd", (S16, S16), _PMADDWD, accumulates=False),
    DotProduct("pmovsxbw, pmaddwd", (S16, S8), _PMADDWD, accumulates=False),
    DotProduct("pmovzxbw, pmaddwd", (S16, U8), _PMADDWD, accumulates=False),
    DotProduct("vdpbf16ps", (BF16, BF16), {64: ("avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512")}),
    DotProduct("sdot", (S8, S8), {16: ("dotprod", "llvm.aarch64.neon.sdot")}),
    DotProduct("udot", (U8, U8), {16: ("dotprod", "llvm.aarch64.neon.udot")}),
    DotProduct("usdot", (U8, S8), {16: ("i8mm", "llvm.aarch64.neon.usdot")}),
    DotProduct("bfdot", (BF16, BF16), {16: ("bf16", "llvm.aarch64.neon.bfdot")}),
]
DOT_PRODUCTS = {dot.name: dot for dot in _TABLE}


def dot_product_of(op: ir.OpView) -> DotProduct:
    """The instruction that a marked op stands for."""
    return DOT_PRODUCTS[op.attributes[marks.DOT_PRODUCT].value]
