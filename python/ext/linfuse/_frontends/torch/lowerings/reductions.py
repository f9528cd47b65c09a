"""Sums, extrema, variances and softmax."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.lowerings.pointwise import exp, log
from linfuse._frontends.torch.lowerings.table import axis, lowers
from linfuse._frontends.torch.scalars import Scalar, limits, where, widened
from linfuse._frontends.torch.sizes import Size, as_scalar, product
from linfuse._frontends.torch.tensors import Spec, Tensor, broadcast_shape, fold, pointwise

# PyTorch sums in a cascade, whose error hardly grows. Beyond this many steps, it takes `f64`
# to be as near.
_MOST_F32_STEPS = 1024

Dims = int | Sequence[int] | None


def _dims(x: Tensor, dims: Dims) -> list[int]:
    """No dimension at all means each one."""
    given = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [axis(dim, x.rank) for dim in given if x.rank]


def _count(x: Tensor, dims: Sequence[int]) -> Size:
    return product([x.shape[dim] for dim in dims])


def total(
    term: Callable[..., Scalar], operands: Sequence[Tensor], dims: Sequence[int], dtype: torch.dtype
) -> Tensor:
    """The sum of `term(*elements)` along `dims`, in `dtype` or a wider type."""
    shape = broadcast_shape(operands)
    steps = product([shape[dim] for dim in dims])
    is_long = not isinstance(steps, int) or steps > _MOST_F32_STEPS
    wide = torch.float64 if dtype == torch.float32 and is_long else widened(dtype)
    return fold(lambda _, *xs: [xs[-1] + term(*xs[:-1])], operands, dims, [(0, wide)])[0]


def _combined(
    combine: Callable[..., Scalar], x: Tensor, dims: list[int], start: Any, dtype: torch.dtype
) -> Tensor:
    return fold(lambda _, x, so_far: [combine(so_far, x)], [x], dims, [(start, dtype)])[0]


def largest(x: Tensor, dims: list[int]) -> Tensor:
    return _combined(Scalar.maximum, x, dims, limits(x.dtype)[0], widened(x.dtype))


def _least(x: Tensor, dims: list[int]) -> Tensor:
    return _combined(Scalar.minimum, x, dims, limits(x.dtype)[1], widened(x.dtype))


@lowers("sum.default sum.dim_IntList prims::sum")
def _sum(out: Spec, x: Tensor, dims: Dims = None, *_: bool, output_dtype: Any = None) -> Tensor:
    return shaping.reshape(
        total(lambda x: x.to(out.dtype), [x], _dims(x, dims), out.dtype), out.shape
    )


def _mean_of(x: Tensor, dims: list[int], dtype: torch.dtype) -> Tensor:
    summed = total(lambda x: x.to(widened(dtype)), [x], dims, dtype)
    return pointwise(
        lambda s: s / as_scalar(_count(x, dims), s.dtype), summed, dtype=widened(dtype)
    )


@lowers("mean.default mean.dim")
def _mean(out: Spec, x: Tensor, dims: Dims = None, *_: bool) -> Tensor:
    return shaping.reshape(_mean_of(x, _dims(x, dims), out.dtype), out.shape)


@lowers("prod.default prod.dim_int")
def _prod(out: Spec, x: Tensor, dims: Dims = None, *_: bool) -> Tensor:
    result = _combined(operator.mul, x.to(out.dtype), _dims(x, dims), 1, widened(out.dtype))
    return shaping.reshape(result, out.shape)


def _extremum(
    find: Callable[..., Tensor], out: Spec, x: Tensor, dims: Dims = None, *_: bool
) -> Tensor:
    return shaping.reshape(find(x, _dims(x, dims)), out.shape)


lowers("amax max.default")(partial(_extremum, largest))
lowers("amin min.default")(partial(_extremum, _least))


def _logical(is_all: bool, out: Spec, x: Tensor, dims: Dims = None, *_: bool) -> Tensor:
    combine = operator.and_ if is_all else operator.or_
    reduced = [] if dims == [] else _dims(x, dims)
    return shaping.reshape(_combined(combine, x, reduced, is_all, torch.bool), out.shape)


lowers("all.default all.dim all.dims")(partial(_logical, True))
lowers("any.default any.dim any.dims")(partial(_logical, False))


@lowers("var_mean.correction")
def _var_mean(
    outs: list[Spec], x: Tensor, dims: Dims, correction: Any, keepdim: bool
) -> list[Tensor]:
    reduced = _dims(x, dims)
    mean = _mean_of(x, reduced, x.dtype)

    def square(x: Scalar, mean: Scalar) -> Scalar:
        deviation = x.to(mean.dtype) - mean
        return deviation * deviation

    def variance(squares: Scalar) -> Scalar:
        count = as_scalar(_count(x, reduced), squares.dtype)
        lost = as_scalar(1 if correction is None else correction, squares.dtype)
        return squares / (count - lost).maximum(0)

    result = pointwise(variance, total(square, [x, mean], reduced, x.dtype), dtype=outs[0].dtype)
    return [shaping.reshape(each, outs[0].shape) for each in (result, mean)]


lowers("var.correction")(lambda out, *args, **kwargs: _var_mean([out], *args, **kwargs)[0])


def _best(is_max: bool, outs: list[Spec], x: Tensor, dim: int | None, *_: bool) -> list[Tensor]:
    """The extremum and its first position. A NaN beats any number."""
    if dim is None or not x.rank:
        x, dim = shaping.reshape(x, [product(x.shape)]), 0
    dim, wide = axis(dim, x.rank), widened(x.dtype)
    beats, keep = (operator.gt, Scalar.maximum) if is_max else (operator.lt, Scalar.minimum)

    def search(
        index: Callable[[int], Scalar], x: Scalar, best: Scalar, place: Scalar
    ) -> list[Scalar]:
        key = x.to(wide)
        return [keep(key, best), where(beats(key, best), index(dim), place)]

    best, place = fold(search, [x], [dim], [(limits(x.dtype)[not is_max], wide), (0, torch.int64)])
    if x.dtype.is_floating_point:
        # Apart from the search, which vectorizes only in its plain form.
        none = limits(torch.int64)[1]
        (first_nan,) = fold(
            lambda index, x, first: [first.minimum(where(x.is_nan, index(dim), none))],
            [x],
            [dim],
            [(none, torch.int64)],
        )
        place = pointwise(lambda place, nan: where(nan == none, place, nan), place, first_nan)
    return [shaping.reshape(each, outs[0].shape) for each in (best, place)]


lowers("max.dim")(partial(_best, True))
lowers("min.dim")(partial(_best, False))
lowers("argmax")(lambda out, *args: _best(True, [out], *args)[1])
lowers("argmin")(lambda out, *args: _best(False, [out], *args)[1])


def exponentials(
    x: Tensor, dims: list[int], is_safe: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The maximum, `exp(x - maximum)` and its sum. With `is_safe`, a row of -inf gives zeros."""
    peak = largest(x, dims)
    if is_safe:
        peak = pointwise(lambda peak: where(peak == -math.inf, 0, peak), peak)
    powers = pointwise(lambda x, peak: exp(x.to(peak.dtype) - peak), x, peak, dtype=peak.dtype)
    return peak, powers, _combined(operator.add, powers, dims, 0, powers.dtype)


def reciprocal_or_zero(x: Tensor) -> Tensor:
    return pointwise(lambda x: where(x == 0, 0, 1 / x), x)


@lowers("_softmax")
def _softmax(out: Spec, x: Tensor, dim: int, *_: Any, is_safe: bool = False) -> Tensor:
    _peak, powers, sums = exponentials(x, _dims(x, dim), is_safe)
    return pointwise(operator.mul, powers, reciprocal_or_zero(sums), dtype=out.dtype)


lowers("_safe_softmax")(lambda out, x, dim, *_: _softmax(out, x.to(out.dtype), dim, is_safe=True))


@lowers("_log_softmax")
def _log_softmax(out: Spec, x: Tensor, dim: int, _: bool) -> Tensor:
    peak, _powers, sums = exponentials(x, _dims(x, dim))
    operands = x, peak, pointwise(log, sums)
    return pointwise(lambda x, peak, log: x.to(peak.dtype) - peak - log, *operands, dtype=out.dtype)
