"""Unpooling, and resizing with a filter that widens as the image shrinks (`antialias=True`)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from linfuse._frontends.torch.decompositions.table import spells
from linfuse._frontends.torch.scalars import Unsupported, widened


@spells("max_unpool2d max_unpool3d")
def _unpool(x: Tensor, places: Tensor, sizes: Sequence[int], *_: Any) -> Tensor:
    if len(sizes) == 2 and suggest_memory_format(x) == torch.channels_last:
        raise Unsupported("channels last")  # Eager keeps that layout, but the traced op does not.
    planes = x.shape[: -len(sizes)]
    x, places = (each.flatten(len(planes)) for each in (x, places))
    return x.new_zeros(*planes, math.prod(sizes)).scatter(-1, places, x).unflatten(-1, sizes)


@dataclass(frozen=True)
class _Filter:
    radius: int
    shape: Callable[[Tensor], Tensor]  # Of a distance within the radius.

    def forward(self, x: Tensor, sizes: Sequence[int], aligns: bool, *factors: Any) -> Tensor:
        x = _widened(x)
        for outputs, factor in _width_first(sizes, factors):
            if taps := self._taps(x.shape[-1], outputs, aligns, factor, x.dtype):
                places, weights = taps
                x = torch.where(weights == 0, 0, x[..., places] * weights).sum(-2)
            x = x.mT
        return x

    def backward(
        self, grad: Tensor, _: Any, shape: Sequence[int], aligns: bool, *factors: Any
    ) -> Tensor:
        grad = _widened(grad)
        for inputs, factor in _width_first(shape[-2:], factors):
            if taps := self._taps(inputs, grad.shape[-1], aligns, factor, grad.dtype):
                places, weights = taps
                shares = torch.where(weights == 0, 0, grad.unsqueeze(-2) * weights).flatten(-2)
                blank = grad.new_zeros(*grad.shape[:-1], inputs)
                grad = blank.index_add(-1, places.flatten(), shares)
            grad = grad.mT
        return grad

    def _taps(
        self, inputs: int, outputs: int, aligns: bool, factor: float | None, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor] | None:
        """For each tap of each output, the input and its weight. None if nothing changes."""
        if inputs == outputs:
            if not aligns and factor not in (None, 1):  # Eager's two passes disagree on this.
                raise Unsupported("a scale factor that keeps the size")
            return None
        steps: float
        if aligns:
            span, steps = (inputs - 1, outputs - 1) if outputs > 1 else (0, 1)
        else:
            span, steps = (1, factor) if factor else (inputs, outputs)
        count = 2 * self.radius * span // steps if span > steps else 2 * self.radius
        scale = (torch.full((), span, dtype=torch.float64, device="cpu") / steps).to(dtype)
        stretch = scale.clamp_min(1)
        centres = (torch.arange(outputs, dtype=dtype, device="cpu") + 0.5) * scale
        firsts = (centres - self.radius * stretch + 0.5).long().clamp_min(0)
        places = firsts + torch.arange(torch.sym_int(count) + 1, device="cpu")[:, None]
        distances = ((places - centres + 0.5) / stretch).abs()
        weights = torch.where(
            (distances < self.radius) & (places < inputs), self.shape(distances), 0
        )
        return places.clamp_max(inputs - 1), weights / weights.sum(0)


def _width_first(sizes: Sequence[int], factors: Sequence[Any]) -> list[tuple[int, Any]]:
    return list(zip(sizes, (*factors, None, None), strict=False))[::-1]


def _widened(x: Tensor) -> Tensor:
    if not x.is_floating_point():  # Eager has weights in fixed point for those.
        raise Unsupported(str(x.dtype))
    return x.to(widened(x.dtype))


def _cubic(d: Tensor) -> Tensor:
    return torch.where(d < 1, (1.5 * d - 2.5) * d * d + 1, -0.5 * (d - 1) * (d - 2) ** 2)


_FILTERS = {
    "bilinear": _Filter(1, lambda d: 1 - d),
    "bicubic": _Filter(2, _cubic),
    "lanczos": _Filter(3, lambda d: d.sinc() * (d / 3).sinc()),
}
for _name, _filter in _FILTERS.items():
    spells(f"_upsample_{_name}2d_aa.default")(_filter.forward)
    spells(f"_upsample_{_name}2d_aa_backward.default")(_filter.backward)
