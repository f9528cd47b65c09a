"""Forms that read a vector from a tensor, work on it, and write it to a tensor."""

from math import prod

import numpy as np

from support.generator.expressions import unusual
from support.generator.scalars import BINARY
from support.generator.values import WIDE, Type, is_complex, is_integer, listed, width


def vector_of(shape, element):
    return Type(element, "vector", tuple(shape))


def mask_for(p, shape):
    of, counts = vector_of(shape, "i1"), [p.random.randint(1, size) for size in shape]
    if p.chance(0.3):
        return p.dense(p.draw(shape, "i1"), "i1", "vector")
    if p.chance(0.4):
        text = f"vector.constant_mask {counts} : TYPE"
    else:
        counts = [p.choose(count, count, count, 0, -1, 9) for count in counts]
        text = f"vector.create_mask {listed(map(p.index, counts))} : TYPE"
    return p.op(text, of, lambda: (counts > np.indices(shape).T).all(-1).T)


class _Transfer:
    """Where the lanes of a vector lie in an array. Some may lie beyond its end."""

    def __init__(self, p, array, shape):
        self.shape, rank = shape, array.rank
        self.dims = p.shuffled(range(rank), 0.3)[rank - len(shape) :]
        starts = [p.choose(0, p.random.randrange(size)) for size in array.shape]
        self.starts, self.whole = starts, array.shape
        self.indices = listed(map(p.index, starts))
        pairs = zip(self.dims, shape, strict=True)
        fits = [starts[dim] + n <= array.shape[dim] and p.chance(0.6) for dim, n in pairs]
        moved = (
            f"({listed(f'd{n}' for n in range(rank))}) -> ({listed(f'd{n}' for n in self.dims)})"
        )
        self.attributes = (
            f"{{in_bounds = {str(fits).lower()}, permutation_map = affine_map<{moved}>}}"
        )
        is_masked = shape and self.dims == sorted(self.dims) and p.chance(0.25)
        self.mask = mask_for(p, shape) if is_masked else True
        self.is_wrapped = is_masked and p.chance(0.3)

    def text(self, head, types, results):
        """The mask is an operand, or else an op around this one."""
        has_operand = self.mask is not True and not self.is_wrapped
        text = f"{head}{f', {self.mask}' * has_operand} {self.attributes} : {types}"
        if not self.is_wrapped:
            return text
        return f"vector.mask {self.mask} {{ {text} }} : {self.mask.type}" + "".join(
            f" -> {of}" for of in results
        )

    def lanes(self, mask):
        """Which lanes move, and their places."""
        at = [np.full(self.shape, start) for start in self.starts]
        for dim, offsets in zip(self.dims, np.indices(self.shape), strict=True):
            at[dim] += offsets
        moves = np.full(self.shape, True) & (mask != 0)
        for own, size in zip(at, self.whole, strict=True):
            moves &= own < size
        return moves, tuple(own[moves] for own in at)


def read(p, array):
    shape = [p.choose(1, 2, 3, 4, 4, 8) for _ in range(min(array.rank, p.choose(1, 1, 2)))]
    transfer, padding = _Transfer(p, array, shape), p.scalar(array.element)

    def compute(data, filler, mask):
        moves, places = transfer.lanes(mask)
        (lanes := np.full(shape, filler))[moves] = data[places]
        return lanes

    of = vector_of(shape, array.element)
    text = f"vector.transfer_read {array}[{transfer.indices}], {padding}"
    text = transfer.text(text, f"{array.type}, {of}", [of])
    return p.op(text, of, compute, array, padding, transfer.mask)


def write(p, vector, array):
    transfer, is_tensor = _Transfer(p, array, vector.shape), array.type.kind == "tensor"

    def compute(lanes, old, mask):
        moves, places = transfer.lanes(mask)
        new = old.copy() if is_tensor else old
        new[places] = lanes[moves] if places else lanes
        return [new]

    text = f"vector.transfer_write {vector}, {array}[{transfer.indices}]"
    text = transfer.text(text, f"{vector.type}, {array.type}", results := [array.type] * is_tensor)
    return p.ops(text, results, compute, vector, array, transfer.mask)


def _another(p, shape, element):
    if p.chance(0.6):
        return p.dense(p.draw(shape, element), element, "vector")
    return _broadcast(p, p.scalar(element), shape)


def _broadcast(p, value, shape=None):
    if shape is None:
        shape = [*[2] * (value.rank < 2), *(3 if n == 1 else n for n in value.shape)]
    text = f"vector.broadcast {value} : {value.type} to TYPE"
    return p.op(text, vector_of(shape, value.element), lambda x: np.broadcast_to(x, shape), value)


def _compute(p, v):
    return p.cast(unusual(p, v, _another(p, v.shape, v.element)), v.element)


def _masked(p, v):
    return p.select(mask_for(p, v.shape), v, _another(p, v.shape, v.element))


def _transpose(p, v):
    order = p.shuffled(range(v.rank))
    of = vector_of([v.shape[n] for n in order], v.element)
    text = f"vector.transpose {v}, {order} : {v.type} to TYPE"
    return p.op(text, of, lambda x: x.transpose(order), v)


def _shape_cast(p, v):
    count = prod(v.shape)
    shape = p.choose([count], [1, count], [count, 1], v.shape[::-1])
    text = f"vector.shape_cast {v} : {v.type} to TYPE"
    return p.op(text, vector_of(shape, v.element), lambda x: x.reshape(shape), v)


def _move(p, v):
    """An element or a row, to another place or to a vector of its own."""
    depth = p.random.randint(1, v.rank)
    taken, given = (p.mixed([p.random.randrange(n) for n in v.shape[:depth]]) for _ in "tg")
    of = vector_of(v.shape[depth:], v.element) if depth < v.rank else Type(v.element)
    text = f"vector.extract {v}[{listed(taken)}] : TYPE from {v.type}"
    part = p.op(text, of, lambda x, at: x[tuple(at)], v, taken)
    if p.chance(0.3):
        return _broadcast(p, part)

    def insert(x, old, at):
        (new := old.copy())[tuple(at)] = x
        return new

    into = p.choose(v, _another(p, v.shape, v.element))
    text = f"vector.insert {part}, {into}[{listed(given)}] : {of} into TYPE"
    return p.op(text, v.type, insert, part, into, given)


def _strided(p, v):
    sizes = [p.random.randint(1, n) for n in v.shape]

    def place():
        offsets = [p.random.randint(0, n - size) for n, size in zip(v.shape, sizes, strict=True)]
        text = f"offsets = {offsets}, strides = {[1] * v.rank}"
        return text, tuple(slice(a, a + n) for a, n in zip(offsets, sizes, strict=True))

    (source, taken), (target, given) = place(), place()
    text = f"vector.extract_strided_slice {v} {{{source}, sizes = {sizes}}} : {v.type} to TYPE"
    part = p.op(text, vector_of(sizes, v.element), lambda x: x[taken], v)
    if p.chance(0.5):
        return part

    def insert(x, old):
        (new := old.copy())[given] = x
        return new

    into = p.choose(v, _another(p, v.shape, v.element))
    text = f"vector.insert_strided_slice {part}, {into} {{{target}}} : {part.type} into TYPE"
    return p.op(text, v.type, insert, part, into)


def _shuffle(p, v):
    other = p.choose(v, _another(p, v.shape, v.element))
    if p.chance(0.6):
        order = [p.random.randrange(2 * v.shape[0]) for _ in range(p.random.randint(1, 4))]
        text = f"vector.shuffle {v}, {other} {order} : {v.type}, {v.type}"
        of = vector_of([len(order), *v.shape[1:]], v.element)
        return p.op(text, of, lambda *x: np.concatenate(x)[order], v, other)
    of = vector_of([*v.shape[:-1], 2 * v.shape[-1]], v.element)
    text = f"vector.interleave {v}, {other} : {v.type} -> TYPE"
    both = p.op(text, of, lambda *x: np.stack(x, -1).reshape(of.shape), v, other)
    if p.chance(0.5):
        return both
    text = f"vector.deinterleave {both} : {of} -> {v.type}"
    return p.random.choice(p.ops(text, [v.type] * 2, lambda x: [x[..., ::2], x[..., 1::2]], both))


def _elements(p, v):
    if prod(v.shape) > 8:
        return v
    scalars = [Type(v.element)] * prod(v.shape)
    parts = p.shuffled(p.ops(f"vector.to_elements {v} : {v.type}", scalars, np.ravel, v), 0.6)
    text = f"vector.from_elements {listed(parts)} : TYPE"
    return p.op(text, v.type, lambda x: np.reshape(x, v.shape), parts)


def _step(p, v):
    size = v.shape[-1]
    steps = p.op("vector.step : TYPE", vector_of([size], "index"), lambda: np.arange(size))
    steps = _broadcast(p, p.cast(p.small(steps), v.element), v.shape)
    return p.small(p.binary("add", v, steps))


def _bitcast(p, v):
    """To bytes, which are small too."""
    if v.element not in ("i16", "i32", "i64"):
        return v
    count = width(v.element) // 8
    of = vector_of([*v.shape[:-1], v.shape[-1] * count], "i8")
    text = f"vector.bitcast {v} : {v.type} to TYPE"
    parts = p.op(text, of, lambda x: x.astype(f"<i{count}", order="C").view("i1"), v)
    return p.cast(parts, v.element)


def _combining(p, element):
    kind = p.choose("add", "add", "max", "min")
    suffix = "" if kind == "add" else "si" if is_integer(element) else p.choose("imumf", "numf")
    return BINARY[kind][0], f"<{kind}{suffix}>"


def _reduce(p, v):
    wide = v if v.element in WIDE else p.cast(v, "i32")
    (fold, kind), of = _combining(p, wide.element), wide.element
    dims = sorted(p.shuffled(range(v.rank))[: p.random.randint(1, v.rank)])
    kept = [size for dim, size in enumerate(v.shape) if dim not in dims]
    start = _another(p, kept, of) if kept else p.scalar(of)
    if v.rank == 1 and p.chance(0.2):
        mask, text = mask_for(p, v.shape), f"vector.reduction {kind}, {wide}, {start}"
        text = f"vector.mask {mask} {{ {text} : {wide.type} into TYPE }} : {mask.type} -> TYPE"
        total = p.op(
            text, start.type, lambda x, on, y: fold.reduce([y, *x[on != 0]]), wide, mask, start
        )
        return _broadcast(p, p.cast(p.small(total), v.element))
    if v.rank == 1 and p.chance(0.6):
        text = f"vector.reduction {kind}, {wide}, {start} : {wide.type} into TYPE"
    else:
        text = f"vector.multi_reduction {kind}, {wide}, {start} {dims} : {wide.type} to TYPE"
    total = p.op(text, start.type, lambda x, y: fold(y, fold.reduce(x, tuple(dims))), wide, start)
    total = p.cast(p.small(total), v.element)
    return total if kept else _broadcast(p, total)


def _scan(p, v):
    if v.element not in WIDE:
        return v
    (fold, kind), dim = _combining(p, v.element), p.random.randrange(v.rank)
    start = _another(p, [size for n, size in enumerate(v.shape) if n != dim], v.element)
    text = f"vector.scan {kind}, {v}, {start} {{inclusive = true, reduction_dim = {dim}}}"
    scanned, _ = p.ops(
        f"{text} : {v.type}, {start.type}",
        [v.type, start.type],
        lambda x: [fold.accumulate(x, dim), fold.reduce(x, dim)],
        v,
    )
    return p.small(scanned)


def _multiply(p, v):
    if v.element not in WIDE or v.rank > 2:
        return v
    shape = [v.shape[0], p.choose(1, 2, 3)]
    other, start = _another(p, [*v.shape[1:], shape[1]], v.element), _another(p, shape, v.element)
    if v.rank == 1:
        text, multiply = f"vector.outerproduct {v}, {other}, {start}", np.outer
        text += f" : {v.type}, {other.type}"
    else:
        maps = listed(f"affine_map<(m, n, k) -> ({at})>" for at in ("m, k", "k, n", "m, n"))
        text = f'vector.contract {{indexing_maps = [{maps}], iterator_types = ["parallel", '
        text += f'"parallel", "reduction"]}} {v}, {other}, {start}'
        text, multiply = f"{text} : {v.type}, {other.type} into TYPE", np.matmul
    return p.small(p.op(text, start.type, lambda a, b, c: multiply(a, b) + c, v, other, start))


_STEPS = [_compute, _compute, _masked, _broadcast, _transpose, _shape_cast, _move, _strided]
_STEPS += [_shuffle, _elements, _step, _reduce, _scan, _multiply, _bitcast]


def varied(p, vector):
    """`vector` after a few ops, in any shape."""
    for _ in range(p.choose(0, 1, 1, 2, 3)):
        if vector.rank and prod(vector.shape) <= 32:
            vector = p.random.choice(_STEPS)(p, vector)
    return vector


def has_lanes(array):
    return prod(array.shape) and not is_complex(array.element)


def through_vectors(p, source):
    if not has_lanes(source):
        return None
    vector = varied(p, read(p, source))
    if vector.rank > source.rank or p.chance(0.4):
        source = p.init([size + p.choose(0, 0, 1) for size in vector.shape], source.element)
    return write(p, vector, source)


FORMS = [through_vectors]
