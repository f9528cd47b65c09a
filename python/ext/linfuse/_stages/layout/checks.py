"""Drops the tests in a decode that its own masks and shifts decide, as before a table lookup."""

from mlir import ir
from mlir.dialects.arith import CmpIPredicate

from linfuse._ir import emit, ops
from linfuse._ir.ranges import Ranges

# Each predicate as `left < right`: whether to swap the operands, and whether to negate.
_AS_LESS = {"lt": (False, False), "gt": (True, False), "ge": (False, True), "le": (True, True)}


def drop_settled_checks(steps: list[ir.Operation]) -> list[ir.Operation]:
    """Returns the steps that are left."""
    left = []
    for op in steps:
        with ir.InsertionPoint(op), op.location:
            if op.name == "arith.cmpi" and (holds := _outcome(op)) is not None:
                ops.replace(op, emit.constant(op.result.type, holds))
            elif op.name == "arith.select" and (taken := ops.integer(op.operands[0])) is not None:
                ops.replace(op, op.operands[1 if taken else 2])
            elif op.name == "cf.assert" and ops.integer(op.operands[0]):
                op.erase()
            else:
                left.append(op)
    return left


def _outcome(comparison: ir.Operation) -> bool | None:
    name, ranges = CmpIPredicate(comparison.attributes["predicate"].value).name, Ranges()
    left, right = map(ranges.of, comparison.operands)
    if name[1:] not in _AS_LESS or (name[0] == "u" and min(left[0], right[0]) < 0):
        return None
    swaps, negates = _AS_LESS[name[1:]]
    (least, most), (low, high) = (right, left) if swaps else (left, right)
    return (most < low) != negates if most < low or least >= high else None
