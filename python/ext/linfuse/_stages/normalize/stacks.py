"""Equal parts, side by side or interleaved, as one generic with a loop that chooses the part.

    concat(%low, %high) : 8x16, 8x16 -> 8x32    =>    collapse(generic over 8x2x16)

Both nibbles of a byte then come from one load, in a loop that a microkernel unrolls.
"""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, ops
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes

_INSERT = "tensor.insert_slice"


@dataclass(frozen=True)
class Stack:
    inserts: list[ir.Operation]  # From the last back.
    parts: list[ir.Value]  # In the order of their offsets.
    dim: int
    is_interleaved: bool

    @classmethod
    def ending_in(cls, last: ir.Operation) -> Stack | None:
        """The chain of inserts that ends in `last`, if their parts cover the result."""
        if last.name != _INSERT or not last.result.type.has_static_shape:
            return None
        whole, sizes = last.result.type.shape, list(last.opview.static_sizes)
        cut = [dim for dim, size in enumerate(sizes) if size != whole[dim]]
        if len(cut) != 1 or sizes[dim := cut[0]] <= 0 or whole[dim] % sizes[dim]:
            return None
        count, inserts = whole[dim] // sizes[dim], [last]
        while len(inserts) < count <= tuning.MOST_UNROLLED_PARTS:
            earlier = ops.producer(inserts[-1].operands[1], _INSERT)
            if earlier is None or len(list(earlier.result.uses)) > 1:
                return None
            inserts.append(earlier)
        stride = count if last.opview.static_strides[dim] != 1 else 1
        strides = [stride if n == dim else 1 for n in range(len(whole))]
        placed = {
            tuple(op.opview.static_offsets): op.operands[0]
            for op in inserts
            if list(op.opview.static_sizes) == sizes and list(op.opview.static_strides) == strides
        }
        starts = range(count) if stride > 1 else range(0, whole[dim], sizes[dim])
        wanted = [tuple(at if n == dim else 0 for n in range(len(whole))) for at in starts]
        if placed.keys() != set(wanted):
            return None
        return cls(inserts, [placed[offsets] for offsets in wanted], dim, stride > 1)

    def generalize(self, sizes: Sizes) -> ir.Operation:
        """Build the generic, and give it the users of the last insert."""
        result, shape = self.inserts[0].result, tuple(self.inserts[0].opview.static_sizes)
        chooser = self.dim + self.is_interleaved
        stacked = (*shape[:chooser], len(self.parts), *shape[chooser:])
        loops = range(len(stacked))

        def choose(*elements: ir.Value) -> ir.Value:
            return emit.nth(elements[:-1], emit.loop_index(chooser))

        own = [loop for loop in loops if loop != chooser]
        inputs = [(reshapes.reshape(sizes, part, shape), own) for part in self.parts]
        blank = reshapes.empty(sizes, stacked, result.type.element_type)
        built = emit.generic(inputs, (blank, loops), [False] * len(loops), choose)
        reshapes.replace(sizes, result, built)
        return built.owner.operation
