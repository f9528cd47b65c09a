"""Reads a textual pipeline, which MLIR cannot do alone since it knows no pass in Python."""

import re
from collections.abc import Iterator, Mapping
from typing import NoReturn, TypeVar

from mlir import ir
from mlir.passmanager import PassManager

from linfuse._errors import PipelineError
from linfuse.passes import _options
from linfuse.passes._pass import DEFINITIONS, Pass, in_python

# How the names start of the default pipeline's stages, and of the Python steps inside them.
STAGE, STEP = "stage-", "step-"

_MOST_NESTING = 32
_NAME = re.compile(r"\s*([\w.-]+)\s*", re.ASCII)
_SPACE = re.compile(r"\s*")
_Step = TypeVar("_Step")


def parse(text: str, named: Mapping[str, _Step]) -> list[Pass | _Step]:
    """Return the steps in `text`. It may name passes, and what is in `named`."""
    steps: list[Pass | _Step] = []
    context = ir.Context(load_on_create_dialects=[])
    for name, written, anchors in Reader(text).entries():
        if name in named:
            if written or anchors:
                raise PipelineError(f"{name} runs on the module, and has no options")
            steps.append(named[name])
            continue
        if name not in DEFINITIONS and not is_known_to_mlir(name):
            advice = _options.suggest(name, [*DEFINITIONS, *named])
            advice = advice if advice.endswith("?") else "has the file that registers it been run?"
            raise PipelineError(f"no pass is called {name!r}; {advice}")
        hints = DEFINITIONS[name].hints if name in DEFINITIONS else {}
        options = _options.read(written, hints)
        if name in DEFINITIONS:
            _options.check(name, options, hints)
        steps.append(step := Pass(name, options, "/".join(anchors) or None))
        if not in_python(name):
            manager_for(str(step), context)
    return steps


def manager_for(passes: str, context: ir.Context) -> PassManager:
    try:
        return PassManager.parse(f"builtin.module({passes})", context)
    except ValueError as error:
        raise PipelineError(f"MLIR does not accept {passes}: {str(error).strip()}") from None


def is_known_to_mlir(name: str) -> bool:
    try:
        PassManager.parse(f"any({name})", ir.Context(load_on_create_dialects=[]))
    except ValueError as error:
        return "does not refer to a registered pass" not in str(error)
    return True


class Reader:
    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise PipelineError(f"a textual pipeline is a str, not {text!r}")
        self._text, self._at = text, 0

    def entries(self) -> list[tuple[str, str, list[str]]]:
        """Each pass's name, the text of its options, and the anchors around it."""
        if not (self._take("builtin.module") and self._take("(")):
            self._fail("a pipeline is wrapped in builtin.module(...)")
        found = list(self._list([]))
        if self._text[self._at :].strip():
            self._fail("the pipeline has ended")
        return found

    def _list(self, anchors: list[str]) -> Iterator[tuple[str, str, list[str]]]:
        if len(anchors) > _MOST_NESTING:
            self._fail(f"it nests deeper than the limit of {_MOST_NESTING}")
        if self._take(")"):
            return
        while True:
            if self._take("<python "):
                self._fail("a function needs a name from @passes.register to stand in text")
            if not (name := _NAME.match(self._text, self._at)):
                self._fail("expected the name of a pass")
            self._at = name.end()
            if self._take("("):
                yield from self._list([*anchors, name[1]])
            else:
                yield name[1], self._options(), anchors
            if self._take(")"):
                return
            if not self._take(","):
                self._fail("expected ',' or ')'")

    def _options(self) -> str:
        if not self._take("{"):
            return ""
        start = self._at
        for at, token in _options.outside_brackets(self._text, start):
            self._at = at
            if token in ("'", '"'):
                self._fail("this quote is never closed")
            if token == "}":
                break
        else:
            self._at = start - 1
            self._fail("this '{' is never closed")
        self._at += 1
        return self._text[start : self._at - 1]

    def _take(self, token: str) -> bool:
        self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
        is_there = self._text.startswith(token, self._at)
        self._at += len(token) * is_there
        return is_there

    def _fail(self, problem: str) -> NoReturn:
        before = re.sub(r"\s", " ", self._text[: self._at][-60:])
        after = re.sub(r"\s", " ", self._text[self._at :][:30])
        raise PipelineError(
            f"cannot parse the pipeline: {problem}\n  {before}{after}\n  {' ' * len(before)}^"
        )
