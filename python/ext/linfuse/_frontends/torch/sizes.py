"""PyTorch's symbolic sizes and scalars, as SymPy expressions and as values of the program."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, TypeAlias

import sympy
import torch
from mlir import ir
from torch.utils._sympy.functions import FloorDiv

from linfuse._frontends.torch.scalars import Number, Scalar, Unsupported, scalar, type_of, where
from linfuse._ir import emit

Size: TypeAlias = Any  # An `int`, or else a SymPy expression.
Shape: TypeAlias = tuple[Size, ...]
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_INTEGER_OPS = {
    "Add": "arith.addi",
    "Mul": "arith.muli",
    "Max": "arith.maxsi",
    "Min": "arith.minsi",
    "FloorDiv": "arith.floordivsi",
    "CleanDiv": "arith.floordivsi",
}
_FLOAT_OPS: dict[str, Callable[..., Scalar]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": Scalar.maximum,
    "Min": Scalar.minimum,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "FloatPow": lambda base, exponent: base.apply("math.powf", exponent),
    "Pow": lambda base, exponent: base.apply("math.powf", exponent),
}
_UNARY_OPS = {
    "ToFloat": None,
    "TruncToInt": None,
    "TruncToFloat": "math.trunc",
    "FloorToInt": "math.floor",
    "floor": "math.floor",
    "CeilToInt": "math.ceil",
    "ceiling": "math.ceil",
    "RoundToInt": "math.roundeven",
    "Abs": "math.absf",
    **{f"OpaqueUnaryFn_{name}": f"math.{name}" for name in ("sqrt", "exp", "log", "log2")},
}
_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def plain(number: Any) -> Size:
    """A Python number if `number` is known, and otherwise its expression."""
    if isinstance(number, SYMBOLIC):
        number = number.node.expr
    if not isinstance(number, sympy.Basic) or number.free_symbols:
        return number
    return {torch.bool: bool, torch.int64: int, torch.float64: float}[dtype_of(number)](number)


def dtype_of(number: Any) -> torch.dtype:
    if not isinstance(number, sympy.Basic):
        return {bool: torch.bool, int: torch.int64}.get(type(number), torch.float64)
    if not isinstance(number, sympy.Expr):
        return torch.bool
    return torch.int64 if number.is_integer else torch.float64


def product(sizes: Sequence[Size]) -> Size:
    total = reduce(operator.mul, sizes, 1)
    return total if isinstance(total, int) else plain(sympy.expand(total))


def floor_div(size: Size, divisor: Size) -> Size:
    is_known = isinstance(size, int) and isinstance(divisor, int)
    return size // divisor if is_known else plain(FloorDiv(size, divisor))


def ceil_div(size: Size, divisor: Size) -> Size:
    return floor_div(size + divisor - 1, divisor)


def static(*sizes: Size) -> None:
    if not all(isinstance(size, int) for size in sizes):
        raise Unsupported("a size that varies")


class Prologue:
    """The top of a function, where each expression is computed once.

    A symbol is a placeholder there, until the function's arguments are known.
    """

    current: ContextVar["Prologue"] = ContextVar("prologue")

    def __init__(self, end: ir.Operation, has_value: Callable[[sympy.Symbol], bool]) -> None:
        self.end, self._has_value = ir.InsertionPoint(end), has_value
        self._values: dict[Any, ir.Value] = {}
        self.symbols: dict[sympy.Symbol, ir.Value] = {}

    def value(self, expression: Any) -> ir.Value:
        """An `index` for an integer, and otherwise an `f64` or an `i1`."""
        key = type(expression), expression
        if key not in self._values:
            with self.end:
                self._values[key] = self._compute(expression)
        return self._values[key]

    @contextmanager
    def in_loop(self, counter: ir.Value) -> Iterator[sympy.Symbol]:
        """Gives a symbol for the counter of the loop whose body is being built."""
        mark = emit.index(0).owner.operation
        inner = _LoopPrologue(mark, self, counter)
        token = self.current.set(inner)
        try:
            yield inner.counter
        finally:
            self.current.reset(token)
        mark.erase()

    def _compute(self, expression: Any) -> ir.Value:
        dtype = dtype_of(expression)
        kind = emit.index_type() if dtype == torch.int64 else type_of(dtype)
        if not isinstance(expression, sympy.Basic):
            return emit.constant(kind, expression)
        if isinstance(expression, sympy.Symbol):
            if not self._has_value(expression):
                raise Unsupported("a size that depends on data")
            return self.symbols.setdefault(expression, emit.op("ub.poison", kind))
        name, args = type(expression).__name__, list(map(plain, expression.args))
        if name == "Identity":
            return self.value(args[0])
        if dtype == torch.int64 and all(dtype_of(arg) == dtype for arg in args):
            if name in ("Mod", "PythonMod"):
                return self.value(plain(args[0] - floor_div(*args) * args[1]))
            if name in ("Pow", "PowByNatural") and isinstance(args[1], int):
                name, args = "Mul", [args[0]] * args[1]
            if name in _INTEGER_OPS:
                return reduce(
                    lambda *pair: emit.apply(_INTEGER_OPS[name], *pair), map(self.value, args)
                )
        result = _other(expression, name, args).to(dtype)
        return result.as_index() if dtype == torch.int64 else result.value


class _LoopPrologue(Prologue):
    """The top of a loop's body, for the expressions that depend on its counter."""

    def __init__(self, end: ir.Operation, outer: Prologue, counter: ir.Value) -> None:
        super().__init__(end, lambda _: False)
        self.counter, self._outer = sympy.Dummy(integer=True, nonnegative=True), outer
        self._values[sympy.Dummy, self.counter] = counter

    def value(self, expression: Any) -> ir.Value:
        varies = self.counter in getattr(expression, "free_symbols", ())
        return super().value(expression) if varies else self._outer.value(expression)


def _other(expression: Any, name: str, args: list[Any]) -> Scalar:
    if isinstance(expression, sympy.Rel):
        common = reduce(torch.promote_types, map(dtype_of, args))
        return _RELATIONS[expression.rel_op](*(as_scalar(arg, common) for arg in args))
    if name in ("And", "Or", "Not"):
        truths = [as_scalar(arg, torch.bool) for arg in args]
        return (
            ~truths[0] if name == "Not" else reduce(getattr(operator, f"{name.lower()}_"), truths)
        )
    if name == "Piecewise":
        result = as_scalar(plain(expression.args[-1][0]), dtype_of(expression))
        for choice, condition in reversed(expression.args[:-1]):
            result = where(
                as_scalar(condition, torch.bool), as_scalar(plain(choice), result.dtype), result
            )
        return result
    floats = [as_scalar(arg, torch.float64) for arg in args]
    if name in _FLOAT_OPS:
        return reduce(_FLOAT_OPS[name], floats)
    if name in _UNARY_OPS:
        return floats[0].apply(op) if (op := _UNARY_OPS[name]) else floats[0]
    raise Unsupported(f"the expression {expression}")


def as_index(size: Size) -> ir.Value:
    return Prologue.current.get().value(plain(size))


def mixed(sizes: Sequence[Size]) -> list[int | ir.Value]:
    """A list of sizes as MLIR's ops take it."""
    return [size if isinstance(size, int) else as_index(size) for size in map(plain, sizes)]


def as_scalar(number: Scalar | Number | Size, dtype: torch.dtype = torch.int64) -> Scalar:
    number = plain(number)
    if not isinstance(number, sympy.Basic):
        return scalar(number, dtype)
    value, own = Prologue.current.get().value(number), dtype_of(number)
    return (Scalar.of_index(value) if own == torch.int64 else Scalar(value, own)).to(dtype)
