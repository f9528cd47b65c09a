"""Forms of the ops that take or replace a part of a tensor."""

from math import prod

import numpy as np

from support.generator.generics import combined, each
from support.generator.values import INDEX, WIDE, Type, Value, declared, dynamic_among, listed


class Ranges:
    """The offsets, sizes and strides of a slice: each a number, or a value."""

    def __init__(self, entries, shape, dropped=()):
        self.entries, self.shape = entries, tuple(shape)
        self.kept = [dim for dim in range(len(shape)) if dim not in dropped]

    @classmethod
    def within(cls, p, whole, shape=None):
        """A random slice of a tensor of the shape `whole`."""
        chosen = [_range(p, n, shape and shape[dim]) for dim, n in enumerate(whole)]
        offsets, shape, strides = ([own[part] for own in chosen] for part in range(3))
        entries = [p.mixed(offsets), p.mixed(shape), p.mixed(strides)]
        for dim, (_, size, stride) in enumerate(chosen):
            if not whole[dim]:  # MLIR takes any static offset to be beyond the end.
                entries[0][dim] = p.index(0)
            elif size and stride > 0 and p.noted("counter") and p.chance(0.4):
                entries[0][dim] = p.position(whole[dim] - (size - 1) * stride)
        is_reducing = p.chance(0.6)
        units = [dim for dim, size in enumerate(entries[1]) if size == 1 and p.chance(0.7)]
        return cls(entries, shape, units if is_reducing else ())

    def __str__(self):
        return " ".join(f"[{listed(part)}]" for part in self.entries)

    def type(self, element, kind="tensor"):
        sizes = [self.entries[1][dim] for dim in self.kept]
        return Type(element, kind, tuple(self.shape[n] for n in self.kept), dynamic_among(sizes))

    def view(self, data, entries):
        for dim, (offset, size, stride) in enumerate(zip(*entries, strict=True)):
            before = (slice(None),) * dim
            data = data[(*before, slice(offset, None, stride))][(*before, slice(size))]
        return data[(*(slice(None) if n in self.kept else 0 for n in range(data.ndim)), ...)]


def _range(p, whole, size):
    if size is not None:
        stride = p.choose(1, 1, 2) if 2 * size <= whole else 1
        return p.random.randint(0, max(whole - max(size - 1, 0) * stride - 1, 0)), size, stride
    if not whole or p.chance(0.35):
        return 0, whole, 1
    offset, stride = p.random.randrange(whole), p.choose(1, 1, 1, 1, 1, 2, 2, 3, -1)
    offset //= p.choose(1, 2)
    most = len(range(whole)[offset::stride])
    size = p.choose(*[most, most, (most + 1) // 2, 1, 1] * 6, 0)
    return offset, size, stride if size else 1


def ranges_in(p, array):
    return p.recall(("ranges", array.shape), lambda: Ranges.within(p, array.shape))


def take(p, source, ranges):
    text = f"tensor.extract_slice {source}{ranges} : {source.type} to TYPE"
    return p.op(text, ranges.type(source.element), ranges.view, source, ranges.entries)


def put(p, part, whole, ranges):
    def compute(data, old, entries):
        ranges.view(new := old.copy(), entries)[...] = data
        return new

    part = p.retype(part, ranges.type(whole.element))
    text = f"tensor.insert_slice {part} into {whole}{ranges} : {part.type} into TYPE"
    return p.op(text, whole.type, compute, part, whole, ranges.entries)


def extract_slice(p, source):
    return [take(p, source, ranges_in(p, source))] if source.rank else None


def insert_slice(p, source):
    """Into `source`: a new part, or one that was taken from it."""
    if not source.rank:
        return None
    ranges = ranges_in(p, source)
    shape = ranges.type(source.element).shape
    if p.chance(0.5):
        return [put(p, p.operand(shape, source.element), source, ranges)]
    other = Ranges.within(p, source.shape, ranges.shape) if p.chance(0.4) else ranges
    other = Ranges(other.entries, other.shape, set(range(source.rank)) - set(ranges.kept))
    if any(
        isinstance(other.entries[1][n], Value) for n in range(source.rank) if n not in other.kept
    ):
        other = ranges
    part = take(p, source, other)
    return [put(p, p.evolved(part) if p.chance(0.7) else part, source, ranges)]


def embed(p, source):
    """`source` as a part of something larger."""
    sizes = list(source.shape)
    added = [p.random.randint(0, source.rank)] if p.chance(0.4) or not sizes else []
    for dim in added:
        sizes.insert(dim, 1)
    shape = [size * p.choose(1, 1, 2) + p.choose(0, 0, 1, 3) for size in sizes]
    if not p.fits(shape):
        return None
    entries = Ranges.within(p, shape, sizes).entries
    for dim in added:
        entries[1][dim] = 1
    ranges = p.note(("ranges", tuple(shape)), Ranges(entries, sizes, added))
    return [put(p, source, p.init(shape, source.element), ranges)]


def stencil(p, source):
    """A map of several slices that are shifted against each other."""
    shape = [n - p.choose(0, 1, 2, n // 2) % n if n else 0 for n in source.shape]
    if tuple(shape) == source.shape:
        return None
    parts, of = [], p.random.choice(WIDE)
    for _ in range(p.random.randint(1, 3)):
        ranges = Ranges.within(p, source.shape, shape)
        parts.append(take(p, source, Ranges(ranges.entries, shape)))
    return [each(p, lambda *x: combined(p, x, of), p.empty(shape, of), *parts)]


def _tabulated(p, rank, compute):
    """The region of a pad or a generate, and what gives its elements in a shape."""
    with p.region(*[INDEX] * rank) as body:
        body.yielded = [compute(body.arguments)]

    def run(shape):
        return np.broadcast_to(body(*np.indices(shape))[0], shape).copy()

    return body.braced("tensor.yield", f"\n^bb0({declared(body.arguments)}):"), run


def pad(p, source):
    amounts = [[p.choose(0, 0, 0, 1, 3) for _ in source.shape] for _ in "lh"]
    amounts[0] = [0] * source.rank if p.chance(0.3) else amounts[0]
    shape = tuple(map(sum, zip(source.shape, *amounts, strict=True)))
    if not source.rank or not p.fits(shape):
        return None
    (low, high), scalar = map(p.mixed, amounts), p.scalar(source.element)

    def padding(at):
        return p.cast(p.small(p.random.choice(at)), source.element) if p.chance(0.2) else scalar

    region, run = _tabulated(p, source.rank, padding)

    def compute(x):
        inside = (slice(first, first + n) for first, n in zip(amounts[0], x.shape, strict=True))
        (padded := run(shape))[tuple(inside)] = x
        return padded

    unknown = source.type.dynamic | dynamic_among(low) | dynamic_among(high)
    of = Type(source.element, "tensor", shape, frozenset(n for n in unknown if p.chance(0.7)))
    text = f"tensor.pad {source} {'nofold' * p.chance(0.1)} low[{listed(low)}] high[{listed(high)}]"
    return [p.op(f"{text} {region} : {source.type} to TYPE", of, compute, source)]


def resampled(p, source, of):
    """A `tensor.generate` of any shape from the elements of `source`."""

    def element_at(at):
        if not prod(source.shape):
            return p.scalar(of.element)
        indices = [p.wrapped(p.random.choice(at), n) if at else p.position(n) for n in source.shape]
        return p.cast(p.extract(source, indices), of.element)

    sizes = p.dynamic_sizes(of)
    region, run = _tabulated(p, len(of.shape), element_at)
    return p.op(f"tensor.generate {sizes} {region} : TYPE", of, lambda: run(of.shape))


def generate(p, source):
    return [resampled(p, source, p.shaped(p.shape(p.random.randint(0, 3)), source.element))]


def concat(p, source):
    if not source.rank:
        return None
    dim, shape, parts = p.random.randrange(source.rank), list(source.shape), [source]
    for _ in range(p.choose(0, 1, 1, 1, 2, 4)):
        size = p.choose(source.shape[dim], source.shape[dim], 1, 5, 0)
        if p.fits([*shape[:dim], shape[dim] + size, *shape[dim + 1 :]]):
            parts.append(p.operand([*shape[:dim], size, *shape[dim + 1 :]], source.element))
            shape[dim] += size
    parts = p.shuffled(parts)
    text = f"tensor.concat dim({dim}) {listed(parts)} : ({listed(x.type for x in parts)}) -> TYPE"
    return [p.op(text, p.shaped(shape, source.element), lambda x: np.concatenate(x, dim), parts)]


def move_elements(p, source):
    """Single elements: into a tensor of their own, or to another place."""
    if not prod(source.shape):
        return None

    def element():
        if p.chance(0.3):
            return p.scalar(source.element)
        return p.extract(source, [p.position(size) for size in source.shape])

    if p.chance(0.4):
        of = Type(source.element, "tensor", p.choose((), (1,), (3,), (2, 1), (2, 2)))
        parts = [element() for _ in range(prod(of.shape))]
        text = f"tensor.from_elements {listed(parts)} : TYPE"
        return [p.op(text, of, lambda data: np.reshape(data, of.shape), parts)]

    def compute(data, old, at):
        (new := old.copy())[tuple(at)] = data
        return new

    for _ in range(p.random.randint(1, 2)):
        scalar, at = element(), [p.position(size) for size in source.shape]
        text = f"tensor.insert {scalar} into {source}[{listed(at)}] : TYPE"
        source = p.op(text, source.type, compute, scalar, source, at)
    return [source]


def gather_or_scatter(p, source):
    if not source.rank or not prod(source.shape):
        return None
    dims = sorted(p.shuffled(range(source.rank))[: p.choose(1, 1, 2)])
    sizes = [source.shape[dim] for dim in dims]
    chosen = p.random.sample(range(prod(sizes)), min(prod(sizes), p.choose(1, 2, 5)))
    data, element = np.stack(np.unravel_index(chosen, sizes), -1), p.choose("index", "i32")
    of = Type(element, "tensor", data.shape)
    coordinates = p.argument(of, data) if p.chance(0.5) else p.dense(data, element)
    kept = [dim for dim in range(source.rank) if dim not in dims or len(chosen) % 2]
    shape = (len(chosen), *(1 if dim in dims else source.shape[dim] for dim in kept))
    dynamic = {n for n, dim in enumerate(kept, 1) if dim in source.type.dynamic - set(dims)}
    parts = Type(source.element, "tensor", shape, frozenset(dynamic))

    def leading(x):
        return np.moveaxis(x, dims, range(len(dims)))

    def scatter(new, old):
        view = leading(whole := old.copy())
        view[tuple(data.T)] = new.reshape(len(chosen), *view.shape[len(dims) :])
        return whole

    if p.chance(0.5):
        text = f"tensor.gather {source}[{coordinates}] gather_dims({dims})"
        text += f" : ({source.type}, {of}) -> TYPE"
        return [p.op(text, parts, lambda x: leading(x)[tuple(data.T)].reshape(shape), source)]
    new = p.retype(p.operand(shape, source.element), parts)
    text = f"tensor.scatter {new} into {source}[{coordinates}] scatter_dims({dims}) unique"
    return [p.op(f"{text} : ({parts}, TYPE, {of}) -> TYPE", source.type, scatter, new, source)]


FORMS = [extract_slice] * 4 + [insert_slice, pad] * 3 + [embed, concat, move_elements] * 2
FORMS += [stencil, generate, gather_or_scatter]
