"""What a stage needs of those before it, for pipelines that a user has changed."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from mlir import ir

from linfuse._errors import PipelineError, SourceError
from linfuse._ir import ops
from linfuse.passes._pipeline import Pipeline

# On a module that is known to hold no tensor, which spares looking.
_BUFFERIZED = "linfuse.bufferized"
# The ops that can make a tensor out of none.
_MAKERS = ("func.func", "tensor.", "bufferization.", "arith.constant", "ub.")


def require_buffers(module: ir.Module) -> None:
    if _BUFFERIZED in module.operation.attributes:
        return
    makers = {name for name in ops.names_in(module.operation) if name.startswith(_MAKERS)}
    for op in ops.find(module.operation, makers):
        if any(isinstance(of, ir.RankedTensorType | ir.UnrankedTensorType) for of in _makes(op)):
            raise PipelineError(
                f"{ops.place_of(op.location)}: {op.name} is still on tensors; the pipeline needs "
                "the stage 'bufferize' before 'outline', 'generate_leaves' and 'lower'"
            )
    module.operation.attributes[_BUFFERIZED] = ir.UnitAttr.get()


def _makes(op: ir.Operation) -> list[ir.Type]:
    """The types that `op` brings in."""
    if op.name == "func.func":
        signature = op.attributes["function_type"].value
        return [*signature.inputs, *signature.results]
    return list(op.results.types)


@contextmanager
def blaming(pipeline: Pipeline) -> Iterator[None]:
    """Without `prepare`, later stages meet ops that they do not know, and fail in many ways."""
    try:
        yield
    except (PipelineError, SourceError) as error:
        if len(cut(pipeline, ["prepare"])[1]):
            raise
        raise PipelineError(
            f"{error}\nThe pipeline has no stage 'prepare', which brings ops into the forms that "
            "the other stages take"
        ) from error


def cut(pipeline: Pipeline, stages: Container[str]) -> tuple[Pipeline, Pipeline]:
    """What comes before the first stage or step in `stages`, at any depth, and the rest."""
    steps = list(pipeline)
    for number, (name, step) in enumerate(zip(pipeline.names, steps, strict=True)):
        is_ours = str(getattr(step, "__module__", "")).startswith("linfuse.")
        if is_ours and name in stages:  # A user's function may well be called `lower`.
            return Pipeline(steps[:number]), Pipeline(steps[number:])
        if isinstance(step, Pipeline):
            before, rest = cut(step, stages)
            if len(rest):
                return Pipeline([*steps[:number], *before]), Pipeline([*rest, *steps[number + 1 :]])
    return pipeline, Pipeline()
