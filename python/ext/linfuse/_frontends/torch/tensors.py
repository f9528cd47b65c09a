"""Calls an executable on PyTorch's tensors, which share their memory with NumPy's arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from linfuse._runtime.executable import Executable
from linfuse._runtime.signature import dtype_named

# Not uint8: MLIR's integers have no sign.
DTYPES = {
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
}


class TensorFunction:
    """`outputs` are those of the graph that was compiled, and say what PyTorch expects back."""

    def __init__(self, executable: Executable, outputs: Node | Sequence[Node]) -> None:
        self._executable = executable
        self._is_single = isinstance(outputs, Node)
        nodes = [outputs] if isinstance(outputs, Node) else outputs
        self._expected = [(node.meta["val"].dtype, _strides(node.meta["val"])) for node in nodes]

    def call(self, *tensors: torch.Tensor) -> Any:
        returned = self._executable(*map(_as_array, tensors))
        arrays = returned if len(self._expected) > 1 else (returned,)
        results = [_as_tensor(a, *like) for a, like in zip(arrays, self._expected, strict=True)]
        return results[0] if self._is_single else tuple(results)


def _strides(value: torch.Tensor) -> tuple[int, ...] | None:
    """Those of a permuted tensor. PyTorch may view it in ways that only they allow."""
    is_permuted = (
        not value.is_contiguous()
        and torch._prims_common.is_non_overlapping_and_dense_or_false(value)
    )
    return value.stride() if is_permuted else None


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(dtype_named("bfloat16"))
    return tensor.numpy(force=True)


def _as_tensor(
    array: np.ndarray, dtype: torch.dtype, strides: tuple[int, ...] | None
) -> torch.Tensor:
    tensor = torch.from_numpy(array.view(np.int16) if dtype == torch.bfloat16 else array)
    tensor = tensor.view(dtype)
    if strides is None:
        return tensor
    return torch.empty_strided(tensor.shape, strides, dtype=dtype).copy_(tensor)
