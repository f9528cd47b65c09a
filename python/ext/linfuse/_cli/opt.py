"""`linfuse opt`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from mlir import ir

from linfuse._plugin import plugin_path


def become_mlir_opt(arguments: Sequence[str]) -> NoReturn:
    """Replace this process with the mlir-opt that the plugin was built for."""
    tool = Path(ir.__file__).parent / "bin" / "mlir-opt"
    plugins = [f"--load-{kind}-plugin={plugin_path()}" for kind in ("pass", "dialect")]
    os.execv(tool, ["linfuse opt", *plugins, *arguments])
