"""Catches a misspelled op name, which would otherwise just match nothing."""

import difflib
import re
from functools import cache
from pathlib import Path

from mlir import ir

from linfuse._errors import PipelineError


def check(name: str) -> None:
    """Raise a `PipelineError` if MLIR has the dialect of `name`, but no such op."""
    dialect, dot, _ = name.partition(".")
    if not (dot and dialect.isidentifier()):
        raise PipelineError(f"{name!r} is not the name of an op, as 'linalg.matmul' is")
    if name in _built_in_python(dialect):  # Loading a dialect takes up to 100 ms.
        return
    context = ir.Context(load_on_create_dialects=[])
    try:
        context.dialects[dialect]
    except IndexError:
        return
    if not context.is_registered_operation(name):
        close = difflib.get_close_matches(name, _built_in_python(dialect), n=1)
        advice = f"; did you mean {close[0]!r}?" if close else ""
        raise PipelineError(f"the dialect {dialect} has no op {name!r}{advice}")


@cache
def _built_in_python(dialect: str) -> frozenset[str]:
    path = Path(ir.__file__).with_name("dialects") / f"_{dialect}_ops_gen.py"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return frozenset(re.findall(r'OPERATION_NAME = "(.*)"', text))
