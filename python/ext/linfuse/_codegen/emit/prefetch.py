"""Asks for the data of the next piece of work while this one computes.

Tiles and cache blocks make a kernel wait for memory and compute by turns, and the processor's own
prefetchers see no further than the loop that is running.
"""

from collections.abc import Iterable
from dataclasses import replace
from math import prod

from linfuse import _tuning as tuning
from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, cut_reductions, distance, loops_of, run_of
from linfuse._ir.types import element_bytes


def with_lead(b: Builder, nest: Nest, plan: Plan) -> Nest:
    """Have `nest` ask for each line of its uncached operands shortly before it uses it."""
    if plan.reused is not None:
        return nest
    lane, run = plan.vector_loop, run_of(nest, plan)
    # Accumulators are written at the end of a block, and not at each step.
    at_end = {len(nest.inputs) + n for n in nest.combiners}
    streams = _dense(nest, plan, (position for position in plan.uncached if position not in at_end))
    # Rows that are read side by side share the lines in flight, and often their sets of L1.
    abreast = {n: size for n, size in plan.cache_block.items() if nest.reduces[n]}
    abreast |= plan.register_block
    count = sum(prod(abreast.get(n, 1) for n in loops_of(nest, a) if n != lane) for a in streams)
    lead = max(tuning.LEAST_LEAD_BYTES, tuning.BYTES_IN_FLIGHT // max(1, count))

    def ahead(access: Access) -> Access:
        size = element_bytes(access.element)
        others = [loop for loop in nest.loops if loop != lane and access.depends_on(loop)]
        down = min(others, key=lambda loop: distance(access.strides[loop]), default=None)
        is_long = run * size >= tuning.LONG_RUN_BYTES
        if down is None or is_long or distance(access.strides[down]) <= run:
            return access.moved(b, lead // size)
        # What follows a short row in memory is not read next.
        rows = (
            plan.cache_block.get(down, 1)
            if nest.reduces[down]
            else plan.register_block.get(down, 1)
        )
        return access.along(b, down, max(rows, tuning.LEAD_ROWS))

    return replace(nest, imminent=tuple(map(ahead, streams)))


def with_panel_lead(b: Builder, block: Nest, plan: Plan) -> Nest:
    """Have a cache block of a contraction draw its panel into L1 as it goes."""
    if plan.reused is None or not plan.has_long_panel:
        return block
    panels = _dense(block, plan, [plan.reused])
    return replace(
        block, imminent=tuple(a.along(b, plan.loop_order[-1], tuning.PANEL_LEAD) for a in panels)
    )


def with_next_tile(b: Builder, nest: Nest, plan: Plan) -> Nest:
    """Have `nest` ask for what follows some inputs in memory, a line for each that it reads."""
    dense = _dense(nest, plan, plan.read_ahead)
    return replace(nest, upcoming=tuple(_following(b, nest, access) for access in dense))


def _dense(nest: Nest, plan: Plan, positions: Iterable[int]) -> list[Access]:
    operands = ((*nest.inputs, *nest.outputs)[position] for position in positions)
    strides = (1, 2) if plan.reused is None else (1,)
    accesses = (a for a in operands if isinstance(a, Access))
    return [a for a in accesses if any(equals(a.strides[plan.vector_loop], n) for n in strides)]


def request_lines(b: Builder, here: Nest, plan: Plan) -> None:
    """Do one vector's share. A nest that reuses an operand asks for what is upcoming in rounds."""
    upcoming = here.upcoming if plan.reused is None else ()
    for accesses, is_imminent in ((upcoming, False), (here.imminent, True)):
        for access in accesses:
            request_line(b, access, is_imminent)


def request_results(b: Builder, corner: Nest, plan: Plan) -> None:
    """Ask for the lines that a contraction will write this vector of accumulators to."""
    written = [position for position in plan.uncached if position >= len(corner.inputs)]
    for output in _dense(corner, plan, written) if plan.reused is not None else []:
        request_line(b, output)


def request_line(b: Builder, access: Access, is_imminent: bool = False) -> None:
    """Of the vectors that share a line, one asks."""
    if access.offset * element_bytes(access.element) % tuning.LINE_BYTES == 0:
        memory.prefetch(b, access, is_imminent)


def with_next_block(b: Builder, block: Nest, plan: Plan) -> Nest:
    """Have a cache block of a contraction ask for the next one of the operand that it reuses."""
    if plan.reused is None or not isinstance(operand := block.inputs[plan.reused], Access):
        return block
    if block.upcoming and not cut_reductions(block, plan.cache_block):
        return block  # It is a whole panel, and knows the next.
    is_packed = equals(operand.strides[plan.vector_loop], 1) and (
        distance(operand.strides[plan.loop_order[-1]]) <= 4 * plan.lanes
    )
    if is_packed:
        return replace(block, upcoming=(_following(b, block, operand),))
    if plan.has_long_panel:
        return block  # So many pieces of rows would evict each other, and the panel at hand.
    beside = operand.along(b, plan.vector_loop, block.extents[plan.vector_loop].value)
    return replace(block, upcoming=(beside,))


def _following(b: Builder, nest: Nest, access: Access) -> Access:
    """Where the first run of `access` that has no gap ends."""
    last, *outer = sorted(loops_of(nest, access) or [0], key=lambda n: distance(access.strides[n]))
    for loop in outer:
        step, stride = access.strides[last], access.strides[loop]
        is_static = isinstance(step, int) and isinstance(stride, int)
        if is_static and distance(stride) > distance(step) * (nest.extents[last].bound or stride):
            break
        last = loop
    return access.along(b, last, nest.extents[last].value)


def row_blocks(nest: Nest, plan: Plan, loop: int) -> int:
    """How many register blocks along `loop` use the same part of the reused operand."""
    operand = None if plan.reused is None else nest.inputs[plan.reused]
    if not isinstance(operand, Access) or operand.depends_on(loop) or nest.reduces[loop]:
        return 1
    return max(1, -(-nest.extents[loop].typical // plan.register_block.get(loop, 1)))


def _turns(nest: Nest, plan: Plan) -> int:
    return prod(row_blocks(nest, plan, loop) for loop in plan.loop_order)


def round_of(nest: Nest, plan: Plan) -> int | None:
    """The steps of K between two rounds of requests, each of which interrupts the loop."""
    steps, depth = tuning.PREFETCH_STEPS, nest.extents[plan.loop_order[-1]].typical
    if plan.reused is None or depth < 2 * steps or not (nest.upcoming or plan.passing):
        return None
    sizes = (element_bytes(operand.element) for operand in nest.upcoming)
    share = sum(sizes) * plan.register_block[plan.vector_loop] / _turns(nest, plan)
    while not plan.passing and 4 * steps <= depth and 2 * steps * share <= tuning.ROUND_BYTES:
        steps *= 2
    return steps


def request(b: Builder, here: Nest, plan: Plan, turn: Index, steps: int) -> None:
    """Do one register block's share of a round of requests. `turn` counts those blocks."""
    turns, k, lane = _turns(here, plan), plan.loop_order[-1], plan.vector_loop
    width = min(here.extents[lane].typical, plan.register_block[lane])
    for operand in here.upcoming:
        line = max(1, tuning.LINE_BYTES // element_bytes(operand.element))
        (run, length), (across, count) = sorted(
            [(lane, width), (k, steps)],
            key=lambda pair: distance(operand.strides[pair[0]]),
        )
        share = -(-count // turns)
        first = operand.along(b, across, b.multiply(turn, share))
        lines = [(row, start) for row in range(share) for start in range(0, length, line)]
        for row, start in lines[: tuning.MOST_REQUESTS] if equals(operand.strides[run], 1) else []:
            memory.prefetch(b, first.along(b, across, row).moved(b, start))
    # The rows of the next register block, if all rows together do not stay in the cache.
    for rows in (here.inputs[position] for position in plan.passing):
        for loop, count in plan.register_block.items():
            if isinstance(rows, Access) and equals(rows.strides[k], 1) and rows.depends_on(loop):
                for row in range(count, 2 * count):
                    memory.prefetch(b, rows.along(b, loop, row))
