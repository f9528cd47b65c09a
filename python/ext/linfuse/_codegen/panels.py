"""Cuts a nest into the parts within which its packed operands are linear."""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index
from linfuse._codegen.extent import Extent, chunks
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._ir.generic import Generic


def for_each_panel(b: Builder, generic: Generic, nest: Nest, visit: Callable[[Nest], None]) -> None:
    """Visit the panels in the order in which they lie in memory, a batch at a time."""
    packed = [o for o in generic.inputs if any(s.panel for s in o.subscripts)]
    if not packed:
        return visit(nest)
    weights = max(packed, key=lambda operand: generic.points(operand.loops))
    outer = [s.loop for s in takewhile(lambda s: not s.panel, weights.subscripts)]
    (loop,), width = (cut := weights.subscripts[len(outer)]).coefficients, cut.panel
    moving = set[int]().union(*(o.loops for o in generic.inputs if o not in packed))
    batches = [n for n in outer if n in nest.loops and n in moving and not nest.reduces[n]]

    def at_panel(batch: Nest, start: Index, extent: Extent) -> Nest:
        part = batch.at(b, loop, start, extent)
        inputs = list(part.inputs)
        for position, operand in enumerate(generic.inputs):
            for dim, subscript in enumerate(operand.subscripts):
                if subscript.panel and isinstance(access := inputs[position], Access):
                    # `at` took `loop mod width` for `loop`, and `loop floordiv width` for 0.
                    within = subscript.is_within_panel
                    steps = b.multiply(start, -1) if within else b.divide(start, width)
                    stride = memory.describe(b, operand.value)[0].strides[dim]
                    inputs[position] = access.moved(b, b.multiply(steps, stride))
        return replace(part, inputs=tuple(inputs))

    def visit_panel(batch: Nest, start: Index, extent: Extent) -> None:
        part, first = at_panel(batch, start, extent), batch.inputs[generic.inputs.index(weights)]
        if batches and isinstance(first, Access):
            # After a tile's last panel comes not its neighbour, but the first of the next batch.
            end, strides = b.add(start, width), memory.describe(b, weights.value)[0].strides
            beside = b.multiply(b.divide(end, width), strides[len(outer)])
            is_last = b.compare("sge", end, nest.extents[loop].value)
            ways = b.value(first.strides[batches[-1]]), b.value(beside)
            part = replace(
                part, upcoming=(first.moved(b, b.apply("arith.select", is_last, *ways)),)
            )
        visit(part)

    def descend(part: Nest, loops: list[int]) -> None:
        if not loops:
            return chunks(b, nest.extents[loop], width, lambda *at: visit_panel(part, *at))
        batch, *inner = loops
        return chunks(b, nest.extents[batch], 1, lambda *at: descend(part.at(b, batch, *at), inner))

    return descend(nest, batches)
