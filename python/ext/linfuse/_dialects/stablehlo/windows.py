"""StableHLO's reductions, over whole axes or sliding windows, and the gradient of a selection."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from linfuse._dialects import rules, scalars, sequential, sizes
from linfuse._dialects.sizes import Size
from linfuse._dialects.stablehlo import reading
from linfuse._ir import emit


@dataclass(frozen=True)
class Window:
    """Tap `k` of output `o` reads element `o * stride + k * dilation - low` of the spread input."""

    size: Size
    taps: Size
    stride: int
    dilation: int
    low: Size
    high: Size
    spread: int = 1  # How far apart the input's elements are put.

    @property
    def outputs(self) -> Size:
        span = sizes.plus(sizes.times(sizes.minus(self.taps, 1), self.dilation), 1)
        spread = self.size
        if self.spread > 1:
            spread = sizes.greatest(
                sizes.minus(sizes.times(self.size, self.spread), self.spread - 1), 0
            )
        room = sizes.minus(sizes.plus(spread, self.low, self.high), sizes.minus(span, self.stride))
        return room if self.is_total else sizes.greatest(sizes.quotient(room, self.stride), 0)

    @property
    def is_total(self) -> bool:
        """Whether there are as many outputs as inputs, or more."""
        numbers = (self.taps, self.low, self.high)
        if (self.stride, self.spread) != (1, 1) or not all(isinstance(n, int) for n in numbers):
            return False
        return bool(self.low + self.high >= (self.taps - 1) * self.dilation)  # type: ignore[operator]

    def subscript(self, output: int, tap: int) -> ir.AffineExpr:
        return (
            ir.AffineDimExpr.get(output) * self.stride + ir.AffineDimExpr.get(tap) * self.dilation
        )


def padded(x: ir.Value, windows: dict[int, Window], filler: ir.Value) -> ir.Value:
    """What the subscripts of the windows along some dimensions read."""
    steps = [windows[dim].spread if dim in windows else 1 for dim in range(x.type.rank)]
    amounts = {dim: (window.low, window.high) for dim, window in windows.items()}
    return sizes.pad(sizes.spread(x, steps, filler), amounts, filler)


def paddings(amounts: Sequence[Size]) -> tuple[Sequence[Size], Sequence[Size]]:
    return amounts[::2], amounts[1::2]


def _windows_of(op: ir.Operation) -> list[Window]:
    rank = op.operands[0].type.rank
    names = ("window_dimensions", "window_strides", "window_dilations")
    return list(
        map(
            Window,
            emit.sizes_of(op.operands[0]),
            *(reading.numbers(op, name, rank) for name in names),
            *paddings(reading.numbers(op, "padding", 2 * rank, 0)),
            reading.numbers(op, "base_dilations", rank),
        )
    )


def _fold(
    inputs: Sequence[emit.Indexed],
    inits: emit.Values,
    taps: Sequence[Size],
    step: sequential.Combine,
) -> emit.Values:
    """A generic over the inits and then the taps. `step` maps totals and elements to totals."""
    rank, loops = inits[0].type.rank, range(inits[0].type.rank + len(taps))
    extents = sizes.empty(taps, inits[0].type.element_type), loops[rank:]
    op = emit.bare_generic(
        [*inputs, extents], [(init, loops[:rank]) for init in inits], [n >= rank for n in loops]
    )
    block = op.regions[0].blocks.append(*(each.type.element_type for each in op.operands))
    elements = list(block.arguments)
    with ir.InsertionPoint(block):
        emit.effect("linalg.yield", *step(elements[len(inputs) + 1 :], elements[: len(inputs)]))
    return list(op.results)


def _read(x: ir.Value, windows: Sequence[Window], filler: ir.Value) -> emit.Indexed:
    subscripts = [window.subscript(n, len(windows) + n) for n, window in enumerate(windows)]
    return padded(x, dict(enumerate(windows)), filler), subscripts


def _reduce(op: ir.Operation, windows: Sequence[Window]) -> emit.Values:
    """JAX spells a running sum as windows that each reach to one end."""
    count = len(op.results)
    inputs = list(op.operands)[:count]
    starts = list(map(scalars.element, list(op.operands)[count : 2 * count]))
    reading.require_same_types(op, inputs)

    def combine(totals: emit.Values, elements: emit.Values) -> emit.Values:
        return reading.call(op, [*totals, *elements])

    def by_windows() -> emit.Values:
        inits = [sizes.full([window.outputs for window in windows], start) for start in starts]
        if 0 in inits[0].type.shape:
            return inits
        reads = [_read(x, windows, start) for x, start in zip(inputs, starts, strict=True)]
        return _fold(reads, inits, [window.taps for window in windows], combine)

    def by_scan() -> emit.Values:
        backward = [dim] * sizes.equals(w.low, 0)
        terms = [sizes.reverse(x, backward) for x in inputs]
        totals = sequential.accumulate(terms, dim, combine, rules.sole_step(op))
        inits = [sizes.full(emit.sizes_of(inputs[0]), start) for start in starts]
        reads = [(sizes.reverse(each, backward), range(len(windows))) for each in totals]
        return _fold(reads, inits, [], combine)

    moving = [(n, w) for n, w in enumerate(windows) if (w.taps, w.low, w.high) != (1, 0, 0)]
    if len(moving) != 1 or any((w.stride, w.dilation, w.spread) != (1, 1, 1) for w in windows):
        return by_windows()
    ((dim, w),) = moving
    if not any(sizes.equals(end, 0) for end in (w.low, w.high)):
        return by_windows()
    excess = [sizes.minus(n, w.size) for n in (w.taps, sizes.plus(w.low, w.high, 1))]
    if isinstance(w.taps, int):
        return by_scan() if excess == [0, 0] else by_windows()
    is_whole = arith.cmpi(
        arith.CmpIPredicate.eq, arith.ori(*map(emit.index, excess)), emit.index(0)
    )
    ways = [lambda way=way: rules.cast_like(way(), op.results) for way in (by_scan, by_windows)]
    return emit.branch(is_whole, op.results.types, *ways)


def _reduce_whole(op: ir.Operation) -> emit.Values:
    """The windows of `stablehlo.reduce`. The legalizer refuses those without elements."""
    count, dims = len(op.results), sorted(reading.numbers(op, "dimensions"))
    inputs, shape = list(op.operands)[:count], emit.sizes_of(op.operands[0])
    reading.require_same_types(op, inputs)
    kept = [dim for dim in range(len(shape)) if dim not in dims]
    starts = map(scalars.element, list(op.operands)[count:])
    inits = [sizes.full([shape[dim] for dim in kept], start) for start in starts]
    if any(0 in x.type.shape for x in inputs):
        return inits
    subscripts = list(map([*kept, *dims].index, range(len(shape))))
    reads, taps = [(x, subscripts) for x in inputs], [shape[dim] for dim in dims]
    return _fold(reads, inits, taps, lambda totals, new: reading.call(op, [*totals, *new]))


def reduce_dynamic(op: ir.Operation) -> emit.Values:
    taps, strides, spreads, dilations, amounts = map(scalars.sizes_in, list(op.operands)[-5:])
    if not all(isinstance(n, int) for n in (*strides, *spreads, *dilations)):
        rules.refuse(op, "make its strides and dilations static", "a reduction over windows")
    shape = emit.sizes_of(op.operands[0])
    return _reduce(
        op, list(map(Window, shape, taps, strides, dilations, *paddings(amounts), spreads))
    )  # type: ignore[arg-type]


def _tap_number(windows: Sequence[Window], taps: Sequence[Size]) -> ir.Value:
    number: Size = 0
    for window, tap in zip(windows, taps, strict=True):
        number = number if window.taps == 1 else sizes.plus(tap, sizes.times(number, window.taps))
    return arith.index_cast(emit.integer_type(32), emit.index(number))


def _selected(op: ir.Operation, windows: Sequence[Window]) -> ir.Value:
    """The number of the tap that each window selects. Padding is never selected."""
    x, rank, shape = op.operands[0], len(windows), emit.sizes_of(op.operands[1])
    zero, none = sizes.zero(x.type.element_type), emit.constant(emit.integer_type(32), -1)

    def step(state: emit.Values, elements: emit.Values) -> emit.Values:
        taps = [emit.loop_index(rank + n) for n in range(rank)]
        places = [
            emit.index(
                sizes.minus(sizes.plus(sizes.times(emit.loop_index(n), w.stride), taps[n]), w.low)
            )
            for n, w in enumerate(windows)
        ]
        limits = {n: emit.index(w.size) for n, w in enumerate(windows) if (w.low, w.high) != (0, 0)}
        has_one = arith.cmpi(arith.CmpIPredicate.ne, state[1], none)
        stays = arith.andi(has_one, reading.call(op, [state[0], *elements])[0])
        moves = arith.cmpi(arith.CmpIPredicate.ugt, emit.is_within(places, limits), stays)
        new = elements[0], _tap_number(windows, taps)
        return [arith.select(moves, *pair) for pair in zip(new, state, strict=True)]

    inits = [sizes.full(shape, zero), sizes.full(shape, none)]
    return _fold([_read(x, windows, zero)], inits, [w.taps for w in windows], step)[1]


def _select_and_scatter(op: ir.Operation) -> ir.Value:
    """Each element collects from the windows that selected it, so that no two threads write one.

    Element `q * stride + r` of the padded input is tap `lag * stride + r` of window `q - lag`.
    """
    x, source, start = op.operands[0], op.operands[1], scalars.element(op.operands[2])
    reading.require_same_types(op, [source], region=1)
    windows, rank = _windows_of(op), x.type.rank
    if 0 in source.type.shape or 0 in x.type.shape:
        return sizes.full(emit.sizes_of(x), start)
    lags = [sizes.ceiling(w.taps, w.stride) for w in windows]
    counts = [sizes.ceiling(sizes.plus(w.size, w.low), w.stride) for w in windows]
    columns = enumerate(zip(lags, counts, emit.sizes_of(source), strict=True))
    amounts = {
        n: (sizes.minus(lag, 1), sizes.minus(count, size)) for n, (lag, count, size) in columns
    }
    chosen = sizes.pad(_selected(op, windows), amounts, emit.constant(emit.integer_type(32), -1))
    subscripts = [
        ir.AffineDimExpr.get(2 * n) + ir.AffineDimExpr.get(2 * rank + n) for n in range(rank)
    ]

    def step(total: emit.Values, elements: emit.Values) -> emit.Values:
        taps = [
            sizes.plus(
                sizes.times(sizes.minus(lags[n], 1, emit.loop_index(2 * rank + n)), w.stride),
                emit.loop_index(2 * n + 1),
            )
            for n, w in enumerate(windows)
        ]
        limits = {n: emit.index(w.taps) for n, w in enumerate(windows) if w.taps % w.stride}  # type: ignore[operator]
        is_it = arith.cmpi(arith.CmpIPredicate.eq, elements[0], _tap_number(windows, taps))
        is_it = arith.andi(is_it, emit.is_within(list(map(emit.index, taps)), limits))
        return [arith.select(is_it, reading.call(op, [*total, elements[1]], 1)[0], total[0])]

    init = sizes.full(
        [n for count, w in zip(counts, windows, strict=True) for n in (count, w.stride)], start
    )
    reads = [(chosen, subscripts), (sizes.pad(source, amounts, start), subscripts)]
    whole = sizes.merge(_fold(reads, [init], lags, step)[0], [2] * rank)
    return sizes.pad(
        whole,
        {
            n: (
                sizes.minus(0, w.low),
                sizes.minus(sizes.plus(w.size, w.low), sizes.times(counts[n], w.stride)),
            )
            for n, w in enumerate(windows)
        },
        start,
    )


RULES: dict[str, rules.Rule] = {
    "stablehlo.reduce": _reduce_whole,
    "stablehlo.reduce_window": lambda op: _reduce(op, _windows_of(op)),
    "stablehlo.select_and_scatter": _select_and_scatter,
}
