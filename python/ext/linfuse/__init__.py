"""Fuse a Linalg program and run it on the CPU as a Python function."""

from linfuse import _pickling, match, passes, rewrite
from linfuse._compile import compile
from linfuse._compiler.pipeline import default_pipeline
from linfuse._errors import ArgumentError, Error, ExecutionError, PipelineError, SourceError
from linfuse._explain import Report, explain
from linfuse._pipeline import Pipeline
from linfuse._plugin import plugin_path
from linfuse._runtime.executable import Executable

__all__ = [
    "ArgumentError",
    "Error",
    "Executable",
    "ExecutionError",
    "Pipeline",
    "PipelineError",
    "Report",
    "SourceError",
    "compile",
    "default_pipeline",
    "explain",
    "match",
    "passes",
    "plugin_path",
    "rewrite",
]

_pickling.register()
