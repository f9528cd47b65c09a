"""Checks that a result fits the argument that is donated to it."""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, marks


def check_donated_shapes(module: ir.Module) -> None:
    for argument, terminator, number in marks.donations(module):
        result = terminator.operands[number]
        with ir.InsertionPoint(terminator), terminator.location:
            for dim in range(result.type.rank):
                if argument.type.is_dynamic_dim(dim) or result.type.is_dynamic_dim(dim):
                    sizes = emit.size(argument, dim), emit.size(result, dim)
                    emit.check(
                        arith.cmpi(arith.CmpIPredicate.eq, *sizes),
                        f"result {number} and the argument that is donated to it "
                        f"differ in dimension {dim}",
                    )
