"""How to build each ATen op that is not decomposed into others, in a file for each family."""

from linfuse._frontends.torch.lowerings import (  # noqa: F401
    attention,
    convolution,
    indexing,
    matmul,
    ordering,
    pointwise,
    pooling,
    reductions,
    views,
)
from linfuse._frontends.torch.lowerings.table import FIXED, RULES

__all__ = ["FIXED", "RULES"]
