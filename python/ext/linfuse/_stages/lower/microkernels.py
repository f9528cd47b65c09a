"""The stage `generate_leaves`: a plan for each op on a tile, and then the vector loops."""

from functools import partial

from mlir import ir

from linfuse._codegen import plan_attribute
from linfuse._codegen.builder import Builder, Sketch
from linfuse._codegen.emit.nests import emit_nest
from linfuse._codegen.microkernel import microkernels
from linfuse._codegen.nest import Nest
from linfuse._codegen.planning.planner import choose_plan
from linfuse._ir import marks, ops
from linfuse._target.target import Target


def plan_microkernels(module: ir.Module) -> None:
    """Write `linfuse.plan` on each op that can be vectorized. What it already says is kept."""
    target = Target.of(module)

    def plan(b: Builder, op: ops.Op, nest: Nest, has_strided_rows: bool) -> None:
        given = plan_attribute.read(op, has_strided_rows)
        nest = nest.coalesced(b, plan_attribute.named_loops(given))
        if given := plan_attribute.within(nest, op, given):
            plan_attribute.checked(nest, op, given, target, is_whole=False)
        chosen = choose_plan(nest, op, given, target)
        plan_attribute.write(op, has_strided_rows, chosen, len(nest.extents))

    for kernel in microkernels(module):
        b = Sketch(target)
        kernel.for_each_nest(b, partial(plan, b, kernel.generic.op))


def emit_microkernels(module: ir.Module) -> None:
    """Replace each op that has a plan with the loops that it describes."""
    target = Target.of(module)

    def emit(b: Builder, op: ops.Op, nest: Nest, has_strided_rows: bool) -> None:
        given = plan_attribute.read(op, has_strided_rows)
        nest = nest.coalesced(b, plan_attribute.named_loops(given))
        emit_nest(b, nest, plan_attribute.checked(nest, op, given, target, is_whole=True), op)

    for kernel in microkernels(module):
        op, b = kernel.generic.op, Builder(target)
        if marks.PLAN in op.attributes:
            with ir.InsertionPoint(op), op.location:
                ops.erase(kernel.for_each_nest(b, partial(emit, b, op)))
