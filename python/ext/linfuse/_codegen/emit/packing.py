"""Copies operands into the layout that vectors want: packing, and transposing in registers."""

from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen import decoded, memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.emit import prefetch
from linfuse._codegen.extent import Extent, chunks, sweep
from linfuse._codegen.memory import Access, Lanes
from linfuse._codegen.nest import Nest, with_item
from linfuse._codegen.plan import Plan, dense_loop, longest
from linfuse._ir import emit
from linfuse._ir.emit import Values
from linfuse._ir.types import element_bytes


def for_each_cache_block(b: Builder, nest: Nest, plan: Plan, visit: Callable[[Nest], None]) -> None:
    """Visit each cache block of `nest`, with the inputs that `plan` packs replaced by copies."""
    buffers = {position: _allocate(b, nest, plan, position) for position in plan.packed}

    def descend(part: Nest, cuts: list[tuple[int, int]]) -> None:
        if cuts:
            (loop, size), *inner = cuts
            return chunks(
                b,
                part.extents[loop],
                size,
                lambda start, extent: descend(part.at(b, loop, start, extent), inner),
            )
        part = prefetch.with_next_block(b, part, plan)
        for position, (_, packed) in buffers.items():
            copy(b, part, plan, position, packed)
            part = replace(part, inputs=with_item(part.inputs, position, packed))
        if nest.decoded and not part.decoded:  # Its groups and fields are now one run of K.
            part = part.coalesced(b, {n for n in part.loops if not part.reduces[n]})
        return visit(prefetch.with_panel_lead(b, part, plan))

    descend(nest, plan.cuts)
    for buffer, _ in buffers.values():
        emit.effect("memref.dealloc", buffer)


def _allocate(b: Builder, nest: Nest, plan: Plan, position: int) -> tuple[ir.Value, Access]:
    source = nest.inputs[position]
    assert isinstance(source, Access)
    each = element_bytes(element := decoded.type_read(source))
    strides: list[Index] = [0] * len(nest.extents)
    size = 1
    for loop in (
        plan.vector_loop,
        *(n for n in reversed(plan.loop_order) if n != plan.vector_loop),
    ):
        if source.depends_on(loop):
            strides[loop] = size
            size *= longest(nest, plan, loop) or 1
        if loop == plan.vector_loop:
            size += -size % plan.lanes
            size += plan.lanes if size * each % tuning.ALIASING_BYTES == 0 else 0
    of = ir.MemRefType.get([size * each], emit.integer_type(8))
    buffer = emit.op(
        "memref.alloc",
        of,
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([0, 0]),
        alignment=ir.IntegerAttr.get(b.i64, 64),
    )
    return buffer, Access(memory.describe(b, buffer)[0].pointer, 0, tuple(strides), element)


def copy(b: Builder, nest: Nest, plan: Plan, position: int, destination: Access) -> None:
    """Copy an input over the loops that move `destination`, which is contiguous along the lanes."""
    source = nest.inputs[position]
    assert isinstance(source, Access)
    vector_loop, row = plan.vector_loop, nest.extents[plan.vector_loop]
    side = min(plan.lanes, tuning.WIDEST_TRANSPOSE)
    across = None if equals(source.strides[vector_loop], 1) else dense_loop(nest, source)
    if across is not None and nest.extents[across].typical < side:
        across = None

    def descend(loops: list[int], read: Access, write: Access) -> Values:
        if loops:
            loop, *inner = loops

            def at(start: Index, _: Values = ()) -> Values:
                return descend(inner, read.along(b, loop, start), write.along(b, loop, start))

            if not nest.picks_a_field(loop):
                return b.loop((0, nest.extents[loop].value, 1), [], at)
            for start in range(nest.extents[loop].typical):
                at(start)
            return []

        def step(start: Index, count: Index, _: Values) -> Values:
            here, there = read.along(b, vector_loop, start), write.along(b, vector_loop, start)
            if across is not None:
                length = nest.extents[across]
                is_short = length.typical * element_bytes(source.element) < tuning.LONG_RUN_BYTES
                prefetches = is_short and position in plan.uncached
                _transpose(b, here, there, (vector_loop, across), length, count, side, prefetches)
                return []
            for first in range(0, count if isinstance(count, int) else 1, plan.lanes):
                lanes = Lanes.first(b, b.subtract(count, first), plan.lanes)
                at = here.along(b, vector_loop, first)
                vector = decoded.read(b, at, vector_loop, lanes)
                memory.store(b, vector, there.moved(b, first), 1, lanes)
                if position == plan.reused and plan.has_long_panel:
                    prefetch.request_line(b, at.along(b, plan.loop_order[-1], tuning.COPY_LEAD))
            return []

        if across is not None:
            return sweep(b, row, side, side, [], step)
        return sweep(b, row, plan.register_block[vector_loop], plan.lanes, [], step)

    outer = [
        n for n in plan.loop_order if destination.depends_on(n) and n not in (vector_loop, across)
    ]
    descend(sorted(outer, key=nest.picks_a_field), source, destination)


def _transpose(
    b: Builder,
    source: Access,
    destination: Access,
    loops: tuple[int, int],
    length: Extent,
    rows: Index,
    side: int,
    prefetches: bool,
) -> None:
    """Turn up to `side` rows of `source`, each `length` long, into columns of `destination`."""
    down, across = loops
    lanes = Lanes.first(b, rows, side)
    # Rows past the end repeat the last one, and land in lanes that are not stored.
    starts = [source.along(b, down, b.minimum(n, b.subtract(rows, 1))) for n in range(side)]

    def square(start: Index, _: Values) -> Values:
        vectors = [
            decoded.read(b, row.along(b, across, start), across, Lanes(side)) for row in starts
        ]
        for row in starts if prefetches else []:
            memory.prefetch(b, row.along(b, down, side).moved(b, start), is_imminent=True)
        half = side
        while half := half // 2:
            # Swap the off-diagonal blocks of each square of twice this size.
            upper = [lane + side - half if lane & half else lane for lane in range(side)]
            lower = [lane + side if lane & half else lane + half for lane in range(side)]
            vectors = [
                b.shuffle(vectors[n & ~half], vectors[n | half], lower if n & half else upper)
                for n in range(side)
            ]
        corner = destination.along(b, across, start)
        for n, vector in enumerate(vectors):
            memory.store(b, vector, corner.along(b, across, n), 1, lanes)
        return []

    def column(at: Index, _: Values) -> Values:
        vector = decoded.read(b, source.along(b, across, at), down, lanes)
        memory.store(b, vector, destination.along(b, across, at), 1, lanes)
        return []

    whole, _ = length.split(b, side)
    b.loop((0, whole.value, side), [], square)
    if length.remainders(side) != []:
        b.loop((whole.value, length.value, 1), [], column)
