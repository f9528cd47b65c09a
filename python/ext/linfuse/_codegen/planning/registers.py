"""Chooses how to run a nest: which loop fills the lanes, and the block to keep in registers.

One family of plans covers every kind of leaf. With the lanes along a parallel loop, each output
element sees its terms in the original order: that is a map, a column reduction, or the
outer-product kernel of a contraction or convolution. With the lanes along a reduction, it is a row
reduction or a set of dot products.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from math import gcd, prod

from linfuse import _tuning as tuning
from linfuse._codegen.builder import equals
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, dense_loop, distance, loops_of, reuse_of, streamed_by
from linfuse._codegen.planning.cache_blocks import with_cache_block
from linfuse._ir.types import element_bytes
from linfuse._target import cost
from linfuse._target.target import Target


def choose_plan(nest: Nest, target: Target) -> Plan:
    lanes = cost.lanes_of(nest.body, target)
    priced = []
    for loop in nest.loops:
        if nest.reduces[loop] and not nest.may_reorder:
            continue
        varying = [isinstance(source, Access) and source.depends_on(loop) for source in nest.inputs]
        steps = nest.body.steps(loop, varying)
        arithmetic = cost.arithmetic(nest.body, steps, lanes)
        packed = tuple(
            n for n, v in enumerate(varying) if v and _should_pack(nest, n, loop, target)
        )
        interleaved = cost.interleaved(nest.body, steps, target)
        for blocks in _blocks(nest, loop, lanes, interleaved, target):
            plan = Plan(loop, lanes, steps, blocks, packed, interleaved)
            priced.append((_cycles(nest, plan, arithmetic, target), plan))
    _, best = min(priced, key=lambda pair: pair[0])
    accumulators = prod(best.register_block.values()) // lanes * len(nest.combiners)
    spare = target.vector_registers - accumulators >= max(accumulators, tuning.LEAST_SHARED)
    best = replace(best, has_spare_registers=spare, order=_order(nest, best))
    return with_cache_block(nest, best, target)


def has_plan(nest: Nest) -> bool:
    return any(nest.may_reorder or not nest.reduces[loop] for loop in nest.loops)


def _should_pack(nest: Nest, position: int, vector_loop: int, target: Target) -> bool:
    access = nest.inputs[position]
    assert isinstance(access, Access)
    stride = access.strides[vector_loop]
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
    nest: Nest, vector_loop: int, lanes: int, interleaved: int, target: Target
) -> Iterator[dict[int, int]]:
    """The register blocks worth pricing."""
    size = len(nest.body.instructions) + len(nest.outputs)
    needed = -(-nest.extents[vector_loop].typical // lanes)
    if not nest.combiners:
        vectors = max([interleaved, *(n for most, n in tuning.MAP_VECTORS.items() if size <= most)])
        yield {vector_loop: lanes * min(needed, vectors) or lanes}
        return
    each = sum(
        max(1, element_bytes(nest.outputs[n].element) // nest.body.lane_bytes)
        for n in nest.combiners
    )
    spare = target.vector_registers - min(size - 1, target.vector_registers // 2)
    most = max(1, tuning.MOST_UNROLLED_OPS // size)
    rows = [loop for loop in nest.loops if loop != vector_loop and not nest.reduces[loop]]
    if needed >= tuning.WIDEST_BLOCK and not nest.reduces[vector_loop]:
        rows = [loop for loop in rows if not _only_adds_streams(nest, vector_loop, loop)]
    for vectors in sorted(
        {max(1, min(n, needed, most)) for n in (1, 2, 3, 4, tuning.WIDEST_BLOCK)}
    ):
        block = {vector_loop: vectors * lanes}
        if vectors == 1 or vectors * each <= spare:
            yield block
        fit = min((spare - vectors) // (vectors * each), most // vectors, tuning.MOST_BLOCK_ROWS)
        for loop in rows if fit > 1 and vectors <= 4 else []:
            extent = nest.extents[loop].typical or 1
            for count in {min(fit, extent), -(-extent // -(-extent // fit)), min(4, fit, extent)}:
                yield block | {loop: count}
    if nest.reduces[vector_loop]:
        side = int(min(most, spare * 2 // 3 // each) ** 0.5)
        for pair in combinations(rows, 2) if side > 1 else []:
            yield {vector_loop: lanes} | {n: min(side, nest.extents[n].typical or 1) for n in pair}


def _only_adds_streams(nest: Nest, vector_loop: int, loop: int) -> bool:
    """Whether each row of a block along `loop` would walk down long columns of its own."""
    reductions = [n for n in nest.loops if nest.reduces[n]]
    vectors = [a for a in nest.inputs if isinstance(a, Access) and a.depends_on(vector_loop)]
    terms = [a for a in vectors if any(map(a.depends_on, reductions))]
    return nest.points(reductions) > tuning.SHORT_COLUMN and all(a.depends_on(loop) for a in terms)


def _cycles(nest: Nest, plan: Plan, arithmetic: float, target: Target) -> float:
    vector_loop, lanes = plan.vector_loop, plan.lanes
    reductions = [n for n in nest.loops if nest.reduces[n] and n != vector_loop]
    unblocked = [n for n in nest.loops if not nest.reduces[n] and n not in plan.register_block]
    moved = [
        (access, 1 if position in plan.packed else access.strides[vector_loop], tuning.LOAD)
        for position, access in enumerate(nest.inputs)
        if isinstance(access, Access)
    ]
    at_end = 0.0
    for position, output in enumerate(nest.outputs):
        if position not in nest.combiners:
            moved.append((output, output.strides[vector_loop], tuning.STORE))
        elif nest.reduces[vector_loop]:
            at_end += tuning.HORIZONTAL_REDUCTION
        else:
            at_end += 2 * cost.access(output.strides[vector_loop], lanes, tuning.STORE)

    latency = tuning.LATENCY + (0 if nest.reduces[vector_loop] else tuning.SLACK)

    def step(shape: dict[int, int]) -> float:
        copies = [prod(n for loop, n in shape.items() if a.depends_on(loop)) for a, _, _ in moved]
        memory = sum(
            c * cost.access(s, lanes, one) for c, (_, s, one) in zip(copies, moved, strict=True)
        )
        vectors = sum(c for c, (_, s, _) in zip(copies, moved, strict=True) if not equals(s, 0))
        work = prod(shape.values()) * arithmetic
        limits = [
            work,
            memory,
            (work + memory) / 2 + 2 * tuning.INSTRUCTION,
            vectors * target.vector_bytes / tuning.L2_RATE,
            latency if nest.combiners else 0,
        ]
        crowding = max((_crowding(a, shape, target) for a, _, _ in moved), default=1)
        # Among equals, the one with the fewest broadcasts, and then with the most slack.
        broadcasts = (sum(copies) - vectors) * tuning.UNHIDDEN_BROADCAST
        return (max(limits) + broadcasts + sum(limits) / 100) * crowding

    def parts(loop: int) -> list[tuple[int, int]]:
        """(Unrolled points, blocks) for the whole blocks of a loop, and for its remainder."""
        whole, rest = divmod(nest.extents[loop].typical, plan.register_block[loop])
        unit = lanes if loop == vector_loop else 1
        return [(plan.register_block[loop] // unit, whole), (-(-rest // unit), min(rest, 1))]

    total = 0.0
    for choice in product(*map(parts, plan.register_block)):
        if count := prod(blocks for _, blocks in choice):
            shape = {
                loop: points for loop, (points, _) in zip(plan.register_block, choice, strict=True)
            }
            total += count * nest.points(reductions) * step(shape)
            if nest.combiners and not nest.reduces[vector_loop]:
                total += count * (tuning.BLOCK + prod(shape.values()) * at_end)
    total *= nest.points(unblocked)
    if nest.reduces[vector_loop]:
        results = nest.points([n for n in nest.loops if not nest.reduces[n]])
        total += results * (at_end + plan.register_block[vector_loop] // lanes)
    if any(equals(s, 0) and _walks_a_column(nest, a, reductions) for a, s, _ in moved):
        total *= tuning.CROWDED_SETS
    total *= 1 + prod(plan.register_block.values()) / lanes * tuning.UNROLLED_VECTOR
    return total + sum(_packing_cycles(nest, plan, position) for position in plan.packed)


def _crowding(access: Access, shape: dict[int, int], target: Target) -> float:
    """The slowdown if a block's rows of `access` fall into the same sets of the first cache."""
    for loop, rows in shape.items():
        stride = access.strides[loop]
        apart = (
            stride * element_bytes(access.element) if isinstance(stride, int) else tuning.WAY_BYTES
        )
        if apart and rows * gcd(apart, tuning.WAY_BYTES) > target.l1_bytes * tuning.L1_SHARE:
            return tuning.CROWDED_SETS
    return 1


def _walks_a_column(nest: Nest, access: Access, reductions: list[int]) -> bool:
    """Whether the terms of a long sum lie so far apart that few share a page."""
    loops = [loop for loop in reductions if access.depends_on(loop)]
    nearest = min((distance(access.strides[loop]) for loop in loops), default=0)
    return (
        nearest * element_bytes(access.element) >= tuning.WAY_BYTES // 4
        and nest.points(loops) > tuning.LONG_COLUMN
    )


def _packing_cycles(nest: Nest, plan: Plan, position: int) -> float:
    access = nest.inputs[position]
    assert isinstance(access, Access)
    stride, across = access.strides[plan.vector_loop], dense_loop(nest, access)
    each = cost.access(stride, plan.lanes) + tuning.COPIED_VECTOR
    if not equals(stride, 1) and across is not None and nest.extents[across].typical >= plan.lanes:
        each = tuning.TRANSPOSED_VECTOR
    others = [loop for loop in loops_of(nest, access) if loop != plan.vector_loop]
    return each * nest.points(others) * -(-nest.extents[plan.vector_loop].typical // plan.lanes)


def _order(nest: Nest, plan: Plan) -> tuple[int, ...]:
    """Loops that read the streamed operand again go inside those that move through it."""
    streamed = streamed_by(nest, plan)

    def depth(loop: int) -> tuple[int, ...]:
        strides = (-distance(a.strides[loop]) for a in (streamed, nest.outputs[0]))
        return not streamed.depends_on(loop), loop == plan.vector_loop, *strides

    parallel = sorted((n for n in nest.loops if not nest.reduces[n]), key=depth)
    reductions = [n for n in nest.loops if nest.reduces[n]]
    if nest.may_reorder:
        reductions.sort(key=lambda loop: depth(loop)[1:])
    return *parallel, *reductions
