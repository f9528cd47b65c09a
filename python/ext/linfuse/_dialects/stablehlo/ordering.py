"""StableHLO's sort, and the ops that take the first elements of one."""

from mlir import ir
from mlir.dialects import arith

from linfuse._dialects import rules, scalars, sequential, signs, sizes
from linfuse._dialects.stablehlo import reading
from linfuse._ir import emit, marks


def _order_of(op: ir.Operation) -> sequential.Precedes:
    return lambda a, b: reading.call(op, [x for pair in zip(a, b, strict=True) for x in pair])[0]


def _sort(op: ir.Operation) -> emit.Values:
    dim = getattr(marks.get(op, "dimension"), "value", -1) % op.operands[0].type.rank
    return sequential.sort_for(op.results, list(op.operands), dim, _order_of(op))


def _ordinal(x: ir.Value) -> ir.Value:
    """An integer that is in the total order of floats."""
    if isinstance(x.type, ir.IntegerType):
        return x
    bits = arith.bitcast(emit.integer_type(x.type.width), x)
    sign = arith.shrsi(bits, emit.constant(bits.type, x.type.width - 1))
    return arith.xori(bits, arith.shrui(sign, emit.constant(bits.type, 1)))


def greatest(op: ir.Operation, k: sizes.Size) -> emit.Values:
    """The `k` greatest along the last dimension of the first operand, and where they are."""
    x = op.operands[0]
    dim, is_unsigned = x.type.rank - 1, signs.was_unsigned(op, 0) or x.type.element_type.width == 1
    predicate = arith.CmpIPredicate.ugt if is_unsigned else arith.CmpIPredicate.sgt
    inputs = [x, sequential.positions(x, dim, op.results[1].type.element_type)]
    return sequential.first(
        inputs, dim, k, lambda a, b: arith.cmpi(predicate, _ordinal(a[0]), _ordinal(b[0]))
    )


def approximate(op: ir.Operation) -> emit.Values:
    """The exact answer, as XLA gives on a CPU."""
    dim = op.attributes["mhlo.backend_config"]["reduction_dim"].value
    k, inputs = op.results[0].type.shape[dim], list(op.operands)[: len(op.results)]
    size = scalars.sizes_in(op.operands[-1])[0] if k < 0 else k
    return sequential.first(inputs, dim, size, _order_of(op))


RULES: dict[str, rules.Rule] = {
    "chlo.top_k": lambda op: greatest(op, op.attributes["k"].value),
    "stablehlo.sort": _sort,
}
