"""Cuts the loops of a plan so that what is packed, or read again, stays in the cache."""

from dataclasses import replace
from math import prod

from linfuse import _tuning as tuning
from linfuse._codegen.builder import equals
from linfuse._codegen.decoded import type_read
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import (
    Plan,
    cut_reductions,
    dense_loop,
    distance,
    loops_of,
    reuse_of,
    streamed_by,
)
from linfuse._codegen.planning.prices import is_crowded
from linfuse._ir.types import element_bytes
from linfuse._target import cost
from linfuse._target.target import Target


def with_cache_block(nest: Nest, plan: Plan, target: Target) -> Plan:
    streamed = streamed_by(nest, plan)
    row_loops = [n for n in plan.loop_order if not nest.reduces[n] and not streamed.depends_on(n)]
    is_reused = any(nest.extents[n].typical > plan.register_block.get(n, 1) for n in row_loops)
    if plan.packed:
        return _around_held(nest, plan, is_reused, target)
    # A few rows against a large operand wait for memory, which serves long runs best.
    has_few_rows = (
        cost.is_large(_bytes(nest, streamed), target)
        and reuse_of(nest, streamed) < tuning.PACKING_REUSE
    )
    if (has_few_rows or not is_reused) and (block := _few_rows_at_a_time(nest, plan)):
        return replace(plan, cache_block=block)
    if is_reused and not nest.reduces[plan.vector_loop]:
        return _around_held(nest, plan, is_reused, target)
    return plan


def _bytes(nest: Nest, access: Access) -> int:
    return nest.points(loops_of(nest, access)) * element_bytes(access.element)


def _few_rows_at_a_time(nest: Nest, plan: Plan) -> dict[int, int]:
    """For a reduction that would walk down long columns, a cache block that makes it go across."""
    vector_loop, reductions = (
        plan.vector_loop,
        [n for n in plan.loop_order if nest.reduces[n] and not nest.picks_a_field(n)],
    )
    if (
        not reductions
        or nest.reduces[vector_loop]
        or nest.extents[vector_loop].typical <= plan.register_block[vector_loop]
        or nest.extents[reductions[-1]].typical <= tuning.SHORT_COLUMN
        or distance(streamed_by(nest, plan).strides[reductions[-1]])
        <= plan.register_block[vector_loop]
    ):
        return {}
    batches = [n for n in plan.loop_order if not nest.reduces[n] and n not in plan.register_block]
    # Several rows hide the wait for more streams. A dynamic number of them may be one.
    rows = [nest.extents[n] for n in plan.register_block if n != vector_loop]
    streams = tuning.STREAMS * (2 if rows and all(each.sizes for each in rows) else 1)
    return dict.fromkeys(batches + reductions, 1) | {reductions[-1]: streams}


def _around_held(nest: Nest, plan: Plan, is_reused: bool, target: Target) -> Plan:
    """A cache block within which the packed inputs, or else the streamed one, fit their room."""
    vector_loop, streamed = plan.vector_loop, streamed_by(nest, plan)
    reductions = [loop for loop in plan.loop_order if nest.reduces[loop]]
    held = [a for n in plan.packed if isinstance(a := nest.inputs[n], Access)] or [streamed]
    loops = [loop for loop in plan.loop_order if any(access.depends_on(loop) for access in held)]
    is_column_block = bool(nest.combiners) and not nest.reduces[vector_loop]
    width = plan.register_block[vector_loop] if is_column_block else tuning.TRANSPOSED_ROW
    # Under few rows, short panels side by side read a large operand a few pages at a time.
    goes_across = (
        is_column_block
        and cost.is_large(_bytes(nest, streamed), target)
        and reuse_of(nest, streamed) <= tuning.HIDING_ROWS
        and equals(streamed.strides[vector_loop], 1)
        and nest.extents[vector_loop].typical >= 4 * width
    )
    room = int(target.l1_bytes * tuning.L1_SHARE) if goes_across else cost.panel_bytes(target)
    room //= sum(element_bytes(type_read(a) if plan.packed else a.element) for a in held)
    room = max(1, room // max(min(width, nest.extents[vector_loop].typical), plan.lanes))
    across = {dense_loop(nest, access) for access in held}
    sizes = {vector_loop: width}
    # Room goes to the loops that transposing needs, and then to the reductions from the inside out.
    for loop in sorted(loops, key=lambda loop: (loop not in across, -loops.index(loop))):
        if loop != vector_loop:
            wanted = nest.reduces[loop] or loop in across
            sizes[loop] = (
                _even_part(nest, loop, room) if wanted else plan.register_block.get(loop, 1)
            )
            room = max(1, room // sizes[loop])
    if not nest.may_reorder:
        # Only the outermost reduction that is cut may be cut into more than single steps.
        innermost = max(map(reductions.index, cut_reductions(nest, sizes)), default=0)
        sizes |= dict.fromkeys(reductions[:innermost], 1)
    if not (is_reused and is_column_block and streamed in nest.inputs):
        return replace(plan, cache_block=sizes)
    # On Zen, asking for the next rows costs a fifth if they share sets of L1 with those at hand.
    with_next = {loop: 2 * size for loop, size in plan.register_block.items()}
    passing = tuple(
        n
        for n, a in enumerate(nest.inputs)
        if isinstance(a, Access)
        and not a.depends_on(vector_loop)
        and _bytes(nest, a) > target.l2_bytes
        and not (target.has_local_l3 and is_crowded(a, with_next, target))
    )
    kept = type_read(streamed) if plan.packed else streamed.element
    panel = width * prod(sizes[loop] for loop in reductions if loop in sizes)
    return replace(
        plan,
        cache_block=sizes,
        reused=nest.inputs.index(streamed),
        has_long_panel=panel * element_bytes(kept) > target.l1_bytes,
        passing=passing,
    )


def _even_part(nest: Nest, loop: int, most: int) -> int:
    """The size of equal parts of `loop`, of up to about `most` and in whole transposed blocks."""
    bound = nest.extents[loop].bound
    if bound is None:
        return most
    if bound <= most * 5 // 4:
        return max(bound, 1)
    part = -(-bound // -(-bound // most))
    return part if part < 16 else -(-part // 16) * 16
