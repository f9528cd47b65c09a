"""The layers of `torch.nn` that PyTorch spells slowly, or not at all."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional

from linfuse._frontends.torch.decompositions.table import spells
from linfuse._frontends.torch.scalars import Unsupported, widened

aten = torch.ops.aten


def dropout(x: Tensor, p: float, is_training: bool | None) -> Any:
    """PyTorch draws the mask as for eager. That does not wait for `x`, so it cuts no segment."""
    if is_training is False or not isinstance(p, float) or not 0 < p < 1 or x.device.type != "cpu":
        return NotImplemented
    order = torch._prims_common.compute_elementwise_output_logical_to_physical_perm(x)[0]
    blank = torch.empty([x.shape[dim] for dim in order], dtype=torch.bool, device=x.device)
    mask = aten.bernoulli.p(blank, 1 - p).permute([order.index(dim) for dim in range(x.ndim)])
    return x * mask * (1 / (1 - p)), mask


@spells("nll_loss_backward nll_loss2d_backward")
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


@spells("embedding_dense_backward")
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


@spells("embedding_renorm.default")
def _embedding_renorm(table: Tensor, indices: Tensor, most: float, order: float) -> Tensor:
    rows = table[indices]
    norms = torch.linalg.vector_norm(rows, order, -1, keepdim=True).to(widened(table.dtype))
    scaled = torch.where(norms > most, rows * (most / (norms + 1e-7)), rows)
    return table.index_put((indices,), scaled.to(table.dtype))


@spells("_embedding_bag _embedding_bag_forward_only")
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


@spells("_weight_int8pack_mm")
def _linear_of_bytes(x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    wide = widened(x.dtype)
    return (x.to(wide) @ weights.to(wide).T) * scales


@spells("_native_batch_norm_legit_no_training")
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


@spells("native_group_norm")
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


def _replication_pad_backward(grad: Tensor, x: Tensor, amounts: Sequence[int]) -> Tensor:
    grad = grad.to(widened(grad.dtype))
    for dim, low in zip(reversed(range(x.ndim)), amounts[::2], strict=False):
        sources = (torch.arange(grad.shape[dim], device=x.device) - low).clamp(0, x.shape[dim] - 1)
        shape = [*grad.shape[:dim], x.shape[dim], *grad.shape[dim + 1 :]]
        grad = grad.new_zeros(shape).index_add(dim, sources, grad)
    return grad


spells(" ".join(f"replication_pad{n}d_backward" for n in (1, 2, 3)))(_replication_pad_backward)


@spells("native_layer_norm_backward")
def _layer_norm_backward(grad: Tensor, x: Tensor, shape: Sequence[int], *others: Any) -> Any:
    if math.prod(shape) == 1:  # The gradient is 0, and eager's is its kernel's rounding error.
        raise Unsupported("a norm of one element")
    return decomposition_table[aten.native_layer_norm_backward.default](grad, x, shape, *others)


@spells("grid_sampler_2d")
def _grid_sampler(x: Tensor, *others: Any) -> Any:
    if x.dtype != widened(x.dtype):  # Eager rounds the coordinates, and so samples other places.
        raise Unsupported(str(x.dtype))
    return decomposition_table[aten.grid_sampler_2d.default](x, *others)


@spells("_native_multi_head_attention")
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    has_shares: bool = True,
    averages: bool = True,
    mask_kind: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` calls in inference. A mask of kind 1 hides a sequence's keys."""
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    scores = (q / math.sqrt(int(q.shape[-1]))) @ k.mT
    if mask is not None:
        is_by_key = mask_kind == 1 and mask.ndim == 2
        scores = scores.masked_fill((mask[:, None, None] if is_by_key else mask) != 0, -math.inf)
    shares = scores.softmax(-1)
    result = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (shares.mean(1) if averages else shares) if has_shares else None


@spells("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls in inference."""
    attention, (has_gelu, is_norm_first, eps) = arguments[:6], arguments[6:9]
    first, second, widen, narrow = (arguments[n : n + 2] for n in range(9, 17, 2))
    mask, mask_kind = (*arguments[17:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(x, x, x, *attention, mask, False, False, mask_kind)[0]

    def feed(x: Tensor) -> Tensor:
        activation = functional.gelu if has_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widen)), *narrow)

    for block, affine in ((attend, first), (feed, second)):
        norm = x.shape[-1:], *affine, eps
        x = (
            x + block(functional.layer_norm(x, *norm))
            if is_norm_first
            else functional.layer_norm(x + block(x), *norm)
        )
    return x


@spells("lstm.input")
def _lstm(
    x: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Only an export has this op. PyTorch's own spelling calls oneDNN."""
    if is_training and dropout:
        raise Unsupported("random numbers")
    x, each = x.transpose(0, 1) if is_batch_first else x, len(weights) // len(state[0])
    last: list[tuple[Tensor, Tensor]] = []

    def sweep(x: Tensor, direction: int) -> Tensor:
        number = len(last)
        (h, c), (of_x, of_h, *rest) = (s[number] for s in state), weights[number * each :][:each]
        biases, projections = (rest[:2], rest[2:]) if has_biases else ([], rest)
        outputs = []
        for gates in sum(biases, x @ of_x.T).unbind()[::direction]:
            admits, keeps, new, shows = (gates + h @ of_h.T).chunk(4, -1)
            c = keeps.sigmoid() * c + admits.sigmoid() * new.tanh()
            h = reduce(functional.linear, projections, shows.sigmoid() * c.tanh())
            outputs.append(h)
        last.append((h, c))
        return torch.stack(outputs[::direction])

    for _ in range(layers):
        x = torch.cat([sweep(x, direction) for direction in (1, -1)[: 1 + is_bidirectional]], -1)
    hs, cs = zip(*last, strict=True)
    return x.transpose(0, 1) if is_batch_first else x, torch.stack(hs), torch.stack(cs)
