"""Ops that are spelled in others. Most spellings are PyTorch's own."""

from linfuse._frontends.torch.decompositions import arrays, networks, resampling  # noqa: F401
from linfuse._frontends.torch.decompositions.table import decomposition_of

__all__ = ["decomposition_of"]
