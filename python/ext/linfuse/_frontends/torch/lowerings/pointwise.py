"""Ops on one element at a time, and those that make a tensor from numbers."""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from linfuse._frontends.torch.lowerings.table import lowers
from linfuse._frontends.torch.scalars import (
    Scalar,
    Unsupported,
    repeat,
    require,
    scalar,
    type_of,
    where,
    widened,
)
from linfuse._frontends.torch.sizes import as_scalar, dtype_of, static
from linfuse._frontends.torch.tensors import Spec, Tensor, full, pointwise, tabulate
from linfuse._ir import emit

_Formula = Callable[..., Scalar]


def _compute(out: Spec, common: torch.dtype, formula: _Formula, *operands: Any) -> Tensor:
    """Convert the operands to `common` and widen them. What has no dimensions is only widened."""
    wide = widened(common)

    def element(*elements: Scalar) -> Scalar:
        rest = iter(elements)
        return formula(*(convert(each, rest) for each in operands))

    def convert(operand: Any, elements: Any) -> Scalar | None:
        if isinstance(operand, Tensor):
            is_rounded = operand.rank or out.dtype != common
            return next(elements).to(common if is_rounded else wide).to(wide)
        is_rounded = out.dtype != common
        return (
            None if operand is None else as_scalar(operand, common if is_rounded else wide).to(wide)
        )

    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    return pointwise(element, *tensors or [full((), 0, common)], dtype=out.dtype)


def arithmetic(out: Spec, formula: _Formula, *operands: Any) -> Tensor:
    return _compute(out, out.dtype, formula, *operands)


def _comparison(formula: _Formula, out: Spec, *operands: Any) -> Tensor:
    kinds = (
        (o.dtype, min(o.rank, 1)) if isinstance(o, Tensor) else (dtype_of(o), None)
        for o in operands
    )
    return _compute(out, _promoted(*kinds), formula, *operands)


@cache
def _promoted(*kinds: tuple[torch.dtype, int | None]) -> torch.dtype:
    """PyTorch's common type of tensors of these ranks. A rank of None is a Python number."""
    with _disable_current_modes():
        samples = [
            torch.zeros((1,) * (rank or 0), dtype=dtype, device="cpu") for dtype, rank in kinds
        ]
        operands = [
            s.item() if rank is None else s for s, (_, rank) in zip(samples, kinds, strict=True)
        ]
        return torch.result_type(operands[0], operands[-1])


def _math(name: str) -> _Formula:
    return lambda x, *others: x.apply(f"math.{name}", *others) if x.is_float else x


exp, log, sqrt = map(_math, ("exp", "log", "sqrt"))
_tanh, _erf, _floor, _copysign = map(_math, ("tanh", "erf", "floor", "copysign"))


def _sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + exp(-x))


def _sign_bit(x: Scalar) -> Scalar:
    return _copysign(scalar(1, x.dtype), x) < 0 if x.is_float else x < 0


def _is_behind(remainder: Scalar, divisor: Scalar) -> Scalar:
    """Whether a quotient that was rounded toward zero is above its floor."""
    return (remainder != 0) & ((remainder < 0) ^ (divisor < 0))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = x % y
    return where(_is_behind(rest, y), rest + y, rest)


def _truncated_quotient(x: Scalar, y: Scalar) -> Scalar:
    if not x.dtype.is_signed:
        return x / y
    return where(y == -1, -x, x / where(y == -1, 1, y))  # The least integer wraps.


def floor_quotient(x: Scalar, y: Scalar) -> Scalar:
    if not x.is_float:
        quotient = _truncated_quotient(x, y)
        return quotient - _is_behind(x - quotient * y, y)
    rest = x % y
    nearly = (x - rest) / y - _is_behind(rest, y)
    whole = _floor(nearly)
    whole = where(nearly - whole > 0.5, whole + 1, whole)
    return where(y == 0, x / y, where(nearly == 0, _copysign(nearly, x / y), whole))


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.is_float:
        return base.apply("math.powf", exponent)

    def step(result: Scalar, square: Scalar, bits: Scalar) -> list[Scalar]:
        return [where((bits & 1) != 0, result * square, result), square * square, bits >> 1]

    count = emit.index(8 * base.dtype.itemsize)
    result = repeat(count, [scalar(1, base.dtype), base, exponent], step)[0]
    return where((exponent < 0) & (abs(base) != 1), 0, result)


def _shift_left(x: Scalar, amount: Scalar) -> Scalar:
    fits = (amount >= 0) & (amount < 8 * x.dtype.itemsize)
    return where(fits, x << where(fits, amount, 0), 0)


def _shift_right(x: Scalar, amount: Scalar) -> Scalar:
    last = 8 * x.dtype.itemsize - 1
    fits = (amount >= 0) & (amount <= last)
    shifted = x >> where(fits, amount, last)
    return shifted if x.dtype.is_signed else where(fits, shifted, 0)


def _clamp(x: Scalar, low: Scalar | None = None, high: Scalar | None = None) -> Scalar:
    x = x if low is None else x.maximum(low)
    return x if high is None else x.minimum(high)


def _lerp(start: Scalar, end: Scalar, weight: Scalar) -> Scalar:
    is_near = abs(weight) < 0.5
    return where(is_near, start, end) + where(is_near, weight, weight - 1) * (end - start)


def _silu_slope(x: Scalar) -> Scalar:
    share = _sigmoid(x)
    return share * (1 + x * (1 - share))


_SAME_NAMES = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc sin cos tan asin acos atan
    atan2 sinh cosh tanh asinh acosh atanh ceil floor trunc copysign"""
_ARITHMETIC: dict[str, _Formula] = {
    **{name: _math(name) for name in _SAME_NAMES.split()},
    "round.default": _math("roundeven"),
    "abs": abs,
    "neg": operator.neg,
    "sign sgn": lambda x: x if x.is_bool else (x > 0).to(x.dtype) - (x < 0),
    "reciprocal": lambda x: 1 / x,
    "mul": operator.mul,
    "div.Tensor div.Scalar prims::div": operator.truediv,
    "floor_divide": floor_quotient,
    "remainder": _remainder,
    "fmod": operator.mod,
    "pow.Tensor_Tensor pow.Scalar": _power,
    "maximum clamp_min": Scalar.maximum,
    "minimum clamp_max": Scalar.minimum,
    "fmax": lambda x, y: x.apply("arith.maxnumf", y) if x.is_float else x.maximum(y),
    "fmin": lambda x, y: x.apply("arith.minnumf", y) if x.is_float else x.minimum(y),
    "clamp hardtanh": _clamp,
    "lerp": _lerp,
    "prims::fma": lambda x, y, z: x * y + z,
    "bitwise_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_left_shift __lshift__": _shift_left,
    "bitwise_right_shift __rshift__": _shift_right,
    "relu": lambda x: where(x < 0, 0, x),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "sigmoid": _sigmoid,
    "silu": lambda x: x / (1 + exp(-x)),
    "silu_backward": lambda grad, x: grad * _silu_slope(x),
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
}
_COMPARISONS: dict[str, _Formula] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "isnan": lambda x: x.is_nan,
    "isinf": lambda x: abs(x) == math.inf if x.is_float else scalar(False, torch.bool),
    "signbit": _sign_bit,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda x, y: x.to(torch.bool) & y,
    "logical_or": lambda x, y: x.to(torch.bool) | y,
    "logical_xor": lambda x, y: x.to(torch.bool) ^ y,
}
for _names, _formula in _ARITHMETIC.items():
    lowers(_names)(partial(lambda formula, out, *xs: arithmetic(out, formula, *xs), _formula))
for _names, _formula in _COMPARISONS.items():
    lowers(_names)(partial(_comparison, _formula))


def _scaled_sum(combine: _Formula, out: Spec, x: Any, y: Any, alpha: Any = 1) -> Tensor:
    if alpha == 1:
        return arithmetic(out, combine, x, y)
    return arithmetic(out, lambda x, y, alpha: combine(x, y * alpha), x, y, alpha)


lowers("add")(partial(_scaled_sum, operator.add))
lowers("sub")(partial(_scaled_sum, operator.sub))
lowers("rsub")(lambda out, x, y, alpha=1: _scaled_sum(operator.sub, out, y, x, alpha))


@lowers("addcmul")
def _addcmul(out: Spec, *operands: Tensor, value: Any) -> Tensor:
    return arithmetic(out, lambda x, y, z, value: x + value * y * z, *operands, value)


@lowers("addcdiv")
def _addcdiv(out: Spec, *operands: Tensor, value: Any) -> Tensor:
    return arithmetic(out, lambda x, y, z, value: x + value * y / z, *operands, value)


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(out: Spec, x: Any, y: Any, rounding_mode: str | None) -> Tensor:
    if rounding_mode == "trunc" and out.dtype.is_floating_point:  # Halves are rounded first.
        return arithmetic(out, _math("trunc"), arithmetic(out, operator.truediv, x, y))
    formulas = {None: operator.truediv, "floor": floor_quotient, "trunc": _truncated_quotient}
    return arithmetic(out, formulas[rounding_mode], x, y)


@lowers("round.decimals")
def _round(out: Spec, x: Tensor, decimals: int) -> Tensor:
    static(decimals)
    scale, even = 10.0 ** abs(decimals), _math("roundeven")
    return arithmetic(
        out, lambda x: even(x / scale) * scale if decimals < 0 else even(x * scale) / scale, x
    )


_POWERS: dict[Any, _Formula] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: sqrt,
    -0.5: _math("rsqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow.Tensor_Scalar")
def _power_of_number(out: Spec, x: Tensor, exponent: Any) -> Tensor:
    if out.dtype == torch.bool or (not out.dtype.is_floating_point and (exponent < 0) is not False):
        raise Unsupported("an exponent that may be negative")
    # PyTorch takes no root for a power of `float16`, which shows at -0 and -inf.
    if exponent in _POWERS and not (out.dtype == torch.float16 and abs(exponent) == 0.5):
        return arithmetic(out, _POWERS[exponent], x)
    return arithmetic(out, _power, x, exponent)


_TANH_SCALE, _CUBE_SCALE = math.sqrt(2 / math.pi), 0.044715


def _gelu_share(x: Scalar, approximate: str) -> Scalar:
    """From -1 to 1."""
    if approximate == "tanh":
        return _tanh(_TANH_SCALE * (x + _CUBE_SCALE * (x * x * x)))
    return _erf(x * math.sqrt(0.5))


@lowers("gelu")
def _gelu(out: Spec, x: Tensor, approximate: str) -> Tensor:
    return arithmetic(out, lambda x: x * 0.5 * (1 + _gelu_share(x, approximate)), x)


@lowers("gelu_backward")
def _gelu_backward(out: Spec, grad: Tensor, x: Tensor, approximate: str) -> Tensor:
    def formula(grad: Scalar, x: Scalar) -> Scalar:
        share = _gelu_share(x, approximate)
        if approximate == "tanh":
            slope = (1 - share * share) * (1 + 3 * _CUBE_SCALE * (x * x))
        else:
            slope = exp(x * x * -0.5)
        return grad * (0.5 * (1 + share) + x * slope * (0.5 * _TANH_SCALE))

    return arithmetic(out, formula, grad, x)


@lowers("where.self")
def _where(out: Spec, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    def choose(x: Scalar, y: Scalar, condition: Scalar) -> Scalar:
        return where(condition.to(torch.bool), x.to(out.dtype), y)

    return pointwise(choose, x, y, condition, dtype=out.dtype)


@lowers("masked_fill")
def _masked_fill(out: Spec, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return _where(out, mask, value if isinstance(value, Tensor) else _full(out, value), x)


@lowers("clone alias detach lift_fresh lift_fresh_copy _to_copy prims::convert_element_type")
def _same(_: Spec, x: Tensor, *_dtype: Any) -> Tensor:
    return x


@lowers("copy.default")
def _copy(out: Spec, _: Tensor, source: Any, _non_blocking: bool) -> Tensor:
    return source.expanded(out.shape) if isinstance(source, Tensor) else _full(out, source)


@lowers("view.dtype")
def _reinterpret(out: Spec, x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.itemsize != x.dtype.itemsize or torch.bool in (dtype, x.dtype):
        raise Unsupported("elements of another size")
    return pointwise(
        lambda x: Scalar(emit.op("arith.bitcast", type_of(dtype), x.value), dtype), x, dtype=dtype
    )


@lowers("full.default full_like new_full scalar_tensor fill")
def _full(out: Spec, *arguments: Any) -> Tensor:
    value = arguments[-1]
    if isinstance(value, Tensor):
        return value.expanded(out.shape)
    if isinstance(value, int | float) and out.dtype != torch.bool:
        most = (torch.finfo if out.dtype.is_floating_point else torch.iinfo)(out.dtype)
        if math.isfinite(value) and not min(most.min, -most.max) <= value <= most.max:
            raise Unsupported(f"{value} as {out.dtype}")  # PyTorch says whether that is an error.
    return full(out.shape, value, out.dtype)


_BLANKS = "empty.memory_format empty_like empty_strided empty_permuted new_empty new_empty_strided"
lowers(f"zeros.default zeros_like new_zeros zero {_BLANKS}")(lambda out, *_: _full(out, 0))
lowers("ones.default ones_like new_ones")(lambda out, *_: _full(out, 1))


def _progression(out: Spec, start: Any, step: Any) -> Tensor:
    exact = torch.float64 if out.dtype.is_floating_point else torch.int64

    def element(at: list[Scalar]) -> Scalar:
        if (start, step) == (0, 1):
            return at[0]
        return at[0].to(exact) * as_scalar(step, exact) + as_scalar(start, exact)

    return tabulate(out.shape, out.dtype, element)


lowers("arange.default")(lambda out, _: _progression(out, 0, 1))
lowers("arange.start arange.start_step")(lambda out, a, _, step=1: _progression(out, a, step))
lowers("prims::iota")(lambda out, _, start, step: _progression(out, start, step))


@lowers("_assert_async")
def _assert(_: None, x: Tensor, message: str = "an assertion failed") -> None:
    require(x.at([]).to(torch.bool), message)


lowers("_assert_tensor_metadata")(lambda *_, **__: None)
