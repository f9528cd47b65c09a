"""Where the mlir-opt plugin is."""

from importlib.resources import files
from pathlib import Path


def plugin_path() -> Path:
    """Return the library to pass to `mlir-opt --load-pass-plugin`."""
    return Path(str(files("linfuse") / "libLinfusePlugin.so"))
