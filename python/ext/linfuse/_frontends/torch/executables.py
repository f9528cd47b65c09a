"""The code of a segment, compiled at its first call and bound to each set of frozen weights."""

import re
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from linfuse._driver import options as driver
from linfuse._driver.build import Code
from linfuse._driver.compile import code_of
from linfuse._driver.handle import SourceHandle
from linfuse._errors import ArgumentError, ExecutionError
from linfuse._frontends.torch.layouts import as_array
from linfuse._frontends.torch.options import Options
from linfuse._frontends.torch.tensors import Order
from linfuse._report.explain import explain
from linfuse._runtime import cache as disk
from linfuse._runtime.constants import Bound
from linfuse._runtime.executable import Executable
from linfuse._runtime.process import compiling
from linfuse._runtime.signature import Slot

_OUT_OF_RANGE = re.compile("is out of range|the slice of .* does not fit")


class RuntimeFault(ExecutionError, RuntimeError):
    """A fault for which eager PyTorch raises a `RuntimeError`."""


class IndexFault(RuntimeFault, IndexError):
    """An index out of range. Eager PyTorch raises one class or the other, by the op."""


class Executables:
    """Equal layers share one of these, as do all the modules that Dynamo gives one graph."""

    def __init__(
        self, source: bytes, frozen: dict[int, Order], donations: dict[int, int], options: Options
    ) -> None:
        """`frozen` has the dimensions of each argument that is to be bound."""
        self._source, self._frozen, self._donations = source, frozen, donations
        self._options = options
        self._compiled: tuple[Code, dict[int, Slot]] | None = None
        self._bound: dict[tuple[int, ...], Executable] = {}  # By the identities of the weights.
        self._lock = threading.Lock()

    def run(
        self, weights: tuple[torch.Tensor, ...], arguments: tuple[Any, ...], out: Any
    ) -> tuple[Any, ...]:
        try:
            executable = self._bound.get(tuple(map(id, weights))) or self._bind(weights, arguments)
            try:
                results = executable(*arguments, out=out)
            except ArgumentError:  # An input that is updated overlaps another. Nothing has run.
                results = _run_on_copies(executable, arguments, out)
        except ExecutionError as fault:
            kind = IndexFault if _OUT_OF_RANGE.search(str(fault)) else RuntimeFault
            raise kind(*fault.args) from None
        return results if type(results) is tuple else (results,)

    def _bind(self, weights: Sequence[torch.Tensor], arguments: Sequence[Any]) -> Executable:
        key = tuple(map(id, weights))
        with self._lock, compiling():
            if key not in self._bound:
                arrays = map(as_array, weights, self._frozen.values())
                constants = dict(zip(self._frozen, arrays, strict=True))
                code, slots = self._compiled = self._compiled or self._compile(constants, arguments)
                bound = {n: Bound(slots[n], x) for n, x in constants.items()}
                threads = self._options.threads
                program, _ = code.initialize(bound, threads)
                shares = threads == torch.get_num_threads()  # Then PyTorch's own do the work.
                self._bound[key] = Executable(program, threads, uses_openmp=shares)
                for weight in weights:
                    weakref.finalize(weight, _forget, weakref.ref(self), key).atexit = False
            return self._bound[key]

    def _compile(
        self, constants: dict[int, np.ndarray], arguments: Sequence[Any]
    ) -> tuple[Code, dict[int, Slot]]:
        """The sizes of this first call are the hints."""
        rest = iter(arguments)
        example = [
            None if n in constants else next(rest) for n in range(len(constants) + len(arguments))
        ]
        given: dict[str, Any] = {"constants": constants, "example": example}
        given |= {"donate": self._donations, "threads": self._options.threads}
        if self._options.explain:
            self._options.explain(explain(self._source, **given))
        options = driver.Options.checked(**given)
        code, special = code_of(
            SourceHandle(self._source), options, options.machine(), disk.is_enabled()
        )
        return code, {n: each.slot for n, each in special.bound.items()}


def _forget(executables: "weakref.ref[Executables]", key: tuple[int, ...]) -> None:
    if (owner := executables()) is not None:
        owner._bound.pop(key, None)


def _run_on_copies(executable: Executable, arguments: Sequence[Any], out: Any) -> Any:
    updated = [
        n for n, slot in enumerate(executable.signature.parameters) if slot.donated_to is not None
    ]
    given = [x.copy() if n in updated else x for n, x in enumerate(arguments)]
    results = executable(*given, out=out)
    for n in updated:
        arguments[n][...] = given[n]
    return results
