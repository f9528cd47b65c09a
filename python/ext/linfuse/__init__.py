"""Fuse a Linalg program and run it on the CPU as a Python function."""

from linfuse import _pickling, match, passes, rewrite, transform
from linfuse._driver.compile import compile
from linfuse._errors import ArgumentError, Error, ExecutionError, PipelineError, SourceError
from linfuse._export.export import export
from linfuse._export.load import load
from linfuse._plugin import cmake_dir, plugin_path
from linfuse._report.explain import Report, explain
from linfuse._runtime.executable import Executable
from linfuse._stages.pipeline import default_pipeline
from linfuse.passes._pipeline import Pipeline

__all__ = [
    "ArgumentError",
    "Error",
    "Executable",
    "ExecutionError",
    "Pipeline",
    "PipelineError",
    "Report",
    "SourceError",
    "cmake_dir",
    "compile",
    "default_pipeline",
    "explain",
    "export",
    "load",
    "match",
    "passes",
    "plugin_path",
    "rewrite",
    "transform",
]

_pickling.register()
