"""Replaces the ops that a lowering has left, each by its rule."""

from collections.abc import Callable, Mapping
from typing import NoReturn, TypeAlias

from mlir import ir

from linfuse._dialects.child.reader import KEPT
from linfuse._errors import SourceError
from linfuse._ir import emit, marks, ops

# Builds what stands for an op's results, or returns None to leave the op.
Rule: TypeAlias = Callable[[ir.Operation], ir.Value | emit.Values | None]
_PURE = ("tensor.", "linalg.", "tosa.const", KEPT + "stablehlo.tuple")


def name_of(op: ir.Operation) -> str:
    return str(op.name).removeprefix(KEPT)


def label(op: ir.Operation) -> None:
    """Put the op's name in its location, which all that it becomes inherits."""
    op.location = ir.Location.name(marks.SOURCE_OP + name_of(op), op.location)


def apply(module: ir.Module, rules: Mapping[str, Rule]) -> None:
    """A rule runs after those of the op's producers, and of the ops in its regions."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if rule := rules.get(name_of(op)):
            found.append((op, rule))
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit, ir.WalkOrder.POST_ORDER)
    for op, rule in found:
        with ir.InsertionPoint(op), op.location:
            if (new := rule(op)) is None:
                continue
            values = cast_like([new] if isinstance(new, ir.Value) else new, op.results)
        ops.replace(op, *values)


def cast_like(values: emit.Values, models: emit.Values) -> list[ir.Value]:
    return [emit.cast(value, model.type) for value, model in zip(values, models, strict=True)]


def refuse(op: ir.Operation, advice: str, what: str | None = None) -> NoReturn:
    raise SourceError(f"{ops.place_of(op.location)}: cannot run {what or name_of(op)}; {advice}")


def splice(block: ir.Block, arguments: emit.Values) -> list[ir.Value]:
    """Move the ops of `block` to the insertion point. Return what its terminator takes."""
    for argument, value in zip(block.arguments, arguments, strict=True):
        argument.replace_all_uses_with(value)
    *body, terminator = block.operations
    place = ir.InsertionPoint.current
    for op in body:
        place.insert(op.detach_from_parent())
    return list(terminator.operands)


def call(op: ir.Operation, arguments: emit.Values, region: int = 0) -> list[ir.Value]:
    """Like `splice`, with a copy of a region of `op`."""
    copy = op.clone()
    results = splice(copy.regions[region].blocks[0], arguments)
    copy.erase()
    return results


def sole_step(op: ir.Operation) -> str | None:
    """The op that combines the two arguments of the region of `op`, if that computes no more."""
    steps = [each for each in ops.nested(op) if ops.is_pure(each) and each.name != "tensor.extract"]
    return steps[0].name if len(steps) == 1 and len(set(steps[0].operands)) == 2 else None


def drop_unused(module: ir.Module) -> None:
    """Erase the ops that compute nothing that is needed, without running a folder."""
    for op in reversed(ops.nested(module.operation)):
        is_pure = ops.is_pure(op) or op.name.startswith(_PURE)
        if is_pure and op.results and not any(map(ops.is_used, op.results)):
            op.erase()
