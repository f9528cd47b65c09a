"""Scan, scatter, sort and top-k, which no one generic expresses, as loops on tensors.

Each builds at the current insertion point, takes static or dynamic sizes, and knows nothing of
any one front end.
"""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse._ir import emit, ops

Combine = Callable[[emit.Values, emit.Values], emit.Values]
Precedes = Callable[[emit.Values, emit.Values], ir.Value]  # A strict order on tuples of elements.
_Body = Callable[[emit.Values, emit.Values], emit.Values]

_LESS, _EQUAL = arith.CmpIPredicate.slt, arith.CmpIPredicate.eq


def scan(inputs: emit.Values, dim: int, combine: Combine) -> emit.Values:
    """The running `combine(totals, elements)` along `dim`, from the first elements on.

    The dimensions after `dim` are those of a generic, so that they fill vectors.
    """
    sizes, one = emit.sizes_of(inputs[0]), emit.index(1)

    def along(outer: emit.Values, state: emit.Values) -> emit.Values:
        def step(n: ir.Value, state: emit.Values) -> emit.Values:
            before, here = (dict(enumerate([*outer, at])) for at in (arith.subi(n, one), n))
            totals = [_take(each, before) for each in state]
            return _update(state, here, totals, lambda old, totals: combine(totals, old))

        return emit.loop(one, emit.index(sizes[dim]), one, state, step)

    return _nest(sizes[:dim], inputs, along)


def scatter(
    targets: emit.Values,
    updates: emit.Values,
    loops: Sequence[int],
    place: Callable[[emit.Values], dict[int, ir.Value]],
    combine: Combine | None = None,
) -> emit.Values:
    """Go through the dimensions `loops` of `updates` in order, and put each slice in `targets`.

    `place` maps a position to the indices of some dimensions of the targets. Their others are those
    that remain of the updates. `combine(old, new)` gives what is stored, which is `new` by default.
    An index out of range faults.
    """
    sizes = emit.sizes_of(updates[0])

    def step(position: emit.Values, state: emit.Values) -> emit.Values:
        where = place(position)
        parts = [_take(each, dict(zip(loops, position, strict=True))) for each in updates]
        if combine:
            return _update(state, where, parts, combine)
        return [_put(part, whole, where) for part, whole in zip(parts, state, strict=True)]

    return _nest([sizes[dim] for dim in loops], targets, step)


def sort(inputs: emit.Values, dim: int, precedes: Precedes) -> emit.Values:
    """Reorder all of `inputs` alike along `dim`, by a stable merge sort."""
    sizes = emit.sizes_of(inputs[0])
    zero, one, count = emit.index(0), emit.index(1), emit.index(sizes[dim])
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

        blanks = [emit.blank(each, sizes, each.type.element_type) for each in sources]
        return _nest(sizes[:dim] + sizes[dim + 1 :], blanks, along)

    return emit.loop(zero, bit_length(arith.maxsi(last, zero)), one, inputs, merge_pass)


def top_k(inputs: emit.Values, dim: int, k: int | ir.Value, precedes: Precedes) -> emit.Values:
    """The first `k` of what `sort` gives, for `k` from 1 to the size of `dim`.

    Most elements cost one comparison, but any may cost `k`.
    """
    sizes = emit.sizes_of(inputs[0])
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
        return emit.loop(places, emit.index(sizes[dim]), one, best, offer)

    shape = [*sizes[:dim], k, *sizes[dim + 1 :]]
    blanks = [emit.blank(each, shape, each.type.element_type) for each in inputs]
    return _nest(sizes[:dim] + sizes[dim + 1 :], blanks, along)


def bit_length(index: ir.Value) -> ir.Value:
    word = arith.index_cast(emit.integer_type(64), index)
    bits = arith.subi(emit.constant(word.type, 64), emit.apply("math.ctlz", word))
    return arith.index_cast(emit.index_type(), bits)


def _nest(sizes: Sequence[int | ir.Value], state: emit.Values, body: _Body) -> emit.Values:
    """Replace `state` by `body(position, state)` for each position, in row-major order."""
    if not sizes:
        return body([], state)

    def step(n: ir.Value, state: emit.Values) -> emit.Values:
        return _nest(sizes[1:], state, lambda inner, state: body([n, *inner], state))

    return emit.loop(emit.index(0), emit.index(sizes[0]), emit.index(1), state, step)


def _row_at(tensors: emit.Values, row: emit.Values, dim: int, n: ir.Value) -> emit.Values:
    return [emit.element(each, [*row[:dim], n, *row[dim:]]) for each in tensors]


def _set_row(
    elements: emit.Values, tensors: emit.Values, row: emit.Values, dim: int, n: ir.Value
) -> emit.Values:
    indices = [*row[:dim], n, *row[dim:]]
    return [tensor.insert(*pair, indices) for pair in zip(elements, tensors, strict=True)]


def _slice(whole: ir.Value, fixed: dict[int, ir.Value]) -> list[list[ir.Value] | list[int]]:
    dims = range(whole.type.rank)
    offsets = [fixed.get(dim, 0) for dim in dims]
    sizes = [1 if dim in fixed else size for dim, size in enumerate(emit.sizes_of(whole))]
    dynamic, static = zip(*map(ops.unmixed, (offsets, sizes, [1] * len(dims))), strict=True)
    return [*dynamic, *static]


def _take(whole: ir.Value, fixed: dict[int, ir.Value]) -> ir.Value:
    """The slice at these indices of some dimensions, or the element if that is all of them."""
    if len(fixed) == whole.type.rank:
        return emit.element(whole, [fixed[dim] for dim in sorted(fixed)])
    shape = [size for dim, size in enumerate(whole.type.shape) if dim not in fixed]
    kind = ir.RankedTensorType.get(shape, whole.type.element_type)
    return tensor.extract_slice(kind, whole, *_slice(whole, fixed))


def _put(part: ir.Value, whole: ir.Value, fixed: dict[int, ir.Value]) -> ir.Value:
    if len(fixed) == whole.type.rank:
        return tensor.insert(part, whole, [fixed[dim] for dim in sorted(fixed)])
    return tensor.insert_slice(part, whole, *_slice(whole, fixed))


def _update(
    wholes: emit.Values, fixed: dict[int, ir.Value], parts: emit.Values, combine: Combine
) -> emit.Values:
    """Replace the elements of a slice of `wholes` by `combine(those, the parts')`."""
    old = [_take(whole, fixed) for whole in wholes]
    if loops := range(wholes[0].type.rank - len(fixed)):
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
    return [_put(part, whole, fixed) for part, whole in zip(new, wholes, strict=True)]
