"""StableHLO's ops that move elements, where their sizes may be dynamic."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse._dialects import rules, scalars, sizes
from linfuse._dialects.stablehlo.reading import numbers
from linfuse._ir import emit


def _result_sizes(op: ir.Operation, shape: ir.Value) -> list[sizes.Size]:
    pairs = zip(op.result.type.shape, scalars.sizes_in(shape), strict=True)
    return [size if known < 0 else known for known, size in pairs]


def _dimension_size(op: ir.Operation) -> ir.Value:
    size, of = (
        emit.sizes_of(op.operands[0])[op.attributes["dimension"].value],
        op.result.type.element_type,
    )
    return scalars.box(
        emit.constant(of, size) if isinstance(size, int) else arith.index_cast(of, size)
    )


def _shape_of(op: ir.Operation) -> ir.Value:
    shape = list(map(emit.index, emit.sizes_of(op.operands[0])))
    return tensor.from_elements(sizes.type_of([len(shape)], emit.index_type()), shape)


def _broadcast(op: ir.Operation) -> ir.Value:
    """A dynamic size is taken not to expand unless the op says so. A call checks that."""
    x, shape = op.operands[0], _result_sizes(op, op.operands[1])
    subscripts = sizes.broadcasting(x, op.result, numbers(op, "broadcast_dimensions"))
    for dim in numbers(op, "known_expanding_dimensions"):
        subscripts[dim] = ir.AffineConstantExpr.get(0)
    return sizes.mapped([(x, subscripts)], shape, x.type.element_type, lambda x: x)


def _iota(op: ir.Operation) -> ir.Value:
    of, dim = op.result.type.element_type, op.attributes["iota_dimension"].value
    part = of.element_type if isinstance(of, ir.ComplexType) else of

    def element_at(position: emit.Values) -> ir.Value:
        if isinstance(of, ir.IntegerType):
            return arith.index_cast(of, position[dim])
        real = arith.sitofp(part, arith.index_cast(emit.integer_type(64), position[dim]))
        return real if part == of else emit.op("complex.create", of, real, sizes.zero(part))

    return emit.tabulate(sizes.empty(_result_sizes(op, op.operands[0]), of), element_at)


def _lists(op: ir.Operation, *names: str) -> list[Sequence[sizes.Size]]:
    """These attributes, which the dynamic form of the op has as its last operands."""
    if names[0] in op.attributes:
        return [numbers(op, name) for name in names]
    return list(map(scalars.sizes_in, list(op.operands)[-len(names) :]))


def _pad(op: ir.Operation) -> ir.Value:
    x, filler = op.operands[0], scalars.element(op.operands[1])
    lows, highs, gaps = _lists(op, "edge_padding_low", "edge_padding_high", "interior_padding")
    x = sizes.spread(x, [sizes.plus(gap, 1) for gap in gaps], filler)
    return sizes.pad(x, dict(enumerate(zip(lows, highs, strict=True))), filler)


def _slice(op: ir.Operation) -> ir.Value:
    """The legalizer's is invalid if it is empty."""
    lists = _lists(op, "start_indices", "limit_indices", "strides")
    bounds = zip(*lists, op.result.type.shape, strict=True)
    ranges = [
        (start, sizes.ceiling(sizes.minus(limit, start), step) if known < 0 else known, step)
        for start, limit, step, known in bounds
    ]
    return sizes.take(op.operands[0], ranges)


RULES: dict[str, rules.Rule] = {
    "shape.shape_of": _shape_of,
    "stablehlo.concatenate": lambda op: sizes.concatenate(
        list(op.operands), op.attributes["dimension"].value
    ),
    "stablehlo.dynamic_broadcast_in_dim": _broadcast,
    "stablehlo.dynamic_iota": _iota,
    "stablehlo.dynamic_pad": _pad,
    "stablehlo.dynamic_reshape": lambda op: sizes.reshape(
        op.operands[0], _result_sizes(op, op.operands[1])
    ),
    "stablehlo.get_dimension_size": _dimension_size,
    "stablehlo.pad": _pad,
    "stablehlo.slice": _slice,
    "stablehlo.real_dynamic_slice": _slice,
    "stablehlo.reverse": lambda op: sizes.reverse(op.operands[0], numbers(op, "dimensions")),
}
