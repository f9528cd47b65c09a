"""Runs one step, and says what went wrong if it fails."""

import dataclasses
import functools
import inspect
import io
import logging
import textwrap
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import NamedTuple

from mlir import ir

from linfuse._errors import Error, PipelineError
from linfuse._ir import erasure, ops
from linfuse.passes import _remarks
from linfuse.passes._pass import DEFINITIONS, Pass, in_python
from linfuse.passes._text import manager_for

_logger = logging.getLogger("linfuse")


class Leaf(NamedTuple):
    """A step that is no pipeline."""

    position: tuple[int, ...]
    path: str
    step: Pass | Callable[[ir.Module], object]


class Manner(NamedTuple):
    """How to run one of MLIR's passes."""

    descends: bool  # Whether an anchor also stands for the ops of that name in nested modules.
    is_quiet: bool  # Whether the remarks that nobody collects are for debugging only.
    statistics: bool


def run(leaf: Leaf, module: ir.Module, manner: Manner) -> None:
    _, path, step = leaf
    if not isinstance(step, Pass):
        _run_function(path, step, module, is_pass=False)
    elif definition := in_python(step.name):
        _run_function(path, functools.partial(definition.call, step.options), module, is_pass=True)
    else:
        _run_pass(path, step, module, manner)


def _run_pass(path: str, step: Pass, module: ir.Module, manner: Manner) -> None:
    known = DEFINITIONS.get(step.name)
    if _remarks.are_collected() and known and "remarks" in known.hints:
        step = dataclasses.replace(step, options={**step.options, "remarks": True})
    text = own = str(step)
    if step.anchor:
        for _ in range(_depth_of(module.operation) if manner.descends else 0):
            text = f"{own},builtin.module({text})"
    manager = manager_for(text, module.context)
    manager.enable_verifier(False)
    if manner.statistics:
        manager.enable_statistics()
    erasure.expire_handles(module)
    try:
        with module.context.attach_diagnostic_handler(functools.partial(_hear, manner.is_quiet)):
            manager.run(module.operation)
    except ir.MLIRError as error:
        raise _failure(f"{path} failed", error) from None


def _run_function(
    path: str, function: Callable[[ir.Module], object], module: ir.Module, is_pass: bool
) -> None:
    is_ours = not is_pass and _is_of_a_stage(function)
    if is_ours:
        erasure.expire_handles(module)
    else:
        import_module("mlir.dialects.llvm")  # Only our own steps do with its stand-in.
    try:
        with erasure.untracked() if is_ours else nullcontext():
            outcome = function(module)
    except PipelineError as error:
        raise PipelineError(f"{path} failed: {error}") from error
    except (Error, MemoryError):
        raise
    except Exception as error:
        if is_ours or is_pass:
            raise PipelineError(f"{path} failed: {type(error).__name__}: {error}") from error
        # A plain function's caller may be waiting for its exception.
        vars(error).setdefault("__notes__", []).append(f"in the step {path} of a pipeline")
        raise
    _accept(outcome, module, path)


def _is_of_a_stage(step: object) -> bool:
    function = step.func if isinstance(step, functools.partial) else step
    return str(getattr(function, "__module__", "")).startswith("linfuse._")


def verify(root: ir.Module | ops.Op, complaint: str) -> None:
    try:
        root.operation.verify()
    except ir.MLIRError as error:
        raise _failure(complaint, error) from None


def _failure(complaint: str, error: ir.MLIRError) -> PipelineError:
    details = "".join(f"\n{_remarks.of_diagnostic(each)}" for each in error.error_diagnostics)
    return PipelineError(f"{complaint}:{textwrap.indent(details, '  ')}" if details else complaint)


def _hear(is_quiet: bool, diagnostic: ir.Diagnostic) -> bool:
    remark = _remarks.of_diagnostic(diagnostic)
    if _remarks.are_collected():
        _remarks.emit(remark)
    else:
        _logger.log(logging.DEBUG if is_quiet else logging.WARNING, "%s", remark)
    return False  # A handler that the user attached hears it too.


def _depth_of(module: ops.Op) -> int:
    nested = (op for op in ops.body_of(module).operations if op.operation.name == "builtin.module")
    return max((1 + _depth_of(op) for op in nested), default=0)


def _accept(outcome: object, module: ir.Module, path: str) -> None:
    """Make sure that what a step returns is not work that would be lost."""
    if isinstance(outcome, Pass) or hasattr(outcome, "insert_before"):
        raise PipelineError(f"{path} returns steps, where it should run them; list those instead")
    if inspect.isgenerator(outcome) or inspect.iscoroutine(outcome):
        outcome.close()
        raise PipelineError(f"{path} is a generator or is async, so its body did not run")
    if isinstance(outcome, ir.Module | ir.Operation | ir.OpView):
        new = outcome.operation
        if new != module.operation and new.name == "builtin.module" and new.parent is None:
            verify(new, f"{path} returned an invalid module")
            _adopt(new, module)


def _adopt(new: ir.Operation, module: ir.Module) -> None:
    """Give `module` the contents of `new`, which may be of another context.

    What the module's own `linfuse.*` attributes say of the compile still holds.
    """
    new.write_bytecode(stream := io.BytesIO())
    copy = ir.Module.parse(stream.getvalue(), module.context)
    erasure.expire_handles(module)
    for op in list(module.body.operations):
        erasure.erase(op.operation)
    for op in list(copy.body.operations):
        module.body.append(op)
    attributes = module.operation.attributes
    for name in [name for name in attributes if not name.startswith("linfuse.")]:
        del attributes[name]
    for name in set(copy.operation.attributes) - set(attributes):
        attributes[name] = copy.operation.attributes[name]
