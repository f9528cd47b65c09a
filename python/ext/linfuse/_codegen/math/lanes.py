"""A register of floats or integers whose Python operators build IR."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects.arith import CmpFPredicate, CmpIPredicate, cmpi

from linfuse._ir import emit

# Horner's rule is one chain of dependent operations. Past this length the processor cannot hide
# the chain behind neighbouring iterations, and two interleaved chains are worth an extra multiply.
_LONGEST_CHAIN = 10


@dataclass(frozen=True)
class Format:
    """A binary floating-point format."""

    width: int
    fraction_bits: int
    bias: int


F32 = Format(width=32, fraction_bits=23, bias=127)
F64 = Format(width=64, fraction_bits=52, bias=1023)


@dataclass(frozen=True, eq=False)
class Integers:
    """A vector of integers, or a mask. Shifts are logical."""

    value: ir.Value

    def _like(self, other: "Integers | int") -> ir.Value:
        return emit.constant(self.value.type, other) if isinstance(other, int) else other.value

    def _apply(self, name: str, other: "Integers | int") -> "Integers":
        return Integers(emit.apply(name, self.value, self._like(other)))

    def __add__(self, other: "Integers | int") -> "Integers":
        return self._apply("arith.addi", other)

    def __sub__(self, other: "Integers | int") -> "Integers":
        return self._apply("arith.subi", other)

    def __and__(self, other: "Integers | int") -> "Integers":
        return self._apply("arith.andi", other)

    def __or__(self, other: "Integers | int") -> "Integers":
        return self._apply("arith.ori", other)

    def __xor__(self, other: "Integers | int") -> "Integers":
        return self._apply("arith.xori", other)

    def __lshift__(self, count: int) -> "Integers":
        return self._apply("arith.shli", count)

    def __rshift__(self, count: int) -> "Integers":
        return self._apply("arith.shrui", count)

    def __invert__(self) -> "Integers":
        return self ^ -1

    def equals(self, other: int) -> "Integers":
        return Integers(cmpi(CmpIPredicate.eq, self.value, self._like(other)))

    def at_most(self, limit: int) -> "Integers":
        return self._apply("arith.minui", limit)

    def where(self, mask: "Integers", replacement: "Integers | int") -> "Integers":
        return Integers(emit.apply("arith.select", mask.value, self._like(replacement), self.value))


@dataclass(frozen=True, eq=False)
class Floats:
    """A vector of f32 or f64. Every operator rounds once, and none is contracted or reordered."""

    value: ir.Value

    @property
    def format(self) -> Format:
        return F32 if emit.element_type(self.value.type).width == 32 else F64

    @property
    def count(self) -> int:
        return self.value.type.shape[0]

    @property
    def bits(self) -> Integers:
        integers = emit.with_element(self.value.type, emit.integer_type(self.format.width))
        return Integers(emit.op("arith.bitcast", integers, self.value))

    def from_bits(self, bits: Integers) -> "Floats":
        return Floats(emit.op("arith.bitcast", self.value.type, bits.value))

    def like(self, other: "Operand") -> "Floats":
        """`other` as a vector of this type."""
        return other if isinstance(other, Floats) else Floats(emit.constant(self.value.type, other))

    def table(self, entries: Sequence[float]) -> "Floats":
        """A constant of this type with one entry in each lane."""
        array = np.array(entries, f"float{self.format.width}")
        elements = ir.DenseElementsAttr.get(array, type=self.value.type)
        return Floats(emit.op("arith.constant", self.value.type, value=elements))

    def apply(self, name: str, *others: "Operand") -> "Floats":
        return Floats(emit.apply(name, self.value, *(self.like(other).value for other in others)))

    def __add__(self, other: "Operand") -> "Floats":
        return self.apply("arith.addf", other)

    def __sub__(self, other: "Operand") -> "Floats":
        return self.apply("arith.subf", other)

    def __mul__(self, other: "Operand") -> "Floats":
        return self.apply("arith.mulf", other)

    def __truediv__(self, other: "Operand") -> "Floats":
        return self.apply("arith.divf", other)

    def __rsub__(self, other: float) -> "Floats":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Floats":
        return self.like(other) / self

    def __neg__(self) -> "Floats":
        return self.apply("arith.negf")

    def __abs__(self) -> "Floats":
        return self.apply("math.absf")

    def _compare(self, predicate: CmpFPredicate, other: "Operand") -> Integers:
        mask = emit.with_element(self.value.type, emit.integer_type(1))
        code = ir.IntegerAttr.get(emit.integer_type(64), predicate)
        return Integers(
            emit.op("arith.cmpf", mask, self.value, self.like(other).value, predicate=code)
        )

    def __lt__(self, other: "Operand") -> Integers:
        return self._compare(CmpFPredicate.OLT, other)

    def __gt__(self, other: "Operand") -> Integers:
        return self._compare(CmpFPredicate.OGT, other)

    def equals(self, other: "Operand") -> Integers:
        return self._compare(CmpFPredicate.OEQ, other)

    @property
    def is_nan(self) -> Integers:
        return self._compare(CmpFPredicate.UNO, self)

    def where(self, mask: Integers, replacement: "Operand") -> "Floats":
        """This vector, with `replacement` in the lanes of `mask`."""
        chosen = self.like(replacement).value
        return Floats(emit.apply("arith.select", mask.value, chosen, self.value))

    def at_most(self, limit: float) -> "Floats":
        """The minimum, in the form that keeps a NaN and is one x86 instruction."""
        return self.where(self > limit, limit)

    def at_least(self, limit: float) -> "Floats":
        return self.where(self < limit, limit)

    def with_sign_of(self, other: "Floats") -> "Floats":
        return self.apply("math.copysign", other)


Operand = Floats | float


def fma(a: Floats, b: Operand, c: Operand) -> Floats:
    """`a * b + c`, rounded once."""
    return a.apply("math.fma", b, c)


def polynomial(x: Floats, coefficients: Sequence[Operand]) -> Floats:
    """The polynomial in `x` whose constant term comes first."""
    if len(coefficients) <= _LONGEST_CHAIN:
        return _horner(x, coefficients)
    # The first terms decide the rounding error, so they stay out of the two chains.
    head, tail = coefficients[:3], coefficients[3:]
    square = x * x
    return _horner(x, [*head, fma(x, _horner(square, tail[1::2]), _horner(square, tail[::2]))])


def odd_polynomial(r: Floats, square: Floats, coefficients: Sequence[Operand]) -> Floats:
    """`r + r**3 * polynomial(r**2)`."""
    return fma(square * r, polynomial(square, coefficients), r)


def _horner(x: Floats, coefficients: Sequence[Operand]) -> Floats:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def shifter(of: Format, steps: int = 1) -> float:
    """A number whose sum with a small float is rounded to a multiple of `1 / steps`.

    The sum's low bits then count those multiples, in two's complement.
    """
    return 1.5 * 2.0**of.fraction_bits / steps


def shortcut(
    x: Floats, margins: Integers, usual: Callable[[], Floats], general: Callable[[], Floats]
) -> Floats:
    """A function of `x`: the `usual` way, unless some lane of `margins` is negative.

    Both must give the same bits, so that no lane depends on its neighbours.
    """
    of, union = margins.value.type.element_type, ir.Attribute.parse("#vector.kind<or>")
    merged = emit.op("vector.reduction", of, margins.value, kind=union)
    is_rare = cmpi(CmpIPredicate.slt, merged, emit.constant(of, 0))
    sides = (lambda: [general().value]), (lambda: [usual().value])
    return Floats(*emit.branch(is_rare, [x.value.type], *sides))
