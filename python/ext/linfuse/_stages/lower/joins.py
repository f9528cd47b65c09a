"""Puts each part of a long concatenation in its place as soon as it has been computed.

To compute a part in place, bufferization looks at all that lies between the part and its insert.
"""

from mlir import ir

from linfuse._ir import ops

_INSERT = "tensor.insert_slice"
_MOST_LATE_INSERTS = 32


def insert_early(module: ir.Module) -> None:
    for first in ops.find(module.operation, [_INSERT]):
        empty = ops.producer(first.operands[1], "tensor.empty")
        if empty and not empty.operands and len(chain := _chain_from(first)) > _MOST_LATE_INSERTS:
            start = empty.clone(ir.InsertionPoint.at_block_begin(first.block))
            first.operands[1] = start.result
            places = _places_for(chain, start.operation)
            for insert, place in reversed(list(zip(chain, places, strict=True))):
                insert.move_after(place)


def _chain_from(op: ir.Operation) -> list[ir.Operation]:
    """The static inserts of a block that each go into the result of the one before."""
    chain, block = [], op.block
    while op.name == _INSERT and len(op.operands) == 2 and op.block == block:
        chain.append(op)
        uses = list(op.result.uses)
        if len(uses) != 1 or uses[0].operand_number != 1:
            break
        op = uses[0].owner.operation
    return chain


def _places_for(chain: list[ir.Operation], start: ir.Operation) -> list[ir.Operation]:
    """For each insert, the last op that computes its part or an earlier one."""
    places, last = [], start
    for insert in chain:
        owner = insert.operands[0].owner
        is_near = not isinstance(owner, ir.Block) and owner.operation.block == start.block
        if is_near and last.is_before_in_block(owner.operation):
            last = owner.operation
        places.append(last)
    return places
