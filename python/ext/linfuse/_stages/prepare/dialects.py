"""The dialects that linfuse runs, and what it advises for the others."""

from collections.abc import Iterable

from mlir import ir

from linfuse._errors import SourceError
from linfuse._ir import ops

DIALECTS = {
    *("affine", "arith", "bufferization", "builtin", "cf", "complex", "func", "index"),
    *("linalg", "llvm", "math", "memref", "scf", "tensor", "ub", "vector"),
}
_REWRITE = (
    "write it with other ops or in Linalg, or compute its result beforehand and pass that as an "
    "argument"
)
_ADVICE = {
    "torch": "export it with output_type='linalg-on-tensors' in torch-mlir, or compile the "
    "torch.export.ExportedProgram itself",
    "mhlo": "export StableHLO instead, which in JAX is .as_text('stablehlo')",
    "tosa": "give it ranked tensors and constant zero points if it lacks them, or else " + _REWRITE,
}


def advice_for(dialect: str) -> str:
    return _ADVICE.get(dialect, _REWRITE)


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
