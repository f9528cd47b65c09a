"""Matrix products. Halves are multiplied and summed in `f32`, and rounded once."""

from functools import partial
from typing import Any

from linfuse._frontends.torch.lowerings.table import lowers
from linfuse._frontends.torch.scalars import Scalar, widened
from linfuse._frontends.torch.sizes import as_scalar
from linfuse._frontends.torch.tensors import Nest, Spec, Tensor, full, pointwise


def multiply_add(x: Scalar, y: Scalar, so_far: Scalar) -> list[Scalar]:
    return [so_far + x.to(so_far.dtype) * y]


def contract(equation: str, x: Tensor, y: Tensor, start: Tensor | None = None) -> Tensor:
    """As `einsum` with two operands, added to `start` and in its dtype."""
    left, right, result = equation.replace("->", ",").split(",")
    sizes = dict(zip(right + left, y.shape + x.shape, strict=True))
    letters = list(dict.fromkeys(result + left + right))
    nest = Nest([sizes[letter] for letter in letters])

    def at(subscripts: str) -> list[Any]:
        return [nest.loops[letters.index(letter)] for letter in subscripts]

    start = start or full([sizes[letter] for letter in result], 0, widened(x.dtype))
    return nest.run([(x, at(left)), (y, at(right))], [start.stored()], at(result), multiply_add)[0]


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
lowers("_int_mm")(lambda out, x, y: contract("mk,kn->mn", x, y, full(out.shape, 0, out.dtype)))
