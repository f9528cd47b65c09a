"""Padding as a generic, which fuses and vectorizes like any other."""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes


def generalize_pads(module: ir.Module) -> None:
    """Replace each `tensor.pad` with a generic that has no inputs and this body.

    %i = linalg.index 0 - low
    scf.if (%i ult size) { tensor.extract %source[%i] } else { the padding }
    """
    for function in ops.functions(module):
        pads = [op for op in ops.find(function, ["tensor.pad"]) if ops.is_plain_tensor(op.result)]
        if pads:
            sizes = Sizes(function)
            for pad in pads:
                with ir.InsertionPoint(pad), pad.location:
                    generalize_pad(pad, sizes)
            ops.erase(pads)


def generalize_pad(pad: ir.Operation, sizes: Sizes) -> None:
    source, shape, element = pad.operands[0], sizes.shape(pad.result), pad.result.type.element_type
    low, high = sizes.padding(pad)
    offsets = [sizes.symbols.compute(size) for size in low]
    limits = {
        dim: sizes.symbols.compute(size)
        for dim, size in enumerate(sizes.shape(source))
        if (low[dim], high[dim]) != (0, 0)
    }
    padding = pad.regions[0].blocks[0]

    def element_at(positions: emit.Values) -> ir.Value:
        for argument, position in zip(padding.arguments, positions, strict=True):
            argument.replace_all_uses_with(position)
        indices = list(map(arith.subi, positions, offsets))
        *computation, terminator = padding.operations
        chosen = emit.choose(
            emit.is_within(indices, limits),
            lambda: emit.element(source, indices),
            terminator.operands[0],
        )
        otherwise = ops.terminator_of(chosen.owner.regions[1].blocks[0])
        for op in computation:
            op.move_before(otherwise)
        return chosen

    result = emit.tabulate(reshapes.empty(sizes, shape, element), element_at)
    reshapes.replace(sizes, pad.result, sizes.record(result, shape))
