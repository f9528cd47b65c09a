"""Takes a long float sum in parts, each of which starts from zero and is then added to the total.

Every step of one chain rounds at the size of the sum so far, so the error grows with its length.
A register block has no room for the totals, so LLVM keeps them on the stack, where they cost a load
and a store for each part.
"""

from collections.abc import Callable, Iterable
from itertools import cycle
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen.builder import Builder, Index
from linfuse._codegen.extent import part_at
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan
from linfuse._ir.body import identity_of
from linfuse._ir.emit import Values

# Runs these reduction loops of a nest from these totals, as one chain.
Chain = Callable[[Nest, list[int], Values], Values]


def is_long_sum(nest: Nest, plan: Plan) -> bool:
    """Or a part of one: what adds to its output's values may be called again and again."""
    sums = [n for n, combiner in nest.combiners.items() if combiner == "arith.addf"]
    steps = most_steps(nest, plan, [loop for loop in nest.loops if nest.reduces[loop]])
    goes_on = any(nest.inits[n] == nest.outputs[n] for n in sums)
    longest = tuning.LONGEST_CONTINUED_CHAIN if goes_on else tuning.LONGEST_CHAIN
    return bool(sums) and nest.may_reorder and steps > longest


def identities(b: Builder, nest: Nest, lanes: int) -> list[ir.Value]:
    """The vector that each accumulator starts a partial result from."""
    elements = {n: nest.outputs[n].element for n in nest.combiners}
    return [
        b.constant(ir.VectorType.get([lanes], of), identity_of(str(nest.combiners[n]), of))
        for n, of in elements.items()
    ]


def combined(b: Builder, nest: Nest, totals: Iterable[ir.Value], partials: Values) -> Values:
    terms = zip(cycle(nest.combiners.values()), totals, partials)
    return [b.apply(str(combiner), *pair) for combiner, *pair in terms]


def in_parts(
    b: Builder, plan: Plan, chain: Chain, nest: Nest, loops: list[int], totals: Values
) -> Values:
    """Run `loops`, cut at the outermost one of which a step is no longer than a chain."""

    def add(part: Nest, now: Values) -> Values:
        first = identities(b, nest, plan.lanes) * (len(now) // len(nest.combiners))
        return combined(b, nest, now, chain(part, loops, first))

    if most_steps(nest, plan, loops) <= tuning.LONGEST_CHAIN:
        return add(nest, totals)
    loop, *inner = loops
    extent, each = nest.extents[loop], most_steps(nest, plan, inner)
    size = max(1, tuning.PART_STEPS // each) * plan.register_block.get(loop, 1)

    def step(start: Index, now: Values) -> Values:
        if each > tuning.LONGEST_CHAIN:
            return in_parts(b, plan, chain, nest.at(b, loop, start), inner, now)
        return add(nest.at(b, loop, start, part_at(b, extent, size, start)), now)

    return b.loop((0, extent.value, size), totals, step)


def most_steps(nest: Nest, plan: Plan, loops: list[int]) -> int:
    """Of one accumulator."""
    bounds = {loop: nest.extents[loop].bound or tuning.LARGEST_GUESS for loop in loops}
    return prod(-(-bound // plan.register_block.get(loop, 1)) for loop, bound in bounds.items())
