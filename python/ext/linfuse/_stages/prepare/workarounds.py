"""Rewrites that take an op away from a wrong folder or pattern. `upstream.FAULTS` says which, and why."""

import re
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops

_DIVISION = re.compile(r"floordiv|mod|ceildiv \D")
_OPERATORS = {
    ir.AffineAddExpr: arith.addi,
    ir.AffineMulExpr: arith.muli,
    ir.AffineFloorDivExpr: arith.floordivsi,
    ir.AffineCeilDivExpr: arith.ceildivsi,
    ir.AffineModExpr: lambda a, b: arith.subi(a, arith.muli(arith.floordivsi(a, b), b)),
}


def expand_divisions(op: ir.Operation) -> None:
    """Compute a map that divides in `arith`, where a divisor of zero also gets its guard."""
    of = op.attributes["map"].value
    if _DIVISION.search(str(of)):
        choose = arith.minsi if op.name == "affine.min" else arith.maxsi
        ops.replace(op, reduce(choose, _evaluate(of, list(op.operands))))


def expand_load(op: ir.Operation) -> None:
    buffer, *operands = op.operands
    ops.replace(op, emit.element(buffer, _evaluate(op.attributes["map"].value, operands)))


def _evaluate(of: ir.AffineMap, operands: emit.Values) -> list[ir.Value]:
    def value_of(expression: ir.AffineExpr) -> ir.Value:
        if isinstance(expression, ir.AffineDimExpr):
            return operands[expression.position]
        if isinstance(expression, ir.AffineSymbolExpr):
            return operands[of.n_dims + expression.position]
        if isinstance(expression, ir.AffineConstantExpr):
            return emit.index(expression.value)
        return _OPERATORS[type(expression)](value_of(expression.lhs), value_of(expression.rhs))

    return [value_of(result) for result in of.results]


def expose_truncation(op: ir.Operation) -> None:
    """Leave it to `arith.trunci` to lose bits, so that no cast to or from `index` does."""
    value, to = op.operands[0], op.result.type
    if _width(value.type) > _width(to) and not isinstance(to, ir.MemRefType):
        word = _of_words(to)
        if _width(to) < 64:
            ops.replace(op, arith.trunci(to, emit.op(op.name, word, value)))
        else:
            op.operands[0] = arith.trunci(word, value)


def _width(of: ir.Type) -> int:
    return getattr(getattr(of, "element_type", of), "width", 64)


def _of_words(of: ir.Type) -> ir.Type:
    if isinstance(of, ir.RankedTensorType):
        return ir.RankedTensorType.get(of.shape, emit.integer_type(64), of.encoding)
    return emit.with_element(of, emit.integer_type(64))


def drop_flags(op: ir.Operation) -> None:
    op.attributes["overflowFlags"] = ir.Attribute.parse("#arith.overflow<none>")


def hide_operands(op: ir.Operation) -> None:
    """Take each complex operand apart and put it together. The lowering folds neither op."""
    for position, operand in enumerate(op.operands):
        part = operand.type.element_type
        parts = (emit.op(name, part, operand) for name in ("complex.re", "complex.im"))
        op.operands[position] = emit.op("complex.create", operand.type, *parts)
