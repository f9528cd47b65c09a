"""Proposes register blocks, and the inputs to pack for them."""

from collections.abc import Iterator
from itertools import combinations
from math import prod

from linfuse import _tuning as tuning
from linfuse._codegen.borders import has_static_borders
from linfuse._codegen.builder import equals
from linfuse._codegen.decoded import Decoded
from linfuse._codegen.emit.by_lane import inputs_by_lane
from linfuse._codegen.emit.neighbours import column_loops
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, dense_loop, distance, loops_of, reuse_of
from linfuse._ir.types import element_bytes
from linfuse._target import cost
from linfuse._target.target import Target


def register_blocks(nest: Nest, start: Plan, target: Target) -> Iterator[Plan]:
    """The plans worth pricing that have the vector loop of `start`."""
    loop = start.vector_loop
    moving = [n for n, a in enumerate(nest.inputs) if isinstance(a, Access) and a.depends_on(loop)]
    packed = tuple(n for n in moving if _should_pack(nest, n, loop, target))
    interleaved = cost.interleaved(nest.body, start.steps, target)
    # Packing also decodes, which pays if several register blocks then share the result.
    decoded = [
        n for n in moving if isinstance(a := nest.inputs[n], Decoded) and reuse_of(nest, a) > 1
    ]
    for own in dict.fromkeys([packed, tuple(sorted({*packed, *decoded}))]):
        inline = [a for n, a in enumerate(nest.inputs) if isinstance(a, Decoded) and n not in own]
        bodies = [nest.body, *(each.body for each in inline)]
        size = sum(len(body.instructions) for body in bodies) + len(nest.outputs)
        for block in _blocks(nest, start, interleaved, size, target):
            yield Plan(loop, start.lanes, start.steps, block, own, interleaved)


def has_spare_registers(nest: Nest, plan: Plan, target: Target) -> bool:
    """For what several steps of a reduction would share."""
    accumulators = prod(plan.register_block.values()) // plan.lanes * len(nest.combiners)
    return target.vector_registers - accumulators >= max(accumulators, tuning.LEAST_SHARED)


def _should_pack(nest: Nest, position: int, vector_loop: int, target: Target) -> bool:
    access = nest.inputs[position]
    assert isinstance(access, Access)
    stride = access.strides[vector_loop]
    if equals(stride, 0):  # The lanes are the fields of one element.
        return False
    if not equals(stride, 1):
        across = dense_loop(nest, access)
        can_transpose = (
            across is not None and nest.extents[across].typical >= tuning.SHORTEST_TRANSPOSE
        )
        return (can_transpose and distance(stride) > 2) or reuse_of(
            nest, access
        ) >= tuning.PACKING_REUSE
    reductions = [loop for loop in loops_of(nest, access) if nest.reduces[loop]]
    if nest.reduces[vector_loop] or reuse_of(nest, access) < tuning.PACKING_REUSE:
        return False
    # Rows that lie far apart compete for a few cache sets, and cross a page each.
    size = element_bytes(access.element)
    span = size * sum(
        distance(access.strides[n]) * (nest.extents[n].typical - 1) for n in reductions
    )
    used = nest.points(reductions) * 4 * target.vector_bytes
    return nest.points(reductions) > tuning.STREAMS and span > max(
        used, target.l1_bytes * tuning.RESIDENT_SHARE
    )


def _blocks(
    nest: Nest, start: Plan, interleaved: int, size: int, target: Target
) -> Iterator[dict[int, int]]:
    """The register blocks worth pricing, for a body of `size` ops."""
    vector_loop, lanes = start.vector_loop, start.lanes
    needed = -(-nest.extents[vector_loop].typical // lanes)
    if columns := column_loops(nest, vector_loop):
        count = prod(columns.values())
        if count <= tuning.MOST_COLUMNS and count * size <= tuning.MOST_COLUMN_OPS:
            yield {vector_loop: lanes * max(1, min(needed, interleaved // count))} | columns
            if not nest.combiners:  # Arithmetic would hide the price of storing parts of rows.
                return
    if not nest.combiners:
        vectors = max([interleaved, *(n for most, n in tuning.MAP_VECTORS.items() if size <= most)])
        # In a block that is a whole row, each vector knows which side of a border it is on.
        is_whole = isinstance(nest.extents[vector_loop].value, int) and interleaved == 1
        is_short = needed * size <= tuning.MOST_COLUMN_OPS and needed <= tuning.LONGEST_BORDERED_ROW
        if is_whole and is_short and has_static_borders(nest.body, start.steps, vector_loop):
            yield {vector_loop: lanes * needed or lanes}
        else:
            shared = _sharing_rows(nest, vector_loop) if size <= tuning.MOST_SHARING_OPS else {}
            yield {vector_loop: lanes * min(needed, vectors) or lanes} | shared
        return
    each = sum(
        max(1, element_bytes(nest.outputs[n].element) // nest.body.lane_bytes)
        for n in nest.combiners
    )
    spare = target.vector_registers - min(size - 1, target.vector_registers // 2)
    most = max(1, tuning.MOST_UNROLLED_OPS // size)
    rows = [loop for loop in nest.loops if loop != vector_loop and not nest.reduces[loop]]
    if needed > tuning.LATENCY + tuning.SLACK and not nest.reduces[vector_loop]:
        rows = [loop for loop in rows if not _only_adds_streams(nest, vector_loop, loop)]
    # Each row keeps a register for an input that is read by lane.
    held = max(len(inputs_by_lane(nest, vector_loop, k, target)) for k in nest.loops or [0])
    # So it does for each scale of its own, where the lanes run along K.
    held += nest.reduces[vector_loop] * sum(len(source.sides) for source in nest.decoded)
    for vectors in sorted(
        {max(1, min(n, needed, most)) for n in (1, 2, 3, 4, tuning.WIDEST_BLOCK)}
    ):
        block = {vector_loop: vectors * lanes}
        if vectors == 1 or vectors * each <= spare:
            yield block
        fit = min(
            (spare - vectors) // (vectors * each + held), most // vectors, tuning.MOST_BLOCK_ROWS
        )
        for loop in rows if fit > 1 and vectors <= 4 else []:
            extent = nest.extents[loop].typical or 1
            for count in {min(fit, extent), -(-extent // -(-extent // fit)), min(4, fit, extent)}:
                yield block | {loop: count}
    if nest.reduces[vector_loop]:
        side = int(min(most, spare * 2 // 3 // each) ** 0.5)
        for pair in combinations(rows, 2) if side > 1 else []:
            yield {vector_loop: lanes} | {n: min(side, nest.extents[n].typical or 1) for n in pair}


def _only_adds_streams(nest: Nest, vector_loop: int, loop: int) -> bool:
    """Whether each row of a block along `loop` would read long columns, or lines of its own."""
    reductions = [n for n in nest.loops if nest.reduces[n]]
    vectors = [a for a in nest.inputs if isinstance(a, Access) and a.depends_on(vector_loop)]
    columns = [a for a in vectors if any(map(a.depends_on, reductions))]
    overlaps = any(a.strides[loop] == a.strides[n] for a in columns for n in reductions)
    is_long = nest.points(reductions) > tuning.SHORT_COLUMN
    return (is_long or not overlaps) and all(a.depends_on(loop) for a in columns)


def _sharing_rows(nest: Nest, vector_loop: int) -> dict[int, int]:
    """For a gather: some steps of a loop, as over channels, that share most of its work."""
    body, shares = nest.body, dict[int, int]()
    for loop in set(nest.loops) - {vector_loop} if body.reads else ():
        varying = [isinstance(a, Access) and a.depends_on(loop) for a in nest.inputs]
        shares[loop] = body.count_unchanged(loop, varying)
    best = max(sorted(shares), key=shares.__getitem__, default=vector_loop)
    if 2 * shares.get(best, 0) <= len(body.instructions):
        return {}
    return {best: min(nest.extents[best].typical, tuning.SHARING_ROWS) or 1}
