"""The ops on arrays in general that PyTorch does not spell."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from linfuse._frontends.torch.decompositions.table import spells
from linfuse._frontends.torch.layouts import whole_order_of
from linfuse._frontends.torch.scalars import Unsupported

aten = torch.ops.aten


def _addresses(shape: Sequence[int], strides: Sequence[int], offset: int | None) -> Tensor:
    places = torch.full((), offset or 0, dtype=torch.int64, device="cpu")
    for size, stride in zip(shape, strides, strict=True):
        places = places[..., None] + torch.arange(size, device="cpu") * stride
    return places.reshape(-1)


@spells("as_strided")
def _as_strided(
    x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Tensor:
    storage = x.permute(whole_order_of(x)).reshape(-1)
    return storage[_addresses(shape, strides, offset)].reshape(shape)


@spells("as_strided_scatter")
def _as_strided_scatter(
    x: Tensor, part: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Tensor:
    order = whole_order_of(x)
    storage = x.permute(order).reshape(-1)
    storage = storage.index_copy(
        0, _addresses(shape, strides, offset), part.reshape(-1).to(x.dtype)
    )
    return storage.view(x.permute(order).shape).permute([order.index(n) for n in range(x.ndim)])


@spells("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    flat = mask.reshape(-1)
    aten._assert_async.msg(
        flat.sum() <= source.numel(), "the source has fewer elements than the mask"
    )
    if source.numel() == 0:
        return x
    places = (flat.cumsum(0) - 1).clamp(0, source.numel() - 1)
    return torch.where(mask, source.reshape(-1)[places].reshape(x.shape), x)


@spells("masked_scatter_backward")
def _masked_scatter_backward(grad: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    flat, count = mask.expand(grad.shape).reshape(-1), math.prod(shape)
    places = torch.where(flat, flat.cumsum(0) - 1, count)
    return grad.new_zeros(count + 1).index_copy(0, places, grad.reshape(-1))[:count].reshape(shape)


@spells("repeat_interleave.Tensor")
def _repeat_interleave(repeats: Tensor, output_size: int | None = None) -> Tensor:
    if output_size is None:
        raise Unsupported("no output_size")
    fits = (repeats >= 0).all() & (repeats.sum() == output_size)
    aten._assert_async.msg(fits, "the repeats are negative, or do not add up to output_size")
    places = torch.arange(output_size, device=repeats.device)
    return torch.searchsorted(repeats.cumsum(0), places, right=True)


@spells("median.dim")
def _median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower one, or else the first NaN."""
    if x.ndim == 0:
        return x, torch.zeros_like(x, dtype=torch.int64)
    numbers = (x == x).sum(dim, keepdim=True)
    place = torch.where(numbers == x.shape[dim], (x.shape[dim] - 1) // 2, numbers)
    values, indices = (each.gather(dim, place) for each in x.sort(dim=dim, stable=True))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@spells("median.default")
def _median_of_all(x: Tensor) -> Tensor:
    if x.numel() == 0:
        raise Unsupported("no elements")
    return _median(x.reshape(-1), 0)[0]


@spells("_cdist_forward")
def _distances(x: Tensor, y: Tensor, p: float, _mode: int | None) -> Tensor:
    if x.shape[-1] == 0:
        raise Unsupported("no coordinates")
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)
