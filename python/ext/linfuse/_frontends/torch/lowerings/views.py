"""Ops that move elements by their positions alone."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import sympy
from torch.utils._sympy.functions import Max

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.lowerings.table import axis, lowers
from linfuse._frontends.torch.scalars import Scalar, when, where
from linfuse._frontends.torch.sizes import Size, as_scalar, plain, static
from linfuse._frontends.torch.tensors import Nest, Spec, Tensor, empty, tabulate


@lowers("view.default _unsafe_view _reshape_alias squeeze unsqueeze")
@lowers("prims::split_dim prims::collapse_view prims::squeeze")
def _view(out: Spec, x: Tensor, *_: Any) -> Tensor:
    return shaping.reshape(x, out.shape)


@lowers("expand")
def _expand(out: Spec, x: Tensor, *_: Any, implicit: bool) -> Tensor:
    return x.expanded(out.shape)


@lowers("prims::broadcast_in_dim")
def _broadcast_in_dim(out: Spec, x: Tensor, _: Any, places: list[int]) -> Tensor:
    return x.viewed(out.shape, places)


@lowers("permute prims::transpose")
def _permute(_: Spec, x: Tensor, order: list[int]) -> Tensor:
    return x.permuted([axis(dim, x.rank) for dim in order])


@lowers("transpose.int t")
def _transpose(_: Spec, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    a, b = axis(first, x.rank), axis(second, x.rank)
    return x.permuted([{a: b, b: a}.get(dim, dim) for dim in range(x.rank)])


def _from_front(index: Size, size: Size) -> Size:
    is_negative = index < 0 if isinstance(index, int) else index.is_negative
    if is_negative is None:
        return sympy.Piecewise((index + size, index < 0), (index, True))
    return plain(index + size) if is_negative else index


def _start(start: Size | None, size: Size) -> Size:
    """Where a slice begins. PyTorch has worked out its length."""
    if start is None or start == 0:
        return 0
    first = _from_front(start, size)
    if isinstance(first, int) and isinstance(size, int):
        return min(max(first, 0), size)
    # A slice that begins past the end is empty, wherever it is said to begin.
    return first if first == start else plain(Max(first, 0))


@lowers("slice.Tensor")
def _slice(out: Spec, x: Tensor, dim: int, start: Size, _: Size, step: Size) -> Tensor:
    dim = axis(dim, x.rank)
    return shaping.narrow(x, dim, _start(start, x.shape[dim]), out.shape[dim], step)


@lowers("select.int")
def _select(_: Spec, x: Tensor, dim: int, index: Size) -> Tensor:
    dim = axis(dim, x.rank)
    return shaping.narrow(x, dim, _from_front(index, x.shape[dim]), 1).without([dim])


@lowers("split.Tensor split_with_sizes unsafe_split.Tensor unsafe_split_with_sizes")
def _split(outs: list[Spec], x: Tensor, _: Any, dim: int) -> list[Tensor]:
    counts = [out.shape[dim] for out in outs]
    ranges = zip(accumulate(counts, initial=0), counts, strict=False)
    return [shaping.narrow(x, axis(dim, x.rank), *each) for each in ranges]


@lowers("unbind.int")
def _unbind(outs: list[Spec], x: Tensor, dim: int) -> list[Tensor]:
    return [_select(out, x, dim, index) for index, out in enumerate(outs)]


@lowers("slice_scatter")
def _slice_scatter(
    _: Spec, x: Tensor, part: Tensor, dim: int, start: Size, _end: Size, step: Size
) -> Tensor:
    dim = axis(dim, x.rank)
    return shaping.overwrite(x, part.to(x.dtype), dim, _start(start, x.shape[dim]), step)


@lowers("select_scatter")
def _select_scatter(_: Spec, x: Tensor, part: Tensor, dim: int, index: Size) -> Tensor:
    dim = axis(dim, x.rank)
    part = part.to(x.dtype).unsqueezed(dim)
    return shaping.overwrite(x, part, dim, _from_front(index, x.shape[dim]))


@lowers("cat.default prims::cat")
def _cat(out: Spec, parts: list[Tensor], dim: int) -> Tensor:
    parts = [part.to(out.dtype) for part in parts if 0 not in part.shape]
    return shaping.concatenate(parts, axis(dim, len(out.shape)))


@lowers("repeat")
def _repeat(out: Spec, x: Tensor, counts: list[Size]) -> Tensor:
    x = x.expanded((1,) * (len(counts) - x.rank) + x.shape)
    shape = [size for pair in zip(counts, x.shape, strict=True) for size in pair]
    return shaping.reshape(x.viewed(shape, range(1, len(shape), 2)), out.shape)


def _gathered(out: Spec, x: Tensor, moves: dict[int, Callable[[Scalar], Scalar]]) -> Tensor:
    """`moves` maps an index of the result to that of `x`, for some dimensions."""

    def element(at: list[Scalar]) -> Scalar:
        return x.at([moves[dim](n) if dim in moves else n for dim, n in enumerate(at)])

    return tabulate(out.shape, x.dtype, element, order=x.order)


@lowers("flip prims::rev")
def _flip(out: Spec, x: Tensor, dims: list[int]) -> Tensor:
    def mirror(size: Size) -> Callable[[Scalar], Scalar]:
        return lambda n: as_scalar(size - 1) - n

    flipped = {axis(dim, x.rank) for dim in dims} & {*x.dims}
    return _gathered(out, x, {dim: mirror(x.shape[dim]) for dim in flipped})


@lowers("constant_pad_nd")
def _constant_pad(_: Spec, x: Tensor, amounts: list[Size], value: Any) -> Tensor:
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    return shaping.pad(x, {x.rank - 1 - n: pair for n, pair in enumerate(pairs)}, value)


@lowers("unfold", lambda x, dim, size, step: step)
def _unfold(out: Spec, x: Tensor, dim: int, _size: Size, step: Size) -> Tensor:
    if not x.rank:
        return x.expanded(out.shape)
    static(step)
    nest, dim = Nest(out.shape), axis(dim, x.rank)
    *read, within = nest.loops
    read[dim] = read[dim] * step + within
    return nest.run(
        [shaping.windowed(x, nest, read)], [empty(out.shape, x.dtype)], nest.loops, lambda x, _: [x]
    )[0]


@lowers("diagonal.default")
def _diagonal(out: Spec, x: Tensor, offset: Size, first: int, second: int) -> Tensor:
    starts = {axis(first, x.rank): Max(-offset, 0), axis(second, x.rank): Max(offset, 0)}

    def element(at: list[Scalar]) -> Scalar:
        others = iter(at)
        dims = range(x.rank)
        return x.at([at[-1] + as_scalar(starts[d]) if d in starts else next(others) for d in dims])

    return tabulate(out.shape, x.dtype, element)


@lowers("diagonal_scatter")
def _diagonal_scatter(out: Spec, x: Tensor, part: Tensor, offset: Size, *dims: int) -> Tensor:
    first, second = (axis(dim, x.rank) for dim in dims)

    def element(at: list[Scalar], old: Scalar) -> Scalar:
        others = [n for dim, n in enumerate(at) if dim not in (first, second)]
        is_on = at[second] - at[first] == as_scalar(offset)
        return when(
            is_on, lambda: part.at([*others, at[first].minimum(at[second])]).to(x.dtype), old
        )

    return tabulate(out.shape, x.dtype, element, x)


def _triangle(out: Spec, x: Tensor, keeps: Callable[[Scalar], Scalar]) -> Tensor:
    return tabulate(out.shape, x.dtype, lambda at, x: where(keeps(at[-1] - at[-2]), x, 0), x)


lowers("tril")(lambda out, x, diagonal: _triangle(out, x, lambda n: n <= as_scalar(diagonal)))
lowers("triu")(lambda out, x, diagonal: _triangle(out, x, lambda n: n >= as_scalar(diagonal)))
