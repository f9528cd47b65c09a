"""Writes the Python function that hands PyTorch's tensors to a segment, with no copy."""

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from linfuse._frontends.torch.executables import Executables
from linfuse._frontends.torch.layouts import numpy_dtype
from linfuse._frontends.torch.sizes import Size
from linfuse._frontends.torch.tensors import Order, Spec

# `Tensor.numpy()` would forbid resizing the tensor for good, and DLPack takes ten times as long as
# an array at an offset into all of memory. That starts at 1, since a buffer cannot be null.
_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(1))


def python_of(expression: Size) -> str:
    return (
        PythonPrinter().doprint(expression)
        if isinstance(expression, sympy.Basic)
        else repr(expression)
    )


def python_function(
    name: str, parameters: Sequence[Any], lines: Sequence[str], **names: Any
) -> Callable[..., Any]:
    """All of the text is ours or SymPy's: no name that a user chose gets into it."""
    scope = {"__name__": __name__, "math": math, "torch": torch, **names}
    exec(f"def {name}({', '.join(map(str, parameters))}):\n    " + "\n    ".join(lines), scope)
    return scope[name]


@dataclass(frozen=True)
class Input:
    spec: Spec
    order: Order  # The dimensions that the array has. The tensor repeats along any others.
    is_frozen: bool = False
    is_updated: bool = False


@dataclass(frozen=True)
class Output:
    spec: Spec
    order: Order
    strides: Sequence[Size]
    is_recycled: bool  # Whether it takes the pages of a freed result. Then it cannot be resized.


def caller(
    inputs: list[Input],
    scalars: list[sympy.Symbol],
    outputs: list[Output],
    symbols: list[sympy.Symbol],
    executables: Executables,
) -> Callable[..., tuple[torch.Tensor, ...]]:
    """A function of a tensor for each input and a number for each symbol, that gives the outputs.

    The program takes `inputs` and then `scalars`. It gives `outputs`, and then the updated inputs.
    """
    lines, frozen, arrays, endings = [], [], [], []
    results: list[str | None] = []
    for n, each in enumerate(inputs):
        view = _viewed(f"x{n}", each)
        if each.is_frozen:
            frozen.append(f"x{n}")
        else:
            lines.append(f"a{n} = {view}.contiguous()")
            arrays.append(_array(f"a{n}", each))
        if each.is_updated:
            endings.append(f"if a{n}.data_ptr() != x{n}.data_ptr(): {view}.copy_(a{n})")
    for n, out in enumerate(outputs):
        form = f"{_tuple(out.spec.shape)}, {_tuple(out.strides)}, {out.spec.dtype}"
        if out.is_recycled:
            endings.append(f"y{n} = adopt(results[{n}], {form})")
        else:
            lines.append(f"y{n} = empty({form})")
        results.append(None if out.is_recycled else _array(f"y{n}", out))
    updates = [None for each in inputs if each.is_updated]
    targets = _listed([*results, *updates]) if any(results) else None
    lines.append(f"results = run({_listed(frozen)}, {_listed([*arrays, *scalars])}, {targets})")
    slots: list[Input | Output] = [*inputs, *outputs]
    return python_function(
        "linfuse_segment",
        [*(f"x{n}" for n in range(len(inputs))), *symbols],
        [*lines, *endings, f"return {_listed([f'y{n}' for n in range(len(outputs))])}"],
        run=executables.run,
        empty=torch._C._dynamo.guards._empty_strided_cpu,
        adopt=_adopt,
        array=np.ndarray,
        memory=_MEMORY,
        **{_dtype_name(slot): numpy_dtype(slot.spec.dtype) for slot in slots},
    )


def _adopt(
    array: np.ndarray, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype).as_strided(shape, strides)


def _listed(items: Sequence[Any]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def _tuple(sizes: Sequence[Size]) -> str:
    return _listed(list(map(python_of, sizes)))


def _viewed(name: str, each: Input) -> str:
    """The code for a view whose dimensions are in the order of the array's."""
    others = [dim for dim in range(len(each.spec.shape)) if dim not in each.order]
    repeated = [dim for dim in others if each.spec.shape[dim] != 1]
    name += "".join(f".narrow({dim}, 0, 1)" for dim in repeated)
    is_sorted = list(each.order) == sorted(each.order)
    return name if is_sorted else f"{name}.permute({[*others, *each.order]})"


def _dtype_name(slot: Input | Output) -> str:
    return str(slot.spec.dtype).removeprefix("torch.") + "_"


def _array(name: str, slot: Input | Output) -> str:
    """An empty tensor's address is 0, and any other will do for it."""
    shape = _tuple([slot.spec.shape[dim] for dim in slot.order])
    return f"array({shape}, {_dtype_name(slot)}, memory, ({name}.data_ptr() or 64) - 1)"
