"""A `linalg.generic` as plain Python data, to read, or to change and put together again."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.shapes.polynomial import Size
from linfuse._ir.shapes.sizes import Sizes
from linfuse._ir.subscripts import Subscript
from linfuse._ir.types import element_bytes, shape_of
from linfuse._lazy import cached_property

# These refer to an op's loops or operands by position, so an op that has one is left as it is.
_PINNING_ATTRIBUTES = ("library_call", marks.TILE_SIZES, marks.PLAN)


@dataclass(eq=False)
class Operand:
    value: ir.Value
    indices: list[ir.AffineExpr]  # The results of its indexing map.
    argument: ir.BlockArgument = None  # Its element in the body, if it is an op's operand yet.

    @cached_property
    def shape(self) -> list[int | None]:
        """None for a dynamic size. A scalar has no dimensions."""
        return shape_of(self.value.type)

    @cached_property
    def subscripts(self) -> list[Subscript]:
        return list(map(Subscript.of, self.indices))

    @cached_property
    def dim_loops(self) -> list[int | None]:
        """For each dimension, the loop that is its index, if the index is just a loop."""
        return [e.position if isinstance(e, ir.AffineDimExpr) else None for e in self.indices]

    @cached_property
    def loops(self) -> set[int]:
        """The loops that move through it."""
        return {loop for subscript in self.subscripts for loop in subscript.coefficients}

    @cached_property
    def is_read(self) -> bool:
        return ops.is_used(self.argument)

    @cached_property
    def element_bytes(self) -> int:
        return element_bytes(self.argument.type)

    @property
    def is_projection(self) -> bool:
        """Whether each dimension is indexed by a loop of its own."""
        return None not in self.dim_loops and len(set(self.dim_loops)) == len(self.indices)


class Generic:
    """A snapshot of the op. What is done to `inputs`, `inits` and `reduces` shows in `rebuild`."""

    def __init__(self, op: ops.Op) -> None:
        self.op, self.body, attributes = op, ops.body_of(op), op.attributes
        self.reduces = _native.reduction_flags(op)
        # Not strict, as running off the end of an attribute throws in C++, which is slow.
        parts = zip(op.operands, attributes["indexing_maps"], self.body.arguments, strict=False)
        operands = [Operand(value, list(of.value.results), own) for value, of, own in parts]
        count = attributes["operandSegmentSizes"][0]
        self.inputs, self.inits = operands[:count], operands[count:]

    @classmethod
    def editable(cls, op: ir.Operation) -> Generic | None:
        """`op` in parts, if it is a generic on tensors that may be changed."""
        if op.name != "linalg.generic" or not op.results or is_pinned(op):
            return None
        generic = cls(op)
        for operand in generic.operands:
            of = operand.value.type
            is_plain = isinstance(of, ir.RankedTensorType) and of.encoding is None
            if not is_plain and isinstance(of, ir.ShapedType):
                return None
        return generic

    @property
    def operands(self) -> list[Operand]:
        return self.inputs + self.inits

    @property
    def loops(self) -> range:
        return range(len(self.reduces))

    @cached_property
    def reductions(self) -> list[int]:
        return [loop for loop in self.loops if self.reduces[loop]]

    @cached_property
    def extents(self) -> list[int | None]:
        """The size of each loop, or None if that is dynamic."""
        extents: list[int | None] = [None] * len(self.reduces)
        for operand in self.operands:
            for loop, size in zip(operand.dim_loops, operand.shape, strict=True):
                if loop is not None and size is not None:
                    extents[loop] = size
        return extents

    def loop_sizes(self, sizes: Sizes) -> list[Size]:
        """The size of each loop: a static one if any operand has it, else an init's."""
        found: dict[int, Size] = {}
        for operand in self.inits + self.inputs:
            shape = sizes.shape(operand.value) if operand.indices else ()
            for loop, size in zip(operand.dim_loops, shape, strict=True):
                if loop is not None and (loop not in found or isinstance(size, int)):
                    found[loop] = size
        return [found[loop] for loop in self.loops]

    def points(self, loops: set[int] | list[int]) -> int:
        """The iterations of `loops`, with a guess for each that is dynamic."""
        return prod(tuning.TYPICAL_SIZE if (n := self.extents[i]) is None else n for i in loops)

    @property
    def terminator(self) -> ir.Operation:
        return ops.terminator_of(self.body).operation

    @property
    def runs_anywhere(self) -> bool:
        """Whether the body may run on any part: it asks for no index, and owes no assert."""
        inner = [view.operation for view in self.body.operations][:-1]
        return all(ops.is_pure(op) and op.name != "linalg.index" for op in inner)

    def why_sequential(self) -> str | None:
        """What stops the parallel loops from running in any order, if anything."""
        parallel = set(self.loops) - set(self.reductions)
        for init in self.inits:
            if not all(s.is_linear and len(s.coefficients) <= 1 for s in init.subscripts):
                return "several iterations may write one element of its output"
            if init.loops != parallel and init.loops != set(self.loops):
                return "its output is not indexed by exactly its parallel loops"
        return None

    def ops_behind(self, value: ir.Value, wanted: list[ir.Operation]) -> list[ir.Operation]:
        """The ops of the body that `value` and the `wanted` ops need, with those, in order."""
        found, needed = [], {value}
        for op in reversed([view.operation for view in self.body.operations]):
            if op in wanted or needed.intersection(op.results):
                found.append(op)
                needed.update(ops.outside_values(op))
        return found[::-1]

    def evaluate(
        self,
        elements: dict[ir.Value, ir.Value],
        position: emit.Values | dict[int, ir.Value],
        steps: list[ir.Operation] | None = None,
        result: ir.Value = None,
    ) -> ir.Value:
        """What `copy_body` makes of `result`, or else of the first value that the body yields."""
        result = self.terminator.operands[0] if result is None else result
        return self.copy_body(elements, position, steps).get(result, result)

    def copy_body(
        self,
        elements: dict[ir.Value, ir.Value],
        position: emit.Values | dict[int, ir.Value],
        steps: list[ir.Operation] | None = None,
    ) -> dict[ir.Value, ir.Value]:
        """Copy the body, or some `steps` of it, for these arguments and loops.

        No step may have a region. Returns the copy of each value.
        """
        values = dict(elements)
        for op in list(self.body.operations)[:-1] if steps is None else steps:
            if op.name == "linalg.index":
                values[op.result] = position[op.attributes["dim"].value]
                continue
            copy = op.clone()
            for number, operand in enumerate(op.operands):
                copy.operands[number] = values.get(operand, operand)
            values.update(zip(op.results, copy.results, strict=True))
        return values

    def drop_unused_ops(self) -> None:
        for view in reversed(list(self.body.operations)):
            if ops.is_pure(view.operation) and not any(map(ops.is_used, view.results)):
                view.erase()

    def add_input(self, operand: Operand) -> ir.Value:
        """Append an input, and return the argument of the body that holds its element."""
        # The bindings can only append arguments, so those of the inits move to the end.
        body = self.body
        operand.argument = body.add_argument(operand.value.type.element_type, self.op.location)
        for init in self.inits:
            old = init.argument
            init.argument = body.add_argument(old.type, old.location)
            old.replace_all_uses_with(init.argument)
            body.erase_argument(old.arg_number)
        self.inputs.append(operand)
        return operand.argument

    def rebuild(self) -> ir.Operation:
        """Build an op from the parts as they now are. It takes the body away from the old op."""
        inputs, inits = ([(o.value, o.indices) for o in part] for part in (self.inputs, self.inits))
        attributes = {name: self.op.attributes[name] for name in self.op.attributes}
        built = emit.bare_generic(inputs, inits, self.reduces, attributes)
        self.body.append_to(built.regions[0])
        return built

    def set_operand(self, operand: Operand, value: ir.Value, indices: list[ir.AffineExpr]) -> None:
        """Have `operand` be `value` at `indices`, here and in the op."""
        indices = [index.maybe_downcast() for index in indices]
        operand.__dict__ = vars(Operand(value, indices, operand.argument))  # Less what it cached.
        self.op.operands[operand.argument.arg_number] = value
        maps = (ir.AffineMap.get(len(self.loops), 0, each.indices) for each in self.operands)
        self.op.attributes["indexing_maps"] = ir.ArrayAttr.get([*map(ir.AffineMapAttr.get, maps)])

    def load_in_body(self, operand: Operand) -> None:
        """Have the body fetch the element of an input itself. The op then only takes its shape."""
        if not operand.is_read or not isinstance(operand.value.type, ir.ShapedType):
            return
        with ir.InsertionPoint.at_block_begin(self.body), self.op.location:
            loops = [emit.loop_index(loop) for loop in self.loops]
            position = [emit.affine(index, loops) for index in operand.indices]
            operand.argument.replace_all_uses_with(emit.element(operand.value, position))
        # What gives no loop its size can be any index that is in bounds.
        zero = ir.AffineConstantExpr.get(0)
        kept = [zero if loop is None else ir.AffineDimExpr.get(loop) for loop in operand.dim_loops]
        self.set_operand(operand, operand.value, kept)


def is_pinned(op: ops.Op) -> bool:
    """Whether the op has to keep its loops and operands as they are."""
    return any(map(op.attributes.__contains__, _PINNING_ATTRIBUTES))


def generics(function: ir.Operation) -> list[Generic]:
    """The generics in `function` that may be changed."""
    return [g for op in ops.find(function, ["linalg.generic"]) if (g := Generic.editable(op))]


def fill_value(tensor: ir.Value) -> ir.Value | None:
    """The scalar in every element of `tensor`, if it is the result of a fill."""
    if splat := ops.producer(tensor, "tensor.splat"):
        return splat.operands[0]
    op = ops.producer(tensor, "linalg.generic")
    if op is None or len(op.operands) != 1:
        return None
    body = op.regions[0].blocks[0]
    first = body.operations[0].operation
    if first.name != "linalg.yield" or first.operands[0] == body.arguments[0]:
        return None
    return first.operands[0] if op.attributes["indexing_maps"][0].value.is_permutation else None
