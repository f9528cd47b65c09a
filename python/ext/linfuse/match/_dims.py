"""The roles of the loops of a contraction or a convolution."""

from typing import NamedTuple

from mlir import ir

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse._ir import erasure, ops


class ContractionDims(NamedTuple):
    """Loops by number: `m` indexes the first input and the result, and `n` the second and it."""

    batch: list[int]
    m: list[int]
    n: list[int]
    k: list[int]


class ConvolutionDims(NamedTuple):
    """Loops by number, a stride for each of `output_image`, a dilation for each `filter_loop`."""

    batch: list[int]
    output_image: list[int]
    output_channel: list[int]
    filter_loop: list[int]
    input_channel: list[int]
    depth: list[int]
    strides: list[int]
    dilations: list[int]


def contraction_dims(op: ops.Op) -> ContractionDims | None:
    """Classify the loops of an op that reduces a binary op of two inputs, or return None."""
    op = _operation(op)
    found = _native.contraction_dims(op) if is_linalg(op) else None
    return None if found is None else ContractionDims(**found)


def convolution_dims(op: ops.Op) -> ConvolutionDims | None:
    """Classify the loops of an op that slides a window, as pooling does too, or return None."""
    op = _operation(op)
    found = _native.convolution_dims(op) if is_linalg(op) else None
    return None if found is None else ConvolutionDims(**found)


def is_linalg(op: ir.Operation) -> bool:
    """Whether `op` is of Linalg. One that does not verify is an error: its queries would abort."""
    try:
        return op.name.startswith("linalg.") and op.verify()
    except ir.MLIRError as error:
        problem = error.error_diagnostics[0].message if error.error_diagnostics else op.name
        raise PipelineError(f"{ops.place_of(op.location)}: cannot match: {problem}") from None


def _operation(op: ops.Op) -> ir.Operation:
    if not isinstance(op, ir.Operation | ir.OpView):
        raise PipelineError(f"an op is needed, not a {type(op).__name__}")
    return erasure.checked(op).operation
