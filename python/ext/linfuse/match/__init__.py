"""Questions about structured ops, composed into patterns with named captures.

row_sum = rank(2) & dims(-1, reduction=True, sizes="length") & reduction_body()
if found := row_sum.match(op):
    print(found["length"])
else:
    print(found.predicate, found.reason)
"""

from linfuse.match._dims import (
    ContractionDims,
    ConvolutionDims,
    contraction_dims,
    convolution_dims,
)
from linfuse.match._operands import inits, inputs, result
from linfuse.match._pattern import Match, Pattern, any_op, op_named, optional, where
from linfuse.match._selection import ALL, all_except
from linfuse.match._structure import (
    contraction,
    contraction_body,
    convolution,
    dims,
    elementwise_body,
    num_inits,
    num_inputs,
    passthrough_body,
    rank,
    reduction_body,
    structured,
)

__all__ = [
    "ALL",
    "ContractionDims",
    "ConvolutionDims",
    "Match",
    "Pattern",
    "all_except",
    "any_op",
    "contraction",
    "contraction_body",
    "contraction_dims",
    "convolution",
    "convolution_dims",
    "dims",
    "elementwise_body",
    "inits",
    "inputs",
    "num_inits",
    "num_inputs",
    "op_named",
    "optional",
    "passthrough_body",
    "rank",
    "reduction_body",
    "result",
    "structured",
    "where",
]
