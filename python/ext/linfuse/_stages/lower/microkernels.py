"""The stage that generates vector code for each generic."""

from mlir import ir

from linfuse._codegen.emit.microkernel import generate_leaf, why_scalar_loops
from linfuse._ir import ops
from linfuse._ir.body import Body
from linfuse._ir.generic import Generic
from linfuse._target.target import Target


def generate_leaves(module: ir.Module) -> None:
    target = Target.of(module)
    found = ops.find(module.operation, ["linalg.generic"])
    outermost = [op for op in found if all(o.name != "linalg.generic" for o in ops.ancestors(op))]
    for block in dict.fromkeys(op.block for op in outermost):
        # Last first, since a reduction may take in the ops that set its accumulators.
        before = list(block.operations)
        while before:
            op = before.pop()
            if op.operation.name == "linalg.generic":
                generic = Generic(op)
                if why_scalar_loops(generic, Body(generic)) is None:
                    generate_leaf(generic, before, target)
