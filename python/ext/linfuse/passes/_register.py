"""Passes that are written in Python."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

from mlir import ir

from linfuse._errors import PipelineError
from linfuse.passes import _options, _text
from linfuse.passes._pass import DEFINITIONS, Definition, Pass, dashed, in_python


def register(name: str) -> Callable[[Callable[..., object]], Callable[..., Any]]:
    """Make the decorated function a pass, which textual pipelines know as `name`.

    The function takes the module. Its other arguments are the pass's options: each a `bool`, an
    `int`, a `float`, a `str`, a `Literal`, or a list of those, and perhaps None by default.

    Called with options alone, the decorated function gives a step, as those of `linfuse.passes`
    do. Called with a module, it runs.
    """
    if not (isinstance(name, str) and _options.WORD.fullmatch(name)):
        raise PipelineError(f'register takes a name, as in @register("my-pass"), not {name!r}')

    def decorate(function: Callable[..., object]) -> Callable[..., Any]:
        definition = _define(name, function)
        _check_is_free(name, function)
        DEFINITIONS[name] = definition

        def call(*arguments: Any, **options: Any) -> Any:
            if not arguments:
                return Pass(name, dashed(options))
            if not isinstance(arguments[0], ir.Module):
                raise PipelineError(f"{name} takes its options by keyword only")
            return function(*arguments, **options)

        vars(call)["registered"] = call, name  # Another decorator would copy this to its own.
        return functools.update_wrapper(call, function, updated=())

    return decorate


def _define(name: str, function: Callable[..., object]) -> Definition:
    listed = list(inspect.signature(function).parameters.values()) if callable(function) else []
    if not listed or listed[0].kind is listed[0].KEYWORD_ONLY:
        raise PipelineError(f"{name} has to be a function that takes the module first")
    hints, defaults = {}, {}
    for option in listed[1:]:
        hints[option.name] = hint = _hint_of(option, function)
        is_keyword = option.kind in (option.KEYWORD_ONLY, option.POSITIONAL_OR_KEYWORD)
        if not (is_keyword and _options.describe(hint)):
            raise PipelineError(
                f"option {option.name!r} of {name} has to be a keyword argument that is annotated "
                "as a bool, an int, a float, a str, a Literal, or a list of those"
            )
        if option.default is not option.empty:
            defaults[option.name] = _options.frozen(option.default)
        if option.default is not None and type(None) in typing.get_args(hint):
            raise PipelineError(f"text cannot spell None, so it is the default of {option.name!r}")
    return Definition(dashed(hints), dashed(defaults), function)


def _hint_of(option: inspect.Parameter, function: Callable[..., object]) -> Any:
    if option.annotation is option.empty:
        return type(option.default)
    # One at a time, since the module's own annotation may name what only a type checker imports.
    holder = type("Options", (), {"__annotations__": {"hint": option.annotation}})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(holder, localns=names)["hint"]


def _check_is_free(name: str, function: Callable[..., object]) -> None:
    """A function may take the place of its own earlier self, as when a notebook's cell reruns."""
    if earlier := in_python(name):
        if _origin(earlier.function) != _origin(function):
            raise PipelineError(f"{name} is already registered, by {_origin(earlier.function)}")
    elif name.startswith((_text.STAGE, _text.STEP)) or _text.is_known_to_mlir(name):
        raise PipelineError(f"the name {name} belongs to MLIR or to linfuse; choose another")


def _origin(function: Any) -> str:
    return f"{function.__module__}.{getattr(function, '__name__', type(function).__name__)}"
