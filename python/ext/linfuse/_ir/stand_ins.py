"""Keeps MLIR's bindings from importing the modules of dialects that we need little or nothing of.

They would on meeting the first such op, and each takes longer than compiling a small program.
`mlir.dialects.linalg` defines the named ops anew in Python. Whoever imports one still gets it all.
"""

import sys
from types import ModuleType

import mlir.dialects._linalg_ops_gen  # noqa: F401 (It registers the classes.)
from mlir._mlir_libs._mlir import globals as bindings

bindings.dialect_search_modules = [__name__, *bindings.dialect_search_modules]


def stand_in(dialect: str) -> None:
    """Have the bindings find an empty module for the dialect, if they are yet to look for one."""
    name = f"{__name__}.{dialect}"
    sys.modules[name] = ModuleType(name)
