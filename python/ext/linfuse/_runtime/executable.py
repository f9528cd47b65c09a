"""A compiled program as a Python function."""

import inspect
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from linfuse._errors import ArgumentError, ExecutionError, name_source
from linfuse._runtime.arguments import as_array, overlap, prepared
from linfuse._runtime.image import MAIN, Program
from linfuse._runtime.signature import Signature


class Executable:
    """What `linfuse.compile` returns. It may be called from several threads at once."""

    def __init__(
        self,
        program: Program,
        threads: int,
        path: Path | None = None,
        recipe: Callable[[], dict[str, Any]] | None = None,
    ) -> None:
        """Not for users: call `linfuse.compile`."""
        self._program, self._threads = program, threads
        self._path, self._recipe = path, recipe
        self._call = program.image.bind(MAIN, program.signature, program.constants, threads).call

    def __call__(self, *arguments: Any, out: Any = None) -> Any:
        """Run the program, and return None, its one result, or a tuple of its results.

        Args:
            arguments: An array for each tensor or memref, and a number for each scalar.
            out: An array to hold the result in place of a new one, or a tuple with an array or
                None for each result.

        Raises:
            ArgumentError: An argument does not fit. Nothing has run.
            ExecutionError: The program faulted.
        """
        try:
            if out is not None:
                return self._call_into(arguments, out)
            results = self._call(arguments, (), False)
            if results is not NotImplemented:
                return results
            with prepared(self.signature, arguments) as arrays:
                return self._call(arrays, (), True)
        except ExecutionError as fault:
            raise ExecutionError(name_source(self._path, str(fault))) from None

    def _call_into(self, arguments: tuple[Any, ...], out: Any) -> Any:
        slots = self.signature.results
        given = tuple(out) if isinstance(out, tuple | list) else (out,)
        if len(given) != len(slots):
            raise ArgumentError(f"out has {len(given)} arrays for {len(slots)} results")
        targets = {
            n: as_array(value, slots[n], f"out for result {n}", is_output=True)
            for n, value in enumerate(given)
            if value is not None
        }
        if any(overlap(*pair) for pair in combinations(targets.values(), 2)):
            raise ArgumentError("two arrays of out overlap in memory")
        with prepared(self.signature, arguments) as arrays:
            direct = [
                target
                if (target := targets.get(n)) is not None
                and (slot.kind != "scalar" and target.dtype == slot.dtype)
                and (target.flags.c_contiguous and target.flags.aligned)
                and not any(np.may_share_memory(target, array) for array in arrays)
                else None
                for n, slot in enumerate(slots)
            ]
            returned = self._call(arrays, tuple(direct), True)
        results = list(returned) if len(slots) > 1 else [returned]
        for n, target in targets.items():
            if target.shape != (shape := np.shape(results[n])):
                raise ArgumentError(f"out for result {n} has shape {target.shape}, not {shape}")
            if results[n] is not target:
                target[...] = results[n]
            results[n] = given[n]
        return tuple(results) if len(slots) > 1 else results[0]

    @property
    def signature(self) -> Signature:
        """The function's name, and what it takes and gives."""
        return self._program.signature

    @property
    def threads(self) -> int:
        """The most threads that a call uses."""
        return self._threads

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter
        given = [
            kind(f"arg{number}", kind.POSITIONAL_ONLY, annotation=slot.type)
            for number, slot in zip(self.signature.numbers, self.signature.parameters, strict=True)
        ]
        returned = tuple(slot.type for slot in self.signature.results)
        return inspect.Signature(
            [*given, kind("out", kind.KEYWORD_ONLY, default=None)],
            return_annotation=returned[0] if len(returned) == 1 else returned or None,
        )

    def __repr__(self) -> str:
        return f"<linfuse.Executable {self.signature}, threads={self._threads}>"

    def __deepcopy__(self, _: object = None) -> "Executable":
        return self

    __copy__ = __deepcopy__
