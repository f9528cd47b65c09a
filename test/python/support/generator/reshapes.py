"""Forms of the ops that keep the elements of a tensor, or of a buffer, in their order."""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from support.generator.values import Type, dynamic_among, listed


def _factors(p, size, count):
    """`count` numbers whose product is `size`."""
    factors = []
    for _ in range(count - 1):
        factors.append(p.random.choice([n for n in range(1, 70) if size % n == 0][: size or 3]))
        size //= factors[-1]
    return p.shuffled([*factors, size])


def _groups(counts):
    return [list(range(*ends)) for ends in pairwise([0, *accumulate(counts)])]


def _reshaped(p, text, source, of):
    return p.op(text, of, lambda data: data.reshape(of.shape), source)


def expand(p, source):
    split = [_factors(p, size, p.choose(1, 1, 2, 2, 3)) for size in source.shape]
    shape = tuple(n for part in split for n in part) or (1,) * p.choose(0, 1, 2)
    if len(shape) > 6:
        return None
    groups, sizes = _groups(map(len, split)), list(shape)
    for dim in sorted(source.type.dynamic):  # A group is dynamic if and only if its source is.
        for part in p.shuffled(groups[dim])[: p.choose(1, 1, 2, 3)]:
            sizes[part] = p.index(shape[part])
    of = Type(source.element, source.type.kind, shape, dynamic_among(sizes))
    text = f"{of.kind}.expand_shape {source} {groups} output_shape [{listed(sizes)}]"
    return [_reshaped(p, f"{text} : {source.type} into TYPE", source, of)]


def collapse(p, source):
    cuts = [dim for dim in range(1, source.rank) if p.chance(0.5)]
    groups = [list(range(*ends)) for ends in pairwise([0, *cuts, source.rank])]
    if not source.rank or (set(source.type.shown) == {1} and p.chance(0.5)):
        groups = []
    shape = tuple(prod(source.shape[dim] for dim in group) for group in groups)
    dynamic = frozenset(n for n, group in enumerate(groups) if source.type.dynamic & set(group))
    of = Type(source.element, source.type.kind, shape, dynamic)
    text = f"{of.kind}.collapse_shape {source} {groups} : {source.type} into TYPE"
    return [_reshaped(p, text, source, of)]


def regroup(p, source):
    """One reshape after another, which patterns compose."""
    (between,) = p.choose(expand, collapse)(p, source) or [source]
    return p.choose(expand, collapse)(p, p.disguised(between)) or [between]


def reshape(p, source):
    shape = p.choose(
        source.shape,
        p.shuffled(source.shape),
        _factors(p, prod(source.shape), p.random.randint(1, 3)),
    )
    if not shape:
        return None
    element = p.choose("index", "index", "i64", "i32")
    if p.chance(0.3):
        sizes = p.dense(np.array(shape), element)
    elif p.chance(0.2):
        sizes = p.argument(Type(element, "tensor", (len(shape),)), shape)
    else:
        parts = [p.resize(p.index(size), element) for size in shape]
        text = f"tensor.from_elements {listed(parts)} : TYPE"
        sizes = p.op(text, Type(element, "tensor", (len(shape),)), np.array, parts)
    text = f"tensor.reshape {source}({sizes}) : ({source.type}, {sizes.type}) -> TYPE"
    return [_reshaped(p, text, source, p.shaped(shape, source.element))]


def cast(p, source):
    """To other dynamic sizes, directly or by way of a tensor without a rank."""
    dynamic = frozenset(dim for dim in range(source.rank) if p.chance(0.5))
    of = Type(source.element, "tensor", source.shape, dynamic)
    if p.chance(0.8):
        return [p.retype(source, of)]
    unranked = f"tensor<*x{source.element}>"
    between = p.op(f"tensor.cast {source} : {source.type} to {unranked}", of, np.asarray, source)
    return [_reshaped(p, f"tensor.cast {between} : {unranked} to TYPE", between, of)]


def bitcast(p, source):
    """There and back again."""
    other = {"f32": "i32", "i32": "ui32", "f64": "i64", "i8": "si8", "bf16": "f16", "f16": "i16"}
    if source.element not in other:
        return None
    middle = source.type.of(other[source.element])
    between = _reshaped(p, f"tensor.bitcast {source} : TYPE to {middle}", source, source.type)
    return [_reshaped(p, f"tensor.bitcast {between} : {middle} to TYPE", between, source.type)]


FORMS = [expand, collapse, regroup, reshape] * 3 + [cast, cast, bitcast]
