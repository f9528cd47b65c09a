"""Fuse a Linalg program and run it on the CPU as a Python function."""

from linfuse._errors import Error
from linfuse._plugin import plugin_path

__all__ = ["Error", "plugin_path"]
