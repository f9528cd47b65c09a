"""Hands a source that is not Linalg to the front end that translates it."""

import importlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir

from linfuse._dialects.advice import advice_for
from linfuse._driver.options import Options
from linfuse._driver.source import Content, ForeignSource, bytecode_of, parse
from linfuse._errors import ArgumentError, SourceError
from linfuse._ir import ops
from linfuse._runtime.process import compiling

_STABLEHLO = ("stablehlo", "chlo", "vhlo", "sdy")
# Other projects' classes, and how to get the text of one, with its author's own lines.
_HOLDERS: dict[str, Callable[[Any], str]] = {
    "jax.export.Exported": lambda exported: exported.mlir_module(),
    "jax.stages.Lowered": lambda lowered: lowered.as_text(debug_info=True),
    **dict.fromkeys(
        ("jaxlib.mlir.ir.Module", "torch_mlir.ir.Module"),
        lambda module: module.operation.get_asm(enable_debug_info=True),
    ),
}
# A source that holds none of these needs no front end.
_TRACES = (b"hlo.", b"hlo\0", b"tosa", b"tm_tensor")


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
    for holder, text_of in _HOLDERS.items():
        if _is_instance(*holder.rsplit(".", 1))(source):
            return text_of(source), options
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


def read(content: Content, options: Options) -> ir.Module:
    """Parse a program, and lower what is in a front end's dialects.

    Each op that comes of one of those has that one's name in its location.
    """
    return _read(content, options)[0]


def in_linalg(content: Content, options: Options) -> bytes | None:
    """The program as `read` gives it, if that takes a front end."""
    if not any(trace in content.data for trace in _TRACES):
        return None
    with compiling():
        module, is_translated = _read(content, options)
        return bytecode_of(module) if is_translated else None


def _read(content: Content, options: Options) -> tuple[ir.Module, bool]:
    scripted = options.pipeline is not None
    try:
        module = parse(content, scripted)
        # Only a dialect that the parser has met is loaded, and so most programs need no walk.
        loaded = map(module.context.is_registered_operation, ("tosa.const", "ml_program.global"))
        every = ops.nested(module.operation) if any(loaded) else ()
        dialects = {op.name.partition(".")[0] for op in every}
    except ForeignSource as error:
        if error.dialect not in (*_STABLEHLO, "tm_tensor"):
            raise SourceError(f"{error}\n{_advice_on(error.dialect)}") from None
        module, dialects = None, {error.dialect}
    if dialects.isdisjoint((*_STABLEHLO, "tm_tensor", "ml_program", "tosa")):
        return module, False

    from linfuse._driver import dialects as front_ends  # Linalg need not wait for the import.

    if not dialects.isdisjoint(_STABLEHLO):
        return front_ends.from_stablehlo(content, options.entry), True
    if "tosa" in dialects:
        front_ends.from_tosa(module, options.entry, lowers=not scripted)
        return module, not scripted
    return front_ends.from_torch_mlir(module or content, options.entry), True


def _advice_on(dialect: str) -> str:
    if dialect == "tosa":
        return (
            "linfuse reads TOSA 1.0 as MLIR 22 spells it; use a converter that writes that version"
        )
    return f"linfuse does not run the dialect {dialect}; {advice_for(dialect)}"
