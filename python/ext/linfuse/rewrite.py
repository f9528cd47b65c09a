"""Rewrite rules, and two drivers that apply them.

    @rule(match.op_named("linalg.copy") & match.inputs(0, value="source") & match.result())
    def skip_copy(found, rewriter):
        return found["source"]

    greedy(module, [skip_copy])

Upstream's drivers free the ops that they erase, which leaves Python's handles dangling, so these
are linfuse's own.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mlir import ir

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse._ir import erasure, ops
from linfuse.match import Match, Pattern
from linfuse.match._pattern import check_pattern

__all__ = ["Rewriter", "Rule", "greedy", "rule", "sweep"]

_Replacement: TypeAlias = ir.Value | Sequence[ir.Value] | ir.Operation | ir.OpView


class Rewriter:
    """What a rule erases and replaces ops through.

    Attributes:
        state: What the rules share within one function.
    """

    def __init__(self, state: Any) -> None:
        """Not for users: a driver passes one to each rule."""
        self.state = state
        self._changes = 0

    def replace(self, op: ops.Op, replacement: _Replacement) -> None:
        """Erase `op`, and give its users a value, a list of values, or the results of an op."""
        op = erasure.checked(op).operation
        if isinstance(erasure.checked(replacement), ir.Operation | ir.OpView):
            replacement = list(replacement.results)  # type: ignore[union-attr]
        values: list[ir.Value] = (
            list(replacement) if isinstance(replacement, Iterable) else [replacement]
        )
        if not all(isinstance(value, ir.Value) for value in values):
            raise PipelineError(f"an op is replaced by values or by an op, not by {replacement!r}")
        wanted, given = list(op.results.types), [value.type for value in erasure.checked(values)]
        if wanted != given:
            raise PipelineError(
                f"{ops.place_of(op.location)}: {op.name} gives ({', '.join(map(str, wanted))}), "
                f"but its replacement gives ({', '.join(map(str, given))})"
            )
        for result, value in zip(op.results, values, strict=True):
            ops.redirect(result, value)
        self.erase(op)

    def erase(self, op: ops.Op) -> None:
        """Erase `op`, whose results must have no uses."""
        op = erasure.checked(op).operation
        if op.parent is None or any(map(ops.is_used, op.results)):
            raise PipelineError(f"{ops.place_of(op.location)}: this {op.name} is still in use")
        erasure.erase(op)
        self._changes += 1


@dataclass(frozen=True)
class Rule:
    """A pattern, and the function to call with its `Match` and a `Rewriter`.

    New ops go before the matched one, with its location. The function returns what replaces that
    op, or True if it changed the IR in place, or None, or False to let the next rule try.
    """

    pattern: Pattern
    function: Callable[[Match, Rewriter], Any]

    def __post_init__(self) -> None:
        check_pattern(self.pattern)
        if not callable(self.function):
            raise PipelineError(f"a rule needs a function, not {self.function!r}")


def rule(pattern: Pattern) -> Callable[[Callable[[Match, Rewriter], Any]], Rule]:
    """Make a `Rule` of the decorated function."""
    check_pattern(pattern)
    return lambda function: Rule(pattern, function)


def sweep(root: ir.Module | ops.Op, rules: Iterable[Rule], state: Callable[[], Any] = dict) -> int:
    """Visit once, in order, each op that is in `root` now, and apply the first rule that matches.

    Args:
        root: The module or op to rewrite inside.
        rules: Earlier ones are tried first.
        state: Makes `Rewriter.state`, once for each function.

    Returns:
        How many times a rule changed the IR.
    """
    return _Driver(root, rules, state).sweep()


def greedy(
    root: ir.Module | ops.Op,
    rules: Iterable[Rule],
    state: Callable[[], Any] = dict,
    *,
    max_rounds: int = 100,
) -> int:
    """Sweep, and erase dead ops, until nothing changes. The arguments are those of `sweep`.

    Raises:
        PipelineError: The rules still changed the IR after `max_rounds` sweeps.
    """
    driver, total = _Driver(root, rules, state), 0
    for _ in range(max_rounds):
        count = driver.sweep()
        total += count
        if not (driver.erase_dead_ops() or count):
            return total
    raise PipelineError(f"the rules reach no fixed point in {max_rounds} rounds")


class _Driver:
    def __init__(
        self, root: ir.Module | ops.Op, rules: Iterable[Rule], state: Callable[[], Any]
    ) -> None:
        self.rules = list(rules) if isinstance(rules, Iterable) else [None]
        if not all(isinstance(each, Rule) for each in self.rules):
            raise PipelineError(f"rules has to be a list of Rule, not {rules!r}")
        if not isinstance(root, ir.Module | ir.Operation | ir.OpView):
            raise PipelineError(f"rules apply to a module or an op, not a {type(root).__name__}")
        self.root, self.state = erasure.checked(root.operation), state
        self.rewriters: dict[ir.Operation | None, Rewriter] = {}
        known = [each.pattern._op_names for each in self.rules]
        self.names = None if None in known else frozenset().union(*filter(None, known))

    def sweep(self) -> int:
        with self.root.context:
            found = (op for op in ops.find(self.root, self.names) if op != self.root)
            return sum(self._visit(op) for op in found if not erasure.is_erased(op))

    def erase_dead_ops(self) -> int:
        count = 0
        for op in reversed(ops.nested(self.root)[1:]):
            if _native.is_dead(op):
                erasure.erase(op)
                count += 1
        return count

    def _visit(self, op: ir.Operation) -> bool:
        for each in self.rules:
            if not (found := each.pattern.match(op)):
                continue
            function = next((o for o in (op, *ops.ancestors(op)) if o.name == "func.func"), None)
            if function not in self.rewriters:
                self.rewriters[function] = Rewriter(self.state())
            rewriter = self.rewriters[function]
            before = rewriter._changes
            with ir.InsertionPoint(op), op.location:
                outcome = each.function(found, rewriter)
            if not isinstance(outcome, bool | None):
                rewriter.replace(op, outcome)
            if outcome is not False or rewriter._changes > before:
                return outcome is True or rewriter._changes > before
        return False
