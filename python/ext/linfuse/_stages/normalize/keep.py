"""Keeps work on constants apart from the work of each call."""

from mlir import ir

from linfuse._ir import marks, ops
from linfuse._stages.constants.analysis import Constants


def keep_constant_results(module: ir.Module) -> None:
    """Stop fusion from merging work on constants into ops that run in every call."""
    for op in Constants(marks.entry_function(module)).worth_keeping():
        if op.name == "linalg.generic" and len(ops.body_of(op).operations) > 1:
            op.attributes[marks.KEEP] = ir.UnitAttr.get()
