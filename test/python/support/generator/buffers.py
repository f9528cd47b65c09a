"""Forms that put a tensor in a buffer, work on views of it, and take a tensor out again."""

from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from support.generator import vectors
from support.generator.generics import combined, each
from support.generator.values import DTYPES, INDEX, Type, held, is_integer, listed, typed
from support.generator.views import allocate, buffer_like, copy, layout_of, view_of


def _store_tensor(p, tensor):
    of, how = replace(tensor.type, kind="memref"), p.choose("copy", "clone", "materialize")
    if how == "materialize":
        target = p.retype(p.choose(allocate, buffer_like)(p, of.shape, of.element), of)
        text = f"bufferization.materialize_in_destination {tensor} in writable {target}"
        p.effect(f"{text} : ({tensor.type}, {of}) -> ()", np.copyto, target, tensor)
        return target
    text = f"bufferization.to_buffer {tensor} read_only : {tensor.type} to TYPE"
    view = p.op(text, of, np.asarray, tensor)
    if how == "clone":
        return p.op(f"bufferization.clone {view} : TYPE to TYPE", of, np.copy, view)
    return copy(p, view, allocate(p, of.shape, of.element))


def _load_tensor(p, buffer):
    own = copy(p, buffer, allocate(p, buffer.shape, buffer.element))
    text = f"bufferization.to_tensor {own} restrict {p.choose('', 'writable')} : {own.type} to TYPE"
    return p.op(text, replace(own.type, kind="tensor"), np.copy, own)


def _store(p, scalar, buffer, at, name="memref.store"):
    def compute(x, data, at):
        data[tuple(at)] = x

    p.effect(
        f"{name} {scalar}, {buffer}[{listed(at)}] : {buffer.type}", compute, scalar, buffer, at
    )


def _map(p, buffer):
    other = buffer_like(p, buffer.shape, p.element())
    inputs = [other, buffer][: p.choose(1, 2)]
    each(p, lambda *x: combined(p, x, buffer.element), buffer, *inputs)


def _through_scratch(p, buffer):
    """By way of memory that the program gives back itself."""
    of = p.shaped(buffer.shape, buffer.element, "memref")

    def update(name):
        text = f"memref.{name}({p.dynamic_sizes(of)}) : TYPE"
        scratch = p.op(text, of, lambda: held(np.zeros(of.shape), of.element))
        each(p, lambda x: combined(p, [x], of.element), scratch, buffer)
        if name == "alloc" and buffer.rank == 1 and p.chance(0.7):
            larger = Type(of.element, "memref", (of.shape[0] + 3,))
            scratch = p.op(f"memref.realloc {scratch} : {of} to TYPE", larger, np.asarray, scratch)
            size = p.index(of.shape[0])
            text = f"memref.realloc {scratch}({size}) : {larger} to TYPE"
            scratch = p.op(text, replace(of, dynamic=frozenset([0])), np.asarray, scratch)
        copy(p, scratch, buffer)
        return scratch

    if p.chance(0.6):
        p.effect(f"memref.dealloc {typed([update('alloc')])}")
        return
    with p.region() as scope:
        update("alloca")
    p.effect(f"memref.alloca_scope {{\n{scope}\n}}", scope)


def _overwrite(p, buffer):
    if p.chance(0.3):
        return _through_scratch(p, buffer)
    if p.chance(0.5):
        return copy(p, buffer_like(p, buffer.shape, buffer.element), buffer)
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
    if p.chance(0.4):
        with p.region(scalar.type) as body:
            body.yielded = [p.binary(kind, *body.arguments, scalar)]
        text = f"memref.generic_atomic_rmw {buffer}[{listed(target)}] : {buffer.type} "
        text += body.braced("memref.atomic_yield", f"\n^bb0({body.arguments[0]}: TYPE):")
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
        values = [p.extract(buffer, at, name.startswith("affine")), p.small(p.random.choice(at))]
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
    if not buffer.rank or not vectors.has_lanes(buffer) or layout_of(buffer.type)[-1] != 1:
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
        p.random.choice(_UPDATES)(p, view_of(p, buffer))
    return [_load_tensor(p, view_of(p, buffer) if p.chance(0.4) else buffer)]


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
