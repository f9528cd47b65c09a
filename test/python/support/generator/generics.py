"""Forms of `linalg.generic`: maps, reductions, contractions, convolutions and gathers.

An operand is an array and its subscripts, such as `(x, ["d1", "d0 * 2"])`.
"""

from math import prod

import numpy as np

from support.generator.expressions import mix
from support.generator.scalars import BINARY
from support.generator.values import (
    INDEX,
    NARROW,
    WIDE,
    Type,
    Value,
    declared,
    listed,
    typed,
    types_of,
)

_MOST_STEPS = 300  # Of a reduction that NumPy has to take one by one.


def generic(p, inputs, inits, kinds, compute, shortcut=None):
    """`kinds` has P or R for each loop. `compute` takes the elements, and `index(loop)` last.

    A `shortcut` gives the result from the body and the whole operands, which saves NumPy the loops.
    """
    operands, loops = inputs + inits, range(len(kinds))
    counters = [Value("", INDEX) for _ in loops]

    def index(loop):
        return p.op(f"linalg.index {loop} : index", INDEX, np.asarray, counters[loop])

    with p.region(*(Type(array.element) for array, _ in operands)) as body:
        body.yielded = compute(*body.arguments, index)

    def run(arrays):
        sizes = {
            subscript: size
            for array, (_, at) in zip(arrays, operands, strict=True)
            for subscript, size in zip(at, array.shape, strict=True)
        }
        sizes = [sizes[f"d{n}"] for n in loops]
        mesh = np.indices(sizes, sparse=True)
        for position in range(len(inputs), len(arrays)):
            if operands[position][0].type.kind == "tensor":
                arrays[position] = arrays[position].copy()
        stepped = [] if shortcut else [n for n in loops if kinds[n] == "R"]
        for step in np.ndindex(*(sizes[n] for n in stepped)) if prod(sizes) else ():
            at = dict(enumerate(mesh)) | dict(zip(stepped, step, strict=True))
            for loop, counter in enumerate(counters):
                counter.data = np.asarray(at[loop])
            places = [tuple(_evaluate(text, at) for text in own) for _, own in operands]
            elements = [array[place] for array, place in zip(arrays, places, strict=True)]
            found = [shortcut(body, sizes, *elements)] if shortcut else body(*elements)
            for n, data in enumerate(found, len(inputs)):
                arrays[n][places[n]] = data if places[n] else np.reshape(data, ())
        return arrays[len(inputs) :]

    dims = listed(f"d{n}" for n in loops)
    maps = listed(f"affine_map<({dims}) -> ({listed(at)})>" for _, at in operands)
    iterators = listed('"parallel"' if kind == "P" else '"reduction"' for kind in kinds)
    ins, outs = ([array for array, _ in part] for part in (inputs, inits))
    results = [array for array in outs if array.type.kind == "tensor"]
    text = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}\n    "
    text += f"ins({typed(ins)}) " * bool(ins) + f"outs({typed(outs)}) "
    text += body.braced("linalg.yield", f"\n^bb0({declared(body.arguments)}):")
    text += f" -> ({types_of(results)})" * bool(results)
    return p.ops(text, [array.type for array in results], run, ins + outs)


def _evaluate(subscript, at):
    python = subscript.replace("floordiv", "//").replace("mod", "%")
    return eval(python, {f"d{n}": index for n, index in at.items()})


def along(loops, sizes):
    """The shape and the subscripts of an operand that `loops` index."""
    loops = list(loops)
    return [sizes[n] for n in loops], [f"d{n}" for n in loops]


def plain(array):
    return array, [f"d{n}" for n in range(array.rank)]


def each(p, compute, into, *arrays):
    """`compute` on the elements of arrays of one shape."""
    inputs, kinds = [*map(plain, arrays)], "P" * into.rank
    found = generic(p, inputs, [plain(into)], kinds, lambda *x: [compute(*x[: len(arrays)])])
    return found[0] if found else into


def converted(p, tensor, element):
    if tensor.element == element:
        return tensor
    return each(p, lambda x: p.cast(x, element), p.empty(tensor.shape, element), tensor)


def shrunk(p, tensor):
    """`tensor`, which may hold sums, made small."""

    def of_narrow(total):
        """It may have overflowed, and rounding has cleared its last bits."""
        total = p.apply("arith.maxnumf", np.fmax, p.cast(total, "f32"), -1e6)
        total = p.apply("arith.minnumf", np.fmin, total, 1e6)
        return p.cast(p.small(p.cast(total, "i32")), tensor.element)

    small = of_narrow if tensor.element in NARROW else p.small
    return each(p, small, p.empty(tensor.shape, tensor.element), tensor)


def combined(p, values, element):
    """A small function of small scalars, and now and then of a loop's counter."""
    if (counters := p.noted("counter")) and p.chance(0.4):
        values = [*values, p.small(p.random.choice(counters))]
    mixed = mix(p, values, element if element in WIDE else p.choose("f32", "i32"))
    return p.cast(p.small(mixed) if len(values) == 2 else mixed, element)


def _companion(p, sizes):
    """An input that is read along some of the loops."""
    loops = [n for n in p.shuffled(range(len(sizes)), 0.3) if p.chance(0.75)]
    shape, at = along(loops, sizes)
    return (p.scalar(p.element()) if not at and p.chance(0.5) else p.operand(shape)), at


def map_elements(p, source):
    sizes, at = list(source.shape), plain(source)[1]
    for dim, size in enumerate(source.shape):
        if size and p.chance(0.1):
            at[dim], sizes[dim] = p.choose(
                (f"{size - 1} - d{dim}", size),
                (f"d{dim} floordiv 2", 2 * size),
                (f"d{dim} mod {size}", size + 3),
                (f"d{dim} * 2", (size + 1) // 2),
                (f"d{dim} + {size // 3 + 1}" if size > 1 else "0", max(size - size // 3 - 1, 1)),
                (f"{size // 2}", 3),
            )
    if not p.fits(sizes):
        return None
    if len(sizes) < 4 and p.chance(0.15):
        sizes.append(p.size(p.budget // max(prod(sizes), 1)))
    inputs = [(source, at), *(_companion(p, sizes) for _ in range(p.choose(0, 0, 1, 1, 2)))]
    inits, are_read = [], []
    for _ in range(p.choose(1, 1, 1, 1, 2)):
        shape, written = along(p.shuffled(range(len(sizes)), 0.3), sizes)
        is_kept = p.chance(0.2)
        if is_kept and shape and shape[0] and written[0] in at and p.chance(0.5):
            shape[0], written[0] = 2 * shape[0] + 1, f"{written[0]} * {p.choose(1, 2)} + 1"
        inits.append(((p.operand if is_kept else p.empty)(shape, p.element()), written))
        are_read.append(is_kept and p.chance(0.7))

    def compute(*arguments):
        *scalars, index = arguments
        values = scalars[: len(inputs)]
        if sizes and p.chance(0.2):
            values.append(p.small(index(p.random.randrange(len(sizes)))))
        return [
            combined(p, [*values, old] if is_read else values, old.element)
            for old, is_read in zip(scalars[len(inputs) :], are_read, strict=True)
        ]

    return generic(p, inputs, inits, "P" * len(sizes), compute)


def copy_elements(p, source):
    """A body that only hands its arguments on."""
    inputs = [source, p.operand(source.shape, source.element)][: p.choose(1, 2)]
    inits = [p.operand(source.shape, source.element) for _ in inputs]
    operands = [*map(plain, inputs)], [*map(plain, inits)]
    return generic(p, *operands, "P" * source.rank, lambda *x: p.shuffled(x[:-1])[: len(inits)])


def reduce(p, source, kinds=None):
    sizes, of = source.shape, p.accumulator()
    kinds = kinds or [p.choose("P", "R") for _ in sizes]
    reduced = tuple(n for n, kind in enumerate(kinds) if kind == "R")
    if not reduced:
        return None
    inputs = [plain(source), *([_companion(p, sizes)] if p.chance(0.3) else [])]
    shape, at = along(p.shuffled((n for n, k in enumerate(kinds) if k == "P"), 0.3), sizes)
    is_short = prod(sizes[n] for n in reduced) <= _MOST_STEPS
    kind = p.choose("add", "add", "add", "sub", "max", "min", *["ordered"] * is_short)

    def compute(*arguments):
        *scalars, total, _ = arguments
        term = mix(p, scalars, of)
        if kind == "ordered":
            return [p.small(p.binary("sub", term, p.binary("add", total, total)))]
        return [p.binary(kind, total, p.small(term) if len(scalars) > 1 else term)]

    def shortcut(body, sizes, *elements):
        *scalars, start = elements
        fold = np.add if kind == "sub" else BINARY[kind][0]
        (terms,) = body(*scalars, 0 * start if fold is np.add else start)
        return fold(start, fold.reduce(np.broadcast_to(terms, sizes), reduced, keepdims=True))

    inits = [(p.init(shape, of), at)]
    return [shrunk(p, *generic(p, inputs, inits, kinds, compute, kind != "ordered" and shortcut))]


def reduce_both_ways(p, source):
    if source.rank < 2:
        return None
    ways = ("P" * (source.rank - 2) + last for last in p.shuffled(["PR", "RP"]))
    return [total for kinds in ways for total in reduce(p, source, kinds)]


def argmax(p, source):
    if not (short := [n for n, size in enumerate(source.shape) if size <= 4 * _MOST_STEPS]):
        return None
    sizes, loop = source.shape, p.random.choice(short)
    shape, at = along((n for n in range(len(sizes)) if n != loop), sizes)
    of, index_type = p.random.choice(WIDE), p.choose("i32", "i64")
    inits = [(p.init(shape, of), at), (p.init(shape, index_type), at)]

    def compute(value, best, where, index):
        value, here = p.cast(value, of), p.cast(index(loop), index_type)
        wins = p.greater(value, best)
        most = p.binary("max", value, best) if p.chance(0.5) else p.select(wins, value, best)
        return [most, p.select(wins, here, where)]

    kinds = ["R" if n == loop else "P" for n in range(len(sizes))]
    most, where = generic(p, [plain(source)], inits, kinds, compute)
    return [most, shrunk(p, where)] if p.chance(0.7) else [most]


def _multiply(p, inputs, shape, at, kinds):
    if any(t.element.startswith("complex") or t.element == "i1" for t, _ in inputs):
        inputs = [(converted(p, tensor, "f32"), own) for tensor, own in inputs]
    is_narrow = all(tensor.element in ("i8", "i16") for tensor, _ in inputs)
    of = "i32" if is_narrow and p.chance(0.8) else p.accumulator()

    def compute(a, b, total, _):
        return [p.binary("add", total, p.binary("mul", p.cast(a, of), p.cast(b, of)))]

    def shortcut(_, sizes, a, b, start):
        loops = list(range(len(sizes)))
        a, b = (np.reshape(x, np.shape(x) or [1] * len(loops)) for x in (a, b))
        total = np.einsum(a, loops, b, loops, [n for n in loops if kinds[n] == "P"])
        return start + np.expand_dims(total, [n for n in loops if kinds[n] == "R"])

    inits = [(p.init(shape, of), at)]
    return [shrunk(p, *generic(p, p.shuffled(inputs), inits, kinds, compute, shortcut))]


def contract(p, source):
    sizes, roles = list(source.shape), [p.choose(*"bmmkk") for _ in source.shape]
    if "k" not in roles:
        return None

    def loops(wanted):
        return [n for n, role in enumerate(roles) if role in wanted]

    for _ in range(p.choose(0, 1, 1, 1, 2)):
        most = max(prod(sizes[n] for n in loops(wanted)) for wanted in ("bmn", "bkn"))
        sizes.append(p.size(2 * p.budget // max(most, 1)))
        roles.append("n")
    shape, at = along(p.shuffled(loops("bkn"), 0.5), sizes)
    other = p.operand(shape, source.element if p.chance(0.8) else None)
    inputs = [(source, along(loops("bmk"), sizes)[1]), (other, at)]
    kinds = ["R" if role == "k" else "P" for role in roles]
    return _multiply(p, inputs, *along(p.shuffled(loops("bmn"), 0.3), sizes), kinds)


def narrow_product(p, source):
    narrow = converted(p, source, p.choose("i8", "i8", "i16"))
    return p.choose(contract, contract, convolve)(p, narrow) or [narrow]


def convolve(p, source):
    sizes, kinds = list(source.shape), ["P"] * source.rank
    at, filter_loops = plain(source)[1], []
    for dim in p.shuffled(range(source.rank))[: p.choose(1, 2, 2)]:
        taps, stride, dilation = p.choose(1, 2, 3, 3, 5), p.choose(1, 1, 2, 3), p.choose(1, 1, 2)
        if (reach := (taps - 1) * dilation + 1) <= sizes[dim]:
            at[dim] = f"d{dim} * {stride} + d{len(sizes)} * {dilation}"
            sizes[dim] = (sizes[dim] - reach) // stride + 1
            filter_loops.append(len(sizes))
            sizes.append(taps)
            kinds.append("R")
    if not filter_loops:
        return None
    style = p.choose("dense", "dense", "depthwise", "pool")
    channels = p.shuffled(n for n, text in enumerate(at) if "+" not in text)[:1]
    filter_loops += channels if style != "pool" else []
    if style == "dense":
        kinds = ["R" if n in channels else kind for n, kind in enumerate(kinds)]
        parallel = [n for n, kind in enumerate(kinds) if kind == "P"]
        most = max(prod(sizes[n] for n in part) for part in (filter_loops, parallel))
        filter_loops.append(len(sizes))
        sizes.append(p.size(2 * p.budget // max(most, 1)))
        kinds.append("P")
    shape, written = along(p.shuffled((n for n, k in enumerate(kinds) if k == "P"), 0.5), sizes)
    window, read = along(p.shuffled(filter_loops, 0.7), sizes)
    if style != "pool":
        inputs = [(source, at), (p.operand(window, source.element), read)]
        return _multiply(p, inputs, shape, written, kinds)
    return generic(
        p,
        [(source, at), (p.empty(window, "f32"), read)],
        [(p.init(shape, "f32"), written)],
        kinds,
        lambda x, _, most, __: [p.binary("max", most, p.cast(x, "f32"))],
    )


def gather(p, source):
    """A `tensor.extract` in a body, at a computed index or in an exporter's broadcast."""
    if not (dims := [dim for dim, size in enumerate(source.shape) if size]):
        return None
    dim, sizes, is_broadcast = p.random.choice(dims), list(source.shape), p.chance(0.3)
    if not is_broadcast or sizes[dim] == 1:
        sizes[dim] = p.size(p.budget * sizes[dim] // max(prod(sizes), 1))
    size = p.dim(source, dim)

    def compute(chosen, _, index):
        position = [index(n) for n in range(len(sizes))]
        if is_broadcast:
            is_unit = p.apply("arith.cmpi eq,", np.equal, size, 1, to="i1")
            position[dim] = p.select(is_unit, p.constant(0), position[dim])
        else:
            offset = p.binary("add", p.cast(chosen, "index"), position[dim])
            position[dim] = p.wrapped(offset, source.shape[dim])
        return [p.extract(source, position)]

    inits = [plain(p.empty(sizes, source.element))]
    return generic(p, [_companion(p, sizes)], inits, "P" * len(sizes), compute)


FORMS = [map_elements] * 7 + [reduce, contract, convolve] * 2
FORMS += [copy_elements, argmax, gather, narrow_product, reduce_both_ways]
