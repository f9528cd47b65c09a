"""What linfuse advises for an op that it cannot run."""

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
