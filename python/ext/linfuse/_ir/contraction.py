"""Recognizes a product whose lanes are best run across the channels of its weights."""

from dataclasses import dataclass

from mlir import ir

from linfuse import match
from linfuse._ir.generic import Generic, Operand

# What may have weights: two inputs that are folded into one output.
PRODUCT = (
    match.op_named("linalg.generic")
    & match.num_inputs(2)
    & match.inits(0, projected_permutation=True)
    & match.num_inits(1)
    & match.result()
    & match.reduction_body()
)


@dataclass(frozen=True)
class Weighted:
    generic: Generic
    weights: Operand
    data: Operand
    channels: list[int]  # The parallel loops that move through the weights alone.

    @property
    def slides(self) -> bool:
        """Whether it is a convolution."""
        return any(s.coefficients and s.loop is None for s in self.data.subscripts)


def readings_of(op: ir.Operation) -> list[Weighted]:
    """The ways to take one factor of a `PRODUCT` for its weights."""
    generic, found = Generic(op), []
    for weights, data in (generic.inputs, generic.inputs[::-1]):
        own = sorted(weights.loops - data.loops - set(generic.reductions))
        is_plain = weights.is_projection and None not in weights.shape and 0 not in weights.shape
        is_linear = all(subscript.is_linear for subscript in data.subscripts)
        if (
            own
            and is_plain
            and is_linear
            and weights.is_read
            and weights.loops & {*generic.reductions}
        ):
            found.append(Weighted(generic, weights, data, own))
    return found
