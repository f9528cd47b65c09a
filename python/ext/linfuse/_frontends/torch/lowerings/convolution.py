"""Convolutions of any rank, their transposes and their gradients. Results have channels last."""

import operator
from collections.abc import Sequence
from typing import Any

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.lowerings.matmul import multiply_add
from linfuse._frontends.torch.lowerings.reductions import total
from linfuse._frontends.torch.lowerings.table import lowers
from linfuse._frontends.torch.lowerings.windows import (
    Phases,
    Transposed,
    Window,
    padded,
    windows_of,
)
from linfuse._frontends.torch.scalars import Scalar, widened
from linfuse._frontends.torch.sizes import Size, floor_div, static
from linfuse._frontends.torch.tensors import Nest, Spec, Tensor, full, pointwise, tabulate


def _split(x: Tensor, dim: int, groups: int) -> Tensor:
    """Widened, with the channels at `dim` as groups and the channels of each."""
    shape = (*x.shape[:dim], groups, floor_div(x.shape[dim], groups), *x.shape[dim + 1 :])
    return shaping.reshape(x.to(widened(x.dtype)), shape)


def _channels_last(rank: int) -> list[int]:
    """The order of (batch, groups, channels, positions...)."""
    return [0, *range(3, rank), 1, 2]


class _Loops:
    """Those of `y[n, g, m, o] += x[n, g, c, o * stride + k * dilation] * w[g, m, c, k]`."""

    def __init__(self, x: Tensor, channels: Size, windows: Sequence[Window], order: str) -> None:
        batch, groups, depth = x.shape[:3]
        sizes = {"n": [batch], "g": [groups], "m": [channels], "c": [depth]}
        sizes |= {"o": [w.outputs for w in windows], "k": [w.taps for w in windows]}
        self.nest = Nest([size for letter in order for size in sizes[letter]])
        loops = iter(self.nest.loops)
        at = {letter: [next(loops) for _ in sizes[letter]] for letter in order}
        self.x = [*at["n"], *at["g"], *at["c"], *map(Window.subscript, windows, at["o"], at["k"])]
        self.y, self.w = ([n for letter in each for n in at[letter]] for each in ("ngmo", "gmck"))
        self.y_shape, self.w_shape = (
            [n for c in each for n in sizes[c]] for each in ("ngmo", "gmck")
        )


def _forward(x: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
    loops = _Loops(x, weights.shape[1], windows, "nogmkc")
    init = full(loops.y_shape, 0, x.dtype).stored(_channels_last(x.rank))
    reads = [shaping.windowed(padded(x, windows), loops.nest, loops.x), (weights, loops.w)]
    return loops.nest.run(reads, [init], loops.y, multiply_add)[0]


def _weight_gradient(x: Tensor, grad: Tensor, windows: Sequence[Window]) -> Tensor:
    loops = _Loops(x, grad.shape[2], windows, "kgcmno")
    init = full(loops.w_shape, 0, x.dtype).stored([*range(3, x.rank), 0, 2, 1])
    reads = [shaping.windowed(padded(x, windows), loops.nest, loops.x), (grad, loops.y)]
    return loops.nest.run(reads, [init], loops.w, multiply_add)[0]


def _input_gradient(grad: Tensor, weights: Tensor, windows: Sequence[Window]) -> Tensor:
    transposed, count = Transposed(windows), len(windows)
    (batch, groups, channels), depth = grad.shape[:3], weights.shape[2]
    source, order = transposed.padded(grad), _channels_last(3 + 2 * count)

    def part(phases: list[Phases]) -> Tensor:
        positions, taps = transposed.sizes(phases), [len(p.taps) for p in phases]
        shape = [batch, groups, depth, *positions]
        init = full(shape, 0, grad.dtype)
        if 0 in taps:
            return init
        nest = Nest([batch, *positions, groups, depth, *taps, channels])
        n, *places, g, c = nest.loops[: 2 * count + 3]
        *ts, m = nest.loops[2 * count + 3 :]
        reads = [
            shaping.windowed(
                source, nest, [n, g, m, *transposed.subscripts(phases, places[::2], ts)]
            ),
            (_taps_of(weights, phases), [*places[1::2], *ts, g, m, c]),
        ]
        return nest.run(reads, [init.stored(order)], [n, g, c, *places], multiply_add)[0]

    return transposed.assemble(part, order)


def _taps_of(weights: Tensor, phases: list[Phases]) -> Tensor:
    """The weights that these phases use, as (remainders..., taps..., groups, outputs, inputs)."""
    count = len(phases)

    def tap(p: Phases, r: Scalar, t: Scalar) -> Scalar:
        return t * (p.taps[1] - p.taps[0] if len(p.taps) > 1 else 0) + r + p.taps[0]

    def element(at: list[Scalar]) -> Scalar:
        return weights.at([*at[-3:], *map(tap, phases, at[:count], at[count:])])

    shape = [*(p.count for p in phases), *(len(p.taps) for p in phases), *weights.shape[:3]]
    return tabulate(shape, weights.dtype, element)


def _windows(x: Any, y: Any, weights: Tensor, *options: Any) -> list[Window]:
    return windows_of(x.shape[2:], y.shape[2:], weights.shape[2:], *options)


@lowers("convolution", lambda x, weights, bias, *options: (*weights.shape[2:], options))
def _convolution(
    out: Spec,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    is_transposed: bool,
    _output_padding: Any,
    groups: int,
) -> Tensor:
    static(groups)
    ends = (out, x) if is_transposed else (x, out)
    windows = _windows(*ends, weights, stride, padding, dilation)
    convolve = _input_gradient if is_transposed else _forward
    result = shaping.reshape(
        convolve(_split(x, 1, groups), _split(weights, 0, groups), windows), out.shape
    )
    if bias is None:
        return result
    return pointwise(operator.add, result, bias.viewed(out.shape, [1]), dtype=out.dtype)


@lowers("convolution_backward", lambda g, x, weights, bias, *options: (*weights.shape[2:], options))
def _convolution_backward(
    outs: list[Spec | None],
    grad: Tensor,
    x: Tensor,
    weights: Tensor,
    _bias_sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    is_transposed: bool,
    _output_padding: Any,
    groups: int,
    wanted: list[bool],
) -> list[Tensor | None]:
    static(groups)
    ends = (grad, x) if is_transposed else (x, grad)
    windows = _windows(*ends, weights, stride, padding, dilation)
    near, far = (_split(end, 1, groups) for end in ends)
    back, source = (_forward, near) if is_transposed else (_input_gradient, far)
    gradients = (
        lambda: back(source, _split(weights, 0, groups), windows),
        lambda: _weight_gradient(near, far, windows),
        lambda: total(lambda x: x, [grad], [0, *range(2, grad.rank)], grad.dtype),
    )
    return [
        shaping.reshape(gradient(), out.shape) if is_wanted and out else None
        for gradient, out, is_wanted in zip(gradients, outs, wanted, strict=True)
    ]
