"""Transposes the operand of a contraction whose elements lie far apart along K.

A register block takes one element at a time from a few rows of that operand. If it is stored by
columns, as in `transpose(A) @ B`, each step touches another cache line, and soon another page.
"""

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir.contraction import Contraction, contractions, reused_inputs
from linfuse._ir.generic import Operand
from linfuse._ir.repack import transposed


def store_by_rows(module: ir.Module) -> None:
    for contraction in contractions(module.operation):
        generic = contraction.generic
        for operand in [o for o in reused_inputs(generic) if _is_by_columns(contraction, o)]:
            loops = [loop or 0 for loop in operand.dim_loops]
            order = sorted(range(len(loops)), key=lambda dim: generic.reduces[loops[dim]])
            with ir.InsertionPoint(generic.op), generic.op.location:
                indices = [operand.indices[dim] for dim in order]
                generic.set_operand(operand, transposed(operand.value, order), indices)


def _is_by_columns(contraction: Contraction, operand: Operand) -> bool:
    generic, lanes = contraction.generic, contraction.init.dim_loops[-1:]
    if not lanes or lanes[0] in operand.loops or not operand.is_projection:
        return False
    last = operand.dim_loops[-1] or 0
    return (
        not generic.reduces[last]
        and generic.points([last]) * operand.element_bytes >= tuning.LEAST_TRANSPOSED_STRIDE_BYTES
        and generic.points([lanes[0] or 0]) >= tuning.LEAST_TRANSPOSED_REUSE
        and generic.points(contraction.k) >= tuning.LEAST_TRANSPOSED_K
    )
