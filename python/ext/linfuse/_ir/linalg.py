"""Gives MLIR's bindings the classes of Linalg's ops, and not the rest of `mlir.dialects.linalg`.

They would import that on meeting the first such op. It defines the named ops anew in Python, which
takes longer than compiling a small program. Whoever imports it still gets all of it.
"""

import mlir.dialects._linalg_ops_gen  # noqa: F401 (It registers the classes.)
from mlir._mlir_libs._mlir import globals as bindings


def stand_in() -> None:
    """Have the bindings take this module for the dialect's."""
    usual = bindings.dialect_search_modules
    bindings.dialect_search_modules = [__package__]
    try:
        bindings._check_dialect_module_loaded("linalg")
    finally:
        bindings.dialect_search_modules = usual
