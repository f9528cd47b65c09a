"""A pass with its options, and its form in a textual pipeline."""

import difflib
import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, ParamSpec

from linfuse._errors import PipelineError
from linfuse.passes._limits import check_limits

_Options = ParamSpec("_Options")
_WORD = re.compile(r"[\w.-]+", re.ASCII)


@dataclass(frozen=True)
class Pass:
    """A step of a `Pipeline` that MLIR's pass manager runs.

    The functions of `linfuse.passes` return these. Construct one directly for any other
    registered pass, as in `Pass("affine-loop-tile", {"tile-size": 32}, anchor="func.func")`.

    Attributes:
        name: The pass's name in a textual pipeline.
        options: Values by the option's name in a textual pipeline.
        anchor: The op to nest the pass on, or None to run it on the module.
    """

    name: str
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    anchor: str | None = None
    # A pass that completes this one, and runs right after it.
    _follower: "Pass | None" = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        for word in (self.name, *self.options, self.anchor or "any"):
            if not (isinstance(word, str) and _WORD.fullmatch(word)):
                raise PipelineError(f"{word!r} is not the name of a pass, an option or an op")
        check_limits(self.name, self.options)

    def __str__(self) -> str:
        """Return the pass as it stands inside `builtin.module(...)`."""
        options = " ".join(f"{key}={_spell(value)}" for key, value in self.options.items())
        text = f"{self.name}{{{options}}}" if options else self.name
        if self.anchor:
            text = f"{self.anchor}({text})"
        return f"{text},{self._follower}" if self._follower else text


def _spell(value: object) -> str:
    """Return an option's value in the syntax of a textual pipeline."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list | tuple):
        return ",".join(map(_spell, value))
    text = str(value)
    if _WORD.fullmatch(text):
        return text
    if '"' in text:
        raise PipelineError(f"a textual pipeline cannot hold the double quote in {text!r}")
    return f'"{text}"'


def checked(function: Callable[_Options, Pass]) -> Callable[_Options, Pass]:
    """Make a pass's function refuse options that its signature does not allow."""
    types = {name: hint for name, hint in function.__annotations__.items() if name != "return"}

    @functools.wraps(function)
    def call(*arguments: _Options.args, **options: _Options.kwargs) -> Pass:
        if arguments:
            raise PipelineError(f"{function.__name__} takes its options by keyword only")
        for name, value in options.items():
            if name not in types:
                raise PipelineError(
                    f"{function.__name__} has no option {name!r}; {suggest(name, list(types))}"
                )
            if not _is_instance(value, types[name]):
                raise PipelineError(
                    f"option {name!r} of {function.__name__} is {value!r}, but it has to be "
                    f"{_describe(types[name])}"
                )
        return function(*arguments, **options)

    return call


def configure(
    function: Callable[..., Pass], values: Mapping[str, Any], anchor: str | None = None
) -> Pass:
    """Return the pass that `function` is named after, with the `values` that are no default."""
    defaults = inspect.unwrap(function).__kwdefaults__
    options = {}
    for name, value in values.items():
        frozen = value if isinstance(value, str | int | float) else tuple(value)
        if frozen != defaults[name]:
            options[name.replace("_", "-")] = frozen
    return Pass(function.__name__.replace("_", "-"), options, anchor)


def follow(first: Pass, second: Pass) -> Pass:
    """Return `first`, completed by `second`."""
    return replace(first, _follower=second)


def suggest(wrong: str, names: Sequence[str]) -> str:
    """Return the end of a message about a name that is not among `names`."""
    if close := difflib.get_close_matches(wrong, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"it has {', '.join(names) or 'none'}"


def _is_instance(value: object, hint: Any) -> bool:
    if typing.get_origin(hint) is Literal:
        return value in typing.get_args(hint)
    if typing.get_origin(hint) is Sequence:
        (element,) = typing.get_args(hint)
        is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
        return is_list and all(_is_instance(item, element) for item in typing.cast(list, value))
    if hint is int:
        return type(value) is int and -(2**63) <= value < 2**63
    return isinstance(value, hint)


def _describe(hint: Any) -> str:
    if typing.get_origin(hint) is Literal:
        return "one of " + ", ".join(map(repr, typing.get_args(hint)))
    if typing.get_origin(hint) is Sequence:
        return f"a list, each element {_describe(typing.get_args(hint)[0])}"
    return "a 64-bit int" if hint is int else f"a {hint.__name__}"
