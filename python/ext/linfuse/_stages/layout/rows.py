"""Transposes the operand of a contraction whose elements lie far apart along K.

A register block takes one element at a time from a few rows of that operand. If it is stored by
columns, as in `transpose(A) @ B`, each step touches another cache line, and soon another page.
"""

from collections.abc import Sequence
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import ops
from linfuse._ir.contraction import Contraction, contractions, reused_inputs
from linfuse._ir.generic import Operand
from linfuse._ir.repack import transposed
from linfuse._stages.schedule.guesses import Guesses


def store_by_rows(module: ir.Module) -> None:
    """Where static sizes decide it, so that a constant is transposed only once."""
    for contraction in contractions(module.operation):
        _transpose_operands(contraction, contraction.generic.extents)


def store_dynamic_by_rows(module: ir.Module) -> None:
    """In each version of a kernel, by the sizes that it is for."""
    for function in ops.functions(module):
        guesses, found = Guesses(function), contractions(function)
        chosen = [(c, guesses.loops(c.generic)) for c in found if None in c.generic.extents]
        for contraction, sizes in chosen:
            _transpose_operands(contraction, [size.typical for size in sizes])


def _transpose_operands(contraction: Contraction, sizes: Sequence[int | None]) -> None:
    generic = contraction.generic
    for operand in [o for o in reused_inputs(generic) if _is_by_columns(contraction, o, sizes)]:
        along_k = [any(generic.reduces[n] for n in s.coefficients) for s in operand.subscripts]
        order = sorted(range(len(along_k)), key=along_k.__getitem__)
        with ir.InsertionPoint(generic.op), generic.op.location:
            indices = [operand.indices[dim] for dim in order]
            generic.set_operand(operand, transposed(operand.value, order), indices)


def _is_by_columns(contraction: Contraction, operand: Operand, sizes: Sequence[int | None]) -> bool:
    lanes, last = contraction.init.dim_loops[-1:], operand.dim_loops[-1]
    if not lanes or lanes[0] in operand.loops or last is None or last in contraction.k:
        return False
    # Each column of the result reads an element again, and so does each tap of a window.
    again = (n or 0 for n in contraction.init.dim_loops if n not in operand.dim_loops)
    return (
        all(subscript.is_linear for subscript in operand.subscripts)
        and (sizes[last] or 0) * operand.element_bytes >= tuning.LEAST_TRANSPOSED_STRIDE_BYTES
        and prod(sizes[loop] or 0 for loop in again) >= tuning.LEAST_TRANSPOSED_REUSE
        and prod(sizes[loop] or 0 for loop in contraction.k) >= tuning.LEAST_TRANSPOSED_K
    )
