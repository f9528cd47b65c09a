"""Scaled dot-product attention and its gradients, in memory that grows with the length alone.

The letters are for the batch, the keys' heads, the group of queries' heads that shares one, the
length of the queries, that of the keys (`s`), and the elements of a head.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._sympy.functions import Min

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.lowerings.matmul import contract
from linfuse._frontends.torch.lowerings.pointwise import exp, log
from linfuse._frontends.torch.lowerings.reductions import exponentials, reciprocal_or_zero, total
from linfuse._frontends.torch.lowerings.table import lowers
from linfuse._frontends.torch.scalars import Scalar, where, widened
from linfuse._frontends.torch.sizes import Size, as_scalar, floor_div, plain
from linfuse._frontends.torch.tensors import Spec, Tensor, full, in_blocks, pointwise, tabulate

# The backward pass holds the scores of about so many queries. Fewer would make its GEMMs slow.
_QUERY_BLOCK = 128


def _grouped(x: Tensor, keys: Tensor) -> Tensor:
    """Split the heads of `x` into those of the keys, and the group that shares each."""
    batch, heads, *rest = x.shape
    shared = keys.shape[1]
    return shaping.reshape(x, [batch, shared, floor_div(heads, shared), *rest])


@dataclass(frozen=True)
class _Scores:
    query: Tensor
    key: Tensor
    masks: list[Tensor]  # One or none.
    scale: Scalar
    is_causal: bool

    @classmethod
    def of(
        cls, query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: Any
    ) -> "_Scores":
        shape, depth = (*query.shape[:3], key.shape[2]), query.shape[-1]
        masks = [] if mask is None else [_grouped(mask.expanded(shape), key)]
        if scale is None and isinstance(depth, int):
            scale = 1 / math.sqrt(depth)
        elif scale is None:
            scale = as_scalar(depth, torch.float64).apply("math.rsqrt")
        return cls(
            _grouped(query, key), key, masks, as_scalar(scale, widened(key.dtype)), is_causal
        )

    def block(self, first: Size, count: Size, keys: Size) -> Tensor:
        """Those of `count` queries from `first` on, for the first `keys` keys."""
        query, *masks = (shaping.narrow(x, 3, first, count) for x in (self.query, *self.masks))
        products = contract("bhgle,bhse->bhgls", query, shaping.narrow(self.key, 2, 0, keys))

        def score(at: Sequence[Scalar], product: Scalar, *mask: Scalar) -> Scalar:
            result = sum(mask, product * self.scale)
            if not self.is_causal:
                return result
            return where(
                at[-1] <= (at[-2] + as_scalar(first) if first else at[-2]), result, -math.inf
            )

        masks = [shaping.narrow(mask, 4, 0, keys) for mask in masks]
        return tabulate(products.shape, products.dtype, score, products, *masks)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    outs: list[Spec],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: Any,
) -> list[Tensor]:
    """The compiler finds this pattern, and never stores the scores."""
    scores = _Scores.of(query, key, is_causal, attn_mask, scale)
    peak, powers, sums = exponentials(scores.block(0, query.shape[2], key.shape[2]), [4], True)
    mixed = contract("bhgls,bhse->bhgle", powers, value)
    result = pointwise(operator.mul, mixed, reciprocal_or_zero(sums), dtype=outs[0].dtype)
    log_sums = pointwise(lambda peak, s: where(s == 0, 0, peak + log(s)), peak, sums)
    return [shaping.reshape(*pair) for pair in ((result, outs[0].shape), (log_sums, outs[1].shape))]


@lowers(
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    lambda _, query, key, value, *__: [x.shape[1::2] for x in (query, key, value)],  # The heads.
)
def _attention_backward(
    outs: list[Spec],
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    log_sums: Tensor,
    _dropout: float,
    is_causal: bool,
    attn_mask: Tensor | None,
    scale: Any,
) -> list[Tensor]:
    scores, wide = _Scores.of(query, key, is_causal, attn_mask, scale), widened(key.dtype)
    grad, result, log_sums = (_grouped(x, key) for x in (grad, result, log_sums.unsqueezed(3)))
    means = total(lambda grad, result: grad.to(wide) * result, [grad, result], [4], wide)

    def step(first: Size, count: Size, of_query: Tensor, *of_keys: Tensor) -> list[Tensor]:
        keys = plain(Min(first + count, key.shape[2])) if is_causal else key.shape[2]
        q, g, log_sum, mean = (
            shaping.narrow(x, 3, first, count) for x in (scores.query, grad, log_sums, means)
        )
        k, v, of_k, of_v = (shaping.narrow(x, 2, 0, keys) for x in (key, value, *of_keys))
        shares = pointwise(lambda s, log: exp(s - log), scores.block(first, count, keys), log_sum)
        slopes = pointwise(
            lambda share, slope, mean: share * (slope - mean) * scores.scale,
            *(shares, contract("bhgle,bhse->bhgls", g, v), mean),
        )
        return [
            shaping.overwrite(of_query, contract("bhgls,bhse->bhgle", slopes, k), 3, first),
            shaping.overwrite(of_keys[0], contract("bhgls,bhgle->bhse", slopes, q, of_k), 2, 0),
            shaping.overwrite(of_keys[1], contract("bhgls,bhgle->bhse", shares, g, of_v), 2, 0),
        ]

    zeros = [full(x.shape, 0, wide) for x in (scores.query, key, value)]
    of_query, *others = in_blocks(query.shape[2], _QUERY_BLOCK, zeros, step)
    return [shaping.reshape(of_query, outs[0].shape), *others]
