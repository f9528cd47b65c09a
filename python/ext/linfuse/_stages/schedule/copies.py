"""Makes ops of the large copies that bufferization would add, so that threads share them."""

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import marks, ops
from linfuse._ir.repack import transposed
from linfuse._ir.shapes.reshapes import RESHAPES
from linfuse._ir.types import bytes_of

# The operands that are written, or have to be the function's own.
_OWNED = {"tensor.insert_slice": slice(2), "func.return": slice(None)}


def expose_copies(module: ir.Module) -> None:
    entry = marks.entry_function(module)
    arguments = zip(ops.body_of(entry).arguments, marks.of_arguments(entry), strict=True)
    donated = {argument for argument, own in arguments if marks.DONATED in own}
    for op in list(ops.body_of(entry).operations):
        for position, value in list(enumerate(op.operands))[_OWNED.get(op.name, slice(0))]:
            if ops.is_plain_tensor(value) and _is_large(value) and _is_borrowed(value, donated):
                with ir.InsertionPoint(op), op.location:
                    op.operands[position] = transposed(value, list(range(value.type.rank)))


def _is_large(value: ir.Value) -> bool:
    return (size := bytes_of(value)) is None or size >= tuning.LEAST_THREADED_COPY_BYTES


def _is_borrowed(value: ir.Value, donated: set[ir.Value]) -> bool:
    """Whether `value` is a view of part of a tensor, or of an argument that is only lent."""
    while reshape := ops.producer(value, *RESHAPES):
        value = reshape.operands[0]
    is_argument = isinstance(value.owner, ir.Block) and value not in donated
    return is_argument or bool(ops.producer(value, "tensor.extract_slice"))
