"""Loads and stores of one vector, through raw pointers."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial, reduce

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._ir import emit
from linfuse._ir.types import element_bytes, shape_of


@dataclass(frozen=True)
class Access:
    """An element in memory, and how far each loop (or dimension) moves it, in elements."""

    pointer: ir.Value
    offset: int
    strides: tuple[Index, ...]
    element: ir.Type

    def moved(self, b: Builder, elements: Index) -> "Access":
        if isinstance(elements, int):
            return Access(self.pointer, self.offset + elements, self.strides, self.element)
        pointer = _advance(b, self.pointer, elements, self.element)
        return Access(pointer, self.offset, self.strides, self.element)

    def along(self, b: Builder, loop: int, steps: Index) -> "Access":
        return self.moved(b, b.multiply(steps, self.strides[loop]))

    def address(self, b: Builder) -> ir.Value:
        return _advance(b, self.pointer, self.offset, self.element)

    def depends_on(self, loop: int) -> bool:
        return not equals(self.strides[loop], 0)


@dataclass(frozen=True)
class Lanes:
    """The width of a vector, and which of its lanes take part. At least one does."""

    count: int
    mask: ir.Value | None = None
    leading: Index | None = None  # How many, if they are the first ones.

    @classmethod
    def first(cls, b: Builder, active: Index, count: int) -> "Lanes":
        if isinstance(active, int):
            if active >= count:
                return cls(count)
            return cls(count, b.integers(b.i1, [lane < active for lane in range(count)]), active)
        i32 = emit.integer_type(32)
        limit = b.broadcast(b.op("arith.trunci", i32, active), count)
        return cls(count, b.compare("slt", b.integers(i32, list(range(count))), limit), active)

    def where(self, b: Builder, condition: ir.Value) -> "Lanes":
        both = condition if self.mask is None else b.apply("arith.andi", self.mask, condition)
        return Lanes(self.count, both)

    def full_mask(self, b: Builder) -> ir.Value:
        return self.mask or b.constant(ir.VectorType.get([self.count], b.i1), 1)


def describe(b: Builder, memref: ir.Value) -> tuple[Access, list[ir.Value]]:
    """The first element of `memref` with a stride for each dimension, and its sizes."""

    def build() -> tuple[Access, list[ir.Value]]:
        of, index = memref.type, emit.index_type()
        base = ir.MemRefType.get([], of.element_type, memory_space=of.memory_space)
        types = [base, *[index] * (1 + 2 * of.rank)]
        _, *fields = b.create_many("memref.extract_strided_metadata", types, memref)
        static_strides, static_offset = of.get_strides_and_offset()
        offset, *strides = (
            b.from_index_type(field) if ir.ShapedType.is_dynamic_size(known) else known
            for known, field in zip(
                [static_offset, *static_strides], [fields[0], *fields[1 + of.rank :]], strict=True
            )
        )
        start = b.from_index_type(b.op("memref.extract_aligned_pointer_as_index", index, memref))
        element = b.lane_type(of.element_type)
        first = Access(b.op("llvm.inttoptr", b.pointer, start), 0, tuple(strides), element)
        return first.moved(b, offset), fields[1 : 1 + len(shape_of(of))]

    return b.once(("describe", memref), build)


def load_scalar(b: Builder, at: Access) -> ir.Value:
    def build() -> ir.Value:
        return from_stored(b, _load(b, at.address(b), stored(at.element)), at.element)

    return b.once(("element", at.pointer, at.offset, at.element), build)


def load_ahead(b: Builder, at: Access, count: int) -> None:
    """Load one vector, whose lanes `load_scalar` then gives for the elements from `at` on."""
    vector = load(b, at, 1, Lanes(count))
    for lane in range(count):
        b.once(("element", at.pointer, at.offset + lane, at.element), partial(b.lane, vector, lane))


def store_scalar(b: Builder, value: ir.Value, at: Access) -> None:
    emit.effect("llvm.store", to_stored(b, value), at.address(b), alignment=_one(64))


def load(b: Builder, at: Access, stride: Index, lanes: Lanes) -> ir.Value:
    """The vector whose lanes are `stride` elements apart."""
    if equals(stride, 0):
        return b.broadcast(load_scalar(b, at), lanes.count)
    if equals(stride, -1):
        backwards = Lanes(lanes.count, lanes.mask and _reverse(b, lanes.mask))
        return _reverse(b, load(b, at.moved(b, 1 - lanes.count), 1, backwards))
    if not equals(stride, 1):
        return b.once(_key(at, stride, lanes), lambda: _load_apart(b, at, stride, lanes))
    of = ir.VectorType.get([lanes.count], stored(at.element))
    if lanes.mask is None:
        return from_stored(b, _load(b, at.address(b), of), at.element)
    loaded = b.once(_key(at, 1, lanes), lambda: _load_some(b, at, of, lanes))
    return from_stored(b, loaded, at.element)


def remember(b: Builder, vector: ir.Value, at: Access, stride: int, lanes: Lanes) -> None:
    """Have `load` give `vector` for these elements."""
    b.once(_key(at, stride, lanes), lambda: vector)


def _load_apart(b: Builder, at: Access, stride: Index, lanes: Lanes) -> ir.Value:
    if not (isinstance(stride, int) and 1 < stride <= tuning.LONGEST_SHUFFLED_STRIDE):
        if not (addresses := _by_lane(b, at, stride, lanes, b.target.has_fast_gather)):
            return gather(b, at, _offsets(b, stride, lanes.count), lanes)
        of = ir.VectorType.get([lanes.count], stored(at.element))
        loaded = [_load(b, address, of.element_type) for address in addresses]
        rest = [b.constant(of.element_type, 0)] * (lanes.count - len(loaded))
        return from_stored(b, b.op("vector.from_elements", of, *loaded, *rest), at.element)
    vector = None
    for start, places in _spans(stride, lanes.count):
        span = Lanes(lanes.count, lanes.mask and _spread(b, lanes.mask, places))
        loaded = load(b, at.moved(b, start), 1, span)
        picks = [lanes.count + places[n] if n in places else n for n in range(lanes.count)]
        vector = b.shuffle(vector or loaded, loaded, picks)
    assert vector is not None
    return vector


def _by_lane(b: Builder, at: Access, stride: Index, lanes: Lanes, is_fast: bool) -> emit.Values:
    """The address of each lane, unless the instruction for all is fast, or the run decides which.

    Without one, LLVM would compute the addresses in a vector, and take that apart again.
    """
    count = lanes.count if lanes.mask is None else lanes.leading
    if is_fast or not isinstance(count, int):
        return []
    return [at.moved(b, b.multiply(stride, lane)).address(b) for lane in range(count)]


def _key(at: Access, stride: Index, lanes: Lanes) -> Hashable:
    apart = isinstance(stride, int), stride
    return "vector", at.pointer, at.offset, at.element, apart, lanes.count, lanes.mask


def gather(b: Builder, at: Access, offsets: ir.Value, lanes: Lanes) -> ir.Value:
    of = ir.VectorType.get([lanes.count], stored(at.element))
    pointers = _advance(b, at.address(b), offsets, at.element)
    operands = pointers, lanes.full_mask(b), b.constant(of, 0)
    loaded = b.op("llvm.intr.masked.gather", of, *operands, alignment=_one(32))
    return from_stored(b, loaded, at.element)


def store(b: Builder, vector: ir.Value, at: Access, stride: Index, lanes: Lanes) -> None:
    if isinstance(stride, int) and 1 < stride <= tuning.LONGEST_SHUFFLED_STRIDE:
        for start, places in _spans(stride, lanes.count):
            span = Lanes(lanes.count, _spread(b, lanes.full_mask(b), places))
            store(b, _spread(b, vector, places), at.moved(b, start), 1, span)
        return None
    vector, address = to_stored(b, vector), at.address(b)
    if not equals(stride, 1):
        can_scatter = b.target.has_fast_gather and b.target.vector_bytes == 64
        for lane, place in enumerate(apart := _by_lane(b, at, stride, lanes, can_scatter)):
            emit.effect("llvm.store", b.lane(vector, lane), place, alignment=_one(64))
        if apart:
            return None
        pointers = _advance(b, address, _offsets(b, stride, lanes.count), at.element)
        operands = vector, pointers, lanes.full_mask(b)
        return emit.effect("llvm.intr.masked.scatter", *operands, alignment=_one(32))
    # AVX's masked store is slow on AMD's cores, so it serves only for a count that is not known.
    is_slow = isinstance(lanes.leading, int) and not _can_mask(b, b.i1)
    if lanes.leading is not None and (is_slow or not _can_mask(b, at.element)):
        return _store_in_pieces(b, vector, at, lanes.leading)
    if lanes.mask is not None:
        return emit.effect(
            "llvm.intr.masked.store", vector, address, lanes.mask, alignment=_one(32)
        )
    return emit.effect("llvm.store", vector, address, alignment=_one(64))


def stream(b: Builder, vectors: list[tuple[ir.Value, Access]], wanted: Index) -> None:
    """Store whole vectors. If `wanted` is 1 and all are aligned, the stores are non-temporal."""
    stores = [(to_stored(b, vector), at.address(b)) for vector, at in vectors]

    def write(**attributes: ir.Attribute) -> emit.Values:
        for vector, address in stores:
            emit.effect("llvm.store", vector, address, **{"alignment": _one(64), **attributes})
        return []

    if equals(wanted, 0) or not vectors:
        write()
        return
    lanes, element = vectors[0][0].type.shape[0], vectors[0][1].element
    starts = {(at.pointer, at.offset % lanes): at.address(b) for _, at in reversed(vectors)}
    addresses = (b.op("llvm.ptrtoint", b.i64, start) for start in starts.values())
    size, bits = lanes * element_bytes(element), reduce(partial(b.apply, "arith.ori"), addresses)
    low_bits = b.add(b.apply("arith.andi", bits, b.value(size - 1)), b.subtract(1, wanted))
    hints = {"alignment": ir.IntegerAttr.get(b.i64, size), "nontemporal": ir.UnitAttr.get()}
    b.branch(b.compare("eq", low_bits, 0), [], lambda: write(**hints), write)


def _can_mask(b: Builder, element: ir.Type) -> bool:
    return element_bytes(element) >= b.target.narrowest_masked_bytes


def _load_some(b: Builder, at: Access, of: ir.Type, lanes: Lanes) -> ir.Value:
    """Where the target has no masked load, LLVM would test and load each lane by itself."""
    mask = lanes.full_mask(b)

    def masked() -> emit.Values:
        operands = at.address(b), mask, b.constant(of, 0)
        return [b.op("llvm.intr.masked.load", of, *operands, alignment=_one(32))]

    if _can_mask(b, at.element):
        return masked()[0]
    if lanes.leading is not None:
        return _load_in_pieces(b, at, of, lanes.leading)
    return b.branch(b.every_lane(mask), [of], lambda: [_load(b, at.address(b), of)], masked)[0]


def _load_in_pieces(b: Builder, at: Access, of: ir.Type, count: Index) -> ir.Value:
    """A narrower load for each bit of `count`, from the last piece to the first."""
    width = of.shape[0]

    def prepend(size: int, start: Index, rest: ir.Value) -> ir.Value:
        piece = _load(b, at.moved(b, start).address(b), ir.VectorType.get([size], of.element_type))
        wide = b.shuffle(piece, piece, [n if n < size else -1 for n in range(width)])
        return b.shuffle(wide, rest, [n if n < size else width + n - size for n in range(width)])

    vector = b.constant(of, 0)
    for bit in range(width.bit_length()):
        vector = _if_bit(b, count, 1 << bit, vector, prepend)
    return vector


def _store_in_pieces(b: Builder, vector: ir.Value, at: Access, count: Index) -> None:
    """A narrower store for each bit of `count`, from the first piece to the last."""
    width = vector.type.shape[0]

    def take(size: int, start: Index, rest: ir.Value) -> ir.Value:
        piece = b.shuffle(rest, rest, list(range(size)))
        emit.effect("llvm.store", piece, at.moved(b, start).address(b), alignment=_one(64))
        return b.shuffle(rest, rest, [n + size if n < size < width else -1 for n in range(width)])

    for bit in reversed(range(width.bit_length())):
        vector = _if_bit(b, count, 1 << bit, vector, take)


def _if_bit(
    b: Builder,
    count: Index,
    size: int,
    vector: ir.Value,
    step: Callable[[int, Index, ir.Value], ir.Value],
) -> ir.Value:
    """`step(size, start, vector)` if `count` has the bit `size`, and `start` is its higher bits."""
    start = b.multiply(b.divide(count, 2 * size), 2 * size)
    if isinstance(count, int):
        return step(size, start, vector) if count & size else vector
    has_bit = b.compare("ne", b.apply("arith.andi", count, b.value(size)), 0)
    return b.branch(has_bit, [vector.type], lambda: [step(size, start, vector)], lambda: [vector])[
        0
    ]


def prefetch(b: Builder, at: Access, is_imminent: bool = False) -> None:
    """Ask for the line of `at` in the second-level cache, or in the first. Any address is safe."""
    i32 = emit.integer_type(32)
    read, level, data = (ir.IntegerAttr.get(i32, number) for number in (0, 2 + is_imminent, 1))
    address = at.address(b)
    b.once(
        ("prefetch", address, is_imminent),
        lambda: emit.effect("llvm.intr.prefetch", address, rw=read, hint=level, cache=data),
    )


def _advance(b: Builder, pointer: ir.Value, by: Index, element: ir.Type) -> ir.Value:
    if equals(by, 0):
        return pointer

    def build() -> ir.Value:
        inline = isinstance(by, int) and abs(by) < emit.LARGEST_INLINE_INDEX
        operands = [] if inline else [b.value(by)]
        return b.create(
            "llvm.getelementptr",
            emit.with_element(operands[0].type, b.pointer) if operands else b.pointer,
            pointer,
            *operands,
            rawConstantIndices=ir.DenseI32ArrayAttr.get([by if inline else emit.OPERAND_INDEX]),
            elem_type=ir.TypeAttr.get(stored(element)),
        )

    return b.once(("advance", pointer, isinstance(by, int), by, element), build)


def _load(b: Builder, address: ir.Value, of: ir.Type) -> ir.Value:
    # Sharing loads is sound: no element is read again after it is written in one scope.
    return b.op("llvm.load", of, address, alignment=_one(64))


def _offsets(b: Builder, stride: Index, count: int) -> ir.Value:
    if isinstance(stride, int):
        narrow = abs(stride) * count < 2**31  # Half as wide an index gathers twice the lanes.
        return b.integers(
            emit.integer_type(32 if narrow else 64), [n * stride for n in range(count)]
        )
    return b.apply("arith.muli", b.integers(b.i64, list(range(count))), b.broadcast(stride, count))


def _spans(stride: int, count: int) -> list[tuple[int, dict[int, int]]]:
    """Contiguous vectors that hold a strided one, of which none passes its last lane.

    For each, where it starts, and where in it some of the lanes are.
    """
    spans: dict[int, dict[int, int]] = {}
    for lane in range(count):
        start = min(lane * stride // count * count, (count - 1) * (stride - 1))
        spans.setdefault(start, {})[lane] = lane * stride - start
    return list(spans.items())


def _spread(b: Builder, vector: ir.Value, places: dict[int, int]) -> ir.Value:
    """Move some lanes to these places, with zeros between them."""
    lanes = {place: lane for lane, place in places.items()}
    count = vector.type.shape[0]
    picks = [lanes.get(n, count) for n in range(count)]
    return b.shuffle(vector, b.constant(vector.type, 0), picks)


def _reverse(b: Builder, vector: ir.Value) -> ir.Value:
    return b.shuffle(vector, vector, list(reversed(range(vector.type.shape[0]))))


def _one(bits: int) -> ir.Attribute:
    return ir.IntegerAttr.get(emit.integer_type(bits), 1)


def stored(element: ir.Type) -> ir.Type:
    """A boolean is a byte in memory, where LLVM would pack a vector of them into bits.

    Half-precision floats move as integers, which every target can mask and gather.
    """
    size = element_bytes(element)
    return emit.integer_type(8 * size) if size <= 2 else element


def from_stored(b: Builder, value: ir.Value, element: ir.Type) -> ir.Value:
    if element == b.i1:
        return b.compare("ne", value, b.constant(value.type, 0))
    wanted = emit.with_element(value.type, element)
    return value if wanted == value.type else b.op("arith.bitcast", wanted, value)


def to_stored(b: Builder, value: ir.Value) -> ir.Value:
    element = emit.element_type(value.type)
    wanted = emit.with_element(value.type, stored(element))
    if wanted == value.type:
        return value
    return b.op("arith.extui" if element == b.i1 else "arith.bitcast", wanted, value)
