"""The loop over K on a target that multiplies by one lane of a register, as NEON's `fmla` does.

One load then brings a row's elements for several steps. A broadcast of each would take a turn of
the very pipes that multiply.
"""

from collections.abc import Callable

from linfuse import _tuning as tuning
from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._ir.emit import Values
from linfuse._ir.types import element_bytes
from linfuse._target.target import Target


def inputs_by_lane(nest: Nest, vector_loop: int, k: int, target: Target) -> list[int]:
    """The inputs of which a register would hold several steps of `k`, for each row of a block."""
    if not target.multiplies_by_lane or nest.reduces[vector_loop] or not nest.reduces[k]:
        return []
    if len(nest.body.instructions) > tuning.MOST_BY_LANE_OPS:
        return []
    return [
        position
        for position, access in enumerate(nest.inputs)
        if isinstance(access, Access)
        and equals(access.strides[k], 1)
        and not access.depends_on(vector_loop)
        and element_bytes(access.element) == nest.body.lane_bytes >= 4
        and nest.extents[k].typical >= target.vector_bytes // nest.body.lane_bytes
    ]


def loop_by_lane(
    b: Builder,
    count: Index,
    lanes: int,
    totals: Values,
    rows: Callable[[Index], list[Access]],
    step: Callable[[Index, int, Values], Values],
) -> Values:
    """Take `count` steps. `step(start, n, totals)` finds element `n` of `rows(start)` loaded."""

    def several(start: Index, now: Values) -> Values:
        for row in rows(start):
            memory.load_ahead(b, row, lanes)
        for n in range(lanes):
            now = step(start, n, now)
        return now

    whole = b.multiply(b.divide(count, lanes), lanes)
    totals = b.loop((0, whole, lanes), totals, several)
    return b.loop((whole, count, 1), totals, lambda start, now: step(start, 0, now))
