"""Rewrites that keep an op from a wrong folder or pattern. `upstream.FAULTS` says why."""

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


def widen_counter(op: ir.Operation) -> None:
    """Count in 64 bits, where the distance between the bounds fits."""
    counter, word = ops.body_of(op).arguments[0], emit.integer_type(64)
    if _width(of := counter.type) >= 64:
        return
    extend = arith.extsi
    if "unsignedCmp" in op.attributes:
        extend = arith.extui
        del op.attributes["unsignedCmp"]
    for position in range(3):
        op.operands[position] = extend(word, op.operands[position])
    counter.set_type(word)
    with ir.InsertionPoint.at_block_begin(ops.body_of(op)):
        narrow = arith.trunci(of, counter)
    counter.replace_all_uses_except(narrow, narrow.owner.operation)


def number_cases(op: ir.Operation) -> None:
    """Switch on the position of the case, which fits in 32 bits."""
    cases = list(op.attributes["cases"])
    chosen = emit.index(len(cases))
    for position, case in enumerate(cases):
        is_case = arith.cmpi(arith.CmpIPredicate.eq, op.operands[0], emit.index(case))
        chosen = arith.select(is_case, emit.index(position), chosen)
    op.operands[0] = chosen
    op.attributes["cases"] = ir.DenseI64ArrayAttr.get(list(range(len(cases))))


def compare_in_arith(op: ir.Operation) -> None:
    predicate = str(op.attributes["pred"]).rstrip(">").split()[-1]
    ops.replace(op, arith.cmpi(arith.CmpIPredicate[predicate], *op.operands))


def generalize_dynamic(op: ir.Operation) -> None:
    """A folder would answer with a constant, which has to have a static shape."""
    of = op.result.type
    if not isinstance(of, ir.RankedTensorType) or of.has_static_shape:
        return
    own, loops, like = {n: op.attributes[n] for n in op.attributes}, range(of.rank), op.operands[0]
    result = emit.generic(
        [(value, loops) for value in op.operands],
        (emit.blank(like, emit.sizes_of(like), of.element_type), loops),
        [False] * of.rank,
        lambda a, b, _: emit.op(op.name, of.element_type, a, b, **own),
    )
    ops.replace(op, result)


def drop_flags(op: ir.Operation) -> None:
    op.attributes["overflowFlags"] = ir.Attribute.parse("#arith.overflow<none>")


def hide_operands(op: ir.Operation) -> None:
    """Take each complex operand apart and put it together. The lowering folds neither op."""
    for position, operand in enumerate(op.operands):
        part = operand.type.element_type
        parts = (emit.op(name, part, operand) for name in ("complex.re", "complex.im"))
        op.operands[position] = emit.op("complex.create", operand.type, *parts)
