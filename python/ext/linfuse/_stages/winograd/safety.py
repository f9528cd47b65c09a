"""Builds the test of whether Winograd's algorithm gives what the plain sum would, but for rounding.

It adds terms that later cancel. So it would turn an infinity into a NaN, let a huge element swamp
its neighbours, and let an element leak through a tap that the filters mask with zeros.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import inf, prod

from mlir import ir
from mlir.dialects import arith, math

from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic, fill_value
from linfuse._stages.schedule.inits import only_spreads
from linfuse._stages.winograd.matching import TAPS, Convolution

_LARGEST = 2.0**40  # No sum of products of two such numbers overflows.
_WIDEST_RANGE = 2.0**12  # Half the digits of an `f32`.

_Fold = tuple[str, float]  # An op, and its first value.
_PEAK, _SUM = ("arith.maxnumf", 0), ("arith.addf", 0)


def is_safe(convolution: Convolution) -> ir.Value:
    image, filters, (init,) = (
        convolution.image.value,
        convolution.filters,
        convolution.generic.inits,
    )
    taps = [filters.dim_loops.index(axis.tap) for axis in convolution.axes]
    # The mean of the filters is that of their weakest tap.
    weights = prod(filters.value.type.shape) // TAPS ** len(taps)
    of_filters = _is_even(filters.value, taps, ("arith.minimumf", inf), [weights])
    of_constants = arith.andi(of_filters, _has_no_negative_zero(init.value))
    # By rows first, which can share tiles with the op that makes the image.
    rows = range(max(1, image.type.rank - 2))
    return arith.andi(of_constants, _is_even(image, rows, _SUM, emit.sizes_of(image)))


def _is_even(
    source: ir.Value, parts: Sequence[int], merge: _Fold, sizes: Sequence[int | ir.Value]
) -> ir.Value:
    """Whether no magnitude is far above the mean, or is a NaN.

    For the mean, `merge` makes one sum, over `sizes`, of those for each index of the `parts`.
    """
    of = source.type.element_type
    by_part = _fold([source] * 2, parts, [_PEAK, _SUM], math.absf)
    peak, total = (emit.element(each, []) for each in _fold(by_part, [], [_PEAK, merge]))
    count = arith.index_cast(emit.integer_type(64), reduce(arith.muli, map(emit.index, sizes)))
    limit = arith.mulf(arith.divf(total, arith.sitofp(of, count)), emit.constant(of, _WIDEST_RANGE))
    limit = arith.minimumf(limit, emit.constant(of, _LARGEST))
    return arith.cmpf(arith.CmpFPredicate.OLE, peak, limit)


def _has_no_negative_zero(init: ir.Value) -> ir.Value:
    """A sum from -0 stays so if all its terms are, whereas those that cancel leave +0."""
    bits = emit.integer_type(init.type.element_type.width)
    negative_zero = -(1 << (bits.width - 1))  # As an integer, it is the least.
    if (scalar := fill_value(init)) is not None:
        least = arith.bitcast(bits, scalar)
    else:
        if (op := ops.producer(init, "linalg.generic")) and only_spreads(setter := Generic(op)):
            copied = setter.terminator.operands[0]
            init = next((o.value for o in setter.inputs if o.argument == copied and o.shape), init)
        (found,) = _fold([init], [], [("arith.minsi", 0)], partial(arith.bitcast, bits), bits)
        least = emit.element(found, [])
    return arith.cmpi(arith.CmpIPredicate.ne, least, emit.constant(bits, negative_zero))


def _fold(
    sources: emit.Values,
    kept: Sequence[int],
    folds: Sequence[_Fold],
    term: Callable[[ir.Value], ir.Value] = lambda element: element,
    of: ir.Type = None,
) -> emit.Values:
    """In one op, reduce all but the `kept` dimensions of each source with its own fold."""
    inputs, like = [*dict.fromkeys(sources)], sources[0]
    element, dims, whole = like.type.element_type, range(like.type.rank), emit.sizes_of(like)
    of, sizes = of or element, [whole[dim] for dim in kept]
    firsts = (emit.fill(emit.blank(like, sizes, of), emit.constant(of, n)) for _, n in folds)
    built = emit.bare_generic(
        [(source, dims) for source in inputs],
        [(first, kept) for first in firsts],
        [dim not in kept for dim in dims],
    )
    block = built.regions[0].blocks.append(*[element] * len(inputs), *[of] * len(folds))
    with ir.InsertionPoint(block):
        terms = dict(zip(inputs, map(term, block.arguments), strict=False))
        steps = zip(folds, [*block.arguments][len(inputs) :], sources, strict=True)
        emit.effect("linalg.yield", *(emit.apply(op, own, terms[x]) for (op, _), own, x in steps))
    return list(built.results)
