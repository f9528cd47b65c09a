"""Splitting loops and dropping unit ones, so that generics feed each other without reshapes.

    %a = generic -> tensor<1x2x8x64>              %a = generic -> tensor<2x8x64>
    %b = collapse_shape %a into tensor<16x64>  => %c = generic ins(%a), with loops 2, 8, 64
    %c = generic ins(%b), with loops 16, 64

Reshapes remain where a tensor comes from or goes to anything but a generic.
"""

from dataclasses import dataclass

from mlir import ir

from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic, Operand, fill_value, generics
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.polynomial import Shape, Size, product
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.normalize import slices
from linfuse._stages.normalize.axes import Axis, Splitter


@dataclass
class _Dimension:
    """A dimension of an operand that is not a unit one."""

    axis: Axis
    index: ir.AffineExpr  # With 0 for each unit loop.
    # Less than the size if the index has become a plain loop, as in `i + 0`, that covers a part.
    extent: Size

    @property
    def loop(self) -> int | None:
        return self.index.position if isinstance(self.index, ir.AffineDimExpr) else None


@dataclass
class _Nest:
    generic: Generic
    loops: list[Axis]
    operands: list[list[_Dimension]]


def expose_reshapes(module: ir.Module) -> None:
    """Replace each `tensor.reshape` whose sizes are known with a collapse and an expansion."""
    for function in ops.functions(module):
        if found := ops.find(function, ["tensor.reshape"]):
            sizes = Sizes(function)
            for op in found:
                source, result = op.operands[0], op.result
                if not (ops.is_plain_tensor(source) and ops.is_plain_tensor(result)):
                    continue
                # Beside a size of 0, the others may be known from this op's result alone.
                if product(sizes.shape(source)) == product(sizes.shape(result)) != 0:
                    with ir.InsertionPoint(op), op.location:
                        reshapes.replace(sizes, result, source)


def absorb_reshapes(module: ir.Module) -> None:
    for function in ops.functions(module):
        sizes = Sizes(function)
        nests = [nest for generic in generics(function) if (nest := _describe(generic, sizes))]
        _choose_splits(nests, sizes)
        ops.erase([nest.generic.op for nest in nests if _rewrite(nest, sizes)])


def _describe(generic: Generic, sizes: Sizes) -> _Nest | None:
    """The axes of an op, unless it cannot do without its unit loops."""
    loops = [Axis(size) for size in generic.loop_sizes(sizes)]
    zero = ir.AffineConstantExpr.get(0)
    kept = [zero if axis.size == 1 else ir.AffineDimExpr.get(i) for i, axis in enumerate(loops)]
    without_units = ir.AffineMap.get(len(loops), 0, kept)

    operands = []
    for position, operand in enumerate(generic.operands):
        dimensions = []
        for original, size in zip(operand.indices, sizes.shape(operand.value), strict=True):
            index = original.compose(without_units).maybe_downcast()
            dimension = _Dimension(Axis(size, whole=True), index, size)
            if dimension.loop is not None and loops[dimension.loop].size == size:
                dimension.axis = loops[dimension.loop]
            elif dimension.loop is not None and index != original:
                if position >= len(generic.inputs):
                    return None  # A slice of the init would lose the rest of it.
                dimension.extent = loops[dimension.loop].size
            elif dimension.loop is not None and isinstance(size, int):
                return None  # The sizes disagree, and an assert will say so.
            if size != 1:
                dimensions.append(dimension)
        operands.append(dimensions)

    # Convolutions and the like keep their loops: an index such as `2 * i + j` cannot be split.
    if any(
        dimension.axis.whole and not isinstance(dimension.index, ir.AffineConstantExpr)
        for dimensions in operands
        for dimension in dimensions
    ):
        for axis in loops:
            axis.whole = True
    return _Nest(generic, loops, operands)


def _choose_splits(nests: list[_Nest], sizes: Sizes) -> None:
    splitter = Splitter()
    written: dict[ir.Value, list[Axis]] = {}
    for nest in nests:
        axes = [[dimension.axis for dimension in dimensions] for dimensions in nest.operands]
        sources = [reshapes.origin(sizes, operand.value) for operand in nest.generic.operands]
        # The groups of narrow weights cut K, which is no reason to cut the ops before the product.
        own = [nest.loops[n] for n in nest.generic.reductions if any(map(_is_inlined, sources))]
        for source, read in zip(sources, axes, strict=True):
            if own and not _is_inlined(source):
                read = [Axis(axis.size) if axis in own else axis for axis in read]
            if source in written:
                splitter.connect(written[source], read)
            elif ops.producer(source, "tensor.extract_slice"):
                # Splitting the dimensions of a slice is free, but merging them would copy it.
                splitter.connect([Axis(s) for s in reshapes.squeezed(sizes.shape(source))], read)
        for result, init in zip(
            nest.generic.op.results, axes[len(nest.generic.inputs) :], strict=True
        ):
            if fill_value(result) is None:  # Each user of a fill gets one in its own shape.
                written[result] = init
    splitter.solve()


def _is_inlined(value: ir.Value) -> bool:
    op = ops.producer(value, "linalg.generic")
    return op is not None and marks.INLINE in op.attributes


def _rewrite(nest: _Nest, sizes: Sizes) -> bool:
    """Give an op its new loops and operands. Returns whether another op has taken its place."""
    generic, op = nest.generic, nest.generic.op
    factors = [axis.factors() for axis in nest.loops]
    new_loops, count = [], 0
    for split in factors:
        new_loops.append(range(count, count + len(split)))
        count += len(split)

    with ir.InsertionPoint(op), op.location:
        # Rewriting the producers has replaced the operands that `generic` remembers.
        values = list(op.operands)
        operands = [
            _new_operand(value, dimensions, new_loops, sizes)
            for value, dimensions in zip(values, nest.operands, strict=True)
        ]
        same_loops = all(len(split) == 1 for split in factors)
        if same_loops and [operand.value for operand in operands] == values:
            return False
        if not same_loops:
            _renumber_indices(generic.body, new_loops, factors, sizes)
        count = len(generic.inputs)
        generic.inputs, generic.inits = operands[:count], operands[count:]
        generic.reduces = [r for r, s in zip(generic.reduces, factors, strict=True) for _ in s]
        built = generic.rebuild()
        for old, new, init in zip(op.results, built.results, generic.inits, strict=True):
            reshapes.replace(sizes, old, sizes.record(new, sizes.shape(init.value)))
    return True


def _new_operand(
    value: ir.Value, dimensions: list[_Dimension], new_loops: list[range], sizes: Sizes
) -> Operand:
    shape = tuple(size for dimension in dimensions for size in dimension.axis.factors())
    value = reshapes.reshape(sizes, value, shape)
    if any(dimension.extent != dimension.axis.size for dimension in dimensions):
        value = slices.corner(sizes, value, tuple(dimension.extent for dimension in dimensions))

    indices: list[ir.AffineExpr] = []
    for dimension in dimensions:
        if dimension.loop is not None:
            indices += map(ir.AffineDimExpr.get, new_loops[dimension.loop])
        else:
            renumbered = [ir.AffineDimExpr.get(loops.start) for loops in new_loops]
            renumbering = ir.AffineMap.get(len(renumbered) + 1, 0, renumbered)
            indices.append(dimension.index.compose(renumbering))
    return Operand(value, indices)


def _renumber_indices(
    body: ir.Block, new_loops: list[range], factors: list[Shape], sizes: Sizes
) -> None:
    """Compute each `linalg.index` from the loops that its loop has become."""
    for op in [view.operation for view in body.operations if view.name == "linalg.index"]:
        loop = op.attributes["dim"].value
        with ir.InsertionPoint(op), op.location:
            index = emit.index(0)
            for new_loop, size in zip(new_loops[loop], factors[loop], strict=True):
                scaled = emit.apply("arith.muli", index, sizes.symbols.compute(size))
                index = emit.apply("arith.addi", scaled, emit.loop_index(new_loop))
        op.result.replace_all_uses_with(index)
        op.erase()
