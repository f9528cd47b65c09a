"""Emits the loops of one nest, as its plan says."""

from linfuse._codegen.builder import Builder, equals
from linfuse._codegen.emit import packing, prefetch
from linfuse._codegen.emit.blocks import BlockEmitter
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, cut_reductions


def emit_nest(b: Builder, nest: Nest, plan: Plan) -> None:
    if plan.uncached:
        nest = prefetch.with_lead(b, nest, plan)
    if plan.packed and not any(nest.reduces) and nest.body.copies_an_input:
        (output,) = nest.outputs
        if equals(output.strides[plan.vector_loop], 1):
            return packing.copy(b, nest, plan, nest.body.inputs.index(nest.body.copied), output)
    if plan.read_ahead:
        nest = prefetch.with_next_tile(b, nest, plan)
    blocks = BlockEmitter(b, plan)
    has_first_values = any(nest.inits[n] != nest.outputs[n] for n in nest.combiners)
    if has_first_values and cut_reductions(nest, plan.cache_block):
        # The accumulators pass through memory, so that is where they have to start.
        with b.scope():  # Or later blocks would share its loads.
            blocks.emit(nest.without_reductions())
        nest = nest.from_outputs()
    return packing.for_each_cache_block(b, nest, plan, blocks.emit)
