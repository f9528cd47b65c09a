"""Takes the scale of decoded weights out of the sum over their group.

sum(x * (q * scale))  =>  sum(x * q) * scale
"""

from dataclasses import replace

from linfuse import _tuning as tuning
from linfuse._codegen.decoded import Decoded
from linfuse._codegen.emit.partial_sums import most_steps
from linfuse._codegen.nest import Nest, with_item
from linfuse._codegen.plan import Plan


def common_factor(nest: Nest, plan: Plan, loops: list[int]) -> tuple[Nest, Decoded] | None:
    """`nest` without a factor that all its terms along `loops` have, and that factor."""
    if not nest.decoded or len(nest.outputs) != 1:
        return None
    last = nest.body.definitions.get(nest.body.region.yielded[0])
    if last is None or last.name != "llvm.intr.fmuladd" or len(nest.body.instructions) != 1:
        return None
    # A sum of no terms has no factor.
    if not nest.surely_runs(loops) or most_steps(nest, plan, loops) < tuning.LEAST_FACTORED_STEPS:
        return None
    for position, (source, value) in enumerate(zip(nest.inputs, nest.body.inputs, strict=True)):
        is_factor = last.operands.count(value) == 1
        if is_factor and isinstance(source, Decoded) and (found := source.factored(loops)):
            return replace(nest, inputs=with_item(nest.inputs, position, found[0])), found[1]
    return None
