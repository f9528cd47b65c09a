"""Finds cheaply what may be attention: an `exp` of a difference, between two contractions."""

from mlir import ir

from linfuse._ir import ops
from linfuse._ir.generic import Generic
from linfuse._stages.attention.terms import is_elementwise

_ON_ONE_THREAD = {"linalg.generic", "scf.forall", "scf.parallel"}
_MOST_SEEN = 32  # Each search stops there, or a chain of softmaxes would take quadratic time.


def exponentials(module: ir.Module) -> list[ir.Operation]:
    """The generics that hold one, and whose work threads could share."""
    found = ops.find(module.operation, ["math.exp"])
    parents = dict.fromkeys(op.parent for op in found if ops.producer(op.operands[0], "arith.subf"))
    return [
        op
        for op in parents
        if Generic.editable(op) and _ON_ONE_THREAD.isdisjoint(o.name for o in ops.ancestors(op))
    ]


def contractions_before(start: ir.Operation) -> list[ir.Operation]:
    """Those with a result for each score of a generic, which reach it by elementwise ops."""
    seen: set[ir.Operation] = set()
    found, pending = [], [Generic(start)]
    while pending and len(seen) <= _MOST_SEEN:
        generic = pending.pop(0)
        rank = max((len(operand.indices) for operand in generic.inputs), default=0)
        for operand in generic.inputs:
            op = ops.producer(operand.value, "linalg.generic")
            is_whole = operand.is_projection and len(operand.indices) == rank
            if op and is_whole and op not in seen and (producer := _beside(start, op)):
                seen.add(op)
                if is_elementwise(producer, operand.value.result_number):
                    pending.append(producer)
                elif _is_contraction(producer):
                    found.append(op)
    return found


def contractions_after(start: ir.Operation) -> list[ir.Operation]:
    """Those that the result of a generic reaches by elementwise ops."""
    seen: set[ir.Operation] = set()
    found, pending = [], [Generic(start)]
    while pending and len(seen) <= _MOST_SEEN:
        generic = pending.pop(0)
        if _is_contraction(generic):
            found.append(generic.op.operation)
        for number, result in enumerate(generic.op.results):
            for use in result.uses if is_elementwise(generic, number) else []:
                if (op := use.owner.operation) not in seen and (user := _beside(start, op)):
                    seen.add(op)
                    pending.append(user)
    return found


def _beside(start: ir.Operation, op: ir.Operation) -> Generic | None:
    return Generic.editable(op) if op.block == start.block else None


def _is_contraction(generic: Generic) -> bool:
    if len(generic.inits) != 1 or len(generic.inputs) < 2 or not generic.reductions:
        return False
    total = ops.producer(generic.terminator.operands[0], "arith.addf", "arith.addi")
    addends = total.operands if total else []
    return any(ops.producer(addend, "arith.mulf", "arith.muli") for addend in addends)
