"""A compiled part of a graph, as a Python function of PyTorch's tensors."""

import ctypes
import io
import math
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from mlir import ir
from torch.utils._sympy.printers import PythonPrinter

from linfuse._driver import options as driver
from linfuse._driver.compile import compile_for
from linfuse._driver.recipe import SourceHandle
from linfuse._errors import ArgumentError, ExecutionError
from linfuse._frontends.torch.options import Options
from linfuse._frontends.torch.sizes import Size
from linfuse._frontends.torch.tensors import Order, Spec
from linfuse._report.explain import explain
from linfuse._runtime.signature import dtype_named

# `Tensor.numpy()` would forbid resizing the tensor for good, and DLPack takes ten times as long as
# an array at an offset into all of memory. That starts at 1, since a buffer cannot be null.
_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(1))


class RuntimeFault(ExecutionError, RuntimeError):
    """A fault for which eager PyTorch raises a `RuntimeError`."""


class IndexFault(RuntimeFault, IndexError):
    """An index out of range. Eager PyTorch raises one class or the other, by the op."""


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """MLIR's integers have no sign."""
    return dtype_named(str(dtype).removeprefix("torch.").removeprefix("u"))


def python_of(expression: Size) -> str:
    return (
        PythonPrinter().doprint(expression)
        if isinstance(expression, sympy.Basic)
        else repr(expression)
    )


def python_function(
    name: str, parameters: Sequence[Any], lines: Sequence[str], **names: Any
) -> Any:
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


class Segment:
    """The program takes `inputs` and then `scalars`. It gives `outputs`, then the updated inputs.

    It is compiled at the first call, with that call's sizes for hints.
    """

    def __init__(
        self,
        module: ir.Module,
        inputs: list[Input],
        scalars: list[sympy.Symbol],
        outputs: list[Output],
        options: Options,
    ) -> None:
        module.operation.write_bytecode(stream := io.BytesIO())
        self._source, self._options = stream.getvalue(), options
        self._inputs, self._scalars, self._outputs = inputs, scalars, outputs
        self._frozen = [n for n, each in enumerate(inputs) if each.is_frozen]
        updated = [n for n, each in enumerate(inputs) if each.is_updated]
        self._donations = {n: result for result, n in enumerate(updated, len(outputs))}
        passed = (each for each in inputs if not each.is_frozen)
        self._updated = [position for position, each in enumerate(passed) if each.is_updated]
        # One for each set of frozen weights, since modules of one class share their graphs.
        self._executables: dict[tuple[int, ...], Callable[..., Any]] = {}
        self._example: list[Any] | None = None
        self._lock = threading.Lock()

    def function(self, symbols: list[sympy.Symbol]) -> Callable[..., tuple[torch.Tensor, ...]]:
        """It takes a tensor for each input and a number for each symbol, and gives the outputs."""
        given = [f"x{n}" for n in range(len(self._inputs))]
        frozen = _listed([given[n] for n in self._frozen])
        lines, arrays, results, endings = [], [], [], []
        for n, each in enumerate(self._inputs):
            if not each.is_frozen:
                lines.append(f"a{n} = {_viewed(f'x{n}', each)}.contiguous()")
                arrays.append(_array(f"a{n}", each))
            if each.is_updated:
                endings.append(
                    f"if a{n}.data_ptr() != x{n}.data_ptr(): {_viewed(f'x{n}', each)}.copy_(a{n})"
                )
        for n, out in enumerate(self._outputs):
            lines.append(
                f"y{n} = empty({_tuple(out.spec.shape)}, {_tuple(out.strides)}, {out.spec.dtype})"
            )
            results.append(_array(f"y{n}", out))
        out = _listed([*results, *[None] * len(self._donations)]) if results else None
        lines += [
            f"run({frozen}, {_listed([*arrays, *self._scalars])}, {out})",
            *endings,
            f"return {_listed([f'y{n}' for n in range(len(self._outputs))])}",
        ]
        slots: list[Input | Output] = [*self._inputs, *self._outputs]
        return python_function(  # type: ignore[no-any-return]
            "linfuse_segment",
            [*given, *symbols],
            lines,
            run=self._run,
            empty=torch._C._dynamo.guards._empty_strided_cpu,
            array=np.ndarray,
            memory=_MEMORY,
            **{_dtype_name(slot): numpy_dtype(slot.spec.dtype) for slot in slots},
        )

    def _run(self, weights: tuple[torch.Tensor, ...], arguments: tuple[Any, ...], out: Any) -> None:
        key = tuple(map(id, weights))
        executable = self._executables.get(key) or self._compile(key, weights, arguments)
        try:
            try:
                executable(*arguments, out=out)
            except ArgumentError:  # An input that is updated overlaps another. Nothing has run.
                given = [x.copy() if n in self._updated else x for n, x in enumerate(arguments)]
                executable(*given, out=out)
                for n in self._updated:
                    arguments[n][...] = given[n]
        except ExecutionError as fault:
            raise (IndexFault if "out of range" in str(fault) else RuntimeFault)(
                *fault.args
            ) from None

    def _compile(
        self, key: tuple[int, ...], weights: Sequence[torch.Tensor], arguments: Sequence[Any]
    ) -> Callable[..., Any]:
        with self._lock:
            if key in self._executables:
                return self._executables[key]
            held = [
                as_array(w, self._inputs[n].order)
                for n, w in zip(self._frozen, weights, strict=True)
            ]
            constants = dict(zip(self._frozen, held, strict=True))
            is_first = self._example is None
            if self._example is None:
                hints = (getattr(each, "shape", each) for each in arguments)
                numbers = range(len(self._inputs) + len(self._scalars))
                self._example = [None if n in constants else next(hints) for n in numbers]
            options: dict[str, Any] = {"constants": constants, "example": self._example}
            options |= {"donate": self._donations, "threads": self._options.threads}
            if is_first and self._options.explain:
                self._options.explain(explain(self._source, **options))
            checked, source = driver.Options.checked(**options), SourceHandle(self._source)
            executable = compile_for(checked.machine(), source, checked, may_pickle=False)
            self._executables[key] = executable
            for weight in weights:
                weakref.finalize(weight, _forget, weakref.ref(self), key).atexit = False
            return executable


def _forget(segment: "weakref.ref[Segment]", key: tuple[int, ...]) -> None:
    if (owner := segment()) is not None:
        owner._executables.pop(key, None)


def as_array(tensor: torch.Tensor, order: Order) -> np.ndarray:
    """These dimensions of `tensor`, in its own memory."""
    sizes, strides = ([each[dim] for dim in order] for each in (tensor.shape, tensor.stride()))
    view = tensor.detach().as_strided(sizes, strides)
    bits = view.view(torch.int16) if tensor.dtype == torch.bfloat16 else view
    return np.from_dlpack(bits).view(numpy_dtype(tensor.dtype))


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
