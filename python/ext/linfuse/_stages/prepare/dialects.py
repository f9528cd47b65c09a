"""The dialects that linfuse runs."""

from collections.abc import Iterable

from mlir import ir

from linfuse._dialects.advice import advice_for
from linfuse._errors import SourceError
from linfuse._ir import ops

DIALECTS = {
    *("affine", "arith", "bufferization", "builtin", "cf", "complex", "func", "index"),
    *("linalg", "llvm", "math", "memref", "scf", "tensor", "ub", "vector"),
}


def drop_schedules(module: ir.Module) -> None:
    """A Transform schedule stays in the file after it has been applied, but is no part of it.

    Nor is any nested module, since no call can reach into one.
    """
    for op in list(module.body.operations):
        if op.operation.name.startswith(("transform.", "builtin.module")):
            op.erase()


def refuse_foreign_ops(found: Iterable[ir.Operation]) -> None:
    for op in found:
        if (dialect := op.name.partition(".")[0]) not in DIALECTS:
            advice = advice_for(dialect)
            raise SourceError(f"{ops.place_of(op.location)}: cannot run {op.name}; {advice}")
        if dialect == "vector" and (op.name == "vector.vscale" or _is_scalable(op)):
            raise SourceError(
                f"{ops.place_of(op.location)}: cannot run {op.name} on scalable vectors; "
                "give them fixed sizes"
            )


def _is_scalable(op: ir.Operation) -> bool:
    return any(getattr(value.type, "scalable", False) for value in (*op.operands, *op.results))
