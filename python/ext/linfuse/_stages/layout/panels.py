"""Packs weights into panels, each as wide as a register block and contiguous in memory.

    tensor<384x1536>, read as (n, k)  =>  tensor<6x1536x64>, read as (n floordiv 64, k, n mod 64)

Constant weights are then packed once. Those of a convolution are small beside its work,
so they are packed in each call if need be. An op that the program has tiled reads a slice of the
packed whole, which also saves tiles of few rows from each packing the same part again.
"""

from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks
from linfuse._ir.body import Body
from linfuse._ir.contraction import Contraction, contractions
from linfuse._ir.generic import Operand
from linfuse._ir.repack import repack
from linfuse._ir.tile import Tile, part_of
from linfuse._stages.constants.analysis import Constants
from linfuse._target import cost
from linfuse._target.target import Target


def pack_weights(module: ir.Module) -> None:
    target, entry = Target.of(module), marks.entry_function(module)
    if not (found := contractions(entry)):
        return
    constants = Constants(entry)
    for contraction in found:
        op = contraction.generic.op
        for each in contraction.with_weights(of_tiles=True) if op not in constants.sources else []:
            tile = Tile.of(each.rhs.stored.value)
            pays = constants.has(tile.whole) or each.lhs.slides or _shares_weights(each, tile)
            # Tiles that it shares with the producer of its rows have few of them.
            pays = pays or marks.shares_group(op, each.lhs.stored.value)
            pays = pays or _has_many_rows_of_words(each)
            if pays and (panels := _choose_panels(each, tile, target)):
                for operand in _packable(each, tile, panels[0]):
                    own = Tile.of(operand.value)
                    is_early = own.slices or constants.has(own.whole)
                    at = _after(own.whole) if is_early else ir.InsertionPoint(op)
                    with at, own.whole.location if each.rhs.is_decoded else op.location:
                        _pack(each, operand, own, *panels)
                break


def _shares_weights(contraction: Contraction, tile: Tile) -> bool:
    """Whether the op is one of many tiles of few rows that read the same weights."""
    lhs = contraction.lhs.stored
    if not (tile.slices and lhs.indices):
        return False
    rows, own = lhs.loops - contraction.rhs.loops, Tile.of(lhs.value)
    dims = [dim for dim, loop in enumerate(lhs.dim_loops) if loop in rows]
    in_tile, in_all = (
        prod(tuning.TYPICAL_SIZE if (n := each.extent(dim)) < 0 else n for dim in dims)
        for each in (own, Tile(own.whole, []))
    )
    return in_tile < tuning.LEAST_TRANSPOSED_REUSE <= in_all


def _has_many_rows_of_words(contraction: Contraction) -> bool:
    """Dot products are so quick that each tile's own packing would show."""
    generic, rows = contraction.generic, contraction.lhs.loops - contraction.rhs.loops
    has_dot = any(marks.DOT_PRODUCT in op.attributes for op in generic.body.operations)
    return has_dot and prod(generic.extents[n] or 1 for n in rows) >= tuning.LEAST_PANEL_REUSE


def _packable(contraction: Contraction, tile: Tile, within: list[int]) -> list[Operand]:
    """The weights, and such inputs of their decode as change with both K and the lanes."""
    rhs, k = contraction.rhs, set(contraction.k)
    sides = [
        side
        for side in ([] if tile.slices else rhs.sides)
        if side.is_projection and None not in side.shape and not Tile.of(side.value).slices
    ]
    return [rhs.stored, *(s for s in sides if s.loops.issuperset(within) and s.loops & k)]


def _after(value: ir.Value) -> ir.InsertionPoint:
    if isinstance(value.owner, ir.Block):
        return ir.InsertionPoint.at_block_begin(value.owner)
    return ir.InsertionPoint.after(value.owner)


def _choose_panels(
    contraction: Contraction, tile: Tile, target: Target
) -> tuple[list[int], int] | None:
    """The loops that a panel holds, outermost first, and how many steps of the first."""
    extents, n = contraction.generic.extents, contraction.n
    written = [loop or 0 for loop in contraction.init.dim_loops]
    lanes = cost.lanes_of(Body(contraction.generic), target)
    width = lanes * cost.panel_vectors(target)
    if contraction.rhs.is_decoded:
        # One row then has accumulators enough. Many rows decode into a panel of their own.
        width = max(width, lanes * tuning.DECODED_PANEL_VECTORS)
        while written[-1] not in contraction.rhs.stored.loops | contraction.lhs.loops:
            written.pop()
    elif not _has_rows(contraction):
        width = _shared_out(width, contraction, target)
    if written[-1] not in n:
        return None
    dim = contraction.rhs.stored.dim_loops.index(written[-1])
    loops, count = [written[-1]], extents[written[-1]] or tile.extent(dim)
    if tile.slices:
        width = min(width, count)
        return (loops, width) if width >= lanes and tile.alignment(dim) % width == 0 else None
    # A short last loop, such as that within a head, shares its panel with the loop around it.
    if count < width and width % count == 0 and written[-2:-1] and written[-2] in n:
        loops, width = written[-2:], width // count
    elif count < lanes:
        return None
    return loops, min(width, extents[loops[0]] or 1)


def _has_rows(contraction: Contraction) -> bool:
    return contraction.generic.points(contraction.init.loops - {*contraction.n}) > 1


def _shared_out(width: int, contraction: Contraction, target: Target) -> int:
    """A tile of a single row is a whole panel. So there should be one for each thread."""
    size, points = contraction.rhs.stored.element_bytes, contraction.generic.points
    least = max(tuning.LINE_BYTES, target.l1_bytes // max(1, points({*contraction.k}))) // size
    while width >= 2 * least and points({*contraction.n}) < width * target.threads:
        width //= 2
    return width


def _pack(
    contraction: Contraction, weights: Operand, tile: Tile, within: list[int], width: int
) -> None:
    cut = within[0]
    read = [loop or 0 for loop in weights.dim_loops]
    extents = dict(zip(read, tile.whole.type.shape, strict=True))
    # The loops of K come in the order in which the other operand has them in memory.
    theirs = [n for subscript in contraction.lhs.stored.subscripts for n in subscript.coefficients]
    k = [n for n in dict.fromkeys(theirs + contraction.k) if n in contraction.k and n in extents]
    batches = [n for n in read if n not in k + within]
    loops = [*batches, cut, *k, *within]
    panel_dim, within_dim = len(batches), len(loops) - len(within)
    shape = [extents[n] for n in loops]
    shape[panel_dim], shape[within_dim] = -(-extents[cut] // width), width

    dims = [ir.AffineDimExpr.get(n) for n in range(len(loops))]
    source = [
        dims[panel_dim] * width + dims[within_dim] if n == cut else dims[loops.index(n)]
        for n in read
    ]
    ragged = read.index(cut) if extents[cut] % width else None
    indices = [ir.AffineDimExpr.get(n) for n in loops]
    indices[panel_dim] = ir.AffineExpr.get_floor_div(indices[panel_dim], width)
    indices[within_dim] %= width
    packed = repack(tile.whole, shape, [source], ragged)
    if tile.slices:
        with ir.InsertionPoint(contraction.generic.op):
            bounds = [tile.bounds(read.index(n)) for n in loops[:-1]]
            start, size = bounds[panel_dim]
            bounds[panel_dim] = _in_panels(start, width), _in_panels(size, width)
            packed = part_of(packed, [*bounds, (0, width)])
    contraction.generic.set_operand(weights, packed, indices)
    tile.erase_if_unused()


def _in_panels(count: int | ir.Value, width: int) -> int | ir.Value:
    if isinstance(count, int):
        return -(-count // width)
    return emit.affine(ir.AffineExpr.get_ceil_div(ir.AffineDimExpr.get(0), width), [count])
