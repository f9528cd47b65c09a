"""Moves the columns of an array with short rows together, when the lanes run across its rows."""

from collections.abc import Iterable, Iterator
from functools import partial
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen import interleaving, memory
from linfuse._codegen.builder import Builder, Index
from linfuse._codegen.decoded import Decoded
from linfuse._codegen.memory import Access, Lanes
from linfuse._codegen.nest import Nest
from linfuse._ir import emit
from linfuse._ir.emit import Values
from linfuse._ir.types import element_bytes

Store = tuple[ir.Value, Access, Lanes]


def row_length(source: object, loop: int) -> int | None:
    """The elements from one lane to the next, if they are a short row."""
    if not isinstance(source, Access) or isinstance(source, Decoded):
        return None
    stride = source.strides[loop]
    return stride if isinstance(stride, int) and 1 < stride <= tuning.MOST_COLUMNS else None


def column_loops(nest: Nest, loop: int) -> dict[int, int]:
    """The parallel loops that move within the short rows of an operand, and their sizes."""
    return {
        other: size
        for other in nest.loops
        if not nest.reduces[other] and isinstance(size := nest.extents[other].value, int)
        for at in nest.accesses
        if isinstance(step := at.strides[other], int)
        and 0 < step * size <= (row_length(at, loop) or 0)
    }


def columns_moved(nest: Nest, at: Access, loop: int, block: dict[int, int]) -> int:
    """How many columns share the work of moving `at`, in a register block. At least itself."""
    if not (length := row_length(at, loop)):
        return 1
    operands = nest.inputs if at in nest.inputs else nest.outputs
    row = next(row for row in _rows(operands, loop) if at in row)
    unrolled = (block.get(n, 1) for n in column_loops(nest, loop) if at.depends_on(n))
    count = min(len({each.offset for each in row}) * prod(unrolled), length)
    return count if at in nest.inputs or count == length else 1


def preload(b: Builder, sources: Iterable[object], loop: int, lanes: Lanes) -> None:
    """Have `memory.load` find the columns that are read of one row already loaded."""
    for row in _rows(sources, loop):
        first, length = row[0], row_length(row[0], loop) or 0
        wanted = {at.offset - first.offset for at in row}
        if len(wanted) == length and length * element_bytes(first.element) in (2, 4):
            columns = _fields(b, first, length, lanes)
        elif len(wanted) > 1 and lanes.mask is None:
            columns = _columns(b, first, length, lanes.count, max(wanted))
        else:
            continue
        for n in sorted(wanted):
            memory.remember(b, columns[n], first.moved(b, n), length, lanes)


def store(b: Builder, stores: list[Store], loop: int, stream: Index) -> None:
    """Whole rows are put together in registers."""
    left = {at: (vector, lanes) for vector, at, lanes in stores}
    for row in _rows((at for _, at, lanes in stores if lanes.mask is None), loop):
        if len(row) == row_length(row[0], loop):
            columns = [memory.to_stored(b, left.pop(at)[0]) for at in row]
            count, vectors = columns[0].type.shape[0], interleaving.to_rows(b, columns)
            places = (row[0].moved(b, n * count) for n in range(len(vectors)))
            memory.stream(b, list(zip(vectors, places, strict=True)), stream)
    for at, (vector, lanes) in left.items():
        memory.store(b, vector, at, at.strides[loop], lanes)


def _rows(sources: Iterable[object], loop: int) -> Iterator[list[Access]]:
    """The accesses to short rows, in groups that fit into one row, by their offsets."""
    arrays: dict[object, list[Access]] = {}
    for at in dict.fromkeys(source for source in sources if row_length(source, loop)):
        assert isinstance(at, Access)
        arrays.setdefault((at.pointer, at.element, at.strides[loop]), []).append(at)
    for accesses in arrays.values():
        rest = sorted(accesses, key=lambda at: at.offset)
        while rest:
            end = rest[0].offset + (row_length(rest[0], loop) or 0)
            yield (row := [at for at in rest if at.offset < end])
            del rest[: len(row)]


def _fields(b: Builder, first: Access, length: int, lanes: Lanes) -> Values:
    """Rows that fit into a word are loaded as words, and taken apart by shifts."""
    bits = 8 * element_bytes(first.element)
    at = Access(first.address(b), 0, (), emit.integer_type(length * bits))
    words = memory.load(b, at, 1, lanes)
    narrow = emit.with_element(words.type, emit.integer_type(bits))
    shifted = (
        b.apply("arith.shrui", words, b.constant(words.type, n * bits)) for n in range(length)
    )
    return [memory.from_stored(b, b.op("arith.trunci", narrow, x), first.element) for x in shifted]


def _columns(b: Builder, first: Access, length: int, count: int, last: int) -> Values:
    """Nothing is read after the column `last` of the last row, where the array may end."""
    size = interleaving.segment_lanes(b, first.element, count)
    raw = Access(first.pointer, first.offset, (), memory.stored(first.element))
    latest = (count - 1) * length + last + 1 - size

    def piece(start: int) -> ir.Value:
        loaded = memory.load(b, raw.moved(b, min(start, latest)), 1, Lanes(size))
        late = [min(n + start - latest, size - 1) for n in range(size)]
        return loaded if start <= latest else b.shuffle(loaded, loaded, late)

    columns = interleaving.to_columns(b, list(map(piece, range(0, count * length, size))), length)
    return list(map(partial(memory.from_stored, b, element=first.element), columns))
