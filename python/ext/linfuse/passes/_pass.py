"""A pass with its options, and the passes whose options have known types."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, ParamSpec

from linfuse._errors import PipelineError
from linfuse._ir import op_names
from linfuse.passes import _options
from linfuse.passes._limits import check_limits

_Options = ParamSpec("_Options")


class Definition(NamedTuple):
    """What Python knows of a pass. Options go by their names in a textual pipeline."""

    hints: Mapping[str, Any]
    defaults: Mapping[str, Any] = {}
    function: Callable[..., object] | None = None  # For a pass that is written in Python.

    def call(self, options: Mapping[str, Any], module: object) -> object:
        """Run the function, with each list as the kind of sequence that it asks for."""
        assert self.function is not None
        keywords = {
            name.replace("-", "_"): list(value) if self._wants_list(name) else value
            for name, value in options.items()
        }
        return self.function(module, **keywords)

    def _wants_list(self, name: str) -> bool:
        hint = self.hints[name]
        return any(typing.get_origin(each) is list for each in (hint, *typing.get_args(hint)))


DEFINITIONS: dict[str, Definition] = {}


@dataclass(frozen=True)
class Pass:
    """A registered pass with its options, as a step of a `Pipeline`.

    The functions of `linfuse.passes` return these. Construct one directly for any other
    registered pass, as in `Pass("affine-loop-tile", {"tile-size": 32}, anchor="func.func")`.

    Attributes:
        name: The pass's name in a textual pipeline.
        options: Values by the option's name in a textual pipeline.
        anchor: The op to nest the pass on, or None to run it on the module. A path such as
            "builtin.module/func.func" nests it several times.
    """

    name: str
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    anchor: str | None = None
    # A pass that completes this one, and runs right after it.
    _follower: "Pass | None" = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping):
            raise PipelineError(f"the options of a pass are a dict, not {self.options!r}")
        anchors = self.anchor.split("/") if isinstance(self.anchor, str) else [self.anchor or "any"]
        for word in (self.name, *self.options, *anchors):
            if not (isinstance(word, str) and _options.WORD.fullmatch(word)):
                raise PipelineError(f"{word!r} is not the name of a pass, an option or an op")
        for anchor in set(anchors) - {"any"}:
            op_names.check(anchor)
        options = {name: _options.frozen(value) for name, value in sorted(self.options.items())}
        check_limits(self.name, options, self.anchor)
        if definition := in_python(self.name):
            options = self._checked_against(definition, options)
        object.__setattr__(self, "options", options)

    def _checked_against(self, definition: Definition, options: dict[str, Any]) -> dict[str, Any]:
        if self.anchor:
            raise PipelineError(
                f"{self.name} is written in Python, so it runs on the module, not on {self.anchor}"
            )
        _options.check(self.name, options, definition.hints)
        defaults = definition.defaults
        if missing := [n for n in definition.hints if n not in defaults and n not in options]:
            raise PipelineError(f"{self.name} needs the option {missing[0]!r}")
        return {n: value for n, value in options.items() if (n, value) not in defaults.items()}

    def __str__(self) -> str:
        """Return the pass as it stands inside `builtin.module(...)`."""
        options = " ".join(f"{key}={_options.spell(value)}" for key, value in self.options.items())
        text = f"{self.name}{{{options}}}" if options else self.name
        for anchor in reversed(self.anchor.split("/")) if self.anchor else ():
            text = f"{anchor}({text})"
        return f"{text},{self._follower}" if self._follower else text


def in_python(name: str) -> Definition | None:
    """The pass of that name, if it is written in Python."""
    definition = DEFINITIONS.get(name)
    return definition if definition and definition.function else None


def dashed(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "-"): entry for name, entry in entries.items()}


def checked(function: Callable[_Options, Pass]) -> Callable[_Options, Pass]:
    """Make a pass's function refuse options that its signature does not allow."""
    hints = {name: hint for name, hint in function.__annotations__.items() if name != "return"}
    DEFINITIONS[function.__name__.replace("_", "-")] = Definition(dashed(hints))

    @functools.wraps(function)
    def call(*arguments: _Options.args, **options: _Options.kwargs) -> Pass:
        if arguments:
            raise PipelineError(f"{function.__name__} takes its options by keyword only")
        _options.check(function.__name__, options, hints)
        return function(*arguments, **options)

    return call


def configure(
    function: Callable[..., Pass], values: Mapping[str, Any], anchor: str | None = None
) -> Pass:
    """Return the pass that `function` is named after, with the `values` that are no default."""
    defaults = inspect.unwrap(function).__kwdefaults__
    options = {name: v for name, v in values.items() if _options.frozen(v) != defaults[name]}
    return Pass(function.__name__.replace("_", "-"), dashed(options), anchor)


def follow(first: Pass, second: Pass) -> Pass:
    """Return `first`, completed by `second`."""
    return replace(first, _follower=second)
