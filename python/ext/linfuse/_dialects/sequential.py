"""Scan, scatter, sort and top-k, which no one generic expresses, as loops on tensors.

Each builds at the current insertion point, takes static or dynamic sizes, and knows nothing of
any one front end.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse._dialects import sizes
from linfuse._ir import emit

Combine = Callable[[emit.Values, emit.Values], emit.Values]
Precedes = Callable[[emit.Values, emit.Values], ir.Value]  # A strict order on tuples of elements.
_Body = Callable[[emit.Values, emit.Values], emit.Values]

_LESS, _EQUAL = arith.CmpIPredicate.slt, arith.CmpIPredicate.eq
# Beyond this `k`, the worst case of `top_k` is far slower than a sort.
_MOST_INSERTED = 64


def scan(inputs: emit.Values, dim: int, combine: Combine) -> emit.Values:
    """The running `combine(totals, elements)` along `dim`, from the first elements on.

    The dimensions after `dim` are those of a generic, so that they fill vectors.
    """
    if dim == inputs[0].type.rank - 1:
        return _scan_rows(inputs, combine, [each.type.element_type for each in inputs])
    shape, one = emit.sizes_of(inputs[0]), emit.index(1)

    def along(outer: emit.Values, state: emit.Values) -> emit.Values:
        def step(n: ir.Value, state: emit.Values) -> emit.Values:
            steps = (dict(enumerate([*outer, at])) for at in (arith.subi(n, one), n))
            before, here = (_at(inputs[0], fixed) for fixed in steps)
            totals = [before.take(each) for each in state]
            return _update(state, here, totals, lambda old, totals: combine(totals, old))

        return emit.loop(one, emit.index(shape[dim]), one, state, step)

    return _nest(shape[:dim], inputs, along)


def accumulate(inputs: emit.Values, dim: int, combine: Combine, step: str | None) -> emit.Values:
    """Like `scan`. If `combine` is only the op `step`, floats add or multiply in a wider type.

    A long sum in its own type would stop growing.
    """
    of = inputs[0].type.element_type
    if step not in ("arith.addf", "arith.mulf") or of.width >= 64:
        return scan(inputs, dim, combine)
    wide = ir.F64Type.get() if of.width == 32 else ir.F32Type.get()

    def in_wide(total: emit.Values, term: emit.Values) -> emit.Values:
        return [emit.apply(step, *total, *term)]

    if dim == inputs[0].type.rank - 1:
        return _scan_rows(inputs, in_wide, [wide])
    totals = scan([sizes.each(inputs, wide, lambda x: _resized(x, wide))], dim, in_wide)
    return [sizes.each(totals, of, lambda x: _resized(x, of))]


def _scan_rows(inputs: emit.Values, combine: Combine, carried: Sequence[ir.Type]) -> emit.Values:
    """A scan along the last dimension, whose totals stay in registers of these types."""
    shape, count = emit.sizes_of(inputs[0]), len(inputs)
    dim, stored = len(shape) - 1, [each.type.element_type for each in inputs]

    def along(row: emit.Values, results: emit.Values) -> emit.Values:
        def step(n: ir.Value, state: emit.Values) -> emit.Values:
            new = list(map(_resized, _row_at(inputs, row, dim, n), carried))
            is_first = arith.cmpi(_EQUAL, n, emit.index(0))
            totals = emit.branch(
                is_first, carried, lambda: new, lambda: combine(state[:count], new)
            )
            elements = list(map(_resized, totals, stored))
            return [*totals, *_set_row(elements, state[count:], row, dim, n)]

        state = [*map(sizes.zero, carried), *results]
        return emit.loop(emit.index(0), emit.index(shape[dim]), emit.index(1), state, step)[count:]

    return _nest(shape[:dim], [sizes.empty(shape, of) for of in stored], along)


def _resized(x: ir.Value, to: ir.Type) -> ir.Value:
    if x.type == to:
        return x
    return arith.extf(to, x) if to.width > x.type.width else arith.truncf(to, x)


def scatter(
    targets: emit.Values,
    updates: emit.Values,
    loops: Sequence[int],
    place: Callable[[emit.Values], dict[int, ir.Value]],
    combine: Combine | None = None,
    window: Sequence[int] | None = None,
    may_miss: bool = False,
) -> emit.Values:
    """Go through the dimensions `loops` of `updates` in order, and put each slice in `targets`.

    `place` maps a position to where the slice starts in some dimensions of the targets. The slice
    runs along their dimensions `window`, which by default are the others. `combine(old, new)` gives
    what is stored, which is `new` by default. A slice that does not fit faults, or with `may_miss`
    is left out.
    """
    shape, limits = emit.sizes_of(updates[0]), emit.sizes_of(targets[0])
    lengths = [size for dim, size in enumerate(shape) if dim not in loops]
    if 0 in updates[0].type.shape:
        return targets

    def step(position: emit.Values, state: emit.Values) -> emit.Values:
        starts = place(position)
        along = [d for d in range(len(limits)) if d not in starts] if window is None else window
        # A slice of one element needs no buffer.
        spans = {d: n for d, n in zip(along, lengths, strict=True) if not sizes.equals(n, 1)}
        where = _Place({d: starts.get(d, 0) for d in range(len(limits))}, spans)
        source = _at(updates[0], dict(zip(loops, position, strict=True)))
        source = _Place(
            source.starts, {d: n for d, n in source.spans.items() if not sizes.equals(n, 1)}
        )

        def store() -> emit.Values:
            parts = [source.take(each) for each in updates]
            if combine:
                return _update(state, where, parts, combine)
            return [where.put(part, whole) for part, whole in zip(parts, state, strict=True)]

        if not may_miss:
            return store()
        ends = {
            d: sizes.greatest(sizes.minus(limits[d], sizes.minus(spans.get(d, 1), 1)), 0)
            for d in starts
        }
        indices = [emit.index(start) for start in where.starts.values()]
        fits = emit.is_within(indices, {dim: emit.index(end) for dim, end in ends.items()})
        return emit.branch(fits, [each.type for each in state], store, lambda: state)

    return _nest([shape[dim] for dim in loops], targets, step)


def sort(inputs: emit.Values, dim: int, precedes: Precedes) -> emit.Values:
    """Reorder all of `inputs` alike along `dim`, by a stable merge sort."""
    shape = emit.sizes_of(inputs[0])
    zero, one, count = emit.index(0), emit.index(1), emit.index(shape[dim])
    last = arith.subi(count, one)

    def merge_pass(level: ir.Value, sources: emit.Values) -> emit.Values:
        width = arith.shli(one, level)

        def merge(row: emit.Values, start: ir.Value, merged: emit.Values) -> emit.Values:
            middle = arith.minsi(arith.addi(start, width), count)
            end = arith.minsi(arith.addi(middle, width), count)

            def step(n: ir.Value, state: emit.Values) -> emit.Values:
                left, right, *merged = state
                a, b = (_row_at(sources, row, dim, arith.minsi(at, last)) for at in (left, right))
                wins = arith.andi(arith.cmpi(_LESS, right, end), precedes(b, a))
                wins = arith.ori(wins, arith.cmpi(_EQUAL, left, middle))
                chosen = [arith.select(wins, *pair) for pair in zip(b, a, strict=True)]
                return [
                    arith.select(wins, left, arith.addi(left, one)),
                    arith.select(wins, arith.addi(right, one), right),
                    *_set_row(chosen, merged, row, dim, n),
                ]

            return emit.loop(start, end, one, [start, middle, *merged], step)[2:]

        def along(row: emit.Values, merged: emit.Values) -> emit.Values:
            pair = arith.addi(width, width)
            return emit.loop(zero, count, pair, merged, lambda n, state: merge(row, n, state))

        blanks = [emit.blank(each, shape, each.type.element_type) for each in sources]
        return _nest(shape[:dim] + shape[dim + 1 :], blanks, along)

    return emit.loop(zero, bit_length(arith.maxsi(last, zero)), one, inputs, merge_pass)


def top_k(inputs: emit.Values, dim: int, k: int | ir.Value, precedes: Precedes) -> emit.Values:
    """The first `k` of what `sort` gives, for `k` from 1 to the size of `dim`.

    Most elements cost one comparison, but any may cost `k`.
    """
    shape = emit.sizes_of(inputs[0])
    zero, one, places = emit.index(0), emit.index(1), emit.index(k)
    last = arith.subi(places, one)

    def insert(
        row: emit.Values, new: emit.Values, hole: ir.Value, best: emit.Values
    ) -> emit.Values:
        """Put `new` at `hole`, and swap it forward for as long as it precedes its neighbour."""

        def step(moves: ir.Value, best: emit.Values) -> emit.Values:
            at = arith.subi(hole, moves)
            ahead = arith.subi(at, one)
            a, b = _row_at(best, row, dim, ahead), _row_at(best, row, dim, at)
            swaps = precedes(b, a)
            first, second = (
                [arith.select(swaps, *p) for p in zip(*pair, strict=True)]
                for pair in ((b, a), (a, b))
            )
            return _set_row(first, _set_row(second, best, row, dim, at), row, dim, ahead)

        return emit.loop(zero, hole, one, _set_row(new, best, row, dim, hole), step)

    def along(row: emit.Values, best: emit.Values) -> emit.Values:
        def fill(n: ir.Value, best: emit.Values) -> emit.Values:
            return insert(row, _row_at(inputs, row, dim, n), n, best)

        def offer(n: ir.Value, best: emit.Values) -> emit.Values:
            new = _row_at(inputs, row, dim, n)
            enters, types = precedes(new, _row_at(best, row, dim, last)), [b.type for b in best]
            return emit.branch(enters, types, lambda: insert(row, new, last, best), lambda: best)

        best = emit.loop(zero, places, one, best, fill)
        return emit.loop(places, emit.index(shape[dim]), one, best, offer)

    kept = [*shape[:dim], k, *shape[dim + 1 :]]
    blanks = [emit.blank(each, kept, each.type.element_type) for each in inputs]
    return _nest(shape[:dim] + shape[dim + 1 :], blanks, along)


def first(inputs: emit.Values, dim: int, k: sizes.Size, precedes: Precedes) -> emit.Values:
    """Like `top_k`, for any `k` up to the size of `dim`, and by a sort where that is quicker."""
    if isinstance(k, int) and 0 < k <= _MOST_INSERTED:
        return top_k(inputs, dim, k, precedes)
    return [sizes.narrow(each, {dim: (0, k, 1)}) for each in sort(inputs, dim, precedes)]


def sort_for(
    results: emit.Values, inputs: emit.Values, dim: int, precedes: Precedes
) -> emit.Values:
    """What can stand for the `results` of a sort. If they are only sliced, that may be a top-k."""
    k, size = max(_needed(result, dim) for result in results), inputs[0].type.shape[dim]
    if not 0 < k <= min(size // 2, _MOST_INSERTED):
        return sort(inputs, dim, precedes)
    shape = emit.sizes_of(inputs[0])
    front = [(0, k if n == dim else each, 1) for n, each in enumerate(shape)]
    firsts = top_k(inputs, dim, k, precedes)
    return [sizes.put(each, sizes.empty(shape, each.type.element_type), front) for each in firsts]


def _needed(result: ir.Value, dim: int) -> int:
    """How many leading elements along `dim` are read, or more."""

    def end(user: ir.OpView) -> int:
        if user.operation.name == "tensor.extract_slice":
            offset, size = user.static_offsets[dim], user.static_sizes[dim]
            if min(offset, size) >= 0 and user.static_strides[dim] == 1:
                return int(offset + size)
        return _MOST_INSERTED + 1

    return max((end(use.owner.opview) for use in result.uses), default=0)


def positions(like: ir.Value, dim: int, of: ir.Type) -> ir.Value:
    """The index of each element along `dim`."""
    blank = sizes.empty(emit.sizes_of(like), of)
    return emit.tabulate(blank, lambda at: arith.index_cast(of, at[dim]))


def bit_length(index: ir.Value) -> ir.Value:
    word = arith.index_cast(emit.integer_type(64), index)
    bits = arith.subi(emit.constant(word.type, 64), emit.apply("math.ctlz", word))
    return arith.index_cast(emit.index_type(), bits)


def _nest(shape: Sequence[int | ir.Value], state: emit.Values, body: _Body) -> emit.Values:
    """Replace `state` by `body(position, state)` for each position, in row-major order."""
    if not shape:
        return body([], state)

    def step(n: ir.Value, state: emit.Values) -> emit.Values:
        return _nest(shape[1:], state, lambda inner, state: body([n, *inner], state))

    return emit.loop(emit.index(0), emit.index(shape[0]), emit.index(1), state, step)


def _row_at(tensors: emit.Values, row: emit.Values, dim: int, n: ir.Value) -> emit.Values:
    return [emit.element(each, [*row[:dim], n, *row[dim:]]) for each in tensors]


def _set_row(
    elements: emit.Values, tensors: emit.Values, row: emit.Values, dim: int, n: ir.Value
) -> emit.Values:
    indices = [*row[:dim], n, *row[dim:]]
    return [tensor.insert(*pair, indices) for pair in zip(elements, tensors, strict=True)]


class _Place(NamedTuple):
    """A slice, or an element if it spans no dimension."""

    starts: dict[int, sizes.Size]  # For every dimension, in order.
    spans: dict[int, sizes.Size]

    @property
    def ranges(self) -> list[sizes.Range]:
        return [(start, self.spans.get(dim, 1), 1) for dim, start in self.starts.items()]

    def take(self, whole: ir.Value) -> ir.Value:
        if not self.spans:
            return emit.element(whole, list(map(emit.index, self.starts.values())))
        return sizes.take(whole, self.ranges, [d for d in self.starts if d not in self.spans])

    def put(self, part: ir.Value, whole: ir.Value) -> ir.Value:
        if not self.spans:
            return tensor.insert(part, whole, list(map(emit.index, self.starts.values())))
        return sizes.put(part, whole, self.ranges)


def _at(whole: ir.Value, fixed: dict[int, ir.Value]) -> _Place:
    """All that has these indices in some dimensions."""
    shape = dict(enumerate(emit.sizes_of(whole)))
    spans = {dim: size for dim, size in shape.items() if dim not in fixed}
    return _Place({dim: fixed.get(dim, 0) for dim in shape}, spans)


def _update(
    wholes: emit.Values, where: _Place, parts: emit.Values, combine: Combine
) -> emit.Values:
    """Replace the elements of a slice of `wholes` by `combine(those, the parts')`."""
    old = [where.take(whole) for whole in wholes]
    if loops := range(len(where.spans)):
        op = emit.bare_generic(
            [(p, loops) for p in parts], [(o, loops) for o in old], [False] * len(loops)
        )
        block = op.regions[0].blocks.append(*(each.type.element_type for each in op.operands))
        elements = list(block.arguments)
        with ir.InsertionPoint(block):
            emit.effect("linalg.yield", *combine(elements[len(parts) :], elements[: len(parts)]))
        new: emit.Values = list(op.results)
    else:
        new = combine(old, parts)
    return [where.put(part, whole) for part, whole in zip(new, wholes, strict=True)]
