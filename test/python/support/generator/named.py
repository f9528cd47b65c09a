"""Forms of Linalg's named ops, and of arithmetic on whole tensors."""

from math import prod

import numpy as np

from support.generator.expressions import unusual
from support.generator.generics import along, converted, each, shrunk
from support.generator.scalars import BINARY, binary_op
from support.generator.values import (
    NARROW,
    WIDE,
    Type,
    dynamic_among,
    is_complex,
    listed,
    typed,
)


def _named(p, name, inputs, init, compute, suffix="-> TYPE"):
    text = f"linalg.{name} ins({typed(inputs)}) outs({init} : TYPE) {suffix}"
    return p.op(text, init.type, compute, *inputs, init)


def _wide(p, tensor):
    return tensor if tensor.element in WIDE else converted(p, tensor, p.random.choice(WIDE))


def transpose(p, source):
    if not source.rank:
        return None  # MLIR's verifier aborts.
    order = p.shuffled(range(source.rank))
    of = source.type.along(order)
    init = p.retype(p.destination(of.shape, of.element), of)
    suffix = f"permutation = {order}"
    return [_named(p, "transpose", [source], init, lambda x, _: x.transpose(order), suffix)]


def broadcast(p, source):
    shape, rank = list(source.shape), source.rank + p.choose(0, 1, 1, 2)
    added = sorted(p.random.sample(range(rank), rank - source.rank))
    for dim in added:
        shape.insert(dim, p.size(4))
    if not p.fits(shape):
        return None

    def compute(x, _):
        return np.broadcast_to(np.expand_dims(x, added), shape)

    init = p.destination(shape, source.element)
    source = p.retype(source, init.type.along([dim for dim in range(rank) if dim not in added]))
    return [_named(p, "broadcast", [source], init, compute, f"dimensions = {added}")]


def copy(p, source):
    init = p.operand(source.shape, source.element)
    if p.chance(0.3):
        scalar = p.scalar(source.element)
        return [_named(p, "fill", [scalar], source, lambda x, old: np.full_like(old, x))]
    return [_named(p, "copy", [source], init, lambda x, _: x)]


def elementwise(p, source):
    a, kind = _wide(p, source), p.random.choice(list(BINARY))
    b, init = p.operand(a.shape, a.element), p.destination(a.shape, a.element)
    signed = f"{kind}_signed" if kind in ("max", "min") else kind
    name, suffix = p.choose(
        (kind, "-> TYPE"),
        (f"elementwise kind=#linalg.elementwise_kind<{signed}>", "-> TYPE"),
        (f"map {{ {binary_op(kind, a.element)} }}", ""),
    )
    if name.startswith("map"):
        b, init = p.retype(b, a.type), p.retype(init, a.type)
    result = _named(p, name, [a, b], init, lambda x, y, _: BINARY[kind][0](x, y), suffix)
    return [result if kind in ("max", "min") else shrunk(p, result)]


def arithmetic(p, source):
    """Ops of `arith` and `math` on the tensors themselves."""
    if is_complex(source.element):
        return None
    other = p.retype(p.operand(source.shape, source.element), source.type)
    if p.chance(0.3):
        return [p.select(p.condition(), *p.shuffled([source, other]))]
    if p.chance(0.5):
        return [unusual(p, source, other)]
    return [p.cast(source, p.choose("i8", "i32", "index", "f32", "bf16", "i4", "i1"))]


def reduce(p, source):
    dims = [dim for dim in range(source.rank) if p.chance(0.5)]
    source = source if source.element in NARROW else _wide(p, source)
    kind = p.choose("add", "max", "min")
    of = source.type.along([dim for dim in range(source.rank) if dim not in dims])
    init = p.retype(p.init(of.shape, of.element), of)

    def compute(x, start):
        fold = BINARY[kind][0]
        return fold(start, fold.reduce(x, tuple(dims))) if x.size else start

    name = f"reduce {{ {binary_op(kind, source.element)} }}"
    return [shrunk(p, _named(p, name, [source], init, compute, f"dimensions = {dims}"))]


_PRODUCTS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "matmul": "mk,kn->mn",
    "batch_matmul": "bmk,bkn->bmn",
    "batch_matvec": "bmk,bk->bm",
    "batch_reduce_matmul": "bmk,bkn->mn",
    "mmt4d": "mkic,nkjc->mnij",
}


def product(p, source):
    if not (names := [n for n, spec in _PRODUCTS.items() if spec.index(",") == source.rank]):
        return None
    name = p.random.choice(names)
    parts = _PRODUCTS[name].replace("->", ",").split(",")
    if p.chance(0.3):
        parts = ["".join(p.shuffled(part)) for part in parts]
        loops = listed(dict.fromkeys("".join(parts)))
        maps = listed(f"affine_map<({loops}) -> ({listed(part)})>" for part in parts)
        name = f"contract indexing_maps = [{maps}]"
    source = source if source.element in ("i8", "i16", *NARROW) else _wide(p, source)
    sizes = {loop: p.size(p.budget**0.4) for loop in "nj"}
    sizes |= zip(parts[0], source.shape, strict=True)
    shapes = [along(part, sizes)[0] for part in parts]
    if not all(map(p.fits, shapes)):
        return None
    other = p.operand(shapes[1], source.element)
    keeps_type = source.element in WIDE or (source.element in NARROW and p.chance(0.7))
    init = p.init(shapes[2], source.element if keeps_type else p.random.choice(WIDE))

    def compute(a, b, start):
        return start + np.einsum("{},{}->{}".format(*parts), a, b)

    return [shrunk(p, _named(p, name, [source, other], init, compute))]


def softmax(p, source):
    """Of numbers so far apart that the greatest share all the weight."""
    if not source.rank or not prod(source.shape):
        return None
    dim, blank = p.random.randrange(source.rank), p.empty(source.shape, "f32")
    apart = each(p, lambda x: p.binary("mul", p.cast(x, "f32"), 256), blank, source)

    def compute(x, _):
        wins = x == x.max(dim, keepdims=True)
        return wins / wins.sum(dim, keepdims=True)

    weights = _named(p, f"softmax dimension({dim})", [apart], blank, compute)
    return [each(p, lambda x: p.cast(p.greater(x, 0.3), "f32"), blank, weights)]


class _Tiling:
    """How `linalg.pack` and `linalg.unpack` cut a plain shape."""

    def __init__(self, p, shape):
        self.shape = shape
        self.dims = p.shuffled(range(len(shape)))[: p.choose(1, 1, 2)]
        self.sizes = [p.choose(1, 2, 2, 3, 4, max(shape[dim], 1)) for dim in self.dims]
        self.order = p.shuffled(range(len(shape)), 0.4)
        self.tiles = p.mixed(self.sizes)
        self.text = f"outer_dims_perm = {self.order} " * (self.order != sorted(self.order))
        self.text += f"inner_dims_pos = {self.dims} inner_tiles = [{listed(self.tiles)}]"
        cut = dict(zip(self.dims, self.sizes, strict=True))
        self.outer = [-(-size // cut.get(dim, 1)) for dim, size in enumerate(shape)]
        self.is_exact = all(shape[dim] % size == 0 for dim, size in cut.items())

    def packed_type(self, p, element):
        outer = p.shaped([self.outer[dim] for dim in self.order], element)
        dynamic = outer.dynamic | {len(self.shape) + n for n in dynamic_among(self.tiles)}
        return Type(element, "tensor", (*outer.shape, *self.sizes), dynamic)

    def places(self):
        """Where each element of the plain tensor is in the packed one."""
        at = list(np.indices(self.shape))
        inner = [at[dim] % size for dim, size in zip(self.dims, self.sizes, strict=True)]
        for dim, size in zip(self.dims, self.sizes, strict=True):
            at[dim] = at[dim] // size
        return (*(at[dim] for dim in self.order), *inner)


def pack(p, source):
    if not 0 < source.rank < 5:
        return None
    tiling = p.recall(("tiling", source.shape), lambda: _Tiling(p, source.shape))
    of = tiling.packed_type(p, source.element)
    blank = p.retype(p.destination(of.shape, of.element), of)
    # Without padding, MLIR's verifier divides by each outer size.
    is_padded = not tiling.is_exact or 0 in source.shape or p.chance(0.3)
    padding = p.scalar(of.element) if is_padded else 0

    def compute(x, filler):
        packed = np.full(of.shape, filler, x.dtype)
        packed[tiling.places()] = x
        return packed

    text = f"linalg.pack {source} " + f"padding_value({padding} : {of.element}) " * bool(padding)
    text += f"{tiling.text} into {blank} : {source.type} -> TYPE"
    packed = p.op(text, of, compute, source, padding)
    return [packed] if p.chance(0.5) else [_unpack(p, packed, tiling)]


def unpack(p, source):
    """From a new operand, into `source`, and perhaps back again."""
    if not 0 < source.rank < 5:
        return None
    tiling = p.note(("tiling", source.shape), _Tiling(p, source.shape))
    of = tiling.packed_type(p, source.element)
    result = _unpack(p, p.retype(p.operand(of.shape, of.element), of), tiling, source)
    return pack(p, result) if p.chance(0.4) else [result]


def _unpack(p, packed, tiling, into=None):
    into = into or p.destination(tiling.shape, packed.element)
    text = f"linalg.unpack {packed} {tiling.text} into {into} : {packed.type} -> TYPE"
    return p.op(text, into.type, lambda x: x[tiling.places()], packed)


FORMS = [transpose, broadcast, elementwise, arithmetic, product] * 2
FORMS += [copy, reduce, softmax, pack, unpack]
