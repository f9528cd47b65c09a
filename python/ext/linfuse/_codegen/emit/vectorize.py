"""Evaluates a body for one vector of iterations.

A value with a known step from lane to lane stays a scalar, that of the first lane. So what is the
same in all lanes is computed once, and a load at a linear position is not a gather.
"""

from collections.abc import Sequence
from functools import partial, reduce

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen import memory
from linfuse._codegen.borders import borders_of, is_clear, is_crossed
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.emit.lookup import look_nearby, look_up
from linfuse._codegen.memory import Lanes
from linfuse._ir import emit, marks
from linfuse._ir.body import Body, Instruction, Region, Steps
from linfuse._ir.emit import Values
from linfuse._ir.types import element_bytes
from linfuse._target import cost
from linfuse._target.dots import dot_product_of

_DIVISIONS = {
    *("arith.divsi", "arith.divui", "arith.remsi", "arith.remui"),
    *("arith.ceildivsi", "arith.ceildivui", "arith.floordivsi"),
}
_INDEX_CASTS = {"arith.index_cast": "arith.extsi", "arith.index_castui": "arith.extui"}


def evaluate(
    b: Builder,
    body: Body,
    steps: Steps,
    lanes: Lanes,
    positions: Sequence[Index],
    arguments: Sequence[ir.Value | None],
) -> Values:
    """The vectors that `body` yields, if its first lane is at `positions` in the loops."""
    evaluation = _Evaluation(b, body, steps, positions, lanes.count)
    return evaluation.region(body.region, arguments, lanes)


class _Evaluation:
    def __init__(
        self, b: Builder, body: Body, steps: Steps, positions: Sequence[Index], width: int
    ) -> None:
        self.b, self.body, self.steps, self.positions, self.width = b, body, steps, positions, width
        self.values: dict[ir.Value, ir.Value | None] = {}

    def region(self, region: Region, arguments: Sequence[ir.Value | None], lanes: Lanes) -> Values:
        self.values.update(zip(region.arguments, arguments, strict=True))
        for instruction in region.instructions:
            self.values.update(zip(instruction.results, self.run(instruction, lanes), strict=True))
        return [self.vector(value) for value in region.yielded]

    def scalar(self, value: ir.Value) -> ir.Value:
        return self.values.get(value) or self.b.from_index_type(value)

    def vector(self, value: ir.Value) -> ir.Value:
        b, step = self.b, self.steps.get(value, 0)
        if step is None:
            return self.scalar(value)
        first = b.broadcast(self.scalar(value), self.width)
        if not step:
            return first
        return b.apply(
            "arith.addi", first, b.integers(b.i64, [n * step for n in range(self.width)])
        )

    def is_uniform(self, value: ir.Value) -> bool:
        return self.steps.get(value, 0) == 0

    def type_of(self, value: ir.Value) -> ir.Type:
        of = self.b.lane_type(value.type)
        return ir.VectorType.get([self.width], of) if self.steps[value] is None else of

    def run(self, instruction: Instruction, lanes: Lanes) -> Values:
        b = self.b
        match instruction.name:
            case marks.DOT_PRODUCT:
                return [self.dot_product(instruction)]
            case "linalg.index":
                return [b.value(self.positions[instruction.attributes["dim"].value])]
            case "arith.constant" | "complex.constant" | "memref.dim":
                return [b.from_index_type(b.once(instruction, lambda: self.clone(instruction)))]
            case "cf.assert":
                self.check(instruction, lanes)
                return []
            case "memref.load":
                return [self.load(instruction, lanes)]
            case "scf.if":
                return self.choose(instruction, lanes)
            case "scf.for":
                return self.repeat(instruction, lanes)
        return self.compute(instruction, lanes)

    def clone(self, instruction: Instruction) -> ir.Value:
        """An op whose operands come from outside the body, or are constants."""
        operands = [
            self.clone(self.body.definitions[v]) if v in self.body.definitions else v
            for v in instruction.operands
        ]
        of = instruction.results[0].type
        return emit.op(instruction.name, of, *operands, **instruction.attributes)

    def compute(self, instruction: Instruction, lanes: Lanes) -> Values:
        b, name = self.b, instruction.name
        is_vector = self.steps[instruction.results[0]] is None
        operands = [(self.vector if is_vector else self.scalar)(v) for v in instruction.operands]
        types = [self.type_of(result) for result in instruction.results]
        if name == "affine.apply":
            of = instruction.attributes["map"].value
            return [_affine(b, of.results[0], operands, of.n_dims, types[0])]
        if name == "complex.create":
            return [b.pair(*operands)]
        if name in ("complex.re", "complex.im"):
            return [b.half(operands[0], int(name == "complex.im"), types[0])]
        if name in _INDEX_CASTS:
            source, target = (emit.element_type(t).width for t in (operands[0].type, types[0]))
            if source == target:
                return operands
            name = _INDEX_CASTS[name] if source < target else "arith.trunci"
        if name in _DIVISIONS and is_vector and lanes.mask is not None:
            operands[1] = b.apply("arith.select", lanes.mask, operands[1], b.constant(types[0], 1))
        if len(types) > 1:
            return b.create_many(name, types, *operands, **instruction.attributes)
        return [b.op(name, types[0], *operands, **instruction.attributes)]

    def dot_product(self, instruction: Instruction) -> ir.Value:
        b, dot = self.b, dot_product_of(instruction.op)
        *total, first, second = map(self.vector, instruction.operands)
        if dot.fields[0] == dot.fields[1] and self.is_uniform(instruction.operands[-2]):
            first, second = second, first  # LLVM takes only the last operand by lane.
        if name := dot.intrinsic(b.target):
            types = [ir.VectorType.get([dot.steps * self.width], f.type) for f in dot.fields]
            fields = [
                b.op("vector.bitcast", types[0], first),
                b.op("vector.bitcast", types[1], second),
            ]
            if types[0] != types[1]:
                extension = "arith.extsi" if dot.fields[1].least else "arith.extui"
                fields[1] = b.op(extension, types[0], fields[1])
            result = b.intrinsic(name, (total or [first])[0].type, *total, *fields)
        else:  # The IR was laid out for another target.
            result = dot.spell(*total, first, second)
        return b.lane(result, 0) if self.is_uniform(instruction.results[0]) else result

    def check(self, assertion: Instruction, lanes: Lanes) -> None:
        holds = self.in_every_lane(assertion.operands[0], lanes)
        with assertion.op.location:
            self.b.once(
                (assertion, holds), lambda: emit.effect("cf.assert", holds, **assertion.attributes)
            )

    def in_every_lane(self, condition: ir.Value, lanes: Lanes) -> ir.Value:
        """What a conjunction has of scalars stays scalar, and other asserts may share the rest."""
        b, made = self.b, self.body.definitions.get(condition)
        if self.is_uniform(condition):
            return self.scalar(condition)
        if made and made.name == "arith.andi" and any(map(self.is_uniform, made.operands)):
            return b.apply("arith.andi", *(self.in_every_lane(v, lanes) for v in made.operands))
        failing = lanes.where(b, b.negate(self.vector(condition)))
        return b.negate(b.any_lane(failing.full_mask(b)))

    def load(self, load: Instruction, lanes: Lanes) -> ir.Value:
        b, (memref, *indices) = self.b, load.operands
        at, _ = memory.describe(b, memref)
        if self.reads_small_table(load):
            return look_up(b, at, memref.type.shape[0], self.vector(indices[0]))
        stride: Index = 0
        scattered = [dim for dim, index in enumerate(indices) if self.steps.get(index, 0) is None]
        for dim, index in enumerate(indices):
            if (step := self.steps.get(index, 0)) is not None:
                at = at.along(b, dim, self.scalar(index))
                stride = b.add(stride, b.multiply(step, at.strides[dim]))

        def gather() -> ir.Value:
            terms = [(b.integers(b.i64, list(range(self.width))), stride)]
            terms += [(self.vector(indices[dim]), at.strides[dim]) for dim in scattered]
            offsets = (
                b.apply("arith.muli", counts, b.broadcast(b.value(apart), self.width))
                for counts, apart in terms
            )
            return memory.gather(b, at, reduce(partial(b.apply, "arith.addi"), offsets), lanes)

        if scattered:
            if lanes.mask is None and equals(at.strides[-1], 1) and self.resamples_a_row(load):
                return look_nearby(b, at, memref.type.shape[-1], self.vector(indices[-1]), gather)
            return gather()
        if self.is_uniform(load.results[0]):
            return memory.load_scalar(b, at)
        return memory.load(b, at, stride, lanes)

    def reads_small_table(self, load: Instruction) -> bool:
        target, (table, *indices) = self.b.target, load.operands
        return (
            self.can_permute()
            and cost.table_registers(table.type, target.vector_bytes // 4) is not None
            and self.steps.get(indices[0], 0) is None
        )

    def resamples_a_row(self, load: Instruction) -> bool:
        """Whether the lanes of a gather stay within one row, and so may well be neighbours."""
        array, *outer, _ = load.operands
        return (
            self.can_permute()
            and self.width == self.b.target.vector_bytes // 4
            and self.width <= array.type.shape[-1] < 2**31
            and element_bytes(array.type.element_type) <= 4
            and all(map(self.is_uniform, outer))
        )

    def can_permute(self) -> bool:
        target = self.b.target
        return self.body.lane_bytes == 4 and (target.has("ssse3") or target.has("neon"))

    def choose(self, branch: Instruction, lanes: Lanes) -> Values:
        b, (condition,) = self.b, branch.operands
        types = [self.type_of(result) for result in branch.results]

        def side(number: int, active: Lanes) -> Values:
            regions = branch.regions
            return self.region(regions[number], [], active) if number < len(regions) else []

        def one_side() -> Values:
            taken = self.in_first_lane(condition)
            return b.branch(taken, types, lambda: side(0, lanes), lambda: side(1, lanes))

        if self.is_uniform(condition):
            return one_side()

        def masked_side(number: int, taken: ir.Value) -> Values:
            active = lanes.where(b, taken)
            if number < len(branch.regions) and self.is_harmless(branch.regions[number]):
                return side(number, active)
            # What is uniform runs unmasked, which is safe only if some lane takes this side.
            return b.branch(
                b.any_lane(active.full_mask(b)),
                types,
                lambda: side(number, active),
                lambda: [b.constant(of, 0) for of in types],
            )

        def both_sides() -> Values:
            taken = self.vector(condition)
            pairs = zip(masked_side(0, taken), masked_side(1, b.negate(taken)), strict=True)
            return [b.apply("arith.select", taken, *pair) for pair in pairs]

        borders = borders_of(condition, self.body, self.steps) or []
        positions = dict(enumerate(self.positions))
        crossed = [is_crossed(border, self.body, positions, self.width) for border in borders]
        if not borders or any(crossed):
            return both_sides()
        if None not in crossed:
            return one_side()
        size = sum(1 for region in branch.regions for _ in region.walk())
        if lanes.mask is not None or size > tuning.MOST_BORDER_OPS:
            return both_sides()
        tests = (is_clear(b, border, self.scalar, self.width) for border in borders)
        return b.branch(reduce(partial(b.apply, "arith.andi"), tests), types, one_side, both_sides)

    def in_first_lane(self, condition: ir.Value) -> ir.Value:
        """Of a condition in which only borders vary."""
        if self.is_uniform(condition):
            return self.scalar(condition)
        made = self.body.definitions[condition]
        operands = map(
            self.scalar if made.name == "arith.cmpi" else self.in_first_lane, made.operands
        )
        return self.b.op(made.name, self.b.i1, *operands, **made.attributes)

    def is_harmless(self, region: Region) -> bool:
        """Whether `region` is safe with no lane active, and cheaper than asking if there is one."""
        return len(region.instructions) <= 1 and all(
            i.name == "memref.load" and not self.is_uniform(i.results[0])
            for i in region.instructions
        )

    def repeat(self, loop: Instruction, lanes: Lanes) -> Values:
        lower, upper, step = (self.scalar(value) for value in loop.operands[:3])
        return self.b.loop(
            (lower, upper, step),
            [self.vector(value) for value in loop.operands[3:]],
            lambda at, carried: self.region(loop.regions[0], [self.b.value(at), *carried], lanes),
        )


def _affine(
    b: Builder, expression: ir.AffineExpr, operands: Values, dims: int, of: ir.Type
) -> ir.Value:
    if isinstance(expression, ir.AffineDimExpr):
        return operands[expression.position]
    if isinstance(expression, ir.AffineSymbolExpr):
        return operands[dims + expression.position]
    if isinstance(expression, ir.AffineConstantExpr):
        return b.constant(of, expression.value)
    assert isinstance(expression, ir.AffineBinaryExpr)
    left, right = (_affine(b, e, operands, dims, of) for e in (expression.lhs, expression.rhs))
    if isinstance(expression, ir.AffineAddExpr):
        return b.apply("arith.addi", left, right)
    if isinstance(expression, ir.AffineMulExpr):
        return b.apply("arith.muli", left, right)
    if isinstance(expression, ir.AffineCeilDivExpr):
        return b.apply("arith.ceildivsi", left, right)
    quotient = b.apply("arith.floordivsi", left, right)
    if isinstance(expression, ir.AffineFloorDivExpr):
        return quotient
    return b.apply("arith.subi", left, b.apply("arith.muli", quotient, right))
