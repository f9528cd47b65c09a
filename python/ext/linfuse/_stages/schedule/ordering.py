"""Finds the ops that no tile can follow."""

from mlir import ir

from linfuse import _native
from linfuse._codegen.microkernel import load_awkward_inputs
from linfuse._ir import marks, ops
from linfuse._ir.generic import Generic


def ready_for_tiling(module: ir.Module) -> None:
    """Mark the ops that have to run in order. Free the others of maps that no tile can follow."""
    for op in ops.find(module.operation, ["linalg.generic"]):
        if not op.results and (reason := _native.why_not_reorder(op)):
            op.attributes[marks.SEQUENTIAL] = ir.StringAttr.get(reason)
        else:
            load_awkward_inputs(Generic(op))
