"""Matrix products and attention. Halves are multiplied and summed in `f32`, and rounded once."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.lowerings.pointwise import exp, log
from linfuse._frontends.torch.lowerings.reductions import exponentials, reciprocal_or_zero, total
from linfuse._frontends.torch.lowerings.table import lowers
from linfuse._frontends.torch.scalars import Scalar, where, widened
from linfuse._frontends.torch.sizes import as_scalar, floor_div
from linfuse._frontends.torch.tensors import Nest, Spec, Tensor, full, pointwise, tabulate


def multiply_add(x: Scalar, y: Scalar, so_far: Scalar) -> list[Scalar]:
    return [so_far + x.to(so_far.dtype) * y]


def contract(equation: str, x: Tensor, y: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """As `einsum` with two operands."""
    left, right, result = equation.replace("->", ",").split(",")
    dtype = dtype or widened(x.dtype)
    sizes = dict(zip(right + left, y.shape + x.shape, strict=True))
    letters = list(dict.fromkeys(result + left + right))
    nest = Nest([sizes[letter] for letter in letters])

    def at(subscripts: str) -> list[Any]:
        return [nest.loops[letters.index(letter)] for letter in subscripts]

    init = full([sizes[letter] for letter in result], 0, dtype).stored()
    return nest.run([(x, at(left)), (y, at(right))], [init], at(result), multiply_add)[0]


def _plus_product(
    equation: str, out: Spec, bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any
) -> Tensor:
    def scaled(element: Scalar, factor: Any) -> Scalar:
        element = element.to(widened(out.dtype))
        return element if factor == 1 else element * as_scalar(factor, element.dtype)

    def formula(product: Scalar, bias: Scalar) -> Scalar:
        # With a beta of 0, not even a NaN in the bias counts.
        return scaled(product, alpha) if beta == 0 else scaled(product, alpha) + scaled(bias, beta)

    return pointwise(formula, contract(equation, x, y), bias, dtype=out.dtype)


def _register(plain: str, with_bias: str, equation: str) -> None:
    lowers(plain)(lambda _, x, y: contract(equation, x, y))
    lowers(with_bias)(partial(_plus_product, equation))


_register("mm.default", "addmm.default", "mk,kn->mn")
_register("bmm.default", "baddbmm.default", "bmk,bkn->bmn")
_register("mv", "addmv", "mk,k->m")
_register("", "addbmm", "bmk,bkn->mn")
_register("dot vdot", "", "k,k->")
lowers("_int_mm")(lambda out, x, y: contract("mk,kn->mn", x, y, out.dtype))


def _grouped(x: Tensor, keys: Tensor) -> Tensor:
    """Split the heads of `x` into those of the keys, and the group that shares each."""
    batch, heads, *rest = x.shape
    shared = keys.shape[1]
    return shaping.reshape(x, [batch, shared, floor_div(heads, shared), *rest])


def _scale_of(query: Tensor, scale: Any, dtype: torch.dtype) -> Scalar:
    if scale is not None:
        return as_scalar(scale, dtype)
    if isinstance(depth := query.shape[-1], int):
        return as_scalar(1 / math.sqrt(depth), dtype)
    return as_scalar(depth, torch.float64).apply("math.rsqrt").to(dtype)


def _scores(query: Tensor, key: Tensor, is_causal: bool, mask: Tensor | None, scale: Any) -> Tensor:
    products = contract("bhgle,bhse->bhgls", _grouped(query, key), key)
    shape = (*query.shape[:3], key.shape[2])
    masks = [] if mask is None else [_grouped(mask.expanded(shape), key)]

    def score(at: Sequence[Scalar], product: Scalar, *mask: Scalar) -> Scalar:
        result = product * _scale_of(query, scale, product.dtype)
        result = result + mask[0] if mask else result
        return where(at[-1] <= at[-2], result, -math.inf) if is_causal else result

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
    peak, powers, sums = exponentials(_scores(query, key, is_causal, attn_mask, scale), [4], True)
    mixed = contract("bhgls,bhse->bhgle", powers, value)
    result = pointwise(operator.mul, mixed, reciprocal_or_zero(sums), dtype=outs[0].dtype)
    log_sums = pointwise(lambda peak, s: where(s == 0, 0, peak + log(s)), peak, sums)
    return [shaping.reshape(*pair) for pair in ((result, outs[0].shape), (log_sums, outs[1].shape))]


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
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
    scores = _scores(query, key, is_causal, attn_mask, scale)
    wide = scores.dtype
    grad, result, log_sums = (_grouped(x, key) for x in (grad, result, log_sums.unsqueezed(3)))
    shares = pointwise(lambda score, log_sum: exp(score - log_sum), scores, log_sums)
    mean = total(lambda grad, result: grad.to(wide) * result, [grad, result], [4], wide)
    slopes = pointwise(
        lambda share, slope, mean: share * (slope - mean) * _scale_of(query, scale, wide),
        shares,
        contract("bhgle,bhse->bhgls", grad, value),
        mean,
    )
    return [
        shaping.reshape(contract("bhgls,bhse->bhgle", slopes, key), outs[0].shape),
        contract("bhgls,bhgle->bhse", slopes, _grouped(query, key)),
        contract("bhgls,bhgle->bhse", shares, grad),
    ]
