"""A `linalg.generic` as plain Python data: its loops, and how they index its operands."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from mlir import ir

from linfuse._ir import emit

# What choices of layout and of blocks assume of a dynamic size: that it is large enough to matter.
ASSUMED_SIZE = 256


@dataclass(frozen=True)
class Subscript:
    """One result of an affine map. If it `is_linear`, it is `offset + Σ coefficient * loop`."""

    coefficients: dict[int, int]  # By loop. Of a subscript that is not linear, only keys count.
    offset: int = 0
    is_linear: bool = True
    panel: int = 0  # The w of `loop floordiv w` or `loop mod w`, which index a packed operand.
    is_within_panel: bool = False  # Which of the two: true for `mod`.

    @cached_property
    def loop(self) -> int | None:
        """The loop that this subscript simply names, if it does."""
        if self.is_linear and not self.offset and list(self.coefficients.values()) == [1]:
            return next(iter(self.coefficients))
        return None

    @classmethod
    def of(cls, expression: ir.AffineExpr, dims: int) -> "Subscript":
        """Symbols are numbered after the `dims` dimensions, as an affine op's operands are."""
        if isinstance(expression, ir.AffineDimExpr):
            return cls({expression.position: 1})
        if isinstance(expression, ir.AffineSymbolExpr):
            return cls({dims + expression.position: 1})
        if isinstance(expression, ir.AffineConstantExpr):
            return cls({}, expression.value)
        assert isinstance(expression, ir.AffineBinaryExpr)
        left, right = cls.of(expression.lhs, dims), cls.of(expression.rhs, dims)
        loops = left.coefficients | right.coefficients
        if left.is_linear and right.is_linear:
            if isinstance(expression, ir.AffineAddExpr):
                sums = {
                    n: left.coefficients.get(n, 0) + right.coefficients.get(n, 0) for n in loops
                }
                return cls({n: c for n, c in sums.items() if c}, left.offset + right.offset)
            if isinstance(expression, ir.AffineMulExpr) and not right.coefficients:
                scaled = {n: c * right.offset for n, c in left.coefficients.items()}
                return cls(scaled, left.offset * right.offset)
            is_mod = isinstance(expression, ir.AffineModExpr)
            divides = is_mod or isinstance(expression, ir.AffineFloorDivExpr)
            if divides and left.loop is not None and not right.coefficients and right.offset > 0:
                return cls(loops, is_linear=False, panel=right.offset, is_within_panel=is_mod)
        return cls(loops, is_linear=False)


def subscripts(of: ir.AffineMap) -> list[Subscript]:
    return [Subscript.of(result, of.n_dims) for result in of.results]


def storage_bytes(of: ir.Type) -> int:
    """The bytes that an element, or one lane of a vector, takes in memory."""
    of = emit.element_type(of)
    if isinstance(of, ir.ComplexType):
        return 2 * storage_bytes(of.element_type)
    return (of.width + 7) // 8 if isinstance(of, ir.IntegerType | ir.FloatType) else 8


@dataclass(eq=False)
class Operand:
    value: ir.Value
    argument: ir.BlockArgument  # Its element, in the body.
    subscripts: list[Subscript]
    indexing: ir.AffineMap
    shape: list[int | None]  # None for a dynamic size. A scalar has no dimensions.

    @cached_property
    def loops(self) -> set[int]:
        return {loop for subscript in self.subscripts for loop in subscript.coefficients}

    @cached_property
    def is_read(self) -> bool:
        return any(True for _ in self.argument.uses)

    @cached_property
    def element_bytes(self) -> int:
        return storage_bytes(self.argument.type)

    @property
    def is_projection(self) -> bool:
        """Whether each subscript names a loop of its own."""
        named = {subscript.loop for subscript in self.subscripts}
        return None not in named and len(named) == len(self.subscripts)


class Generic:
    """A snapshot of the op: make a new one after changing its operands or maps."""

    def __init__(self, op: ir.Operation | ir.OpView) -> None:
        self.op = op
        self.body = op.regions[0].blocks[0]
        self.reduces = reducing_loops(op)
        maps = op.attributes["indexing_maps"]
        self.operands = [
            Operand(
                value, argument, subscripts(indexing.value), indexing.value, shape_of(value.type)
            )
            for value, argument, indexing in zip(
                op.operands, self.body.arguments, maps, strict=True
            )
        ]
        input_count = op.attributes["operandSegmentSizes"][0]
        self.inputs, self.inits = self.operands[:input_count], self.operands[input_count:]
        self.extents: list[int | None] = [None] * len(self.reduces)
        for operand in self.operands:
            for subscript, size in zip(operand.subscripts, operand.shape, strict=True):
                if subscript.loop is not None and size is not None:
                    self.extents[subscript.loop] = size

    @property
    def loops(self) -> range:
        return range(len(self.reduces))

    @cached_property
    def reductions(self) -> list[int]:
        return [loop for loop in self.loops if self.reduces[loop]]

    @cached_property
    def factors(self) -> list[Operand]:
        """The inputs of a contraction or convolution that some parallel loop reads again."""
        parallel = set(self.loops) - set(self.reductions)
        return [
            operand
            for operand in self.inputs
            if operand.is_read and operand.loops - parallel and parallel - operand.loops
        ]

    def points(self, loops: set[int] | list[int], unknown: int = ASSUMED_SIZE) -> int:
        """The iterations of `loops`, if each dynamic one has `unknown`."""
        return prod(unknown if (n := self.extents[loop]) is None else n for loop in loops)

    def why_sequential(self) -> str | None:
        """What stops the parallel loops from running in any order, if anything."""
        parallel = set(self.loops) - set(self.reductions)
        for init in self.inits:
            if not all(s.is_linear and len(s.coefficients) <= 1 for s in init.subscripts):
                return "several iterations may write one element of its output"
            if init.loops != parallel and init.loops != set(self.loops):
                return "its output is not indexed by exactly its parallel loops"
        return None


def reducing_loops(op: ir.Operation | ir.OpView) -> list[bool]:
    return ["reduction" in str(kind) for kind in op.attributes["iterator_types"]]


def shape_of(of: ir.Type) -> list[int | None]:
    if not isinstance(of, ir.RankedTensorType | ir.MemRefType):
        return []
    return [None if size < 0 else size for size in of.shape]


def bytes_of(value: ir.Value) -> int | None:
    """The size of an array, or None if that is dynamic. Anything else has 0."""
    if not isinstance(value.type, ir.RankedTensorType | ir.MemRefType):
        return 0
    if not value.type.has_static_shape:
        return None
    return int(prod(value.type.shape)) * storage_bytes(value.type.element_type)


def load_in_body(generic: Generic, operand: Operand) -> None:
    """Have the body fetch the element of an input itself. The op then only takes its shape."""
    if not operand.is_read or not isinstance(operand.value.type, ir.ShapedType):
        return
    with ir.InsertionPoint.at_block_begin(generic.body), generic.op.location:
        loops = [emit.loop_index(loop) for loop in generic.loops]
        position = [emit.affine(result, loops) for result in operand.indexing.results]
        operand.argument.replace_all_uses_with(emit.element(operand.value, position))
    operand.is_read = False
    # What gives no loop its size can be any index that is in bounds.
    kept = [
        result if subscript.loop is not None else ir.AffineConstantExpr.get(0)
        for result, subscript in zip(operand.indexing.results, operand.subscripts, strict=True)
    ]
    set_operand(generic, operand, operand.value, kept)


def set_operand(
    generic: Generic, operand: Operand, value: ir.Value, indices: list[ir.AffineExpr]
) -> None:
    """Have `operand` be `value` at `indices`, in the op and in its snapshot."""
    operand.value, operand.shape = value, shape_of(value.type)
    operand.indexing = ir.AffineMap.get(len(generic.loops), 0, indices)
    operand.subscripts = subscripts(operand.indexing)
    generic.op.operands[operand.argument.arg_number] = value
    maps = [ir.AffineMapAttr.get(other.indexing) for other in generic.operands]
    generic.op.attributes["indexing_maps"] = ir.ArrayAttr.get(maps)
