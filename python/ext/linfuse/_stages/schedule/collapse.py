"""Makes one loop of dynamic loops that every array of a kernel holds one within the other.

    add over tensor<?x?xf32>    =>    collapse_shape, add over tensor<?xf32>, expand_shape

Vectors, tiles and register blocks then run across the ends of rows, however short those are.
A microkernel merges loops by itself where the inner one is static.
"""

from itertools import pairwise

from mlir import ir

from linfuse._ir import ops
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.polynomial import product
from linfuse._ir.shapes.sizes import Sizes

_Pair = tuple[Generic, int, int]  # An op, one of its loops, and the loop to merge that into.


def collapse_loops(kernel: list[Generic], sizes: Sizes) -> list[Generic] | None:
    """Returns the ops that replace those of `kernel`, if any do. The caller erases the old ones."""
    merged: set[_Pair] = set()
    tried: set[_Pair] = set()
    uses: dict[ir.Value, list[tuple[Generic, Operand]]] = {
        result: [] for generic in kernel for result in generic.op.results
    }
    for generic in kernel:
        for operand, array in _arrays(generic):
            uses.get(array, []).append((generic, operand))
    for generic in kernel:
        for operand in generic.operands:
            for outer, inner in pairwise(operand.dim_loops):
                is_open = outer is not None and inner is not None and generic.extents[inner] is None
                if is_open and (pair := (generic, outer or 0, inner or 0)) not in tried:
                    linked, may_merge = _linked(pair, uses, sizes)
                    tried |= linked
                    merged |= linked if may_merge else set()
    if not merged:
        return None
    flat: dict[ir.Value, ir.Value] = {}
    rebuilt = []
    for generic in kernel:
        with ir.InsertionPoint(generic.op), generic.op.location:
            outers = {outer for own, outer, _ in merged if own is generic}
            rebuilt.append(Generic(_collapse(generic, outers, flat, sizes)))
    members = [generic.op for generic in kernel]
    for old, new in flat.items():
        if any(use.owner.operation not in members for use in old.uses):
            with ir.InsertionPoint(members[-1]), old.location:
                reshapes.replace(sizes, old, new)
    return rebuilt


def _linked(
    first: _Pair, uses: dict[ir.Value, list[tuple[Generic, Operand]]], sizes: Sizes
) -> tuple[set[_Pair], bool]:
    """The pairs that have to be merged with `first` or not at all, and whether they can be.

    `uses` has the operands that stand for each array that the kernel's ops pass to each other.
    """
    found, pending = {first}, [first]
    while pending:
        generic, outer, inner = pending.pop()
        if not _may_merge(generic, outer, inner):
            return found, False
        for operand, array in _arrays(generic):
            if outer not in operand.loops:
                continue
            if not _is_contiguous(array, sizes):
                return found, False
            dim = operand.dim_loops.index(outer)
            for other, theirs in uses.get(array, []):
                before, after = theirs.dim_loops[dim : dim + 2]
                if before is None or after is None:
                    return found, False
                pending += {(other, before, after)} - found
                found.add((other, before, after))
    return found, True


def _arrays(generic: Generic) -> list[tuple[Operand, ir.Value]]:
    """Each operand with its value, and each init with its result too."""
    results = zip(generic.inits, generic.op.results, strict=True)
    return [*((operand, operand.value) for operand in generic.operands), *results]


def _may_merge(generic: Generic, outer: int, inner: int) -> bool:
    if generic.reduces[outer] != generic.reduces[inner]:
        return False
    if generic.reduces[outer] and (outer, inner) not in pairwise(generic.reductions):
        return False
    asked = {op.attributes["dim"].value for op in ops.find(generic.op, ["linalg.index"])}
    if asked & {outer, inner}:
        return False
    for operand in generic.operands:
        dims = [n for n, s in enumerate(operand.subscripts) if {outer, inner} & {*s.coefficients}]
        if dims and [operand.dim_loops[n] for n in range(dims[0], dims[-1] + 1)] != [outer, inner]:
            return False
    return True


def _is_contiguous(array: ir.Value, sizes: Sizes) -> bool:
    """False for what may be part of a larger buffer, which reshaping would copy."""
    source = reshapes.origin(sizes, array)
    is_placed = any(use.owner.name.endswith("insert_slice") for use in array.uses)
    is_view = ops.producer(source, "tensor.extract_slice", "bufferization.to_tensor")
    return not is_view and not (is_placed and ops.producer(array, "linalg.generic"))


def _collapse(
    generic: Generic, outers: set[int], flat: dict[ir.Value, ir.Value], sizes: Sizes
) -> ir.Operation:
    kept = [loop for loop in generic.loops if loop not in outers]
    dims = [ir.AffineDimExpr.get(kept.index(n) if n in kept else 0) for n in generic.loops]
    renumbering = ir.AffineMap.get(len(kept), 0, dims)

    def collapsed(operand: Operand) -> Operand:
        shape, indices, run = [], [], []
        own = sizes.shape(operand.value) if operand.indices else ()
        for loop, index, size in zip(operand.dim_loops, operand.indices, own, strict=True):
            run.append(size)
            if loop not in outers:
                shape.append(product(run))
                indices.append(index.compose(renumbering))
                run = []
        value = flat.get(operand.value, operand.value)
        if operand.value not in flat and len(shape) < len(own):
            value = reshapes.reshape(sizes, value, tuple(shape))
        return Operand(value, indices)

    for index in ops.find(generic.op, ["linalg.index"]):
        loop = index.attributes["dim"]
        index.attributes["dim"] = ir.IntegerAttr.get(loop.type, kept.index(loop.value))
    generic.inputs, generic.inits = (
        [*map(collapsed, generic.inputs)],
        [*map(collapsed, generic.inits)],
    )
    generic.reduces = [generic.reduces[loop] for loop in kept]
    built = generic.rebuild()
    for old, new, init in zip(generic.op.results, built.results, generic.inits, strict=True):
        flat[old] = sizes.record(new, sizes.shape(init.value))
    return built
