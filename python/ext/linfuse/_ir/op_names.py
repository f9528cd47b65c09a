"""Catches a misspelled op name, which would otherwise just match nothing."""

import difflib
import importlib

from mlir import ir

from linfuse._errors import PipelineError


def check(name: str, context: ir.Context, is_dialect_needed: bool = False) -> None:
    """Raise a `PipelineError` if the dialect of `name` is known, and has no such op."""
    if context.is_registered_operation(name):
        return
    dialect, dot, _ = name.partition(".")
    try:
        context.dialects[dialect]  # Loads it.
    except IndexError:
        if dot and not is_dialect_needed:
            return
        raise PipelineError(f"{name!r} is no op; a name is like 'linalg.matmul'") from None
    if not context.is_registered_operation(name):
        close = difflib.get_close_matches(name, _ops_of(dialect), n=1)
        advice = f"; did you mean {close[0]!r}?" if close else ""
        raise PipelineError(f"the dialect {dialect} has no op {name!r}{advice}")


def _ops_of(dialect: str) -> list[str]:
    try:
        builders = importlib.import_module(f"mlir.dialects.{dialect}")
    except ImportError:
        return []
    names = (getattr(item, "OPERATION_NAME", None) for item in vars(builders).values())
    return [name for name in names if isinstance(name, str)]
