"""Gives each accumulating op its own first values, right before it."""

from mlir import ir

from linfuse._ir import ops
from linfuse._ir.body import Body
from linfuse._ir.generic import Generic


def privatize_inits(module: ir.Module) -> None:
    """Repeat a fill or a broadcast for each op that starts from it.

    It then joins that op's kernel, where its values go straight into registers.
    """
    setters: dict[ir.Operation, bool] = {}
    for op in ops.find(module.operation, ["linalg.generic"]):
        for position in range(len(op.operands) - len(op.results), len(op.operands)):
            setter = ops.producer(op.operands[position], "linalg.generic")
            if setter is None:
                continue
            if setter not in setters:
                setters[setter] = only_spreads(Generic(setter))
            if setters[setter]:
                op.operands[position] = setter.clone(ir.InsertionPoint(op)).result
    ops.erase([op for op, spreads in setters.items() if spreads and not ops.is_used(op.result)])


def only_spreads(generic: Generic) -> bool:
    rank = len(generic.loops)
    return (
        Body(generic).copied is not None
        and not generic.reductions
        and ops.producer(generic.inits[0].value, "tensor.empty") is not None
        and all(len(operand.loops) < rank for operand in generic.inputs)
    )
