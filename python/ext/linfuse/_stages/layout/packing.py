"""Packs weights into panels, each as wide as a register block and contiguous in memory.

    tensor<384x1536>, read as (n, k)  =>  tensor<6x1536x64>, read as (n floordiv 64, k, n mod 64)

Constant weights are then packed once, at compile time. Those of a convolution are small beside its
work, so they are packed in each call if need be.
"""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, marks
from linfuse._ir.contraction import PRODUCT, Weighted, readings_of
from linfuse._stages.constants.analysis import Constants
from linfuse._target import cost
from linfuse._target.target import Target


def pack_weights(module: ir.Module) -> None:
    target, entry = Target.of(module), marks.entry_function(module)
    products = [found.op for found in PRODUCT.find_all(entry)]
    if not products:
        return
    constants = Constants(entry)
    for op in products:
        if op in constants.sources or marks.TILE_SIZES in op.attributes:
            continue
        for reading in readings_of(op):
            is_constant = constants.has(reading.weights.value)
            if (is_constant or reading.slides) and (panels := _choose_panels(reading, target)):
                owner = reading.weights.value.owner
                point = ir.InsertionPoint.after(owner) if is_constant else ir.InsertionPoint(op)
                with point, op.location:
                    _pack(reading, *panels)
                break


def _choose_panels(reading: Weighted, target: Target) -> tuple[list[int], int] | None:
    """The loops that a panel holds, outermost first, and how many steps of the first."""
    generic = reading.generic
    written = [subscript.loop or 0 for subscript in generic.inits[0].subscripts]
    lanes = target.vector_bytes // max(generic.inits[0].element_bytes, 4)
    width = lanes * cost.panel_vectors(target)
    if written[-1] not in reading.channels:
        return None
    loops, count = [written[-1]], generic.extents[written[-1]] or 1
    # A short last loop, such as that within a head, shares its panel with the loop around it.
    if count < width and width % count == 0 and written[-2:-1] and written[-2] in reading.channels:
        loops, width = written[-2:], width // count
    elif count < lanes:
        return None
    return loops, min(width, generic.extents[loops[0]] or 1)


def _pack(reading: Weighted, within: list[int], width: int) -> None:
    generic, weights, cut = reading.generic, reading.weights, within[0]
    read = [subscript.loop or 0 for subscript in weights.subscripts]
    extents = dict(zip(read, weights.value.type.shape, strict=True))
    # The terms come in the order in which the other factor has them in memory.
    terms = [n for s in reading.data.subscripts for n in s.coefficients if n in generic.reductions]
    terms = list(dict.fromkeys(n for n in terms + generic.reductions if n in extents))
    batches = [n for n in read if n not in terms + within]
    loops = [*batches, cut, *terms, *within]
    panel_dim, within_dim = len(batches), len(loops) - len(within)
    shape = [extents[n] for n in loops]
    shape[panel_dim], shape[within_dim] = -(-extents[cut] // width), width

    dims = [ir.AffineDimExpr.get(n) for n in range(len(loops))]
    source = [
        dims[panel_dim] * width + dims[within_dim] if n == cut else dims[loops.index(n)]
        for n in read
    ]
    blank = emit.blank(weights.value, shape, weights.argument.type)
    if extents[cut] % width == 0:
        everywhere = blank, range(len(loops))
        packed = emit.generic(
            [(weights.value, source)], everywhere, [False] * len(loops), lambda x, _: x
        )
    else:

        def element_at(position: emit.Values) -> ir.Value:
            indices = [emit.affine(index, position) for index in source]
            last = emit.index(extents[cut] - 1)  # It fills the rest of the last panel.
            indices[read.index(cut)] = arith.minui(indices[read.index(cut)], last)
            return emit.element(weights.value, indices)

        packed = emit.tabulate(blank, element_at)

    indices = [ir.AffineDimExpr.get(n) for n in loops]
    indices[panel_dim] = ir.AffineExpr.get_floor_div(indices[panel_dim], width)
    indices[within_dim] %= width
    generic.set_operand(weights, packed, indices)
