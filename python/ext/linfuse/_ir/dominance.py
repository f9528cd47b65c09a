"""Whether an op may use a value, which the bindings cannot tell."""

from mlir import ir

from linfuse._ir import ops


def dominates(value: ir.Value, user: ir.Operation) -> bool:
    owner = value.owner
    if not isinstance(owner, ir.Block) and parent_of(owner.operation) is None:
        return False
    block = owner if isinstance(owner, ir.Block) else owner.operation.block
    if (peer := within(block.region, user)) is None:
        return False
    if peer.block != block:
        return not _is_reached_without(block, peer.block)
    return isinstance(owner, ir.Block) or owner.operation.is_before_in_block(peer)


def within(region: ir.Region, op: ir.Operation) -> ir.Operation | None:
    """`op`, or the op around it, that is right inside `region`."""
    placed = [op, *ops.ancestors(op)][:-1] if parent_of(op) else []
    return next((each for each in placed if each.block.region == region), None)


def parent_of(op: ir.Operation) -> ir.Operation | None:
    try:
        return op.parent
    except ValueError:  # The handle owns an op that is in no block.
        return None


def _is_reached_without(avoided: ir.Block, goal: ir.Block) -> bool:
    pending, seen = [goal.region.blocks[0]], {avoided}
    while pending:
        if (block := pending.pop()) not in seen:
            seen.add(block)
            pending += block.successors
    return goal in seen
