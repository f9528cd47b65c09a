"""Which ops are spelled in others, and how. Most spellings are PyTorch's own."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch._ops import OpOverload

from linfuse._frontends.torch.layouts import whole_order_of
from linfuse._frontends.torch.lowerings.table import overloads
from linfuse._frontends.torch.scalars import Unsupported, widened

aten = torch.ops.aten

_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d batch_norm_backward dist elu grid_sampler_2d linalg_vector_norm
    narrow_copy native_batch_norm native_layer_norm permute_copy tril_indices
    triu_indices unbind_copy upsample_bicubic2d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d view_copy
"""
# These miss eager's results on large, small or infinite numbers, or its errors.
_INEXACT = "special_log_ndtr max_unpool2d max_unpool3d"

DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {
    **_core_aten_decompositions_post_autograd(),
    **{op: decomposition_table[op] for op in overloads(_BEYOND_CORE) if op in decomposition_table},
}
for _op in overloads(_INEXACT):
    DECOMPOSITIONS.pop(_op, None)


def _spells(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        DECOMPOSITIONS.update(dict.fromkeys(overloads(names), function))
        return function

    return register


def decomposition_of(op: OpOverload) -> Callable[..., Any] | None:
    if op in DECOMPOSITIONS:
        return DECOMPOSITIONS[op]
    if (name := op._opname.removeprefix("_foreach_")) != op._opname:
        single = {"norm": torch.linalg.vector_norm}.get(name, getattr(aten, name, None))
        return single and partial(_for_each, single)
    return op.decompose if op._can_decompose() else None


def _for_each(op: Callable[..., Any], first: Any, *arguments: Any, **options: Any) -> list[Tensor]:
    columns = [first, *arguments]
    if op in (aten.addcmul, aten.addcdiv) and len(columns) == 4:
        if isinstance(columns[3], Tensor):
            raise Unsupported("a tensor of scalars")
        op = partial(lambda op, x, y, z, value: op(x, y, z, value=value), op)
    count = next(len(column) for column in columns if isinstance(column, list | tuple))
    rows = ([c[n] if isinstance(c, list | tuple) else c for c in columns] for n in range(count))
    return [op(*row, **options) for row in rows]


def dropout(x: Tensor, p: float, is_training: bool | None) -> Any:
    """PyTorch draws the mask as for eager. That does not wait for `x`, so it cuts no segment."""
    if is_training is False or not isinstance(p, float) or not 0 < p < 1 or x.device.type != "cpu":
        return NotImplemented
    order = torch._prims_common.compute_elementwise_output_logical_to_physical_perm(x)[0]
    blank = torch.empty([x.shape[dim] for dim in order], dtype=torch.bool, device=x.device)
    mask = aten.bernoulli.p(blank, 1 - p).permute([order.index(dim) for dim in range(x.ndim)])
    return x * mask * (1 / (1 - p)), mask


@_spells("nll_loss_backward nll_loss2d_backward")
def _nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    """A comparison in place of a scatter, so that it fuses with the softmax's gradient."""
    dim, counts = min(x.ndim - 1, 1), target != ignored
    grad = -(grad / total if reduction == 1 else grad)
    if weight is not None:
        grad = grad * weight[torch.where(counts, target, 0).reshape(-1)].reshape(target.shape)
    classes = torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - dim - 1))
    if x.ndim > 1:
        grad, target, counts = (t.expand(target.shape).unsqueeze(1) for t in (grad, target, counts))
    return torch.where(classes == torch.where(counts, target, -1), grad, 0)


@_spells("embedding_dense_backward")
def _embedding_backward(
    grad: Tensor, indices: Tensor, rows: int, padding: int, scales: bool
) -> Tensor:
    indices = indices.reshape(-1)
    grad = grad.to(widened(grad.dtype)).reshape(indices.shape[0], grad.shape[-1])
    if scales:
        counts = grad.new_zeros(rows).index_add(0, indices, grad.new_ones(indices.shape))
        grad = grad / counts[indices, None]
    if padding >= 0:
        grad = grad.masked_fill((indices == padding)[:, None], 0)
    return grad.new_zeros(rows, grad.shape[1]).index_add(0, indices, grad)


@_spells("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scales: bool = False,
    mode: int = 0,
    _is_sparse: bool = False,
    weights: Tensor | None = None,
    has_last: bool = False,
    padding: int = -1,
) -> tuple[Tensor | None, ...]:
    """The modes are sum, mean and maximum. Only PyTorch's backward reads the other results."""
    count, wide = offsets.shape[0] - has_last, widened(table.dtype)
    if count == 0:
        raise Unsupported("no bags")
    ordered = (
        (offsets[0] == 0) & (offsets[1:] >= offsets[:-1]).all() & (offsets[-1] <= len(indices))
    )
    aten._assert_async.msg(ordered, "the offsets do not rise from 0 within the indices")
    places = torch.arange(indices.shape[0], dtype=offsets.dtype, device=table.device)
    bags = torch.searchsorted(offsets, places, right=True) - 1
    bags = torch.where(indices == padding, count, bags)  # One more bag takes what does not count.
    rows = aten.embedding(table, indices).to(wide)
    rows = rows if weights is None else rows * weights[:, None]
    result = rows.new_zeros(count + 1, table.shape[1])
    if mode == 2:
        result = result.scatter_reduce(
            0, bags[:, None].expand_as(rows), rows, "amax", include_self=False
        )
    else:
        result = result.index_add(0, bags, rows)
    if mode == 1:
        sizes = rows.new_zeros(count + 1).index_add(0, bags, rows.new_ones(bags.shape))
        result = result / sizes.clamp_min(1)[:, None]
    return result[:count], None, None, None


@_spells("_native_batch_norm_legit_no_training")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    _momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """One product and one sum for each element."""
    scale = (variance.to(widened(x.dtype)) + eps).rsqrt()
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    shape = -1, *[1] * (x.ndim - 2)
    return torch.addcmul(shift.view(shape), x, scale.view(shape)), x.new_zeros(0), x.new_zeros(0)


@_spells("native_group_norm")
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    size: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    split = x.to(widened(x.dtype)).reshape(batch, groups, channels // groups, size)
    variance, mean = torch.var_mean(split, (2, 3), correction=0, keepdim=True)
    rstd = (variance + eps).rsqrt()
    result = (split - mean) * (rstd if weight is None else rstd * weight.reshape(groups, -1, 1))
    result = result if bias is None else result + bias.reshape(groups, -1, 1)
    return result.reshape(x.shape), mean.reshape(batch, groups), rstd.reshape(batch, groups)


def _addresses(shape: Sequence[int], strides: Sequence[int], offset: int | None) -> Tensor:
    places = torch.full((), offset or 0, dtype=torch.int64, device="cpu")
    for size, stride in zip(shape, strides, strict=True):
        places = places[..., None] + torch.arange(size, device="cpu") * stride
    return places.reshape(-1)


@_spells("as_strided")
def _as_strided(
    x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Tensor:
    storage = x.permute(whole_order_of(x)).reshape(-1)
    return storage[_addresses(shape, strides, offset)].reshape(shape)


@_spells("as_strided_scatter")
def _as_strided_scatter(
    x: Tensor, part: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Tensor:
    order = whole_order_of(x)
    storage = x.permute(order).reshape(-1)
    storage = storage.index_copy(
        0, _addresses(shape, strides, offset), part.reshape(-1).to(x.dtype)
    )
    return storage.view(x.permute(order).shape).permute([order.index(n) for n in range(x.ndim)])


@_spells("masked_scatter")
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


@_spells("masked_scatter_backward")
def _masked_scatter_backward(grad: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    flat, count = mask.expand(grad.shape).reshape(-1), math.prod(shape)
    places = torch.where(flat, flat.cumsum(0) - 1, count)
    return grad.new_zeros(count + 1).index_copy(0, places, grad.reshape(-1))[:count].reshape(shape)


@_spells("repeat_interleave.Tensor")
def _repeat_interleave(repeats: Tensor, output_size: int | None = None) -> Tensor:
    if output_size is None:
        raise Unsupported("no output_size")
    fits = (repeats >= 0).all() & (repeats.sum() == output_size)
    aten._assert_async.msg(fits, "the repeats are negative, or do not add up to output_size")
    places = torch.arange(output_size, device=repeats.device)
    return torch.searchsorted(repeats.cumsum(0), places, right=True)


@_spells("median.dim")
def _median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower one, or else the first NaN."""
    if x.ndim == 0:
        return x, torch.zeros_like(x, dtype=torch.int64)
    numbers = (x == x).sum(dim, keepdim=True)
    place = torch.where(numbers == x.shape[dim], (x.shape[dim] - 1) // 2, numbers)
    values, indices = (each.gather(dim, place) for each in x.sort(dim=dim, stable=True))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@_spells("median.default")
def _median_of_all(x: Tensor) -> Tensor:
    if x.numel() == 0:
        raise Unsupported("no elements")
    return _median(x.reshape(-1), 0)[0]


@_spells("_cdist_forward")
def _distances(x: Tensor, y: Tensor, p: float, _mode: int | None) -> Tensor:
    if x.shape[-1] == 0:
        raise Unsupported("no coordinates")
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def _replication_pad_backward(grad: Tensor, x: Tensor, amounts: Sequence[int]) -> Tensor:
    grad = grad.to(widened(grad.dtype))
    for dim, low in zip(reversed(range(x.ndim)), amounts[::2], strict=False):
        sources = (torch.arange(grad.shape[dim], device=x.device) - low).clamp(0, x.shape[dim] - 1)
        shape = [*grad.shape[:dim], x.shape[dim], *grad.shape[dim + 1 :]]
        grad = grad.new_zeros(shape).index_add(dim, sources, grad)
    return grad


_spells(" ".join(f"replication_pad{n}d_backward" for n in (1, 2, 3)))(_replication_pad_backward)
