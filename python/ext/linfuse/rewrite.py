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
from linfuse._ir.dominance import dominates, parent_of, within
from linfuse._runtime.process import compiling
from linfuse.match import Match, Pattern
from linfuse.match._pattern import Failure, check_pattern
from linfuse.passes._run import verify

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
        """Erase `op`, and give its users a value, a list of values, or the results of an op.

        If the replacement is computed from a result of `op`, then `op` stays for it to read.
        """
        op = _operation(op)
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
        _move_before_readers(op)
        moves = [
            (user, number, value)
            for result, value in zip(op.results, values, strict=True)
            for user, number in _uses_to_move(op, result, value, values)
        ]
        for user, number, value in moves:
            user.operands[number] = value
        if any(map(ops.is_used, op.results)):
            self._changes += 1
        else:
            self.erase(op)

    def erase(self, op: ops.Op) -> None:
        """Erase `op`, whose results must have no uses."""
        op = _operation(op)
        if any(map(ops.is_used, op.results)):
            raise PipelineError(f"{ops.place_of(op.location)}: this {op.name} is still in use")
        erasure.erase(op)
        self._changes += 1


def _operation(op: ops.Op) -> ir.Operation:
    if not isinstance(op, ir.Operation | ir.OpView):
        raise PipelineError(f"an op is needed, not a {type(op).__name__}")
    if parent_of(erasure.checked(op).operation) is None:
        raise PipelineError(f"this {op.operation.name} is in no block, so it cannot be erased")
    return op.operation


def _move_before_readers(op: ir.Operation) -> None:
    """New ops go before the matched one, even those that read it."""
    users = (use.owner.operation for result in op.results for use in result.uses)
    for peer in [within(op.block.region, user) for user in users]:
        is_early = peer is not None and peer.block == op.block and peer.is_before_in_block(op)
        if is_early and all(dominates(value, peer) for value in ops.outside_values(op)):
            op.move_before(peer)


def _uses_to_move(
    op: ir.Operation, result: ir.Value, value: ir.Value, replacement: list[ir.Value]
) -> list[tuple[ir.Operation, int]]:
    """The uses of `result`, but for those that `replacement` is computed from."""
    uses = [(use.owner.operation, use.operand_number) for use in result.uses]
    if all(dominates(each, user) for user, _ in uses for each in replacement):
        return uses
    sources = _sources(replacement, op)
    uses = [(user, number) for user, number in uses if user not in sources]
    for user, _ in uses:
        if not dominates(value, user):
            raise PipelineError(
                f"{ops.place_of(op.location)}: what replaces this {op.name} does not dominate its "
                f"use by the {user.name} at {ops.place_of(user.location)}"
            )
    return uses


def _sources(values: list[ir.Value], op: ir.Operation) -> set[ir.Operation]:
    """The ops from `op` on that `values` are computed by, however indirectly."""
    found: set[ir.Operation] = set()
    pending = list(values)
    while pending:
        owner = (value := pending.pop()).owner
        if not (isinstance(owner, ir.Block) or owner.operation in found or dominates(value, op)):
            found.update(ops.nested(owner))
            pending += ops.outside_values(owner)
    return found


@dataclass(frozen=True)
class Rule:
    """A pattern, and the function to call with its `Match` and a `Rewriter`.

    New ops go before the matched one, with its location. The function returns what replaces that
    op, or True if it changed the IR in place, or None, or False to let the next rule try.

    As a step of a `Pipeline`, a rule sweeps the module once.
    """

    pattern: Pattern
    function: Callable[[Match, Rewriter], Any]

    def __post_init__(self) -> None:
        check_pattern(self.pattern)
        if not callable(self.function):
            raise PipelineError(f"a rule needs a function, not {self.function!r}")

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "rule")

    def __call__(self, module: ir.Module) -> int:
        return sweep(module, [self])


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
    verify(driver.root, "the IR is invalid")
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
        if not callable(state):
            raise PipelineError(f"state has to make the state, as `dict` does, not be {state!r}")
        self.root, self.state = erasure.checked(root.operation), state
        self.rewriters: dict[ir.Block | None, Rewriter] = {}
        known = [each.pattern._op_names for each in self.rules]
        self.names = None if None in known else frozenset().union(*filter(None, known))
        self.pending: list[ir.Operation] = []  # The next one last.
        self.applied: dict[str, None] = {}  # The names of the rules that matched.

    def sweep(self) -> int:
        self.applied, count = {}, 0
        with compiling(), self.root.context:
            self.pending = [
                op for op in reversed(ops.find(self.root, self.names)) if op != self.root
            ]
            while self.pending:
                if not erasure.is_erased(op := self.pending.pop()):
                    count += self._visit(op)
        if self.applied and erasure.is_tracking():  # A stage is verified at its end.
            verify(self.root, f"the IR is invalid after the rule {' or '.join(self.applied)}")
        return count

    def erase_dead_ops(self) -> int:
        count = 0
        for op in reversed(ops.nested(self.root)[1:]):
            if _native.is_dead(op):
                erasure.erase(op)
                count += 1
        return count

    def _visit(self, op: ir.Operation) -> bool:
        for each in self.rules:
            if isinstance(captures := each.pattern._solve(op), Failure):
                continue
            functions = (o for o in (op, *ops.ancestors(op)) if o.name == "func.func")
            # An op's hash changes with its attributes, and a block's does not.
            entry = next((block for o in functions for block in o.regions[0]), None)
            if entry not in self.rewriters:
                self.rewriters[entry] = Rewriter(self.state())
            rewriter = self.rewriters[entry]
            before = rewriter._changes
            self.applied[each.__name__] = None
            outcome = self._apply(each, Match(op, captures, None), rewriter)
            if outcome is not False or rewriter._changes > before:
                return outcome is True or rewriter._changes > before
        return False

    def _apply(self, rule: Rule, found: Match, rewriter: Rewriter) -> object:
        op = found.op
        inside = len(ops.find(op, self.names)) - 1 if op.regions else 0
        try:
            with ir.InsertionPoint(op), op.location:
                outcome = rule.function(found, rewriter)
            if found._lease.is_expired:
                raise PipelineError(f"the rule {rule.__name__} ran a pass on its own module")
            if not _is_live(op):  # MLIR's own `erase` has freed it, and the ops inside it.
                del self.pending[max(0, len(self.pending) - inside) :]
                return True
            if not isinstance(outcome, bool | None):
                rewriter.replace(op, outcome)
            elif not erasure.is_erased(op):
                _move_before_readers(op)
        except BaseException:
            if not found._lease.is_expired and _is_live(op) and not erasure.is_erased(op):
                _take_back_new_ops(op)
            raise
        return outcome


def _take_back_new_ops(op: ir.Operation) -> None:
    """Erase what a rule built for `op` before it failed, so that the module stays valid."""
    for other in reversed([view.operation for view in op.block]):
        is_new = other != op and other.location == op.location
        is_idle = is_new and not any(map(ops.is_used, other.results))
        if is_idle and (not _verifies(other) or _native.is_dead(other)):
            erasure.erase(other)
    _move_before_readers(op)


def _verifies(op: ir.Operation) -> bool:
    try:
        return op.verify()
    except ir.MLIRError:
        return False


def _is_live(op: ir.Operation) -> bool:
    try:
        return bool(op.name)
    except RuntimeError:
        return False
