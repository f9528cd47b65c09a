"""How PyTorch's tensors lie in memory."""

from typing import Any

import numpy as np
import torch

from linfuse._frontends.torch.sizes import Shape, Size, plain, product
from linfuse._frontends.torch.tensors import Order
from linfuse._runtime.signature import dtype_named


def hint(number: Any) -> Any:
    """What a number was when PyTorch traced the graph. None if that depends on data."""
    return number.node.hint if isinstance(number, torch.SymInt) else number


def order_of(fake: torch.Tensor) -> list[int]:
    """The dimensions other than those of size 1, by falling stride."""
    dims = [dim for dim, size in enumerate(fake.shape) if plain(size) != 1]
    strides = list(map(hint, fake.stride()))
    return dims if None in strides else sorted(dims, key=lambda dim: -strides[dim])


def whole_order_of(fake: torch.Tensor) -> list[int]:
    order = order_of(fake)
    return [dim for dim in range(fake.ndim) if dim not in order] + order


def dense_strides(shape: Shape, order: Order, like: torch.Tensor) -> list[Size]:
    """Those of size 1 are as `like` has them, since PyTorch tells memory formats by them too."""
    strides = [plain(stride) for stride in like.stride()]
    known = set().union(*(getattr(size, "free_symbols", ()) for size in shape))
    for dim, stride in enumerate(strides):
        if dim in order:
            strides[dim] = product([shape[n] for n in order[list(order).index(dim) + 1 :]])
        elif not known.issuperset(getattr(stride, "free_symbols", ())):
            strides[dim] = 1
    return strides


def is_dense(fake: torch.Tensor) -> bool:
    strides = dense_strides(tuple(map(plain, fake.shape)), order_of(fake), fake)
    return all(plain(fake.stride(dim)) == strides[dim] for dim in order_of(fake))


def in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """`tensor`, or a copy, with all its dimensions in this order in memory."""
    return tensor.permute(order).contiguous().permute([order.index(n) for n in range(len(order))])


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """MLIR's integers have no sign."""
    return dtype_named(str(dtype).removeprefix("torch.").removeprefix("u"))


def as_array(tensor: torch.Tensor, order: Order) -> np.ndarray:
    """These dimensions of `tensor`, in its own memory."""
    sizes, strides = ([each[dim] for dim in order] for each in (tensor.shape, tensor.stride()))
    view = tensor.detach().as_strided(sizes, strides)
    bits = view.view(torch.int16) if tensor.dtype == torch.bfloat16 else view
    return np.from_dlpack(bits).view(numpy_dtype(tensor.dtype))
