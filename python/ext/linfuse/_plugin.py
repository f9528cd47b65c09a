"""Where the passes are, for `mlir-opt` and for other compilers."""

from importlib.resources import files
from pathlib import Path


def plugin_path() -> Path:
    """Return the library to pass to `mlir-opt --load-pass-plugin`."""
    return Path(str(files("linfuse") / "libLinfusePlugin.so"))


def cmake_dir() -> Path:
    """Return the folder of linfuse's CMake package, to pass to `cmake -DLinfuse_DIR=`."""
    return plugin_path().parent / "lib" / "cmake" / "linfuse"
