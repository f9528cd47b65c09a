"""The options of a pass: their types, and their form in a textual pipeline."""

import difflib
import re
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from linfuse._errors import PipelineError

WORD = re.compile(r"[\w.-]+", re.ASCII)

_SCALARS = {bool: "a bool", int: "a 64-bit int", float: "a float", str: "a str"}
_TRUTHS = {"": True, "1": True, "true": True, "0": False, "false": False}
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|.""", re.DOTALL)


def suggest(wrong: str, names: Iterable[str]) -> str:
    """Return the end of a message about a name that is not among `names`."""
    if close := difflib.get_close_matches(wrong, names := list(names), n=1):
        return f"did you mean {close[0]!r}?"
    return f"it has {', '.join(names) or 'none'}"


def check(owner: str, values: Mapping[str, Any], hints: Mapping[str, Any]) -> None:
    """Raise a `PipelineError` unless each of `values` is an option of `owner`, of its type."""
    for name, value in values.items():
        if name not in hints:
            raise PipelineError(f"{owner} has no option {name!r}; {suggest(name, hints)}")
        if not _is_instance(value, hints[name]):
            raise PipelineError(
                f"option {name!r} of {owner} is {value!r}, but it has to be {describe(hints[name])}"
            )


def describe(hint: Any) -> str | None:
    """The values of a type in words, or None if an option cannot have that type."""
    hint = _without_none(hint)
    if typing.get_origin(hint) is Literal:
        return "one of " + ", ".join(map(repr, typing.get_args(hint)))
    if (element := _element_of(hint)) is not None and _element_of(element) is None:
        return (each := describe(element)) and f"a list, each element {each}"
    return _SCALARS.get(hint)


def frozen(value: Any) -> Any:
    return tuple(value) if _is_list(value) else value


def spell(value: object) -> str:
    """Return an option's value in the syntax of a textual pipeline."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, tuple):
        items = ",".join(map(spell, value))
        # MLIR takes the outermost quotes off a list, unless it is in braces.
        return f"{{{items}}}" if items.startswith(("'", '"')) else items
    text = str(value)
    if WORD.fullmatch(text):
        return text
    if '"' in text and "'" in text:
        raise PipelineError(f"a textual pipeline cannot hold both kinds of quote in {text!r}")
    return f"'{text}'" if '"' in text else f'"{text}"'


def read(text: str, hints: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options in `a=1 b=x,y`. A value that is not of its type stays a str."""
    entries = (entry.partition("=") for entry in _split(text, " \t\r\n") if entry)
    options = {}
    for name, equals, value in entries:
        if name in options:
            raise PipelineError(f"option {name!r} is given twice in {{{text}}}")
        options[name] = _convert(value, hints.get(name)) if equals else True
    return options


def outside_brackets(text: str, start: int = 0) -> Iterator[tuple[int, str]]:
    """Yield each character that is in no quotes or brackets, with its position."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if not depth:
            yield token.start(), token[0]
        depth += (token[0] in ("{", "(", "[")) - (token[0] in ("}", ")", "]"))


def _split(text: str, separators: str) -> list[str]:
    cuts = [at for at, token in outside_brackets(text) if token in [*separators]]
    return [text[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True)]


def _convert(text: str, hint: Any) -> Any:
    """With no hint, as for a pass that only MLIR knows, the value is one that prints as `text`."""
    hint = _without_none(hint)
    element, is_quoted = _element_of(hint), _is_quoted(text)
    if is_quoted or (text.startswith("{") and len(list(outside_brackets(text))) == 1):
        text = text[1:-1]
    parts = _split(text, ",") if text else []
    if element or (hint is None and not is_quoted and (len(parts) != 1 or _is_quoted(text))):
        return tuple(_convert(part, element) for part in parts)
    if typing.get_origin(hint) is Literal:
        return next((case for case in typing.get_args(hint) if spell(case) == spell(text)), text)
    if hint is bool or (hint is None and text in ("true", "false")):
        return _TRUTHS.get(text.lower(), text)
    if hint is None and re.fullmatch(r"0|-?[1-9]\d{0,18}", text):
        return int(text)
    try:
        return int(text, 0) if hint is int else float(text) if hint is float else text
    except ValueError:
        return text


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and bool(_TOKEN.fullmatch(text))


def _is_instance(value: Any, hint: Any) -> bool:
    if value is None:
        return hint != _without_none(hint)
    hint = _without_none(hint)
    if typing.get_origin(hint) is Literal:
        return value in typing.get_args(hint)
    if (element := _element_of(hint)) is not None:
        return _is_list(value) and all(_is_instance(item, element) for item in value)
    if hint in (int, float) and isinstance(value, int):
        return type(value) is int and -(2**63) <= value < 2**63
    return isinstance(value, hint)


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _element_of(hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    is_list = origin in (Sequence, list) or (origin is tuple and arguments[1:] == (...,))
    return arguments[0] if is_list and arguments else None


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        cases = [case for case in typing.get_args(hint) if case is not type(None)]
        return cases[0] if len(cases) == 1 else hint
    return hint
