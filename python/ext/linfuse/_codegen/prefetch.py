"""Asks for the data of the next piece of work while this one computes.

Tiles and cache blocks make a kernel wait for memory and compute by turns, and the processor's own
prefetchers see no further than the loop that is running.
"""

from dataclasses import replace
from math import prod

from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, distance
from linfuse._ir.structure import storage_bytes

_LINE_BYTES = 64
# About what a core reads while one line arrives from memory.
_LEAD_BYTES = 768
_LEAD_ROWS = 2
LONG_RUN_BYTES = 4096  # The processor finds such a stream by itself.
# How many steps of a contraction's innermost loop pass between two rounds of requests.
STEPS = 16
_MOST_REQUESTS = 16


def with_lead(b: Builder, nest: Nest, plan: Plan, positions: list[int]) -> Nest:
    """Have `nest` ask for each line of these inputs shortly before it reads it."""
    lane = plan.lane_loop
    run = min(nest.extents[lane].typical, plan.chunks.get(lane, nest.extents[lane].typical))

    def ahead(access: Access) -> Access:
        size = storage_bytes(access.element)
        others = [loop for loop in nest.loops if loop != lane and access.depends_on(loop)]
        down = min(others, key=lambda loop: distance(access.strides[loop]), default=None)
        if down is None or run * size >= LONG_RUN_BYTES or distance(access.strides[down]) <= run:
            return access.moved(b, _LEAD_BYTES // size)
        # What follows a short row in memory is not read next.
        rows = plan.chunks.get(down, 1) if nest.reduces[down] else plan.blocks.get(down, 1)
        return access.along(b, down, max(rows, _LEAD_ROWS))

    imminent = tuple(map(ahead, _dense(nest, plan, positions)))
    return replace(nest, imminent=imminent, uncached=tuple(positions))


def with_next_tile(b: Builder, nest: Nest, plan: Plan, positions: list[int]) -> Nest:
    """Have `nest` ask for what follows these inputs in memory, a line for each that it reads."""
    dense = _dense(nest, plan, positions)
    return replace(nest, upcoming=tuple(_following(b, nest, access) for access in dense))


def _dense(nest: Nest, plan: Plan, positions: list[int]) -> list[Access]:
    inputs = (nest.inputs[position] for position in positions)
    return [a for a in inputs if isinstance(a, Access) and equals(a.strides[plan.lane_loop], 1)]


def request_lines(b: Builder, here: Nest) -> None:
    """Do one vector's share, in a nest that reuses no factor."""
    for accesses, is_imminent in ((here.upcoming, False), (here.imminent, True)):
        for access in accesses:
            if access.offset * storage_bytes(access.element) % _LINE_BYTES == 0:
                memory.prefetch(b, access, is_imminent)


def with_next_chunk(b: Builder, chunk: Nest, plan: Plan) -> Nest:
    """Have a cache block of a contraction ask for the next one of the factor that it reuses."""
    if plan.reused is None or not isinstance(factor := chunk.inputs[plan.reused], Access):
        return chunk
    is_panel = equals(factor.strides[plan.lane_loop], 1) and (
        distance(factor.strides[plan.order[-1]]) <= 4 * plan.lanes
    )
    if is_panel:
        return replace(chunk, upcoming=(_following(b, chunk, factor),))
    beside = factor.along(b, plan.lane_loop, chunk.extents[plan.lane_loop].value)
    return replace(chunk, upcoming=(beside,))


def _following(b: Builder, nest: Nest, access: Access) -> Access:
    loop = max(nest.loops, key=lambda n: distance(access.strides[n]))
    return access.along(b, loop, nest.extents[loop].value)


def row_blocks(nest: Nest, plan: Plan, loop: int) -> int:
    """How many register blocks along `loop` use the same part of the reused factor."""
    factor = None if plan.reused is None else nest.inputs[plan.reused]
    if not isinstance(factor, Access) or factor.depends_on(loop) or nest.reduces[loop]:
        return 1
    return max(1, -(-nest.extents[loop].typical // plan.blocks.get(loop, 1)))


def request(b: Builder, here: Nest, plan: Plan, turn: Index) -> None:
    """Do one register block's share for the next `STEPS` terms. `turn` counts those blocks."""
    turns = prod(row_blocks(here, plan, loop) for loop in plan.order)
    term, lane = plan.order[-1], plan.lane_loop
    width = min(here.extents[lane].typical, plan.blocks[lane])
    for factor in here.upcoming:
        line = max(1, _LINE_BYTES // storage_bytes(factor.element))
        (run, length), (across, count) = sorted(
            [(lane, width), (term, STEPS)], key=lambda pair: distance(factor.strides[pair[0]])
        )
        share = -(-count // turns)
        first = factor.along(b, across, b.multiply(turn, share))
        lines = [(row, start) for row in range(share) for start in range(0, length, line)]
        for row, start in lines[:_MOST_REQUESTS] if equals(factor.strides[run], 1) else []:
            memory.prefetch(b, first.along(b, across, row).moved(b, start))
    # The rows of the next register block, if all rows together do not stay in the cache.
    for rows in (here.inputs[position] for position in plan.passing):
        for loop, count in plan.blocks.items():
            if isinstance(rows, Access) and equals(rows.strides[term], 1) and rows.depends_on(loop):
                for row in range(count, 2 * count):
                    memory.prefetch(b, rows.along(b, loop, row))
