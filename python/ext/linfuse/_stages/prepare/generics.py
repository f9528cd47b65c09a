"""The steps that make every structured op a generic."""

from mlir import ir

from linfuse import passes
from linfuse._ir import ops
from linfuse._stages.prepare.decompose import decompose
from linfuse.passes._pipeline import Pipeline, Step


def to_generics() -> list[Step]:
    return [
        lower_affine_loops,
        passes.convert_elementwise_to_linalg(),
        decompose,
        passes.linalg_generalize_named_ops(),
        passes.expand_realloc(),
    ]


def lower_affine_loops(module: ir.Module) -> None:
    """Only if needed, since the pass also lowers `affine.min`, which hides the sizes of tiles."""
    kept = ("affine.apply", "affine.min", "affine.max")
    if any(
        op.name.startswith("affine.") and op.name not in kept for op in ops.nested(module.operation)
    ):
        Pipeline([passes.lower_affine()]).run(module, verify=False)
