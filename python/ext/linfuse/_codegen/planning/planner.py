"""Chooses how to run a nest: which loop fills the lanes, and the blocks for registers and caches.

One family of plans covers every microkernel. With the lanes along a parallel loop, each output
element sees its reduction in the original order: that is a map, a column reduction, or the
outer-product microkernel of a GEMM or convolution. With the lanes along a reduction, it is a row
reduction or a set of dot products.
"""

from dataclasses import replace
from typing import Any

from linfuse._codegen.decoded import Decoded
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, distance, streamed_by, writes_whole_lines
from linfuse._codegen.planning.cache_blocks import with_cache_block
from linfuse._codegen.planning.prices import cycles
from linfuse._codegen.planning.registers import has_spare_registers, register_blocks
from linfuse._ir import marks, ops
from linfuse._target import cost
from linfuse._target.target import Target


def choose_plan(nest: Nest, op: ops.Op, given: dict[str, Any], target: Target) -> Plan:
    """The cheapest plan that has the `given` fields, for a nest of `op`."""
    _, plan = priced_blocks(nest, given, target)[0]
    plan = replace(plan, unrolls=has_spare_registers(nest, plan, target))
    plan = replace(plan, loop_order=given.get("loop_order") or _order(nest, plan))
    plan = replace(with_cache_block(nest, plan, target), **given)
    return replace(_with_hints(nest, plan, op), **given)


def priced_blocks(nest: Nest, given: dict[str, Any], target: Target) -> list[tuple[float, Plan]]:
    """Each register block with its price, the cheapest first."""
    loops = [loop for loop in nest.loops if nest.may_reorder or not nest.reduces[loop]]
    priced = []
    for loop in [given["vector_loop"]] if "vector_loop" in given else loops:
        start = Plan.along(loop, nest, target)
        arithmetic = cost.arithmetic(nest.body, start.steps, start.lanes)
        for plan in register_blocks(nest, start, target):
            plan = replace(plan, **given) if given else plan
            priced.append((cycles(nest, plan, arithmetic, target), plan))
    return sorted(priced, key=lambda pair: pair[0])


def _with_hints(nest: Nest, plan: Plan, op: ops.Op) -> Plan:
    """Act on what the schedule knows of the caches."""
    hints = op.attributes
    streams = marks.STREAM in hints and writes_whole_lines(nest, plan)
    least = getattr(marks.get(op, marks.STREAM), "value", 0)
    uncached, read_ahead = (
        tuple(hints[name]) if name in hints else () for name in (marks.UNCACHED, marks.READ_AHEAD)
    )
    return replace(
        plan,
        streams=streams,
        least_streamed_bytes=least if streams else 0,
        uncached=tuple(n for n in uncached if n < len(nest.inputs) or not streams),
        read_ahead=() if plan.cache_block else read_ahead,
    )


def _order(nest: Nest, plan: Plan) -> tuple[int, ...]:
    """Loops that read the streamed operand again go inside those that move through it."""
    streamed = streamed_by(nest, plan)

    def depth(loop: int) -> tuple[int, ...]:
        strides = (-distance(a.strides[loop]) for a in (streamed, nest.outputs[0]))
        return not streamed.depends_on(loop), loop == plan.vector_loop, *strides

    parallel = sorted((n for n in nest.loops if not nest.reduces[n]), key=depth)
    reductions = [n for n in nest.loops if nest.reduces[n]]
    # What is decoded into a panel may lie there in any order, so it follows the other operand.
    is_free = isinstance(streamed, Decoded) and nest.inputs.index(streamed) in plan.packed
    if nest.may_reorder and not is_free:
        reductions.sort(key=lambda loop: depth(loop)[1:])
        holds_scales = any(a.sides and not a.factored(reductions[-2:]) for a in nest.decoded)
        if reductions and holds_scales and nest.picks_a_field(reductions[-1]):
            # Loading an element again for each field takes fewer registers than keeping it.
            reductions[-2:] = reversed(reductions[-2:])
    reductions.sort(key=lambda loop: loop == plan.vector_loop)
    return *parallel, *reductions
