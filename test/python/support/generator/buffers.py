"""Forms that put a tensor in a buffer, work on views of it, and take a tensor out again."""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from support.generator import reshapes, vectors
from support.generator.generics import combined, each
from support.generator.slices import Ranges, ranges_in
from support.generator.values import DTYPES, INDEX, Type, Value, held, is_integer, listed


def _allocate(p, shape, element, name="memref.alloc"):
    of = p.shaped(shape, element, "memref")
    text = f"{name}({p.dynamic_sizes(of)}) : TYPE"
    return p.op(text, of, lambda: held(np.zeros(shape), element))


def _copy(p, source, target):
    text = f"memref.copy {source}, {target} : {source.type} to {target.type}"
    p.effect(text, np.copyto, target, source)
    return target


def _buffer_like(p, shape, element):
    """A new buffer that may be written, with elements of its own."""
    data = p.draw(shape, element)
    if element in DTYPES and p.chance(0.6):
        return p.argument(p.shaped(shape, element, "memref"), data)
    name, of = p.fresh("@g"), Type(element, "memref", tuple(shape))
    p.symbols.append(
        f'memref.global "private" constant {name} : {of} = {p.elements(data, element)}'
    )
    constant = p.op(f"memref.get_global {name} : TYPE", of, lambda: data)
    return _copy(
        p, constant, _allocate(p, shape, element, p.choose("memref.alloc", "memref.alloca"))
    )


def _store_tensor(p, tensor):
    of, how = replace(tensor.type, kind="memref"), p.choose("copy", "clone", "materialize")
    if how == "materialize":
        target = p.retype(p.choose(_allocate, _buffer_like)(p, of.shape, of.element), of)
        text = f"bufferization.materialize_in_destination {tensor} in writable {target}"
        p.effect(f"{text} : ({tensor.type}, {of}) -> ()", np.copyto, target, tensor)
        return target
    text = f"bufferization.to_buffer {tensor} read_only : {tensor.type} to TYPE"
    view = p.op(text, of, np.asarray, tensor)
    if how == "clone":
        return p.op(f"bufferization.clone {view} : TYPE to TYPE", of, np.copy, view)
    return _copy(p, view, _allocate(p, of.shape, of.element))


def _load_tensor(p, buffer):
    own = _copy(p, buffer, _allocate(p, buffer.shape, buffer.element))
    text = f"bufferization.to_tensor {own} restrict {p.choose('', 'writable')} : {own.type} to TYPE"
    return p.op(text, replace(own.type, kind="tensor"), np.copy, own)


def _times(a, b):
    return 0 if 0 in (a, b) else None if None in (a, b) else a * b


def _layout(of):
    strides = [1]
    for size in of.shown[:0:-1]:
        strides.insert(0, None if None in (strides[0], size) else strides[0] * size)
    return of.layout or (0, *strides[: len(of.shape)])


def _static(entries):
    return [None if isinstance(entry, Value) else entry for entry in entries]


def _subview(p, buffer):
    if not buffer.rank or not prod(buffer.shape):
        return buffer
    ranges, (offset, *strides) = ranges_in(p, buffer), _layout(buffer.type)
    if 1 in ranges.type("").shown and None in (*strides, *_static(ranges.entries[2])):
        ranges = Ranges(ranges.entries, ranges.shape)  # MLIR could not tell what is dropped.
    starts, _, steps = map(_static, ranges.entries)
    parts = [offset, *map(_times, starts, strides)]
    layout = (
        None if None in parts else sum(parts),
        *(_times(steps[n], strides[n]) for n in ranges.kept),
    )
    of = replace(ranges.type(buffer.element, "memref"), layout=layout)
    text = f"memref.subview {buffer}{ranges} : {buffer.type} to TYPE"
    return p.op(text, of, ranges.view, buffer, ranges.entries)


def _transpose(p, buffer):
    if not buffer.rank or not prod(buffer.shape):
        return buffer
    order, (offset, *strides) = p.shuffled(range(buffer.rank)), _layout(buffer.type)
    moved = f"({listed(f'd{n}' for n in sorted(order))}) -> ({listed(f'd{n}' for n in order)})"
    text = f"memref.transpose {buffer} {moved} : {buffer.type} to TYPE"
    of = replace(buffer.type.along(order), layout=(offset, *(strides[n] for n in order)))
    return p.op(text, of, lambda data: data.transpose(order), buffer)


def _cast(p, buffer):
    dynamic = frozenset(dim for dim in range(buffer.rank) if p.chance(0.5))
    layout = buffer.type.layout
    if p.chance(0.5):
        layout = (None,) * (buffer.rank + 1)
    return p.retype(buffer, replace(buffer.type, dynamic=dynamic, layout=layout))


def _reshape(p, buffer):
    if buffer.type.layout:
        return buffer
    return (p.choose(reshapes.expand, reshapes.collapse)(p, buffer) or [buffer])[0]


def _reinterpret(p, buffer):
    """Taken apart into its metadata, and put together again."""
    rank, base = buffer.rank, Type(buffer.element, "memref")
    fields = [p.value(INDEX) for _ in range(2 * rank + 1)]
    text = f"memref.extract_strided_metadata {buffer} : {buffer.type} -> {base}, "
    p.effect(
        f"{(start := p.value(base))}, {listed(fields)} = {text}{listed([INDEX] * len(fields))}"
    )
    of = replace(buffer.type, dynamic=frozenset(range(rank)), layout=(None,) * (rank + 1))
    text = f"memref.reinterpret_cast {start} to offset: [{fields[0]}], sizes: "
    text += f"[{listed(fields[1 : rank + 1])}], strides: [{listed(fields[rank + 1 :])}]"
    return p.op(f"{text} : {base} to TYPE", of, np.asarray, buffer)


def _either(p, buffer):
    if buffer.type.layout:
        return buffer
    pair = p.shuffled(
        [buffer, p.retype(_buffer_like(p, buffer.shape, buffer.element), buffer.type)]
    )
    test = p.condition()
    text = p.choose(
        "arith.select {}, {}, {} : TYPE",
        "scf.if {} -> TYPE {{\nscf.yield {} : TYPE\n}} else {{\nscf.yield {} : TYPE\n}}",
    )
    return p.op(text.format(test, *pair), buffer.type, lambda c, a, b: a if c else b, test, *pair)


_VIEWS = [_subview] * 4 + [_transpose, _cast, _reshape, _reshape, _reinterpret, _either]


def _view(p, buffer):
    for _ in range(p.choose(0, 1, 1, 2, 3)):
        buffer = p.random.choice(_VIEWS)(p, buffer)
    return buffer


def _store(p, scalar, buffer, at, name="memref.store"):
    def compute(x, data, at):
        data[tuple(at)] = x

    p.effect(
        f"{name} {scalar}, {buffer}[{listed(at)}] : {buffer.type}", compute, scalar, buffer, at
    )


def _map(p, buffer):
    other = _buffer_like(p, buffer.shape, p.element())
    inputs = [other, buffer][: p.choose(1, 2)]
    each(p, lambda *x: combined(p, x, buffer.element), buffer, *inputs)


def _overwrite(p, buffer):
    if p.chance(0.5):
        return _copy(p, _buffer_like(p, buffer.shape, buffer.element), buffer)
    scalar = p.scalar(buffer.element)
    text = f"linalg.fill ins({scalar} : {scalar.type}) outs({buffer} : {buffer.type})"
    return p.effect(text, np.copyto, buffer, scalar)


def _update_element(p, buffer):
    if not prod(buffer.shape):
        return
    source, target = ([p.position(size) for size in buffer.shape] for _ in "st")
    scalar = p.extract(buffer, source)
    if buffer.element not in ("f32", "f64", "i8", "i32", "i64") or p.chance(0.6):
        _store(p, scalar, buffer, target)
        return
    kind, fold = p.choose(("max", np.maximum), ("min", np.minimum))

    def compute(x, data, at):
        old = data[tuple(at)]
        data[tuple(at)] = fold(old, x)
        return old

    text = f"memref.atomic_rmw {kind}{'s' if is_integer(buffer.element) else 'imumf'} {scalar}, "
    text += f"{buffer}[{listed(target)}] : (TYPE, {buffer.type}) -> TYPE"
    _store(p, p.op(text, scalar.type, compute, scalar, buffer, target), buffer, source)


def _loops(p, buffer):
    """A nest that updates each element by itself."""
    if not buffer.rank or prod(buffer.shape) > 200:
        return
    name = p.choose("scf.parallel", "scf.forall", "affine.parallel")
    steps = [range(p.choose(0, 0, 1), size, p.choose(1, 1, 2)) for size in buffer.shape]
    spell = p.index if name.startswith("scf") else int
    bounds = [listed(spell(getattr(s, part)) for s in steps) for part in ("start", "stop", "step")]
    with p.region(*[INDEX] * buffer.rank) as body:
        at = body.arguments
        values = [p.extract(buffer, at), p.small(p.random.choice(at))]
        store = "affine.store" if name.startswith("affine") else "memref.store"
        _store(p, combined(p, values, buffer.element), buffer, at, store)
    text = "{} ({}) = ({}) to ({}) step ({}) {{\n{}\n}}".format(name, listed(at), *bounds, body)
    p.effect(text, lambda: [body(*at) for at in product(*steps)])


def _transfer(p, buffer):
    if vectors.has_lanes(buffer):
        vector = vectors.varied(p, vectors.read(p, buffer))
        if vector.rank <= buffer.rank:
            vectors.write(p, vector, buffer)


def _lanes(p, buffer):
    """The loads and stores of vectors that take a row's elements as they lie."""
    if not buffer.rank or not vectors.has_lanes(buffer) or _layout(buffer.type)[-1] != 1:
        return
    if buffer.element not in DTYPES or buffer.element == "i1":
        return  # MLIR leaves open how such lanes lie in memory.
    count = p.random.randint(1, min(buffer.shape[-1], 8))
    of, mask = vectors.vector_of([count], buffer.element), vectors.mask_for(p, [count])
    order = np.array(p.shuffled(range(count)))
    offsets, others = p.dense(order, "i32", "vector"), p.number(2, of)

    def place(name):
        """The text of an access, and what gives its row, its lanes and their places."""
        *row, first = (p.random.randrange(n) for n in buffer.shape)
        first = min(first, buffer.shape[-1] - count)
        text = f"{buffer}[{listed(map(p.index, [*row, first]))}]"
        types = [buffer.type, mask.type, of]
        if name in ("gather", "scatter"):
            text, types = f"{text} [{offsets}]", [buffer.type, offsets.type, mask.type, of]

        def lanes(data, on):
            chosen = np.flatnonzero(on | (name in ("load", "store")))
            is_packed = name in ("expandload", "compressstore")
            at = (
                order[chosen]
                if len(types) == 4
                else np.arange(len(chosen))
                if is_packed
                else chosen
            )
            return data[tuple(row)], chosen, first + at

        return text, listed(types), lanes

    loading = p.choose("load", "maskedload", "expandload", "gather")
    text, types, taken = place(loading)

    def load(data, on):
        row, chosen, at = taken(data, on)
        (found := np.full(count, 2, data.dtype))[chosen] = row[at]
        return found

    text += (
        f" : {buffer.type}, TYPE"
        if loading == "load"
        else f", {mask}, {others} : {types} into TYPE"
    )
    vector = p.op(f"vector.{loading} {text}", of, load, buffer, mask)
    storing = p.choose("store", "maskedstore", "compressstore", "scatter")
    text, types, given = place(storing)

    def store(data, on, found):
        row, chosen, at = given(data, on)
        row[at] = found[chosen]

    if storing == "store":
        text = f"{vector}, {text} : {buffer.type}, {of}"
    else:
        text += f", {mask}, {vector} : {types}"
    p.effect(f"vector.{storing} {text}", store, buffer, mask, vector)


_UPDATES = [_map, _map, _overwrite, _update_element, _loops, _transfer, _lanes]


def through_buffers(p, source):
    known = p.noted("memref")
    buffer = p.random.choice(known) if known and p.chance(0.3) else _store_tensor(p, source)
    p.note("memref", buffer)
    for _ in range(p.choose(0, 1, 1, 2)):
        p.random.choice(_UPDATES)(p, _view(p, buffer))
    return [_load_tensor(p, _view(p, buffer) if p.chance(0.4) else buffer)]


def materialize(p, source):
    if p.chance(0.5):
        text = f"bufferization.alloc_tensor() copy({source}) : TYPE"
    else:  # The op promises to work in place, so nothing else may read its destination.
        blank = p.retype(p.empty(source.shape, source.element), source.type)
        text = (
            f"bufferization.materialize_in_destination {source} in {blank} : (TYPE, TYPE) -> TYPE"
        )
    return [p.op(text, source.type, np.asarray, source)]


FORMS = [through_buffers] * 5 + [materialize]
