"""Builds a convolution as F(2, 3) along each axis: two outputs of three taps, from four products.

    v = transform(x[2 i], ..., x[2 i + 3])        for each channel
    u = transform(w[0], w[1], w[2])               for each channel and filter
    m[a] = Σ v[a] u[a]                            a GEMM over the channels, for each a from 0 to 3
    y[2 i], y[2 i + 1] = transform(m[0], ..., m[3])

An output depends on no element outside its own window, and the only factor is a half. Neither holds
for larger patches, which also lose a digit.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import product

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, marks
from linfuse._ir.types import element_bytes
from linfuse._stages.winograd.matching import OUTPUTS, POINTS, TAPS, Convolution
from linfuse._target.target import Target

_Matrix = Sequence[Sequence[float]]
_OF_IMAGE = [(1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)]
_OF_FILTERS = [(1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1)]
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
    blank = emit.blank(filters.value, sizes, filters.argument.type)
    return _transform(filters.value, reads, _OF_FILTERS, blank, range(len(taps)), target), loops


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
    outputs = _transform(products, reads, _OF_PRODUCTS, blank, within, target)
    # No two of these gain by sharing tiles, so the schedule would never find that all three do.
    for value in (points[0], products, outputs):
        value.owner.attributes[marks.GROUP] = group
    return outputs


def add_product(x: ir.Value, w: ir.Value, total: ir.Value) -> ir.Value:
    return arith.addf(total, arith.mulf(x, w))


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
    blank = emit.blank(image.value, [*[POINTS] * count, *sizes], image.value.type.element_type)
    points = _transform(image.value, reads, _OF_IMAGE, blank, range(count), target)
    return points, [*(axis.tap for axis in axes), *indices]


def _transform(
    source: ir.Value,
    reads: Sequence[Sequence[int | ir.AffineExpr]],
    matrix: _Matrix,
    blank: ir.Value,
    row_loops: Sequence[int],
    target: Target,
) -> ir.Value:
    """A map that applies `matrix` along each axis of the patch at `reads`, which may be constants.

    Its body computes all rows, and picks by `row_loops`. A register block that spans those loops
    then shares the loads and the sums, and the picks fold away.
    """

    def body(*elements: ir.Value) -> ir.Value:
        values, width = elements[:-1], len(matrix[0])
        for loop in reversed(row_loops):
            lines = (values[start : start + width] for start in range(0, len(values), width))
            values = tuple(_pick(loop, [_dot(row, line) for row in matrix]) for line in lines)
        return values[0]

    loops, of = range(blank.type.rank), source.type.element_type
    inputs = [
        (source, [ir.AffineConstantExpr.get(i) if isinstance(i, int) else i for i in read])
        for read in reads
    ]
    result = emit.generic(inputs, (blank, loops), [False] * len(loops), body)
    block = [len(matrix) if loop in row_loops else 0 for loop in loops[:-1]]
    plan = {"vector_loop": loops[-1], "packed": []}
    plan["register_block"] = [*block, target.vector_bytes // element_bytes(of)]
    result.owner.attributes[marks.PLAN] = marks.encode(plan)
    return result


def _dot(row: Sequence[float], line: emit.Values) -> ir.Value:
    """The entries of `row` that are not zero have one magnitude, and one of them is positive."""
    total = reduce(arith.addf, (value for c, value in zip(row, line, strict=True) if c > 0))
    total = reduce(arith.subf, (value for c, value in zip(row, line, strict=True) if c < 0), total)
    return total if max(row) == 1 else arith.mulf(total, emit.constant(total.type, max(row)))


def _pick(loop: int, choices: emit.Values) -> ir.Value:
    chosen = choices[0]
    for number, choice in enumerate(choices[1:], 1):
        is_it = arith.cmpi(arith.CmpIPredicate.eq, emit.loop_index(loop), emit.index(number))
        chosen = arith.select(is_it, choice, chosen)
    return chosen


def _loop(number: int) -> ir.AffineExpr:
    return ir.AffineDimExpr.get(number)
