"""Buffers, and random views of them."""

from dataclasses import replace
from math import prod

import numpy as np

from support.generator import reshapes
from support.generator.slices import Ranges, ranges_in
from support.generator.values import DTYPES, INDEX, Type, Value, held, listed


def allocate(p, shape, element, name="memref.alloc"):
    of = p.shaped(shape, element, "memref")
    if element in DTYPES and p.chance(0.1):
        size, shift = prod(shape) * np.dtype(DTYPES[element]).itemsize, p.choose(0, 16, 64)
        raw = p.op("memref.alloc() : TYPE", Type("i8", "memref", (size + shift,)), lambda: None)
        text = f"memref.view {raw}[{p.index(shift)}][{p.dynamic_sizes(of)}] : {raw.type} to TYPE"
        return p.op(text, of, lambda: held(np.zeros(shape), element))
    text = f"{name}({p.dynamic_sizes(of)}) : TYPE"
    return p.op(text, of, lambda: held(np.zeros(shape), element))


def copy(p, source, target):
    text = f"memref.copy {source}, {target} : {source.type} to {target.type}"
    p.effect(text, np.copyto, target, source)
    return target


def buffer_like(p, shape, element):
    """A new buffer that may be written, with elements of its own."""
    data = p.draw(shape, element)
    if element in DTYPES and p.chance(0.6):
        return p.argument(p.shaped(shape, element, "memref"), data)
    name, of = p.fresh("@g"), Type(element, "memref", tuple(shape))
    p.symbols.append(
        f'memref.global "private" constant {name} : {of} = {p.elements(data, element)}'
    )
    constant = p.op(f"memref.get_global {name} : TYPE", of, lambda: data)
    return copy(p, constant, allocate(p, shape, element, p.choose("memref.alloc", "memref.alloca")))


def _times(a, b):
    return 0 if 0 in (a, b) else None if None in (a, b) else a * b


def layout_of(of):
    strides = [1]
    for size in of.shown[:0:-1]:
        strides.insert(0, None if None in (strides[0], size) else strides[0] * size)
    return of.layout or (0, *strides[: len(of.shape)])


def _static(entries):
    return [None if isinstance(entry, Value) else entry for entry in entries]


def _subview(p, buffer):
    if not buffer.rank or not prod(buffer.shape):
        return buffer
    ranges, (offset, *strides) = ranges_in(p, buffer), layout_of(buffer.type)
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
    order, (offset, *strides) = p.shuffled(range(buffer.rank)), layout_of(buffer.type)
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


def _annotate(p, buffer):
    """Ops that give the same buffer back."""
    if p.chance(0.5) or buffer.type.layout:
        text = f"memref.assume_alignment {buffer}, 1 : TYPE"
        return p.op(text, buffer.type, np.asarray, buffer)
    name, other = p.choose(
        ("cast", f"memref<*x{buffer.element}>"),
        ("memory_space_cast", f"{str(buffer.type)[:-1]}, 1>"),
    )
    between = p.op(f"memref.{name} {buffer} : TYPE to {other}", buffer.type, np.asarray, buffer)
    return p.op(f"memref.{name} {between} : {other} to TYPE", buffer.type, np.asarray, between)


def _reshape_by_buffer(p, buffer):
    if buffer.type.layout or not buffer.rank:
        return buffer
    shape = p.choose(buffer.shape[::-1], [prod(buffer.shape)])
    sizes = p.op("memref.alloca() : TYPE", Type("index", "memref", (len(shape),)), lambda: None)
    for dim, size in enumerate(shape):
        p.effect(f"memref.store {p.index(size)}, {sizes}[{p.index(dim)}] : {sizes.type}")
    text = f"memref.reshape {buffer}({sizes}) : ({buffer.type}, {sizes.type}) -> TYPE"
    return p.op(text, p.shaped(shape, buffer.element, "memref"), lambda x: x.reshape(shape), buffer)


def _either(p, buffer):
    if buffer.type.layout:
        return buffer
    pair = p.shuffled([buffer, p.retype(buffer_like(p, buffer.shape, buffer.element), buffer.type)])
    test = p.condition()
    text = p.choose(
        "arith.select {}, {}, {} : TYPE",
        "scf.if {} -> TYPE {{\nscf.yield {} : TYPE\n}} else {{\nscf.yield {} : TYPE\n}}",
    )
    return p.op(text.format(test, *pair), buffer.type, lambda c, a, b: a if c else b, test, *pair)


_VIEWS = [_subview] * 4 + [_transpose, _cast, _reshape, _reshape, _reinterpret, _either]
_VIEWS += [_annotate, _reshape_by_buffer]


def view_of(p, buffer):
    for _ in range(p.choose(0, 1, 1, 2, 3)):
        buffer = p.random.choice(_VIEWS)(p, buffer)
    return buffer
