"""Patterns, what matching one gives, and the ways to combine them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from mlir import ir

from linfuse._errors import PipelineError
from linfuse._ir import erasure, ops

Captures = dict[str, Any]
# The predicate that failed, and why.
Failure = tuple[str, str]
Test = Callable[[ir.Operation, Captures], Failure | None]


class Match(Mapping[str, Any]):
    """The captures by name. It is true if the pattern matched, and otherwise says why not.

    Attributes:
        predicate: The predicate that failed, or None.
        reason: Why it failed, or None.
    """

    def __init__(self, op: ir.Operation, captures: Captures, failure: Failure | None) -> None:
        """Not for users: call `Pattern.match`."""
        self._op, self._captures = op, captures
        self.predicate = failure[0] if failure else None
        self.reason = failure[1] if failure else None

    @property
    def op(self) -> ir.Operation:
        """The op that the pattern was tried on."""
        return erasure.checked(self._op)

    def __bool__(self) -> bool:
        return self.predicate is None

    def __getitem__(self, name: str) -> Any:
        return erasure.checked(self._captures[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._captures)

    def __len__(self) -> int:
        return len(self._captures)

    def __repr__(self) -> str:
        if self:
            return f"<Match, capturing {', '.join(self) or 'nothing'}>"
        return f"<no match: {self.predicate} failed, since {self.reason}>"


class Pattern:
    """A condition on an op. `a & b` needs both, and `a | b` takes the first that matches."""

    def __init__(
        self,
        text: str,
        test: Test,
        names: Iterable[str | None] = (),
        facts: Mapping[str, object] | None = None,
        op_names: frozenset[str] | None = None,
    ) -> None:
        """Not for users: start from a function of `linfuse.match`."""
        self._text, self._test = text, test
        self._facts = dict(facts or {})  # What holds of every op that matches.
        self._op_names = op_names  # The only ops that can match, if that is known.
        self._names = [name for name in names if name is not None]
        for name in self._names:
            if not isinstance(name, str):
                raise PipelineError(f"the name of a capture is a str, not {name!r}")
            if self._names.count(name) > 1:
                raise PipelineError(f"{text} captures {name!r} twice")

    def match(self, op: ops.Op) -> Match:
        """Try the pattern on `op`. The captures of a part that did not match are None."""
        if not isinstance(op, ir.Operation | ir.OpView):
            raise PipelineError(f"a pattern matches an op, not a {type(op).__name__}")
        operation = erasure.checked(op).operation
        captures: Captures = dict.fromkeys(self._names)
        failure = self._test(operation, captures)
        return Match(operation, {} if failure else captures, failure)

    def find_all(self, root: ir.Module | ops.Op) -> list[Match]:
        """Return the matches in `root`, in the order of the text."""
        if not isinstance(root, ir.Module | ir.Operation | ir.OpView):
            raise PipelineError(f"find_all searches a module or an op, not a {type(root).__name__}")
        return [
            found for op in ops.find(root.operation, self._op_names) if (found := self.match(op))
        ]

    def capture(self, name: str) -> Pattern:
        """Return this pattern, capturing the op that it matches as `name`."""

        def test(op: ir.Operation, captures: Captures) -> Failure | None:
            captures[name] = op
            return self._test(op, captures)

        return Pattern(self._text, test, [*self._names, name], self._facts, self._op_names)

    def __and__(self, other: Pattern) -> Pattern:
        check_pattern(other)
        for subject in self._facts.keys() & other._facts.keys():
            if self._facts[subject] != other._facts[subject]:
                raise PipelineError(
                    f"no op can match both {self} and {other}: {subject} cannot be "
                    f"{self._facts[subject]} and {other._facts[subject]} at once"
                )
        known = [names for names in (self._op_names, other._op_names) if names is not None]
        if len(known) == 2 and known[0].isdisjoint(known[1]):
            raise PipelineError(f"no op can match both {self} and {other}")
        return Pattern(
            f"{self} & {other}",
            lambda op, captures: self._test(op, captures) or other._test(op, captures),
            self._names + other._names,
            self._facts | other._facts,
            frozenset.intersection(*known) if known else None,
        )

    def __or__(self, other: Pattern) -> Pattern:
        check_pattern(other)

        def test(op: ir.Operation, captures: Captures) -> Failure | None:
            first = self._try(op, captures)
            second = first and other._try(op, captures)
            if first and second:
                return f"{first[0]} | {second[0]}", f"{first[1]}, and {second[1]}"
            return None

        either = self._op_names and other._op_names and self._op_names | other._op_names
        names = dict.fromkeys(self._names + other._names)
        return Pattern(f"({self} | {other})", test, names, op_names=either)

    def __bool__(self) -> bool:
        raise PipelineError("combine patterns with & and |, not with `and` and `or`")

    def __repr__(self) -> str:
        return self._text

    def _try(self, op: ir.Operation, captures: Captures) -> Failure | None:
        """Match, and leave `captures` as they were on a failure."""
        own: Captures = {}
        failure = self._test(op, own)
        if failure is None:
            captures.update(own)
        return failure


class _Optional(Pattern):
    """Matches even where there is no op, such as the producer of an argument."""


def any_op() -> Pattern:
    """Match any op at all."""
    return Pattern("any_op()", lambda op, captures: None)


def op_named(*names: str) -> Pattern:
    """Match an op with one of `names`, such as "linalg.matmul"."""
    if not names or not all(isinstance(name, str) for name in names):
        raise PipelineError(f"op_named takes one name or more, not {names!r}")
    text, allowed = spell("op_named", *names), frozenset(names)
    return Pattern(
        text,
        lambda op, _: None if op.name in allowed else (text, f"it is {op.name}"),
        op_names=allowed,
    )


def where(holds: Callable[[ir.Operation], object], reason: str = "it returned false") -> Pattern:
    """Match an op of which `holds` is true. `reason` is what a mismatch then says."""
    if not callable(holds):
        raise PipelineError(f"where takes a function, not {holds!r}")
    text = f"where({getattr(holds, '__name__', 'function')})"
    return Pattern(text, lambda op, _: None if holds(op) else (text, reason))


def optional(pattern: Pattern) -> Pattern:
    """Match in any case. If `pattern` does not, or there is no op, its captures are None."""
    check_pattern(pattern)

    def test(op: ir.Operation, captures: Captures) -> None:
        pattern._try(op, captures)

    return _Optional(f"optional({pattern})", test, pattern._names)


def is_optional(pattern: Pattern) -> bool:
    return isinstance(pattern, _Optional)


def check_pattern(pattern: object) -> None:
    if not isinstance(pattern, Pattern):
        raise PipelineError(f"a pattern from linfuse.match is needed, not {pattern!r}")


def spell(function: str, *arguments: object, **options: object) -> str:
    """The call that made a predicate, less the options that were left out."""
    given = [repr(argument) for argument in arguments if argument is not None]
    given += [f"{k}={v!r}" for k, v in options.items() if v is not None and v is not False]
    return f"{function}({', '.join(given)})"
