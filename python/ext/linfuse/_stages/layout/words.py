"""An operand of a contraction as words, each of which holds a few steps of K."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit
from linfuse._ir.generic import Generic, Operand
from linfuse._lazy import cached_property
from linfuse._target.dots import Field


@dataclass(frozen=True)
class Expression:
    """A value in the body of a generic, which another generic can compute too."""

    generic: Generic
    value: ir.Value

    @cached_property
    def _steps(self) -> list[ir.OpView]:
        needed, steps = {self.value}, []
        for op in reversed(list(self.generic.body.operations)):
            if not needed.isdisjoint(op.results):
                needed.update(op.operands)
                steps.append(op)
        return steps[::-1]

    @cached_property
    def operands(self) -> list[Operand]:
        """The arrays that it reads."""
        used = {self.value, *(value for op in self._steps for value in op.operands)}
        return [o for o in self.generic.operands if o.argument in used and _is_array(o)]

    @cached_property
    def indexed_loops(self) -> set[int]:
        return {op.attributes["dim"].value for op in self._steps if op.name == "linalg.index"}

    @cached_property
    def loops(self) -> set[int]:
        return self.indexed_loops.union(*(operand.loops for operand in self.operands))

    def build(self, elements: emit.Values, loops: list[ir.AffineExpr], at: emit.Values) -> ir.Value:
        """From `elements` of its operands, in a body that stands `at` indices that give `loops`."""
        values = {o.argument: o.value for o in self.generic.inputs if not _is_array(o)}
        values |= zip((o.argument for o in self.operands), elements, strict=True)
        for op in self._steps:
            if op.name == "linalg.index":
                values[op.result] = emit.affine(loops[op.attributes["dim"].value], at)
                continue
            copy = op.operation.clone()
            for number, operand in enumerate(op.operands):
                copy.operands[number] = values.get(operand, operand)
            values |= zip(op.results, copy.results, strict=True)
        return values.get(self.value, self.value)


@dataclass(frozen=True)
class Words:
    """Each field is `expression - bias`. Those past the end of K are zero."""

    expression: Expression
    field: Field
    steps: int  # The fields of a word.
    bias: int
    loop: int  # The loop of K whose steps share a word.

    @cached_property
    def windows(self) -> list[tuple[Operand, int]]:
        """The dimensions that several loops move through, as those of a convolution's image."""
        return [
            (operand, dim)
            for operand in self.expression.operands
            for dim, subscript in enumerate(operand.subscripts)
            if subscript.is_linear and len(subscript.coefficients) > 1
        ]

    @cached_property
    def dims(self) -> list[int | tuple[Operand, int]]:
        """For each dimension, its loop or its window, in the order of the largest operand's."""
        generic, dims = self.expression.generic, list[int | tuple[Operand, int]]()
        for operand in sorted(self.expression.operands, key=lambda o: -generic.points(o.loops)):
            for dim, subscript in enumerate(operand.subscripts):
                is_window = (operand, dim) in self.windows
                dims += [(operand, dim)] if is_window else subscript.coefficients
        return list(dict.fromkeys([*dims, *sorted(self.expression.indexed_loops)]))

    @property
    def is_possible(self) -> bool:
        sliding = {n for o, dim in self.windows for n in o.subscripts[dim].coefficients}
        return self.loop in {*self.dims} - sliding and len({o for o, _ in self.windows}) <= 1

    @property
    def is_narrow(self) -> bool:
        """Whether the words take no more memory than the operands."""
        generic, operands = self.expression.generic, self.expression.operands
        stored = sum(generic.points(o.loops) * o.element_bytes for o in operands)
        return generic.points(self.expression.loops) * self.field.bits <= 8 * stored

    def build(self) -> emit.Indexed:
        """The tensor, and its subscripts in a generic in which `loop` counts words."""
        generic, steps, rank = self.expression.generic, self.steps, len(self.dims)
        sizes = [
            extent(generic, d) if isinstance(d, int) else emit.sizes_of(d[0].value)[d[1]]
            for d in self.dims
        ]
        dim = self.dims.index(self.loop)
        length, sizes[dim] = sizes[dim], _ceil_divided(sizes[dim], steps)
        is_ragged = not isinstance(length, int) or length % steps != 0
        of = emit.integer_type(steps * self.field.bits)
        asks_position = is_ragged or self.expression.indexed_loops
        places = [self._loops(step) for step in range(steps)]
        reads = [[self._read(o, loops) for o in self.expression.operands] for loops in places]

        def field(step: int, at: emit.Values, elements: emit.Values) -> ir.Value:
            return self._field(self.expression.build(elements, places[step], at), step)

        def field_or_zero(step: int, at: emit.Values) -> ir.Value:
            def read() -> ir.Value:
                wanted = ((array, [emit.affine(i, at) for i in own]) for array, own in reads[step])
                return field(step, at, [emit.element(*each) for each in wanted])

            k = emit.affine(places[step][self.loop], at)
            exists = arith.cmpi(arith.CmpIPredicate.ult, k, emit.index(length))
            return emit.choose(exists, read, emit.constant(emit.integer_type(32), 0))

        def word(*elements: ir.Value) -> ir.Value:
            at = [*map(emit.loop_index, range(rank))] if asks_position else []
            given = iter(elements)
            fields = (
                field_or_zero(n, at) if is_ragged else field(n, at, [next(given) for _ in reads[n]])
                for n in range(steps)
            )
            whole = reduce(arith.ori, fields)
            return whole if whole.type == of else arith.trunci(of, whole)

        blank = emit.blank(generic.inits[0].value, sizes, of)
        inputs = [] if is_ragged else [read for each in reads for read in each]
        words = emit.generic(inputs, (blank, range(rank)), [False] * rank, word)
        return words, [d if isinstance(d, int) else d[0].indices[d[1]] for d in self.dims]

    def _loops(self, step: int) -> list[ir.AffineExpr]:
        """Where each loop of the contraction stands, for one field of a word."""
        loops = renumbered(self.expression.generic, self.dims)
        loops[self.loop] = loops[self.loop] * self.steps + step
        return loops

    def _read(self, operand: Operand, loops: list[ir.AffineExpr]) -> emit.Indexed:
        place = ir.AffineMap.get(len(self.dims), 0, loops)
        return operand.value, [
            ir.AffineDimExpr.get(self.dims.index((operand, dim)))
            if (operand, dim) in self.windows
            else index.compose(place)
            for dim, index in enumerate(operand.indices)
        ]

    def _field(self, value: ir.Value, step: int) -> ir.Value:
        i32, bits = emit.integer_type(32), self.field.bits
        if self.field.least is None:
            value = arith.extui(i32, arith.bitcast(emit.integer_type(bits), value))
        else:
            value = to_i32(value)
            value = arith.subi(value, emit.constant(i32, self.bias)) if self.bias else value
            value = arith.andi(value, emit.constant(i32, 2**bits - 1))
        return arith.shli(value, emit.constant(i32, step * bits))


def extent(generic: Generic, loop: int) -> int | ir.Value:
    if (known := generic.extents[loop]) is not None:
        return known
    sized = next(operand for operand in generic.operands if loop in operand.dim_loops)
    return emit.size(sized.value, sized.dim_loops.index(loop))


def renumbered(generic: Generic, kept: Sequence[object]) -> list[ir.AffineExpr]:
    """Each loop of `generic` in an op whose loops are `kept`. The others stand at zero."""
    return [
        ir.AffineDimExpr.get(kept.index(n)) if n in kept else ir.AffineConstantExpr.get(0)
        for n in generic.loops
    ]


def to_i32(value: ir.Value) -> ir.Value:
    i32 = emit.integer_type(32)
    if value.type == i32:
        return value
    return (arith.extsi if value.type.width < 32 else arith.trunci)(i32, value)


def _is_array(operand: Operand) -> bool:
    return isinstance(operand.value.type, ir.ShapedType)


def _ceil_divided(size: int | ir.Value, by: int) -> int | ir.Value:
    if isinstance(size, int):
        return -(-size // by)
    return emit.affine(ir.AffineExpr.get_ceil_div(ir.AffineDimExpr.get(0), by), [size])
