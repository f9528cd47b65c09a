"""Elements in the body of a generic, with Python's operators and PyTorch's dtypes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops

TYPES = {
    torch.bool: "i1",
    torch.uint8: "i8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}

Number: TypeAlias = bool | int | float


class Unsupported(Exception):
    """An op has no lowering for these arguments. The message, if any, says which."""


def type_of(dtype: torch.dtype) -> ir.Type:
    return ir.Type.parse(TYPES[dtype])


def widened(dtype: torch.dtype) -> torch.dtype:
    """What PyTorch computes in, for a result of `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def limits(dtype: torch.dtype) -> tuple[Number, Number]:
    if dtype.is_floating_point:
        return -math.inf, math.inf
    return (
        (False, True) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    )


def _binary(floats: str, signed: str, unsigned: str = "", booleans: str = "") -> Any:
    def build(self: Scalar, other: Scalar | Number) -> Scalar:
        name = floats if self.is_float else signed if self.dtype.is_signed else unsigned or signed
        return self.apply(f"arith.{booleans if booleans and self.is_bool else name}", other)

    return build


def _reflected(build: Callable[[Scalar, Scalar], Scalar]) -> Any:
    return lambda self, other: build(scalar(other, self.dtype), self)


def _comparison(floats: str, signed: str, unsigned: str) -> Any:
    def build(self: Scalar, other: Scalar | Number) -> Scalar:
        operands = self.value, scalar(other, self.dtype).value
        if self.is_float:
            return Scalar(arith.cmpf(arith.CmpFPredicate[floats], *operands), torch.bool)
        predicate = arith.CmpIPredicate[signed if self.dtype.is_signed else unsigned]
        return Scalar(arith.cmpi(predicate, *operands), torch.bool)

    return build


@dataclass(frozen=True, eq=False)
class Scalar:
    """An operator converts its other operand to this one's dtype."""

    value: ir.Value
    dtype: torch.dtype

    @classmethod
    def of_index(cls, index: ir.Value) -> Scalar:
        return cls(emit.op("arith.index_cast", emit.integer_type(64), index), torch.int64)

    def as_index(self) -> ir.Value:
        if cast := ops.producer(self.value, "arith.index_cast"):
            return cast.operands[0]
        return emit.op("arith.index_cast", emit.index_type(), self.to(torch.int64).value)

    @property
    def is_float(self) -> bool:
        return bool(self.dtype.is_floating_point)

    @property
    def is_bool(self) -> bool:
        return self.dtype is torch.bool

    @property
    def is_nan(self) -> Scalar:
        return self != self

    def apply(self, name: str, *others: Scalar | Number) -> Scalar:
        operands = (scalar(other, self.dtype).value for other in others)
        return Scalar(emit.apply(name, self.value, *operands), self.dtype)

    def to(self, dtype: torch.dtype) -> Scalar:
        source = self.dtype
        if dtype == source:
            return self
        if dtype == torch.bool:
            return self.to(widened(source)) != 0
        if torch.float32 not in (source, dtype) and torch.float32 in map(widened, (source, dtype)):
            return self.to(torch.float32).to(dtype)
        if self.is_float and dtype.is_floating_point:
            name = "extf" if dtype.itemsize > source.itemsize else "truncf"
        elif self.is_float and dtype.itemsize < 4:  # So that what does not fit wraps.
            return self.to(torch.int64 if dtype == torch.uint8 else torch.int32).to(dtype)
        elif self.is_float:
            name = "fptosi"
        elif dtype != widened(dtype):
            return self.to(torch.float32).to(dtype)
        elif dtype.is_floating_point:
            name = "sitofp" if source.is_signed else "uitofp"
        elif TYPES[dtype] == TYPES[source]:
            return Scalar(self.value, dtype)
        elif dtype.itemsize < source.itemsize:
            name = "trunci"
        else:
            name = "extsi" if source.is_signed else "extui"
        return Scalar(emit.op(f"arith.{name}", type_of(dtype), self.value), dtype)

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if self.is_float else 0 - self

    def __abs__(self) -> Scalar:
        if not self.dtype.is_signed:
            return self
        return self.apply("math.absf") if self.is_float else self.maximum(-self)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a scalar has no value until the program runs")

    __add__ = __radd__ = _binary("addf", "addi", booleans="ori")
    __sub__ = _binary("subf", "subi")
    __mul__ = __rmul__ = _binary("mulf", "muli", booleans="andi")
    __truediv__ = _binary("divf", "divsi", "divui")  # Integers round toward zero, as in C.
    __mod__ = _binary("remf", "remsi", "remui")  # With the dividend's sign, as in C.
    __and__ = _binary("", "andi")
    __or__ = _binary("", "ori")
    __xor__ = _binary("", "xori")
    __lshift__ = _binary("", "shli")
    __rshift__ = _binary("", "shrsi", "shrui")
    __rsub__ = _reflected(__sub__)
    __rtruediv__ = _reflected(__truediv__)
    maximum = _binary("maximumf", "maxsi", "maxui", "ori")  # These two pass a NaN on.
    minimum = _binary("minimumf", "minsi", "minui", "andi")
    __eq__ = _comparison("OEQ", "eq", "eq")
    __ne__ = _comparison("UNE", "ne", "ne")
    __lt__ = _comparison("OLT", "slt", "ult")
    __le__ = _comparison("OLE", "sle", "ule")
    __gt__ = _comparison("OGT", "sgt", "ugt")
    __ge__ = _comparison("OGE", "sge", "uge")


def scalar(number: Scalar | Number, dtype: torch.dtype) -> Scalar:
    if isinstance(number, Scalar):
        return number.to(dtype)
    return Scalar(emit.constant(type_of(dtype), _representable(number, dtype)), dtype)


def _representable(number: Number | complex, dtype: torch.dtype) -> Number:
    """An integer that does not fit wraps, to the bits that MLIR's signed spelling has."""
    if isinstance(number, complex):
        raise Unsupported("complex numbers")
    if dtype.is_floating_point or dtype == torch.bool:
        return float(number) if dtype.is_floating_point else bool(number)
    if not math.isfinite(number):
        raise Unsupported(f"{number} as {dtype}")
    half: int = 1 << (8 * dtype.itemsize - 1)
    return (int(number) + half) % (2 * half) - half


def where(condition: Scalar, then: Scalar | Number, otherwise: Scalar | Number) -> Scalar:
    """One of the two is a `Scalar`, and gives the dtype."""
    dtype = next(each.dtype for each in (then, otherwise) if isinstance(each, Scalar))
    choices = scalar(then, dtype).value, scalar(otherwise, dtype).value
    return Scalar(emit.apply("arith.select", condition.value, *choices), dtype)


def when(condition: Scalar, then: Callable[[], Scalar], otherwise: Scalar) -> Scalar:
    """As `where`, but `then` is computed only if it is chosen."""
    chosen = emit.choose(condition.value, lambda: then().value, otherwise.value)
    return Scalar(chosen, otherwise.dtype)


def repeat(count: ir.Value, state: list[Scalar], step: Callable[..., list[Scalar]]) -> list[Scalar]:
    """Replace `state` by `step(*state)`, `count` times."""

    def typed(values: emit.Values) -> list[Scalar]:
        return [Scalar(value, each.dtype) for value, each in zip(values, state, strict=True)]

    def body(_: ir.Value, carried: emit.Values) -> emit.Values:
        return [each.value for each in step(*typed(carried))]

    return typed(emit.loop(emit.index(0), count, emit.index(1), [s.value for s in state], body))


def require(condition: Scalar, message: str) -> None:
    emit.check(condition.value, message)
