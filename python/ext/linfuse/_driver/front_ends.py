"""Hands a source that is not Linalg to the front end that translates it."""

import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir

from linfuse._driver.options import Options
from linfuse._errors import ArgumentError


@dataclass(frozen=True)
class Translation:
    """A Linalg program that takes the source's own arguments, and then its constants."""

    source: ir.Module | str | bytes
    example: Sequence[Any]  # A hint, or None, for each of the source's own arguments.
    constants: Sequence[Any] = ()


def _is_instance(module: str, name: str) -> Callable[[object], bool]:
    """Nothing is an instance of a class that has not been imported."""
    return lambda source: isinstance(source, getattr(sys.modules.get(module), name, ()))


# For each module that has a `translate`, which sources it takes. It is imported only for them.
_FRONT_ENDS = {"torch.exported": _is_instance("torch.export", "ExportedProgram")}


def to_linalg(source: Any, options: Options) -> tuple[Any, Options]:
    """What to compile in place of these. A source that is no front end's stays as it is."""
    name = next((name for name, takes in _FRONT_ENDS.items() if takes(source)), None)
    if name is None:
        return source, options
    made: Translation = importlib.import_module(f"linfuse._frontends.{name}").translate(source)
    count = len(made.example)
    if beyond := [n for n in (*options.constants, *options.donate) if n >= count]:
        raise ArgumentError(
            f"the program has {count} arguments, so none has the number {beyond[0]}"
        )
    example = made.example if options.example is None else options.example
    if len(example) != count:
        raise ArgumentError(f"example has {len(example)} entries for {count} arguments")
    constants = {**options.constants, **dict(enumerate(made.constants, count))}
    hints = (*example, *[None] * len(made.constants))
    return made.source, replace(options, constants=constants, example=hints)
