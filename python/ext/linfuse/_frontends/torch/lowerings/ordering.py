"""Scans, sorts and searches."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from linfuse._dialects import sequential
from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.lowerings.indexing import on_values
from linfuse._frontends.torch.lowerings.table import axis, lowers
from linfuse._frontends.torch.scalars import Scalar, Unsupported, repeat, scalar, where, widened
from linfuse._frontends.torch.sizes import Size, as_index, as_scalar, dtype_of
from linfuse._frontends.torch.tensors import Spec, Tensor, full, tabulate
from linfuse._ir import emit

# Up to this many, the best so far are kept in order. More are taken from a whole sort.
_MOST_INSERTED = 64


def _along(
    build: Callable[[emit.Values, int], emit.Values], operands: list[Tensor], dim: int, shape: Any
) -> list[Tensor]:
    """Apply a builder of `sequential` along `dim`, in the first operand's layout."""
    x = operands[0]
    if not x.rank or x.shape[dim] == 1:
        return operands
    order = [n for n in x.order if x.shape[n] != 1]
    results = build(
        [shaping.as_value(each, order) for each in operands], order.index(axis(dim, x.rank))
    )
    pairs = zip(results, operands, strict=True)
    return [shaping.from_value(result, each.dtype, shape, order) for result, each in pairs]


def _positions(x: Tensor, dim: int) -> Tensor:
    if not x.rank:
        return full((), 0, torch.int64)
    return tabulate(x.shape, torch.int64, lambda at: at[dim], order=x.order)


def _running(combine: Callable[..., Scalar], out: Spec, x: Tensor, dim: int) -> Tensor:
    wide = torch.float64 if out.dtype == torch.float32 else widened(out.dtype)
    scan = partial(sequential.scan, combine=on_values(combine, wide))
    return _along(scan, [x.to(out.dtype).to(wide)], dim, out.shape)[0]


def _log_add_exp(x: Scalar, y: Scalar) -> Scalar:
    low, high = x.minimum(y), x.maximum(y)
    gap = where(low == high, 0, low - high)  # Equal infinities have no difference.
    return high + gap.apply("math.exp").apply("math.log1p")


lowers("cumsum.default")(partial(_running, operator.add))
lowers("cumprod.default")(partial(_running, operator.mul))
lowers("logcumsumexp.default")(partial(_running, _log_add_exp))


def _running_best(ties: Callable[..., Scalar], _: list[Spec], x: Tensor, dim: int) -> list[Tensor]:
    def combine(best: emit.Values, new: emit.Values) -> emit.Values:
        a, b = Scalar(new[0], x.dtype), Scalar(best[0], x.dtype)
        wins = (a.is_nan | ties(a, b)).value
        return [emit.apply("arith.select", wins, *pair) for pair in zip(new, best, strict=True)]

    return _along(partial(sequential.scan, combine=combine), [x, _positions(x, dim)], dim, x.shape)


lowers("cummax.default")(partial(_running_best, operator.ge))
lowers("cummin.default")(partial(_running_best, operator.le))


def _precedes(dtype: torch.dtype, descending: bool) -> sequential.Precedes:
    """A NaN is larger than any number."""

    def precedes(first: emit.Values, second: emit.Values) -> Any:
        a, b = (
            Scalar(each[0], dtype) for each in ((second, first) if descending else (first, second))
        )
        return ((a < b) | (b.is_nan & ~a.is_nan) if a.is_float else a < b).value

    return precedes


@lowers("sort.default sort.stable")
def _sort(
    _: Any, x: Tensor, dim: int, descending: bool, stable: bool | None = None
) -> list[Tensor]:
    x = x.to(widened(x.dtype))
    sort = partial(sequential.sort, precedes=_precedes(x.dtype, descending))
    return _along(sort, [x, _positions(x, dim)], dim, x.shape)


@lowers("topk")
def _top_k(
    outs: list[Spec], x: Tensor, k: Size, dim: int, largest: bool, _sorted: bool
) -> list[Tensor]:
    if not x.rank or not isinstance(k, int) or k > _MOST_INSERTED:
        results = _sort(outs, x, dim, largest)
        return [shaping.narrow(r, axis(dim, r.rank), 0, k) if r.rank else r for r in results]
    x = x.to(widened(x.dtype))
    select = partial(sequential.top_k, k=k, precedes=_precedes(x.dtype, largest))
    return _along(select, [x, _positions(x, dim)], dim, outs[0].shape)


@lowers("searchsorted")
def _search(
    out: Spec,
    table: Tensor,
    keys: Any,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if not isinstance(keys, Tensor) or keys.dtype != table.dtype:
        if isinstance(keys, Tensor) or (
            dtype_of(keys).is_floating_point and not table.dtype.is_floating_point
        ):
            raise Unsupported("keys of another dtype")
        keys = full((), keys, table.dtype)
    count, beyond = table.shape[-1], operator.gt if right or side == "right" else operator.ge
    if count == 0:
        return full(out.shape, 0, out.dtype)

    def element(at: list[Scalar], key: Scalar) -> Scalar:
        row = at[: table.rank - 1]

        def halve(low: Scalar, high: Scalar) -> list[Scalar]:
            middle = (low + high) >> 1
            place = middle.minimum(as_scalar(count - 1))
            place = place if sorter is None else sorter.at([*row, place])
            is_left = beyond(table.at([*row, place], [len(row)]), key) | (low == high)
            return [where(is_left, low, middle + 1), where(is_left, middle, high)]

        return repeat(steps, [scalar(0, torch.int64), as_scalar(count)], halve)[0]

    steps = sequential.bit_length(as_index(count))
    return tabulate(out.shape, out.dtype, element, keys)


lowers("bucketize")(lambda out, keys, table, **options: _search(out, table, keys, **options))
