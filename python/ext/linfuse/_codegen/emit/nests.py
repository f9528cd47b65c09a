"""Emits the loops of one nest, as its plan says."""

from collections.abc import Iterator
from functools import partial, reduce

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.emit import packing, partial_sums, prefetch
from linfuse._codegen.emit.blocks import BlockEmitter
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, cut_reductions
from linfuse._ir import ops
from linfuse._ir.types import element_bytes


def emit_nest(b: Builder, nest: Nest, plan: Plan, op: ops.Op) -> None:
    if plan.uncached:
        nest = prefetch.with_lead(b, nest, plan)
    if plan.packed and not any(nest.reduces) and nest.body.copies_an_input:
        (output,) = nest.outputs
        if equals(output.strides[plan.vector_loop], 1):
            return packing.copy(b, nest, plan, nest.body.inputs.index(nest.body.copied), output)
    if plan.read_ahead:
        nest = prefetch.with_next_tile(b, nest, plan)
    is_long_sum = partial_sums.is_long_sum(nest, plan)
    blocks = BlockEmitter(b, plan, _streams(b, nest, plan, op), is_long_sum)
    has_first_values = any(nest.inits[n] != nest.outputs[n] for n in nest.combiners)
    if has_first_values and cut_reductions(nest, plan.cache_block):
        # The accumulators pass through memory, so that is where they have to start.
        with b.scope():  # Or later blocks would share its loads.
            blocks.emit(nest.without_reductions())
        nest = nest.from_outputs()
    return packing.for_each_cache_block(b, nest, plan, blocks.emit)


def _streams(b: Builder, nest: Nest, plan: Plan, op: ops.Op) -> Index:
    """1 or 0, which the run may have to decide."""
    tests = [*_is_large(b, nest, plan, op), *_lie_apart(b, nest, plan)] if plan.streams else []
    if not tests:
        return int(plan.streams)
    return b.op("arith.extui", b.i64, reduce(partial(b.apply, "arith.andi"), tests))


def _is_large(b: Builder, nest: Nest, plan: Plan, op: ops.Op) -> Iterator[ir.Value]:
    """For dynamic sizes, whether the whole of the output is large, and its rows long."""
    if not plan.least_streamed_bytes:
        return
    whole, size = op.operands[-1], element_bytes(nest.outputs[-1].element)
    while tile := ops.producer(whole, "memref.subview"):
        whole = tile.operands[0]
    sizes = map(b.from_index_type, memory.describe(b, whole)[1])
    yield b.compare("sge", reduce(b.multiply, sizes, size), plan.least_streamed_bytes)
    if (row := nest.extents[plan.vector_loop]).sizes is None:
        yield b.compare("sge", row.value, tuning.MANY_LINES * tuning.LINE_BYTES // size)


def _lie_apart(b: Builder, nest: Nest, plan: Plan) -> Iterator[ir.Value]:
    """With several outputs, whether no input lies just behind the last, as far as its page shows.

    A core would take each load for one of what it just stored, and wait until that is in memory.
    """
    *others, output = nest.outputs
    for source in nest.inputs if others else ():
        if isinstance(source, Access) and equals(source.strides[plan.vector_loop], 1):
            ahead, behind = (b.op("llvm.ptrtoint", b.i64, a.address(b)) for a in (output, source))
            gap = b.value(b.subtract(b.subtract(ahead, behind), 1))
            within = b.apply("arith.andi", gap, b.value(tuning.PAGE_BYTES - 1))
            yield b.compare("uge", within, tuning.PENDING_STORE_BYTES)
