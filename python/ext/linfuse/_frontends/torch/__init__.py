"""PyTorch's graphs as Linalg. Only PyTorch imports this, or a source that is PyTorch's."""

from linfuse._frontends.torch.backend import backend

__all__ = ["backend"]
