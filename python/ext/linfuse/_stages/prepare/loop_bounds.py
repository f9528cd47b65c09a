"""Makes sure that the loops of a generic stay within its operands.

MLIR's verifier checks static shapes only, and only at the first and the last iteration.
"""

from functools import reduce
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith

from linfuse._errors import SourceError
from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.subscripts import Subscript

_Predicate: TypeAlias = arith.CmpIPredicate


def check_loop_bounds(module: ir.Module) -> None:
    for op in ops.find(module.operation, ["linalg.generic"]):
        with ir.InsertionPoint(op), op.location:
            _check(Generic(op))


def _check(generic: Generic) -> None:
    if all(operand.is_projection and None not in operand.shape for operand in generic.operands):
        return
    sizes: dict[int, ir.Value] = {}
    for number, operand in enumerate(generic.operands):
        for dim, subscript in enumerate(operand.subscripts):
            if (loop := subscript.loop) is None:
                continue
            if loop not in sizes:
                known = generic.extents[loop]
                sizes[loop] = emit.size(operand.value, dim) if known is None else emit.index(known)
                if known is None:
                    continue
            if operand.shape[dim] is None:
                emit.check(
                    arith.cmpi(_Predicate.eq, emit.size(operand.value, dim), sizes[loop]),
                    f"the sizes of the operands disagree, at dimension {dim} of operand {number}",
                )

    for number, operand in enumerate(generic.operands):
        for dim, subscript in enumerate(operand.subscripts):
            if subscript.loop is None and not _is_evident(generic, operand, dim):
                message = f"the op reaches outside dimension {dim} of operand {number}"
                if subscript.is_linear:
                    _check_ends(generic, subscript, sizes, emit.size(operand.value, dim), message)
                else:
                    _check_each(generic, operand, dim, message)

    # Upstream replaces a copy between equal maps by its source, though it may skip elements.
    has_one_map = len({tuple(operand.indices) for operand in generic.operands}) == 1
    if generic.op.results and has_one_map and not generic.inits[0].is_projection:
        for operand in generic.inputs:
            generic.load_in_body(operand)


def _is_evident(generic: Generic, operand: Operand, dim: int) -> bool:
    """Whether the static sizes alone show that a subscript is in bounds."""
    size, reach = operand.shape[dim], _range(operand.indices[dim], generic.extents)
    if 0 in generic.extents:
        return True
    if size is None or reach is None:
        return False
    is_inside = reach[0] >= 0 and reach[1] < size
    if not is_inside and operand.subscripts[dim].is_linear and None not in generic.extents:
        raise SourceError(
            f"{ops.place_of(generic.op.location)}: the op indexes from {reach[0]} to {reach[1]} "
            f"in a dimension of size {size}"
        )
    return is_inside


def _range(expression: ir.AffineExpr, extents: list[int | None]) -> tuple[int, int] | None:
    """Bounds on the values of `expression`, which are exact if it is linear."""
    if isinstance(expression, ir.AffineConstantExpr):
        return expression.value, expression.value
    if isinstance(expression, ir.AffineDimExpr):
        return None if (extent := extents[expression.position]) is None else (0, extent - 1)
    if not isinstance(expression, ir.AffineBinaryExpr):
        return None
    left, right = _range(expression.lhs, extents), _range(expression.rhs, extents)
    if isinstance(expression, ir.AffineModExpr) and right and right[0] > 0:
        return left if left and left[0] >= 0 and left[1] < right[0] else (0, right[1] - 1)
    if left is None or right is None:
        return None
    if isinstance(expression, ir.AffineAddExpr):
        return left[0] + right[0], left[1] + right[1]
    if isinstance(expression, ir.AffineMulExpr):
        ends = [a * b for a in left for b in right]
    elif right[0] <= 0:
        return None
    elif isinstance(expression, ir.AffineFloorDivExpr):
        ends = [a // b for a in left for b in right]
    else:
        ends = [-(-a // b) for a in left for b in right]
    return min(ends), max(ends)


def _check_ends(
    generic: Generic, subscript: Subscript, sizes: dict[int, ir.Value], size: ir.Value, message: str
) -> None:
    ends = {False: emit.index(subscript.offset), True: emit.index(subscript.offset)}
    for loop, coefficient in subscript.coefficients.items():
        reach = arith.muli(arith.subi(sizes[loop], emit.index(1)), emit.index(coefficient))
        ends[coefficient > 0] = arith.addi(ends[coefficient > 0], reach)
    is_inside = arith.andi(
        arith.cmpi(_Predicate.sge, ends[False], emit.index(0)),
        arith.cmpi(_Predicate.slt, ends[True], size),
    )
    # Only its own loops excuse a subscript, since a tile's window is computed from those alone.
    are_empty = [
        arith.cmpi(_Predicate.eq, sizes[loop], emit.index(0))
        for loop in subscript.coefficients or generic.loops
    ]
    emit.check(reduce(arith.ori, are_empty, is_inside), message)


def _check_each(generic: Generic, operand: Operand, dim: int, message: str) -> None:
    if operand in generic.inputs:
        return generic.load_in_body(operand)  # A load there gets a guard like any other.
    size = emit.size(operand.value, dim)
    with ir.InsertionPoint.at_block_begin(generic.body):
        loops = [emit.loop_index(loop) for loop in generic.loops]
        index = emit.affine(operand.indices[dim], loops)
        return emit.check(arith.cmpi(_Predicate.ult, index, size), message)
