"""Transposes the factor of a contraction whose terms lie far apart.

A register block takes one element at a time from a few rows of that factor. If it is stored by
columns, as in `transpose(A) @ B`, each step touches another cache line, and soon another page.
"""

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import marks
from linfuse._ir.contraction import PRODUCT
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.transposes import transposed


def store_factors_by_rows(module: ir.Module) -> None:
    for found in PRODUCT.find_all(module):
        if marks.TILE_SIZES in found.op.attributes:
            continue
        generic = Generic(found.op)
        for factor in [each for each in generic.factors if _is_by_columns(generic, each)]:
            loops = [subscript.loop or 0 for subscript in factor.subscripts]
            order = sorted(range(len(loops)), key=lambda dim: generic.reduces[loops[dim]])
            with ir.InsertionPoint(found.op), found.op.location:
                indices = [factor.indices[dim] for dim in order]
                generic.set_operand(factor, transposed(factor.value, order), indices)


def _is_by_columns(generic: Generic, factor: Operand) -> bool:
    lanes = [subscript.loop for subscript in generic.inits[0].subscripts][-1]
    if lanes is None or lanes in factor.loops or not factor.is_projection:
        return False
    last = factor.subscripts[-1].loop or 0
    return (
        not generic.reduces[last]
        and generic.points([last]) * factor.element_bytes >= tuning.LEAST_TRANSPOSED_STRIDE_BYTES
        and generic.points([lanes]) >= tuning.LEAST_TRANSPOSED_REUSE
        and generic.points(generic.reductions) >= tuning.LEAST_TRANSPOSED_K
    )
