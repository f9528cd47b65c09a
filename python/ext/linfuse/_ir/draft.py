"""A `linalg.generic` taken apart, to be changed and put together again."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import reducing_loops
from linfuse._ir.shapes.polynomial import Size
from linfuse._ir.shapes.sizes import Sizes

# These refer to an op's loops or operands by position, so an op that has one is left as it is.
_PINNING_ATTRIBUTES = ("library_call", marks.TILE_SIZES)


@dataclass
class Operand:
    value: ir.Value
    indices: list[ir.AffineExpr]  # The results of its indexing map.

    @property
    def loops(self) -> list[int | None]:
        """For each dimension, the loop that is its index, if the index is just a loop."""
        return [e.position if isinstance(e, ir.AffineDimExpr) else None for e in self.indices]


@dataclass
class Draft:
    op: ir.Operation
    inputs: list[Operand]
    inits: list[Operand]
    reduces: list[bool]

    @staticmethod
    def of(op: ir.Operation) -> Draft | None:
        """`op` in parts, if it is a generic on tensors that may be changed."""
        attributes, count = op.attributes, len(op.results)
        if op.name != "linalg.generic" or not count:
            return None
        if any(name in attributes for name in _PINNING_ATTRIBUTES):
            return None
        values = list(op.operands)
        if any(isinstance(v.type, ir.ShapedType) and not ops.is_plain_tensor(v) for v in values):
            return None
        maps = attributes["indexing_maps"]
        operands = [Operand(v, list(m.value.results)) for v, m in zip(values, maps, strict=True)]
        return Draft(op, operands[:-count], operands[-count:], reducing_loops(op))

    @property
    def operands(self) -> list[Operand]:
        return self.inputs + self.inits

    @property
    def body(self) -> ir.Block:
        return self.op.regions[0].blocks[0]

    @property
    def terminator(self) -> ir.Operation:
        return self.body.operations[-1].operation

    @property
    def runs_anywhere(self) -> bool:
        """Whether the body may run on any part: it asks for no index, and owes no assert."""
        inner = [view.operation for view in self.body.operations][:-1]
        return all(ops.is_pure(op) and op.name != "linalg.index" for op in inner)

    def init_argument(self, position: int) -> ir.BlockArgument:
        return self.body.arguments[len(self.inputs) + position]

    def loop_sizes(self, sizes: Sizes) -> list[Size]:
        """The size of each loop: a static one if any operand has it, else an init's."""
        found: dict[int, Size] = {}
        for operand in self.inits + self.inputs:
            shape = sizes.shape(operand.value) if operand.indices else ()
            for loop, size in zip(operand.loops, shape, strict=True):
                if loop is not None and (loop not in found or isinstance(size, int)):
                    found[loop] = size
        return [found[loop] for loop in range(len(self.reduces))]

    def add_input(self, operand: Operand) -> ir.Value:
        """Append an input, and return the argument of the body that holds its element."""
        # The bindings can only append arguments, so those of the inits move to the end.
        body, count = self.body, len(self.inputs)
        added = body.add_argument(operand.value.type.element_type, self.op.location)
        for _ in self.inits:
            old = body.arguments[count]
            old.replace_all_uses_with(body.add_argument(old.type, old.location))
            body.erase_argument(count)
        self.inputs.append(operand)
        return added

    def rebuild(self) -> ir.Operation:
        """Build an op from the parts as they now are. It takes the body away from the old op."""
        inputs, inits = ([(o.value, o.indices) for o in part] for part in (self.inputs, self.inits))
        attributes = {name: self.op.attributes[name] for name in self.op.attributes}
        built = emit.bare_generic(inputs, inits, self.reduces, attributes)
        self.body.append_to(built.regions[0])
        return built


def generics(function: ir.Operation) -> list[Draft]:
    return [g for op in ops.find(function, ["linalg.generic"]) if (g := Draft.of(op))]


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
