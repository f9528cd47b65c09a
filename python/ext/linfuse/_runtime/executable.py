"""A compiled program as a Python function."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from linfuse._errors import ArgumentError, ExecutionError, name_source
from linfuse._runtime.arguments import as_array, prepared
from linfuse._runtime.image import MAIN, Program
from linfuse._runtime.overlaps import overlapping
from linfuse._runtime.signature import Signature


class Executable:
    """What `linfuse.compile` returns. It may be called from several threads at once."""

    def __init__(
        self,
        program: Program,
        threads: int,
        path: Path | None = None,
        recipe: Callable[[], tuple[bytes, Any]] | None = None,
        uses_openmp: bool = False,
    ) -> None:
        """Not for users: call `linfuse.compile`."""
        self._program, self._threads = program, threads
        self._path, self._recipe = path, recipe
        function = program.image.bind(MAIN, program.signature, program.constants, threads)
        function.uses_openmp = uses_openmp
        self._call = function.call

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
            results = self._call(arguments, out, False)
            return self._prepare_and_call(arguments, out) if results is NotImplemented else results
        except ExecutionError as fault:
            raise ExecutionError(name_source(self._path, str(fault))) from None

    def _prepare_and_call(self, arguments: tuple[Any, ...], out: Any) -> Any:
        """Make a call whose arrays native code has declined as they are."""
        signature, count = self.signature, len(self.signature.results)
        given = out if isinstance(out, tuple | list) else [None] * count if out is None else [out]
        if len(given) != count:
            raise ArgumentError(f"out has {len(given)} arrays for {count} results")
        targets = {
            n: as_array(value, signature.results[n], f"out for result {n}", is_output=True)
            for n, value in enumerate(given)
            if value is not None
        }
        donors = {
            slot.donated_to: position
            for position, slot in enumerate(signature.parameters)
            if slot.donated_to is not None
        }
        direct = {
            n: target
            for n, target in targets.items()
            if (signature.results[n].kind != "scalar" and n not in donors)
            and (target.flags.c_contiguous and target.flags.aligned and target.dtype.isnative)
        }
        with prepared(signature, arguments) as arrays:
            if targets:
                holders = targets | {~n: arrays[position] for n, position in donors.items()}
                if any(first != ~second for first, second in overlapping(holders, holders)):
                    raise ArgumentError(
                        "an array of out overlaps in memory with that of another result"
                    )
            returned = self._call(arrays, tuple(map(direct.get, range(count))), True)
        results = list(returned) if count > 1 else [returned]
        for n, target in targets.items():
            if target.shape != (shape := np.shape(results[n])):
                raise ArgumentError(f"out for result {n} has shape {target.shape}, not {shape}")
            if n not in direct:
                target[...] = results[n]
            results[n] = given[n]
        for n in donors.keys() - targets.keys():
            results[n] = arguments[donors[n]]
        return tuple(results) if count > 1 else results[0]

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
