"""Patterns, what matching one gives, and the ways to combine them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from mlir import ir

from linfuse._errors import PipelineError
from linfuse._ir import erasure, op_names, ops

Captures = dict[str, Any]


class Failure(NamedTuple):
    predicate: str
    reason: str


# Each way in which an op matches, as the captures so far with its own added, or else why not.
# There may be several, and a later use of a name can rule out the first.
Outcomes = Iterable[Captures | Failure]
Test = Callable[[ir.Operation, Captures], Outcomes]


class Match(Mapping[str, Any]):
    """The captures by name. It is true if the pattern matched, and otherwise says why not.

    Attributes:
        predicate: The predicate that failed, or None.
        reason: Why it failed, or None.
    """

    def __init__(self, op: ir.Operation, outcome: Captures | Failure, root: object) -> None:
        """Not for users: call `Pattern.match`."""
        self._op, self._lease = op, erasure.lease(op)
        self._root = root  # An op's handle does not keep its module alive.
        self._captures = {} if isinstance(outcome, Failure) else outcome
        self.predicate = outcome.predicate if isinstance(outcome, Failure) else None
        self.reason = outcome.reason if isinstance(outcome, Failure) else None

    @property
    def op(self) -> ir.Operation:
        """The op that the pattern was tried on."""
        return self._checked(self._op)

    def _checked(self, item: Any) -> Any:
        if self._lease.is_expired and _is_handle(item):
            raise PipelineError(
                "a pass has run since this match was made, and may have erased its ops; match again"
            )
        return erasure.checked(item)

    def __bool__(self) -> bool:
        return self.predicate is None

    def __getitem__(self, name: str) -> Any:
        return self._checked(self._captures[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._captures)

    def __len__(self) -> int:
        return len(self._captures)

    def __repr__(self) -> str:
        if self:
            return f"<Match, capturing {', '.join(self) or 'nothing'}>"
        return f"<no match: {self.predicate} failed, since {self.reason}>"


class Pattern:
    """A condition on an op. `a & b` needs both, and `a | b` takes the first that matches.

    A name that is captured in two places has to be the same thing in both.
    """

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
        self._names = list(dict.fromkeys(name for name in names if name is not None))
        for name in self._names:
            if not isinstance(name, str):
                raise PipelineError(f"the name of a capture is a str, not {name!r}")

    def match(self, op: ops.Op) -> Match:
        """Try the pattern on `op`. The captures of a part that did not match are None."""
        if not isinstance(op, ir.Operation | ir.OpView):
            raise PipelineError(f"a pattern matches an op, not a {type(op).__name__}")
        operation = erasure.checked(op).operation
        return Match(operation, self._solve(operation), None)

    def find_all(self, root: ir.Module | ops.Op) -> list[Match]:
        """Return the matches in `root`, in the order of the text."""
        if not isinstance(root, ir.Module | ir.Operation | ir.OpView):
            raise PipelineError(f"find_all searches a module or an op, not a {type(root).__name__}")
        candidates = ops.find(erasure.checked(root.operation), self._op_names)
        outcomes = ((op, self._solve(op)) for op in candidates)
        return [Match(op, found, root) for op, found in outcomes if not isinstance(found, Failure)]

    def capture(self, name: str) -> Pattern:
        """Return this pattern, capturing the op that it matches as `name`."""

        def test(op: ir.Operation, captures: Captures) -> Outcomes:
            bound = bind(self._text, captures, {name: op})
            return [bound] if isinstance(bound, Failure) else self._test(op, bound)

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

        def test(op: ir.Operation, captures: Captures) -> Outcomes:
            for found in self._test(op, captures):
                yield from [found] if isinstance(found, Failure) else other._test(op, found)

        return Pattern(
            f"{self} & {other}",
            test,
            self._names + other._names,
            self._facts | other._facts,
            frozenset.intersection(*known) if known else None,
        )

    def __or__(self, other: Pattern) -> Pattern:
        check_pattern(other)

        def test(op: ir.Operation, captures: Captures) -> Outcomes:
            failures = []
            for pattern in (self, other):
                for found in pattern._test(op, captures):
                    if isinstance(found, Failure):
                        failures.append(found)
                        continue
                    yield found
                    if len(found) == len(
                        captures
                    ):  # It ruled nothing out, so no other way does better.
                        return
            if failures:
                predicates, reasons = zip(*failures, strict=True)
                yield Failure(" | ".join(predicates), ", and ".join(reasons))

        either = self._op_names and other._op_names and self._op_names | other._op_names
        return Pattern(f"({self} | {other})", test, self._names + other._names, op_names=either)

    def __bool__(self) -> bool:
        raise PipelineError("combine patterns with & and |, not with `and` and `or`")

    def __repr__(self) -> str:
        return self._text

    def _solve(self, op: ir.Operation) -> Captures | Failure:
        found = first(self._test(op, {}))
        return found if isinstance(found, Failure) else dict.fromkeys(self._names) | found


class _Optional(Pattern):
    """Matches even where there is no op, such as the producer of an argument."""


def any_op() -> Pattern:
    """Match any op at all."""
    return Pattern("any_op()", lambda op, captures: [captures])


def op_named(*names: str) -> Pattern:
    """Match an op with one of `names`, such as "linalg.matmul"."""
    if not names or not all(isinstance(name, str) for name in names):
        raise PipelineError(f"op_named takes one name or more, not {names!r}")
    for name in names:
        op_names.check(name)
    text, allowed = spell("op_named", *names), frozenset(names)
    return Pattern(
        text,
        lambda op, captures: [
            captures if op.name in allowed else Failure(text, f"it is {op.name}")
        ],
        op_names=allowed,
    )


def where(holds: Callable[[ir.Operation], object], reason: str = "it returned false") -> Pattern:
    """Match an op of which `holds` is true. `reason` is what a mismatch then says."""
    if not callable(holds):
        raise PipelineError(f"where takes a function, not {holds!r}")
    text = f"where({getattr(holds, '__name__', 'function')})"
    return Pattern(text, lambda op, captures: [captures if holds(op) else Failure(text, reason)])


def optional(pattern: Pattern) -> Pattern:
    """Match in any case. If `pattern` does not, or there is no op, its captures are None."""
    check_pattern(pattern)

    def test(op: ir.Operation, captures: Captures) -> Outcomes:
        yield from (f for f in pattern._test(op, captures) if not isinstance(f, Failure))
        yield captures

    return _Optional(f"optional({pattern})", test, pattern._names)


def is_optional(pattern: Pattern) -> bool:
    return isinstance(pattern, _Optional)


def first(outcomes: Outcomes) -> Captures | Failure:
    """The first way to match, or else the first reason why not."""
    failures = []
    for found in outcomes:
        if not isinstance(found, Failure):
            return found
        failures.append(found)
    return failures[0]


def bind(text: str, captures: Captures, new: Mapping[Any, Any]) -> Captures | Failure:
    """`captures` with `new`, if they agree. Two dynamic sizes, which are None, need not."""
    for name, item in new.items():
        if name in captures and not _is_same(captures[name], item):
            return Failure(text, f"{name!r} is something else in another place")
    return captures | {name: item for name, item in new.items() if name is not None}


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_same, one, other))
    # The bindings refuse to compare a value with anything else.
    is_comparable = isinstance(one, ir.Value) == isinstance(other, ir.Value)
    return one is not None and other is not None and is_comparable and bool(one == other)


def _is_handle(item: object) -> bool:
    if isinstance(item, list):
        return any(map(_is_handle, item))
    return isinstance(item, ir.Operation | ir.Value)


def check_pattern(pattern: object) -> None:
    if not isinstance(pattern, Pattern):
        raise PipelineError(f"a pattern from linfuse.match is needed, not {pattern!r}")


def spell(function: str, *arguments: object, **options: object) -> str:
    """The call that made a predicate, less the options that were left out."""
    given = [repr(argument) for argument in arguments if argument is not None]
    given += [f"{k}={v!r}" for k, v in options.items() if v is not None and v is not False]
    return f"{function}({', '.join(given)})"
