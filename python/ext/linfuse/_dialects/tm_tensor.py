"""The ops that torch-mlir's `linalg-on-tensors` has besides Linalg."""

import math

from mlir import ir
from mlir.dialects import arith

from linfuse._dialects import rules, sequential, sizes
from linfuse._ir import emit, marks, ops


def _inputs_and_outputs(op: ir.Operation) -> tuple[list[ir.Value], list[ir.Value]]:
    if not op.results:
        rules.refuse(
            op, "export the program before it is bufferized", f"{rules.name_of(op)} on buffers"
        )
    operands = list(op.operands)
    return operands[: -len(op.results)], operands[-len(op.results) :]


def _scan(op: ir.Operation) -> emit.Values:
    (x,), (_, start) = _inputs_and_outputs(op)
    dim, shape = op.attributes["dimension"].value, emit.sizes_of(x)
    if 0 in x.type.shape:
        return [x, start]
    last = sizes.minus(shape[dim], 1)
    if not op.attributes["inclusive"].value:
        first = sizes.reshape(start, [*shape[:dim], 1, *shape[dim + 1 :]])
        x = sizes.narrow(sizes.concatenate([first, x], dim), {dim: (0, shape[dim], 1)})
    (totals,) = sequential.accumulate(
        [x], dim, lambda total, next: rules.call(op, [*total, *next]), rules.sole_step(op)
    )
    if not ops.is_used(op.results[1]):
        return [totals, start]
    ranges = [(last, 1, 1) if n == dim else (0, size, 1) for n, size in enumerate(shape)]
    return [totals, sizes.take(totals, ranges, [dim])]


def _scatter(op: ir.Operation) -> emit.Values:
    (updates, indices), targets = _inputs_and_outputs(op)
    rank = targets[0].type.rank

    def start(position: emit.Values, part: int, dim: int) -> ir.Value:
        """torch-mlir passes on an index that counts from the end."""
        given = emit.element(indices, [*position, emit.index(part)])
        index = arith.index_cast(emit.index_type(), given)
        is_negative = arith.cmpi(arith.CmpIPredicate.slt, index, emit.index(0))
        return arith.select(is_negative, arith.addi(index, emit.size(targets[0], dim)), index)

    def place(position: emit.Values) -> dict[int, ir.Value]:
        return {
            dim: start(position, n, dim) for n, dim in enumerate(op.attributes["dimension_map"])
        }

    return sequential.scatter(
        targets,
        [updates],
        [0],
        place,
        lambda old, new: rules.call(op, [*new, *old]),
        window=range(rank + 1 - updates.type.rank, rank),
    )


def _order_of(op: ir.Operation) -> sequential.Precedes:
    """The op's comparison as a strict order. It says nothing of NaN, which PyTorch puts last."""
    count = len(ops.body_of(op).arguments) // 2

    def holds(a: emit.Values, b: emit.Values) -> ir.Value:
        return rules.call(op, [x for pair in zip(a[:count], b, strict=False) for x in pair])[0]

    def precedes(a: emit.Values, b: emit.Values) -> ir.Value:
        is_before = holds(a, b)
        if isinstance(of := a[0].type, ir.FloatType):
            is_rising = holds([emit.constant(of, 0), *a[1:]], [emit.constant(of, 1), *b[1:]])
            is_nan = [arith.cmpf(arith.CmpFPredicate.UNO, x, x) for x in (a[0], b[0])]
            by_nan = arith.select(is_rising, is_nan[1], is_nan[0])
            is_before = arith.select(arith.xori(*is_nan), by_nan, is_before)
        return arith.cmpi(arith.CmpIPredicate.ugt, is_before, holds(b, a))

    return precedes


def _sort(op: ir.Operation) -> emit.Values:
    inputs = _inputs_and_outputs(op)[1]
    return sequential.sort_for(op.results, inputs, op.attributes["dimension"].value, _order_of(op))


def _top_k(op: ir.Operation) -> emit.Values:
    """What the outputs start with takes part, and loses each tie."""
    (inputs, outputs), dim = _inputs_and_outputs(op), op.attributes["dimension"].value
    if len(inputs) == 1:
        inputs.append(sequential.positions(inputs[0], dim, outputs[1].type.element_type))
    joined = [sizes.concatenate(pair, dim) for pair in zip(inputs, outputs, strict=True)]
    return sequential.first(joined, dim, emit.sizes_of(outputs[0])[dim], _order_of(op))


def _attention(op: ir.Operation) -> ir.Value:
    """A row that the mask hides whole gives zeros, as in PyTorch."""
    (query, key, value, *masks), (output,) = _inputs_and_outputs(op)
    narrow, (*batch, rows, depth) = output.type.element_type, emit.sizes_of(query)
    of = narrow if narrow.width >= 32 else ir.F32Type.get()
    outer, (row, column, inner) = range(len(batch)), range(len(batch), len(batch) + 3)
    by_row, by_key = [*outer, row], [*outer, row, column]
    shape = [*batch, rows, emit.sizes_of(key)[-2]]

    def widened(x: ir.Value) -> ir.Value:
        return x if x.type == of else arith.extf(of, x)

    def product(a: emit.Indexed, b: emit.Indexed, shape: list[sizes.Size]) -> ir.Value:
        init = sizes.full(shape, emit.constant(of, 0)), by_key
        reduces = [loop == inner for loop in range(inner + 1)]
        return emit.generic(
            [a, b],
            init,
            reduces,
            lambda x, y, sum: arith.addf(sum, arith.mulf(widened(x), widened(y))),
        )

    def along_rows(values: ir.Value, start: float, name: str) -> ir.Value:
        init = sizes.full(shape[:-1], emit.constant(of, start)), by_row
        reduces = [loop == column for loop in by_key]
        return emit.generic([(values, by_key)], init, reduces, lambda x, y: emit.apply(name, x, y))

    if (given := marks.get(op, "scale")) is not None:
        scale = emit.constant(of, given.value)
    elif isinstance(depth, int):
        scale = emit.constant(of, max(depth, 1) ** -0.5)
    else:
        scale = emit.apply(
            "math.rsqrt", arith.sitofp(of, arith.index_cast(emit.integer_type(64), depth))
        )

    def masked(score: ir.Value, *rest: ir.Value) -> ir.Value:
        score = arith.mulf(score, scale)
        if masks and isinstance(rest[0].type, ir.IntegerType):
            return arith.select(rest[0], score, emit.constant(of, -math.inf))
        return arith.addf(score, widened(rest[0])) if masks else score

    def divided(x: ir.Value, total: ir.Value, _: ir.Value) -> ir.Value:
        x = arith.divf(x, arith.maximumf(total, emit.constant(of, 1)))  # It is 0, or at least 1.
        return x if of == narrow else arith.truncf(narrow, x)

    parallel = [False] * len(by_key)
    scores = product((query, [*by_row, inner]), (key, [*outer, column, inner]), shape)
    inputs = [(scores, by_key), *((mask, sizes.broadcasting(mask, scores)) for mask in masks)]
    scores = emit.generic(inputs, (sizes.empty(shape, of), by_key), parallel, masked)
    peaks = along_rows(scores, -_GREATEST[of.width], "arith.maximumf")
    weights = emit.generic(
        [(scores, by_key), (peaks, by_row)],
        (sizes.empty(shape, of), by_key),
        parallel,
        lambda x, peak, _: emit.apply("math.exp", arith.subf(x, peak)),
    )
    totals = along_rows(weights, 0, "arith.addf")
    sums = product(
        (weights, [*by_row, inner]), (value, [*outer, inner, column]), emit.sizes_of(output)
    )
    return emit.generic([(sums, by_key), (totals, by_row)], (output, by_key), parallel, divided)


_GREATEST = {32: float.fromhex("0x1.fffffep127"), 64: float.fromhex("0x1.fffffffffffffp1023")}

RULES: dict[str, rules.Rule] = {
    "tm_tensor.attention": _attention,
    "tm_tensor.scan": _scan,
    "tm_tensor.scatter": _scatter,
    "tm_tensor.sort": _sort,
    "tm_tensor.topk": _top_k,
}
