"""Says why some producers and consumers are not even weighed for one kernel."""

from mlir import ir

from linfuse import _native
from linfuse._ir import ops
from linfuse._stages import decisions
from linfuse._stages.schedule.graph import why_not_schedulable
from linfuse.passes._remarks import are_collected


def log_barriers(generics: list[ir.Operation]) -> None:
    if not are_collected():
        return
    for consumer in generics:
        for value in ops.outside_uses(consumer):
            if isinstance(value.type, ir.RankedTensorType):
                _follow(value, consumer)
    for parent in dict.fromkeys(op.parent for op in generics if not op.results):
        for producer, _, consumer, _ in _native.buffer_edges(parent):
            _log_unschedulable(producer.operation, consumer.operation)


def _follow(value: ir.Value, consumer: ir.Operation) -> None:
    """Go back from a tensor that `consumer` uses to the generics that it is made of."""
    pending: list[tuple[ir.Value, ir.Operation | None]] = [(value, None)]
    seen = set()
    while pending:
        array, between = pending.pop()
        if isinstance(array.owner, ir.Block) or (op := array.owner.operation) in seen:
            continue
        seen.add(op)
        if op.name != "linalg.generic":
            tensors = (v for v in op.operands if isinstance(v.type, ir.RankedTensorType))
            barrier = None if _native.is_shift(op) else op
            pending += [(tensor, between or barrier) for tensor in tensors]
        elif between is not None:
            decisions.apart(op, consumer, f"the result goes through a {between.name} first")
        elif op.block != consumer.block:
            decisions.apart(op, consumer, "the consumer is under control flow of its own")
        elif value not in list(consumer.operands):
            decisions.apart(
                op, consumer, "the consumer reads it at positions that its body computes"
            )
        else:
            _log_unschedulable(op, consumer)


def _log_unschedulable(producer: ir.Operation, consumer: ir.Operation) -> None:
    for role, op in (("producer", producer), ("consumer", consumer)):
        if op.name == "linalg.generic" and (reason := why_not_schedulable(op)):
            decisions.apart(producer, consumer, f"the {role} runs in order, since {reason}")
