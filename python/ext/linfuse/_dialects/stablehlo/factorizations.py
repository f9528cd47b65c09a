"""Cholesky, LU, QR and triangular solves, as StableHLO's ops and as JAX's calls of LAPACK.

Each is a loop whose step `k` finishes a row or a column in all matrices of the batch. In a generic,
`i` is the row and `j` the column.
"""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith

from linfuse._dialects import rules, sequential, sizes
from linfuse._ir import emit, marks


def _over(
    spec: str, inputs: emit.Values, init: ir.Value, body: Callable[..., ir.Value]
) -> ir.Value:
    """A generic as `einsum` spells it, less the batch. `body` takes the indices first."""
    *given, result = spec.replace("->", ",").split(",")
    axes = list(dict.fromkeys(result + "".join(given)))
    batch = init.type.rank - len(result)

    def loops(own: str) -> list[int]:
        return [*range(batch), *(batch + axes.index(axis) for axis in own)]

    def element(*elements: ir.Value) -> ir.Value:
        return body(*(emit.loop_index(batch + axes.index(n)) for n in sorted(axes)), *elements)

    reduces = [False] * batch + [axis not in result for axis in axes]
    indexed = list(zip(inputs, map(loops, given), strict=True))
    return emit.generic(indexed, (init, loops(result)), reduces, element)


def _at(x: ir.Value, dim: int, k: ir.Value) -> ir.Value:
    return sizes.take(x, _ranges(x, dim, k), [dim % x.type.rank])


def _with(x: ir.Value, dim: int, k: ir.Value, part: ir.Value) -> ir.Value:
    return sizes.put(part, x, _ranges(x, dim, k))


def _ranges(x: ir.Value, dim: int, k: ir.Value) -> list[sizes.Range]:
    ranges: list[sizes.Range] = [(0, size, 1) for size in emit.sizes_of(x)]
    ranges[dim] = k, 1, 1
    return ranges


def _reduced(x: ir.Value, a: ir.Value, dim: int, weights: ir.Value, among: sizes.Range) -> ir.Value:
    """`x` less a weighted sum of some of the rows of `a`, or with a `dim` of -1 of its columns."""
    weights, a = (sizes.narrow(y, {y.type.rank + n: among}) for y, n in ((weights, -1), (a, dim)))
    spec = "i,ij->j" if dim == -2 else "j,ij->i"
    sums = _over(
        spec,
        [weights, a],
        _zeros_like(x),
        lambda i, j, w, x, sum: arith.addf(sum, arith.mulf(w, x)),
    )
    return sizes.each([x, sums], x.type.element_type, arith.subf)


def _zeros_like(x: ir.Value) -> ir.Value:
    return sizes.full(emit.sizes_of(x), sizes.zero(x.type.element_type))


def _by_place(
    n: ir.Value, k: ir.Value, before: ir.Value, at: ir.Value, after: ir.Value
) -> ir.Value:
    is_before, is_at = (arith.cmpi(arith.CmpIPredicate[p], n, k) for p in ("slt", "eq"))
    return arith.select(is_before, before, arith.select(is_at, at, after))


def _is_zero(x: ir.Value) -> ir.Value:
    return arith.cmpf(arith.CmpFPredicate.OEQ, x, sizes.zero(x.type))


def _less_product(x: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return arith.subf(x, arith.mulf(a, b))


def _transposed(a: ir.Value) -> ir.Value:
    *batch, rows, columns = emit.sizes_of(a)
    blank = sizes.empty([*batch, columns, rows], a.type.element_type)
    return _over("ij->ji", [a], blank, lambda i, j, x, _: x)


def _steps(
    count: sizes.Size,
    state: emit.Values,
    step: Callable[..., emit.Values],
    is_backward: bool = False,
) -> emit.Values:
    def body(n: ir.Value, state: emit.Values) -> emit.Values:
        k = emit.index(sizes.minus(count, 1, n)) if is_backward else n
        return rules.cast_like(step(k, *state), state)

    if any(0 in each.type.shape for each in state):
        return state
    return emit.loop(emit.index(0), emit.index(count), emit.index(1), state, body)


def _status(a: ir.Value) -> ir.Value:
    return sizes.full(emit.sizes_of(a)[:-2], sizes.zero(emit.integer_type(32)))


def _noting(status: ir.Value, k: ir.Value, pivot: ir.Value, predicate: str) -> ir.Value:
    """LAPACK's `info`: the first step, from 1, whose pivot compares so with 0."""

    def first(pivot: ir.Value, old: ir.Value) -> ir.Value:
        fails = arith.cmpf(arith.CmpFPredicate[predicate], pivot, sizes.zero(pivot.type))
        is_new = arith.andi(fails, arith.cmpi(arith.CmpIPredicate.eq, old, sizes.zero(old.type)))
        return arith.select(is_new, _from_one(k), old)

    return _over("->", [pivot], status, first)


def _from_one(index: ir.Value) -> ir.Value:
    return arith.index_cast(emit.integer_type(32), sizes.plus(index, 1))


def _peak(column: ir.Value, k: ir.Value) -> ir.Value:
    """The greatest magnitude from row `k` on."""

    def greater(i: ir.Value, x: ir.Value, peak: ir.Value) -> ir.Value:
        x = emit.apply("math.absf", x)
        return arith.maxnumf(peak, _by_place(i, k, sizes.zero(x.type), x, x))

    return _over("i->", [column], _zeros_like(_at(column, -1, k)), greater)


def _cholesky(a: ir.Value, is_lower: bool) -> emit.Values:
    def step(k: ir.Value, upper: ir.Value, status: ir.Value) -> emit.Values:
        def scaled(j: ir.Value, x: ir.Value, pivot: ir.Value, zero: ir.Value) -> ir.Value:
            root = emit.apply("math.sqrt", pivot)
            return _by_place(j, k, zero, root, arith.divf(x, root))

        row = _reduced(_at(a, -1 if is_lower else -2, k), upper, -2, _at(upper, -1, k), (0, k, 1))
        pivot = _at(row, -1, k)
        row = _over("j,->j", [row, pivot], _zeros_like(row), scaled)
        return [_with(upper, -2, k, row), _noting(status, k, pivot, "ULE")]

    upper, status = _steps(emit.sizes_of(a)[-1], [_zeros_like(a), _status(a)], step)
    return [_transposed(upper) if is_lower else upper, status]


def _solve(
    a: ir.Value, b: ir.Value, is_left: bool, is_lower: bool, is_transposed: bool, is_unit: bool
) -> ir.Value:
    if not is_left:
        return _transposed(_solve(a, _transposed(b), True, is_lower, not is_transposed, is_unit))
    is_forward, count = is_lower != is_transposed, emit.sizes_of(a)[-1]

    def step(k: ir.Value, b: ir.Value) -> emit.Values:
        known = (0, k, 1) if is_forward else (sizes.plus(k, 1), sizes.minus(count, k, 1), 1)
        weights = _at(a, -1 if is_transposed else -2, k)
        row = _reduced(_at(b, -2, k), b, -2, weights, known)
        if not is_unit:
            row = _over("->j", [_at(weights, -1, k)], row, lambda j, by, x: arith.divf(x, by))
        return [_with(b, -2, k, row)]

    return _steps(count, [b], step, is_backward=not is_forward)[0]


def _lu(a: ir.Value) -> emit.Values:
    """Crout's, with the rows that are swapped, from 1. A column of zeros is left as it is."""
    *batch, rows, columns = emit.sizes_of(a)
    count = sizes.least(rows, columns)

    def step(k: ir.Value, a: ir.Value, swaps: ir.Value, status: ir.Value) -> emit.Values:
        def earlier(i: ir.Value, x: ir.Value, peak: ir.Value, best: ir.Value) -> ir.Value:
            is_peak = arith.cmpf(arith.CmpFPredicate.OEQ, emit.apply("math.absf", x), peak)
            found = arith.select(is_peak, i, best)
            return arith.minsi(best, _by_place(i, k, best, found, found))

        def gathered(j: ir.Value, i: ir.Value, _: ir.Value) -> ir.Value:
            return emit.element(a, [*map(emit.loop_index, range(len(batch))), i, j])

        def place(at: emit.Values) -> dict[int, ir.Value]:
            return dict(enumerate([*at, emit.element(chosen, at)]))

        def scaled(i: ir.Value, x: ir.Value, pivot: ir.Value, _: ir.Value) -> ir.Value:
            return _by_place(i, k, x, x, arith.select(_is_zero(pivot), x, arith.divf(x, pivot)))

        old = _at(a, -1, k)
        column = _reduced(old, a, -1, old, (0, k, 1))
        column = _over("i->i", [old], column, lambda i, old, new: _by_place(i, k, old, new, new))
        a = _with(a, -1, k, column)
        last = sizes.full(batch, emit.index(sizes.minus(rows, 1)))
        chosen = _over("i,->", [column, _peak(column, k)], last, earlier)
        top = _over("->j", [chosen], _zeros_like(displaced := _at(a, -2, k)), gathered)
        (a,) = sequential.scatter([a], [displaced], range(len(batch)), place)
        row = _reduced(top, a, -2, top, (0, k, 1))
        row = _over("j->j", [top], row, lambda j, old, new: _by_place(j, k, old, old, new))
        a, pivot = _with(a, -2, k, row), _at(row, -1, k)
        column = _over("i,->i", [_at(a, -1, k), pivot], _zeros_like(column), scaled)
        return [
            _with(a, -1, k, column),
            _with(swaps, -1, k, sizes.each([chosen], emit.integer_type(32), _from_one)),
            _noting(status, k, pivot, "OEQ"),
        ]

    swaps = sizes.full([*batch, count], sizes.zero(emit.integer_type(32)))
    return _steps(count, [a, swaps, _status(a)], step)


def _reflected(a: ir.Value, column: ir.Value, scale: ir.Value, k: ir.Value) -> ir.Value:
    """`(1 - scale v v') a`, where `v` is 1 in row `k` and `column` below it."""

    def unit(i: ir.Value, x: ir.Value, zero: ir.Value) -> ir.Value:
        return _by_place(i, k, zero, emit.constant(x.type, 1), x)

    v = _over("i->i", [column], _zeros_like(column), unit)
    products = _over(
        "i,ij->j",
        [v, a],
        _zeros_like(_at(a, -2, k)),
        lambda i, j, v, x, sum: _less_product(sum, v, x),
    )
    return _over(
        "i,j,->ij",
        [v, products, scale],
        a,
        lambda i, j, v, product, scale, x: arith.addf(x, arith.mulf(v, arith.mulf(product, scale))),
    )


def _qr(a: ir.Value) -> emit.Values:
    """R with Householder's vectors below it, and their scales."""
    *batch, rows, columns = emit.sizes_of(a)
    count, of = sizes.least(rows, columns), a.type.element_type

    def step(k: ir.Value, a: ir.Value, scales: ir.Value) -> emit.Values:
        def add_square(i: ir.Value, x: ir.Value, peak: ir.Value, total: ir.Value) -> ir.Value:
            x = arith.select(_is_zero(x), x, arith.divf(x, peak))  # So that none overflows.
            return arith.addf(total, _by_place(i, k, zero, zero, arith.mulf(x, x)))

        def diagonal(corner: ir.Value, peak: ir.Value, tail: ir.Value) -> ir.Value:
            x = arith.divf(corner, peak)
            norm = arith.mulf(peak, emit.apply("math.sqrt", arith.addf(tail, arith.mulf(x, x))))
            opposed = arith.negf(emit.apply("math.copysign", norm, corner))
            return arith.select(_is_zero(tail), corner, opposed)

        def share(x: ir.Value, whole: ir.Value) -> ir.Value:
            return arith.select(_is_zero(whole), zero, arith.divf(x, whole))

        def packed(i: ir.Value, x: ir.Value, new: ir.Value, gap: ir.Value, _: ir.Value) -> ir.Value:
            return _by_place(i, k, x, new, share(x, gap))

        zero = sizes.zero(of)
        corner, peak = _at(column := _at(a, -1, k), -1, k), _peak(column, k)
        tail = _over("i,->", [column, peak], _zeros_like(corner), add_square)
        new = sizes.each([corner, peak, tail], of, diagonal)
        gap = sizes.each([corner, new], of, arith.subf)
        scale = sizes.each([gap, new], of, lambda gap, new: share(arith.negf(gap), new))
        column = _over("i,,->i", [column, new, gap], _zeros_like(column), packed)
        parts = [column, _reflected(a, column, scale, k)]
        a = _over("i,ij->ij", parts, a, lambda i, j, at, after, x: _by_place(j, k, x, at, after))
        return [a, _with(scales, -1, k, scale)]

    return _steps(count, [a, sizes.full([*batch, count], sizes.zero(of))], step)


def _orthogonal(vectors: ir.Value, scales: ir.Value) -> ir.Value:
    """The Q of `_qr`."""

    def identity(at: emit.Values) -> ir.Value:
        is_diagonal = arith.cmpi(arith.CmpIPredicate.eq, *at[-2:])
        return arith.uitofp(vectors.type.element_type, is_diagonal)

    def step(k: ir.Value, q: ir.Value) -> emit.Values:
        return [_reflected(q, _at(vectors, -1, k), _at(scales, -1, k), k)]

    start = emit.tabulate(_zeros_like(vectors), identity)
    return _steps(emit.sizes_of(scales)[-1], [start], step, is_backward=True)[0]


def _matrices(op: ir.Operation, count: int) -> emit.Values:
    if not isinstance(op.operands[0].type.element_type, ir.FloatType):
        rules.refuse(op, "write each complex matrix as a real one of twice its size")
    return list(op.operands)[:count]


def _is_set(op: ir.Operation, name: str) -> bool:
    return bool(getattr(marks.get(op, name), "value", False))


def _solve_op(op: ir.Operation) -> ir.Value:
    is_left, is_lower, is_unit = (_is_set(op, n) for n in ("left_side", "lower", "unit_diagonal"))
    is_transposed = "NO_TRANSPOSE" not in str(op.attributes["transpose_a"])
    a, b = _matrices(op, 2)
    return _solve(a, b, is_left, is_lower, is_transposed, is_unit)


def _says(call: ir.Operation, name: str, letter: str) -> bool:
    return bool(call.attributes["mhlo.backend_config"][name].value == ord(letter))


def _solve_call(call: ir.Operation) -> ir.Value:
    a, b = _matrices(call, 2)
    is_left, is_lower = _says(call, "side", "L"), _says(call, "uplo", "L")
    return _solve(
        a, b, is_left, is_lower, not _says(call, "trans_x", "N"), _says(call, "diag", "U")
    )


_ROUTINES: dict[str, rules.Rule] = {
    "geqrf": lambda call: _qr(*_matrices(call, 1)),
    "getrf": lambda call: _lu(call.operands[0]),
    "orgqr": lambda call: _orthogonal(*_matrices(call, 2)),
    "potrf": lambda call: _cholesky(call.operands[0], _says(call, "uplo", "L")),
    "trsm": _solve_call,
}
CALLS = {f"lapack_{of}{name}_ffi": rule for name, rule in _ROUTINES.items() for of in "sd"}
CALLS |= {"Qr": _ROUTINES["geqrf"], "ProductOfElementaryHouseholderReflectors": _ROUTINES["orgqr"]}
RULES: dict[str, rules.Rule] = {
    "stablehlo.cholesky": lambda op: _cholesky(_matrices(op, 1)[0], _is_set(op, "lower"))[0],
    "stablehlo.triangular_solve": _solve_op,
}
