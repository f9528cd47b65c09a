"""Prices a register block."""

from itertools import product
from math import gcd, prod
from operator import mul

from linfuse import _tuning as tuning
from linfuse._codegen.builder import equals
from linfuse._codegen.decoded import decoding_cycles
from linfuse._codegen.emit.by_lane import inputs_by_lane
from linfuse._codegen.emit.neighbours import columns_moved
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, dense_loop, distance, loops_of
from linfuse._ir import marks
from linfuse._ir.types import element_bytes
from linfuse._target import cost
from linfuse._target.target import Target


def cycles(nest: Nest, plan: Plan, arithmetic: float, target: Target) -> float:
    """The price of a plan's register block, given the `arithmetic` of one vector."""
    vector_loop, lanes = plan.vector_loop, plan.lanes
    reductions = [n for n in nest.loops if nest.reduces[n] and n != vector_loop]
    unblocked = [n for n in nest.loops if not nest.reduces[n] and n not in plan.register_block]
    by_lane = {n for k in reductions for n in inputs_by_lane(nest, vector_loop, k, target)}
    moved = [
        (
            access,
            1 if position in plan.packed else access.strides[vector_loop],
            tuning.LOAD / (lanes if position in by_lane else 1),
        )
        for position, access in enumerate(nest.inputs)
        if isinstance(access, Access)
    ]
    decoding = [
        0 if position in plan.packed else decoding_cycles(access, vector_loop, lanes)
        for position, access in enumerate(nest.inputs)
        if isinstance(access, Access)
    ]
    if any(step.name == marks.DOT_PRODUCT for step in nest.body.instructions):
        widened = (element_bytes(a.element) < nest.body.lane_bytes for a, _, _ in moved)
        decoding = [tuning.VECTOR_OP * is_widened for is_widened in widened]

    def moving(access: Access, stride: object, contiguous: float) -> float:
        columns = columns_moved(nest, access, vector_loop, plan.register_block)
        return cost.access(stride, lanes, contiguous, columns)

    at_end = 0.0
    for position, output in enumerate(nest.outputs):
        if position not in nest.combiners:
            moved.append((output, output.strides[vector_loop], tuning.STORE))
        elif nest.reduces[vector_loop]:
            at_end += tuning.HORIZONTAL_REDUCTION
        else:
            at_end += 2 * moving(output, output.strides[vector_loop], tuning.STORE)

    moves = [moving(*each) for each in moved]
    # Moving lanes one by one takes the same units as arithmetic does.
    shuffles = [move / 2 if move >= lanes * tuning.GATHERED_LANE else 0 for move in moves]
    latency = tuning.LATENCY + (0 if nest.reduces[vector_loop] else tuning.SLACK)

    def step(shape: dict[int, int]) -> float:
        copies = [prod(n for loop, n in shape.items() if a.depends_on(loop)) for a, _, _ in moved]
        memory = sum(map(mul, copies, moves))
        vectors = sum(c for c, (_, s, _) in zip(copies, moved, strict=True) if not equals(s, 0))
        work = prod(shape.values()) * arithmetic + sum(map(mul, copies, decoding))
        work += sum(map(mul, copies, shuffles))
        work *= tuning.LONE_CHAINS if 2 * shape[vector_loop] <= plan.interleaved else 1
        limits = [
            work,
            memory,
            (work + memory) / 2 + 2 * tuning.INSTRUCTION,
            vectors * target.vector_bytes / tuning.L2_RATE,
            latency if nest.combiners else 0,
        ]
        is_slowed = any(is_crowded(a, shape, target) for a, _, _ in moved)
        # Among equals, the one with the fewest broadcasts, and then with the most slack.
        broadcasts = 0 if by_lane else (sum(copies) - vectors) * tuning.UNHIDDEN_BROADCAST
        return (max(limits) + broadcasts + sum(limits) / 100) * (
            tuning.CROWDED_SETS if is_slowed else 1
        )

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


def is_crowded(access: Access, shape: dict[int, int], target: Target) -> bool:
    """Whether a block's rows of `access` fall into the same sets of L1."""
    for loop, rows in shape.items():
        stride = access.strides[loop]
        apart = (
            stride * element_bytes(access.element) if isinstance(stride, int) else tuning.WAY_BYTES
        )
        if apart and rows * gcd(apart, tuning.WAY_BYTES) > target.l1_bytes * tuning.L1_SHARE:
            return True
    return False


def _walks_a_column(nest: Nest, access: Access, reductions: list[int]) -> bool:
    """Whether the steps of a long sum lie so far apart that few share a page."""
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
    each += decoding_cycles(access, plan.vector_loop, plan.lanes)
    others = [loop for loop in loops_of(nest, access) if loop != plan.vector_loop]
    return each * nest.points(others) * -(-nest.extents[plan.vector_loop].typical // plan.lanes)
