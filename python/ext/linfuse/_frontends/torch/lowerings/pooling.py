"""Pooling over the last dimensions, plain and adaptive, and its gradients."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.lowerings.indexing import scattered
from linfuse._frontends.torch.lowerings.table import Rule, lowers
from linfuse._frontends.torch.lowerings.windows import (
    Phases,
    Transposed,
    Window,
    padded,
    windows_of,
)
from linfuse._frontends.torch.scalars import Scalar, limits, where, widened
from linfuse._frontends.torch.sizes import Size, as_scalar, ceil_div, floor_div, product
from linfuse._frontends.torch.tensors import Nest, Spec, Tensor, full, pointwise, tabulate


def _windows(
    count: int, x: Any, y: Any, taps: Any, stride: Any, padding: Any, dilation: Any = 1
) -> list[Window]:
    return windows_of(x.shape[-count:], y.shape[-count:], taps, stride or taps, padding, dilation)


def _flat(positions: Sequence[Scalar], sizes: Sequence[Size]) -> Scalar:
    """The number of an element within its plane."""
    pairs = zip(positions[1:], sizes[1:], strict=True)
    return reduce(lambda flat, pair: flat * as_scalar(pair[1]) + pair[0], pairs, positions[0])


def _pooled(
    x: Tensor, windows: list[Window], inits: list[Tensor], step: Callable[..., list[Scalar]]
) -> list[Tensor]:
    """`step(positions, element, *totals)`, where `positions()` are those before padding."""
    rank, first = x.rank, x.rank - len(windows)
    nest = Nest(
        [*inits[0].shape, *(w.taps for w in windows)], [*x.order, *range(rank, rank + len(windows))]
    )
    outputs, taps = nest.loops[:rank], nest.loops[rank:]
    read = [*outputs[:first], *map(Window.subscript, windows, outputs[first:], taps)]

    def positions() -> list[Scalar]:
        return [
            nest.index(first + n) * w.stride + nest.index(rank + n) * w.dilation - w.padding
            for n, w in enumerate(windows)
        ]

    return nest.run(
        [shaping.windowed(x, nest, read)],
        [i.stored(x.order) for i in inits],
        outputs,
        partial(step, positions),
    )


def _spread(
    windows: list[Window], sources: list[tuple[Tensor, Any]], term: Callable[..., Scalar]
) -> Tensor:
    """For each input, the sum of `term(positions, *elements)` over the windows that read it."""
    transposed, count, like = Transposed(windows), len(windows), sources[0][0]
    first = like.rank - count
    arrays = [transposed.padded(*source) for source in sources]
    split = [[dim] if dim < first else [2 * dim - first, 2 * dim - first + 1] for dim in like.order]
    order = [dim for dims in split for dim in dims]

    def part(phases: list[Phases]) -> Tensor:
        shape, taps = (
            [*like.shape[:first], *transposed.sizes(phases)],
            [len(p.taps) for p in phases],
        )
        init, rank = full(shape, 0, widened(like.dtype)), len(shape)
        if 0 in taps:
            return init
        nest = Nest([*shape, *taps], [*order, *range(rank, rank + count)])
        loops = nest.loops
        read = [*loops[:first], *transposed.subscripts(phases, loops[first:rank:2], loops[rank:])]

        def positions() -> list[Scalar]:
            return [
                nest.index(n) * w.stride + nest.index(n + 1) + p.first
                for n, w, p in zip(range(first, rank, 2), windows, phases, strict=True)
            ]

        def add(*elements: Scalar) -> list[Scalar]:
            return [elements[-1] + term(positions, *elements[:-1])]

        return nest.run(
            [shaping.windowed(a, nest, read) for a in arrays],
            [init.stored(order)],
            loops[:rank],
            add,
        )[0]

    return transposed.assemble(part, order)


def _max_pool(count: int, outs: list[Spec], x: Tensor, *options: Any) -> list[Tensor]:
    *geometry, ceil_mode = options
    windows = _windows(count, x, outs[0], *geometry)
    least, wide, sizes = limits(x.dtype)[0], widened(x.dtype), x.shape[-count:]
    source = padded(x, windows, least, ceil_mode)

    def first_within(at: list[Scalar]) -> Scalar:
        starts = [n * w.stride - w.padding for n, w in zip(at[-count:], windows, strict=True)]
        skips = [
            ((-s).maximum(0) + (w.dilation - 1)) / w.dilation * w.dilation
            for s, w in zip(starts, windows, strict=True)
        ]
        return _flat(list(map(operator.add, starts, skips)), sizes)

    def search(
        positions: Callable[[], list[Scalar]], x: Scalar, best: Scalar, place: Scalar
    ) -> list[Scalar]:
        key = x.to(wide)
        return [
            best.maximum(key),
            where((key > best) | key.is_nan, _flat(positions(), sizes), place),
        ]

    places = tabulate(outs[0].shape, torch.int64, first_within, order=x.order)
    return _pooled(source, windows, [full(outs[0].shape, least, wide), places], search)


def _max_pool_backward(count: int, out: Spec, grad: Tensor, _: Tensor, *options: Any) -> Tensor:
    *geometry, _ceil_mode, places = options

    def share(positions: Callable[[], list[Scalar]], grad: Scalar, place: Scalar) -> Scalar:
        return where(place == _flat(positions(), out.shape[-count:]), grad, 0)

    return _spread(_windows(count, out, grad, *geometry), [(grad, 0), (places, -1)], share)


def _divided(
    x: Tensor, windows: list[Window], ceil_mode: bool, counts_padding: bool, divisor: int | None
) -> Tensor:
    """Each output over the number of elements that its window counts."""
    wide = widened(x.dtype)
    if divisor or not (ceil_mode or (not counts_padding and any(w.padding for w in windows))):
        return pointwise(
            lambda x: x.to(wide) / (divisor or product([w.taps for w in windows])), x, dtype=wide
        )

    def length(n: Scalar, w: Window) -> Scalar:
        start, margin = n * w.stride - w.padding, w.padding * counts_padding
        return (start + w.taps).minimum(as_scalar(w.inputs + margin)) - start.maximum(-margin)

    counts = tabulate(
        x.shape[-len(windows) :], wide, lambda at: reduce(operator.mul, map(length, at, windows))
    )
    return pointwise(lambda x, count: x.to(wide) / count, x, counts, dtype=wide)


def _avg_pool(
    count: int,
    out: Spec,
    x: Tensor,
    taps: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    *options: Any,
) -> Tensor:
    windows, init = (
        _windows(count, x, out, taps, stride, padding),
        full(out.shape, 0, widened(x.dtype)),
    )
    (sums,) = _pooled(
        padded(x, windows, 0, ceil_mode), windows, [init], lambda _, x, so_far: [so_far + x]
    )
    return _divided(sums, windows, ceil_mode, *options)


def _avg_pool_backward(
    count: int,
    out: Spec,
    grad: Tensor,
    _: Tensor,
    taps: Any,
    stride: Any,
    padding: Any,
    *options: Any,
) -> Tensor:
    windows = _windows(count, out, grad, taps, stride, padding)
    return _spread(windows, [(_divided(grad, windows, *options), 0)], lambda _, share: share)


def _bin(n: Scalar, inputs: Size, outputs: Size) -> tuple[Scalar, Scalar]:
    """The range of inputs that an adaptive output covers. Swapped, it gives an input's outputs."""
    size, count = as_scalar(inputs), as_scalar(outputs)
    return n * size / count, ((n + 1) * size + count - 1) / count


def _over_bins(
    x: Tensor, sizes: Sequence[Size], inits: list[Tensor], step: Callable[..., list[Scalar]]
) -> list[Tensor]:
    """`step(is_within, positions, element, *totals)` for the longest bin there can be."""
    rank, first = x.rank, x.rank - len(sizes)
    pairs = list(zip(x.shape[first:], sizes, strict=True))
    longest = [
        floor_div(a, b) if floor_div(a, b) * b == a else ceil_div(a, b) + 1 for a, b in pairs
    ]
    nest = Nest([*inits[0].shape, *longest], [*x.order, *range(rank, rank + len(sizes))])

    def body(*totals: Scalar) -> list[Scalar]:
        at, tests = [nest.index(dim) for dim in range(rank)], []
        for n, pair in enumerate(pairs):
            start, end = _bin(at[first + n], *pair)
            at[first + n] = (start + nest.index(rank + n)).minimum(end - 1)
            tests.append(start + nest.index(rank + n) < end)
        return step(reduce(operator.and_, tests), at[first:], x.at(at), *totals)

    return nest.run([], [init.stored(x.order) for init in inits], nest.loops[:rank], body)


def _bin_sums(x: Tensor, shape: Sequence[Size], count: int) -> Tensor:
    init = full(shape, 0, widened(x.dtype))
    return _over_bins(
        x, shape[-count:], [init], lambda is_within, _, x, total: [total + where(is_within, x, 0)]
    )[0]


def _per_input(x: Tensor, inputs: Sequence[Size]) -> Tensor:
    """Each adaptive output over the size of its bin."""
    outputs, wide = x.shape[-len(inputs) :], widened(x.dtype)

    def size(at: list[Scalar]) -> Scalar:
        return reduce(operator.mul, (end - start for start, end in map(_bin, at, inputs, outputs)))

    return pointwise(
        lambda x, size: x.to(wide) / size, x, tabulate(outputs, wide, size), dtype=wide
    )


def _even_taps(inputs: Sequence[Size], outputs: Sequence[Size]) -> list[int] | None:
    pairs = list(zip(inputs, outputs, strict=True))
    is_even = all(isinstance(a, int) and isinstance(b, int) and a % b == 0 for a, b in pairs)
    return [a // b for a, b in pairs] if is_even else None


def _adaptive_avg_pool(count: int, out: Spec, x: Tensor, _: Any) -> Tensor:
    if taps := _even_taps(x.shape[-count:], out.shape[-count:]):
        return _avg_pool(count, out, x, taps, taps, 0, False, True, None)
    return _per_input(_bin_sums(x, out.shape, count), x.shape[-count:])


def _adaptive_avg_pool_backward(count: int, out: Spec, grad: Tensor, x: Tensor) -> Tensor:
    if taps := _even_taps(out.shape[-count:], grad.shape[-count:]):
        return _avg_pool_backward(count, out, grad, x, taps, taps, 0, False, True, None)
    return _bin_sums(_per_input(grad, out.shape[-count:]), out.shape, count)


def _adaptive_max_pool(count: int, outs: list[Spec], x: Tensor, _: Any) -> list[Tensor]:
    shape, wide = outs[0].shape, widened(x.dtype)

    def search(
        _: Scalar, positions: list[Scalar], element: Scalar, best: Scalar, place: Scalar
    ) -> list[Scalar]:
        key, here = element.to(wide), _flat(positions, x.shape[-count:])
        return [best.maximum(key), where((key > best) | key.is_nan | (place < 0), here, place)]

    inits = [full(shape, limits(x.dtype)[0], wide), full(shape, -1, torch.int64)]
    return _over_bins(x, shape[-count:], inits, search)


def _adaptive_max_pool_backward(
    count: int, out: Spec, grad: Tensor, _: Tensor, places: Tensor
) -> Tensor:
    planes = [product(out.shape[:-count]), product(out.shape[-count:])]
    flat = [planes[0], product(grad.shape[-count:])]
    index, source = (shaping.reshape(each, flat) for each in (places, grad))
    return shaping.reshape(
        scattered(full(planes, 0, widened(grad.dtype)), 1, index, source, operator.add), out.shape
    )


def _register(name: str, rule: Rule) -> None:
    fixed = None if "adaptive" in name else lambda *arguments: arguments
    for count in (2, 3):
        lowers(name.format(count), fixed)(partial(rule, count))


_register("max_pool{}d_with_indices", _max_pool)
_register("max_pool{}d_with_indices_backward", _max_pool_backward)
_register("avg_pool{}d", _avg_pool)
_register("avg_pool{}d_backward", _avg_pool_backward)
_register("_adaptive_avg_pool{}d", _adaptive_avg_pool)
_register("_adaptive_avg_pool{}d_backward", _adaptive_avg_pool_backward)
_register("adaptive_max_pool{}d", _adaptive_max_pool)
_register("adaptive_max_pool{}d_backward", _adaptive_max_pool_backward)
