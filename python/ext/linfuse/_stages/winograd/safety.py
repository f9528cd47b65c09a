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


def is_safe(convolution: Convolution) -> ir.Value:
    image, filters = convolution.image.value, convolution.filters
    taps = [filters.dim_loops.index(axis.tap) for axis in convolution.axes]
    peak, totals = _magnitudes(filters.value, taps)
    least = _scalar(totals, "arith.minimumf", inf)
    tests = [
        _is_even(peak, least, [emit.index(prod(filters.value.type.shape) // TAPS ** len(taps))])
    ]
    tests.append(_has_no_negative_zero(convolution.generic.inits[0].value))
    # By rows first, which can share tiles with the op that makes the image.
    peak, totals = _magnitudes(image, range(max(1, image.type.rank - 2)))
    sizes = [*map(emit.index, emit.sizes_of(image))]
    tests.append(_is_even(peak, _scalar(totals, "arith.addf", 0), sizes))
    return reduce(arith.andi, tests)


def _magnitudes(source: ir.Value, kept: Sequence[int]) -> tuple[ir.Value, ir.Value]:
    """The largest, and their sums over all but the `kept` dimensions, which show any NaN."""
    peaks, totals = _fold(source, kept, {"arith.maxnumf": 0, "arith.addf": 0}, math.absf)
    return _scalar(peaks, "arith.maxnumf", 0), totals


def _is_even(peak: ir.Value, total: ir.Value, sizes: emit.Values) -> ir.Value:
    """Whether `peak` is not far above the mean of so many elements. Never with a NaN."""
    count = arith.index_cast(emit.integer_type(64), reduce(arith.muli, sizes))
    mean = arith.divf(total, arith.sitofp(total.type, count))
    limit = arith.mulf(mean, emit.constant(peak.type, _WIDEST_RANGE))
    limit = arith.minimumf(limit, emit.constant(peak.type, _LARGEST))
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
        (found,) = _fold(init, [], {"arith.minsi": 0}, partial(arith.bitcast, bits), bits)
        least = emit.element(found, [])
    return arith.cmpi(arith.CmpIPredicate.ne, least, emit.constant(bits, negative_zero))


def _scalar(source: ir.Value, name: str, first: float) -> ir.Value:
    return emit.element(*_fold(source, [], {name: first}), [])


def _fold(
    source: ir.Value,
    kept: Sequence[int],
    folds: dict[str, float],
    term: Callable[[ir.Value], ir.Value] = lambda element: element,
    of: ir.Type = None,
) -> emit.Values:
    """Reduce all but the `kept` dimensions with each op, from its first value."""
    element, dims = source.type.element_type, range(source.type.rank)
    of, whole = of or element, emit.sizes_of(source)
    sizes = [whole[dim] for dim in kept]
    firsts = (
        emit.fill(emit.blank(source, sizes, of), emit.constant(of, n)) for n in folds.values()
    )
    built = emit.bare_generic(
        [(source, dims)], [(first, kept) for first in firsts], [dim not in kept for dim in dims]
    )
    block = built.regions[0].blocks.append(element, *[of] * len(folds))
    with ir.InsertionPoint(block):
        value, *totals = block.arguments
        value = term(value)
        pairs = zip(folds, totals, strict=True)
        emit.effect("linalg.yield", *(emit.apply(name, total, value) for name, total in pairs))
    return list(built.results)
