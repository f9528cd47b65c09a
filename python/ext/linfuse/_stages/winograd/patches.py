"""Builds a convolution as F(2, 3) along each axis: two outputs of three taps, from four products.

    v = transform(x[2 i], ..., x[2 i + 3])        for each channel
    u = transform(w[0], w[1], w[2])               for each channel and filter
    m[a] = Σ v[a] u[a]                            a GEMM over the channels, for each a from 0 to 3
    y[2 i], y[2 i + 1] = transform(m[0], ..., m[3])

An output depends on no element outside its own window, and the only factor is a half. Neither holds
for larger patches, which also lose a digit. Integers are doubled instead, and halved at the end.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, marks
from linfuse._ir.body import Body
from linfuse._ir.generic import Generic
from linfuse._stages.layout.words import to_i32
from linfuse._stages.winograd.matching import OUTPUTS, POINTS, TAPS, Convolution
from linfuse._target import cost
from linfuse._target.target import Target

_Matrix = Sequence[Sequence[int]]
_Conversion = Callable[[ir.Value], ir.Value]
_OF_IMAGE = [(1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)]
_OF_FILTERS = [(2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)]  # Doubled.
_OF_PRODUCTS = [(1, 1, 1, 0), (0, 1, -1, -1)]


def transform_filters(convolution: Convolution, target: Target) -> emit.Indexed:
    """With subscripts in the convolution's loops, where each tap now counts points."""
    generic, filters = convolution.generic, convolution.filters
    taps, last = [axis.tap for axis in convolution.axes], generic.inits[0].dim_loops[-1]
    others = sorted(filters.loops - {*taps}, key=lambda n: (n == last, generic.reduces[n]))
    loops = [*taps, *others]
    reads = [
        [at[taps.index(n)] if n in taps else _loop(loops.index(n or 0)) for n in filters.dim_loops]
        for at in product(range(TAPS), repeat=len(taps))
    ]
    sizes = [POINTS if n in taps else generic.points([n]) for n in loops]
    of, before, after = _as_points(convolution, 1)

    def halve(point: ir.Value) -> ir.Value:
        return arith.mulf(point, emit.constant(of, 0.5 ** len(taps)))

    blank, rows = emit.blank(filters.value, sizes, of), range(len(taps))
    around = before, after if convolution.decodes else halve
    return _transform(filters.value, reads, _OF_FILTERS, blank, rows, around, target), loops


def convolve(
    convolution: Convolution,
    filters: emit.Indexed,
    blank: ir.Value,
    group: ir.Attribute,
    target: Target,
) -> ir.Value:
    """The sums from zero, by patches. The image has its channels last, and whole patches."""
    generic, axes, (init,) = convolution.generic, convolution.axes, convolution.generic.inits
    taps, dims, sizes = [axis.tap for axis in axes], convolution.split_dims, emit.sizes_of(blank)
    points = _transform_image(convolution, target)
    shape = [*[POINTS] * len(axes), *(sizes[own[0]] for own in dims)]
    zeros = emit.fill(
        emit.blank(blank, shape, init.argument.type), emit.constant(init.argument.type, 0)
    )
    reduces = [generic.reduces[n] and n not in taps for n in generic.loops]
    products = emit.generic(
        [points, filters], (zeros, [*taps, *init.indices]), reduces, add_product
    )
    reads = [
        [*at, *(_loop(own[0]) for own in dims)] for at in product(range(POINTS), repeat=len(axes))
    ]
    within = [dims[init.dim_loops.index(axis.position)][1] for axis in axes]

    def halve(total: ir.Value) -> ir.Value:
        return arith.shrsi(total, emit.constant(total.type, len(axes)))

    around = _same, halve if convolution.decodes else _same
    outputs = _transform(products, reads, _OF_PRODUCTS, blank, within, around, target)
    # No two of these gain by sharing tiles, so the schedule would never find that all three do.
    for value in (points[0], products, outputs):
        value.owner.attributes[marks.GROUP] = group
    return outputs


def add_product(x: ir.Value, w: ir.Value, total: ir.Value) -> ir.Value:
    if isinstance(total.type, ir.FloatType):
        return arith.addf(total, arith.mulf(x, w))
    return arith.addi(total, arith.muli(to_i32(x), to_i32(w)))


def add(left: ir.Value, right: ir.Value) -> ir.Value:
    return (arith.addf if isinstance(left.type, ir.FloatType) else arith.addi)(left, right)


def _same(value: ir.Value) -> ir.Value:
    return value


def _as_points(convolution: Convolution, side: int) -> tuple[ir.Type, _Conversion, _Conversion]:
    """The type of the image's or the filters' points, and the steps around their transform."""
    if not convolution.decodes:
        return convolution.generic.inits[0].argument.type, _same, _same
    decode, of = convolution.decodes[side], emit.integer_type(16)
    return of, lambda element: to_i32(decode.build([element], [], [])), partial(arith.trunci, of)


def _transform_image(convolution: Convolution, target: Target) -> emit.Indexed:
    image, axes, count = convolution.image, convolution.axes, len(convolution.axes)
    sizes, indices = emit.sizes_of(image.value), list(image.indices)
    for axis in axes:
        sizes[axis.dim], indices[axis.dim] = axis.patches, _loop(axis.position)
    reads = []
    for at in product(range(POINTS), repeat=count):
        reads.append(read := [_loop(count + dim) for dim in range(len(sizes))])
        for axis, offset in zip(axes, at, strict=True):
            read[axis.dim] = read[axis.dim] * OUTPUTS + offset
    of, before, after = _as_points(convolution, 0)
    blank, rows = emit.blank(image.value, [*[POINTS] * count, *sizes], of), range(count)
    points = _transform(image.value, reads, _OF_IMAGE, blank, rows, (before, after), target)
    return points, [*(axis.tap for axis in axes), *indices]


def _transform(
    source: ir.Value,
    reads: Sequence[Sequence[int | ir.AffineExpr]],
    matrix: _Matrix,
    blank: ir.Value,
    row_loops: Sequence[int],
    around: tuple[_Conversion, _Conversion],
    target: Target,
) -> ir.Value:
    """A map that applies `matrix` along each axis of the patch at `reads`, which may be constants.

    Its body computes all rows, and picks by `row_loops`. A register block that spans those loops
    then shares the loads and the sums, and the picks fold away.
    """

    before, after = around

    def body(*elements: ir.Value) -> ir.Value:
        values, width = tuple(map(before, elements[:-1])), len(matrix[0])
        for loop in reversed(row_loops):
            lines = (values[start : start + width] for start in range(0, len(values), width))
            rows = ([_dot(row, line) for row in matrix] for line in lines)
            values = tuple(emit.nth(own, emit.loop_index(loop)) for own in rows)
        return after(values[0])

    loops = range(blank.type.rank)
    inputs = [
        (source, [ir.AffineConstantExpr.get(i) if isinstance(i, int) else i for i in read])
        for read in reads
    ]
    result = emit.generic(inputs, (blank, loops), [False] * len(loops), body)
    block = [len(matrix) if loop in row_loops else 0 for loop in loops[:-1]]
    plan = {"vector_loop": loops[-1], "packed": []}
    plan["register_block"] = [*block, cost.lanes_of(Body(Generic(result.owner)), target)]
    result.owner.attributes[marks.PLAN] = marks.encode(plan)
    return result


def _dot(row: Sequence[int], line: emit.Values) -> ir.Value:
    terms = [*zip(row, line, strict=True)]
    total = reduce(add, (value for times, value in terms for _ in range(times)))
    subtract = arith.subf if isinstance(total.type, ir.FloatType) else arith.subi
    return reduce(subtract, (value for times, value in terms for _ in range(-times)), total)


def _loop(number: int) -> ir.AffineExpr:
    return ir.AffineDimExpr.get(number)
