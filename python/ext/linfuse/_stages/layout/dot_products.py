"""Has a contraction of narrow numbers take several steps of K with one instruction.

Each multiplicand is decoded once, into words whose fields the instruction takes. An integer that
does not fit a field is split into one that does and an offset that K leaves alone. That serves zero
points, and an instruction for other signs. Modulo 2^32, and so exactly:

    Σ (a + p) (b + q) = Σ a b + p Σ b + q Σ a + K p q
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic
from linfuse._ir.ranges import Ranges
from linfuse._stages.constants.analysis import Constants
from linfuse._stages.layout.words import Expression, Words, extent, renumbered, to_i32
from linfuse._target.dots import DOT_PRODUCTS, DotProduct, Field
from linfuse._target.target import Target

_Terms = tuple[tuple[int, Expression], ...]  # Each with its sign.


@dataclass(frozen=True)
class _Side:
    """A multiplicand: a field of `words`, plus their bias, plus `terms`."""

    words: Words
    terms: _Terms
    is_constant: bool

    @property
    def has_offset(self) -> bool:
        return bool(self.words.bias or self.terms)

    @property
    def pays(self) -> bool:
        """Whether the words are used often enough, or else cost neither time nor memory."""
        generic = self.words.expression.generic
        reuse = generic.points(set(generic.loops) - self.words.expression.loops)
        return reuse >= tuning.LEAST_DOT_REUSE or (self.is_constant and self.words.is_narrow)


def use_dot_products(module: ir.Module) -> None:
    target = Target.of(module)
    dots = [dot for dot in DOT_PRODUCTS.values() if dot.intrinsic(target)]
    totals = {"f32" if dot.is_float else "i32" for dot in dots}
    for function in ops.functions(module) if dots else []:
        found = [
            (generic, multiplied)
            for op in ops.find(function, ["linalg.generic"])
            if len(op.results) == 1
            and str(op.result.type.element_type) in totals
            and (generic := Generic.editable(op))
            and (multiplied := factors_of(generic))
        ]
        if not found:
            continue
        constants, ranges = Constants(function), Ranges()
        chosen = [_choose(*each, dots, constants, ranges) for each in found]
        rewritten = [(choice[1][0].words.expression.generic, choice) for choice in chosen if choice]
        results = []
        for generic, choice in rewritten:
            with ir.InsertionPoint(generic.op), generic.op.location:
                results.append(_rewrite(generic, *choice))
        for (generic, _), result in zip(rewritten, results, strict=True):
            ops.replace(generic.op, result)


def factors_of(generic: Generic) -> list[ir.Value] | None:
    """The `x` and `y` of a body that is `total + x * y`, and has no effect."""
    (init,), kind = generic.inits, "f" if str(generic.inits[0].argument.type) == "f32" else "i"
    if not generic.reductions or not init.is_projection or len(list(init.argument.uses)) != 1:
        return None
    addition = ops.producer(generic.terminator.operands[0], f"arith.add{kind}")
    if addition is None or init.argument not in list(addition.operands):
        return None
    term = next(value for value in addition.operands if value != init.argument)
    # Integers may be multiplied in a type that just holds their product.
    wider = ops.producer(term, "arith.extsi")
    multiplication = ops.producer(wider.operands[0] if wider else term, f"arith.mul{kind}")
    if wider and multiplication and Ranges().may_wrap(multiplication.result):
        return None
    is_pure = all(ops.is_pure(op.operation) for op in list(generic.body.operations)[:-1])
    if generic.points(generic.reductions) < tuning.LEAST_DOT_K:
        return None
    is_plain = init.loops == set(generic.loops) - set(generic.reductions)
    return list(multiplication.operands) if multiplication and is_pure and is_plain else None


def _choose(
    generic: Generic,
    multiplied: list[ir.Value],
    dots: list[DotProduct],
    constants: Constants,
    ranges: Ranges,
) -> tuple[DotProduct, list[_Side]] | None:
    """The best instruction that pays, and its operands in its order."""
    splits = [list(_splits(Expression(generic, value), ranges)) for value in multiplied]

    def side(number: int, field: Field, steps: int, loop: int) -> _Side | None:
        for core, terms in splits[number]:
            if (bias := _bias(core.value, field, ranges)) is not None:
                is_constant = all(constants.has(operand.value) for operand in core.operands)
                found = _Side(Words(core, field, steps, bias, loop), terms, is_constant)
                if found.words.is_possible and found.pays:
                    return found
        return None

    options = []
    loops = [loop for loop in generic.reductions if generic.points([loop]) > 1]
    for dot, order, loop in product(dots, ((0, 1), (1, 0)), loops):
        first, second = (
            side(*each, dot.steps, loop) for each in zip(order, dot.fields, strict=True)
        )
        # A window does not give its loops their sizes.
        if first and second and {*first.words.dims, *second.words.dims} >= {*generic.reductions}:
            options.append((dot, [first, second]))
    return min(options, key=lambda option: _rank(option[1]), default=None)


def _rank(sides: list[_Side]) -> tuple[float, ...]:
    """Fewest instructions first, then the narrowest weights, then the fewest sums in each call."""
    first, second = (side.words for side in sides)
    generic = first.expression.generic
    length = generic.points([first.loop])
    # All rows of a register block share the widening of a vector, but not that of a broadcast.
    fills_lanes = not second.expression.loops.isdisjoint(generic.inits[0].dim_loops[-1:])
    widening = 0 if first.field.bits == second.field.bits else -1 if fills_lanes else 1
    summed = [one for one, other in (sides, sides[::-1]) if other.has_offset]
    late = sum(not side.is_constant for side in summed)
    return -(-length // first.steps) / length, widening, late, len(summed), -length


def _splits(whole: Expression, ranges: Ranges) -> Iterator[tuple[Expression, _Terms]]:
    """Ways to write a multiplicand as a part of its decode, plus terms that K leaves alone."""
    generic, terms = whole.generic, _Terms()
    core = whole
    while True:
        yield core, terms
        op = ops.producer(core.value, "arith.extsi", "arith.extf", "arith.addi", "arith.subi")
        if op is None or op.block != generic.body:
            return
        parts = [Expression(generic, value) for value in op.operands]
        if len(parts) == 2:
            if op.name == "arith.addi" and parts[0].loops.isdisjoint(generic.reductions):
                parts.reverse()
            is_exact = core.value.type.width >= 32 or not ranges.may_wrap(core.value)
            if not (is_exact and parts[1].loops.isdisjoint(generic.reductions)):
                return
            terms += ((1 if op.name == "arith.addi" else -1, parts[1]),)
        core = parts[0]


def _bias(value: ir.Value, field: Field, ranges: Ranges) -> int | None:
    """What to take from `value` so that it fits `field`, if anything does."""
    if field.least is None or isinstance(value.type, ir.FloatType):
        return 0 if value.type == field.type else None
    low, high = ranges.of(value)
    if field.least <= low and high < field.least + 2**field.bits:
        return 0
    return low - field.least if high - low < 2**field.bits and abs(low) < 2**30 else None


def _rewrite(generic: Generic, dot: DotProduct, sides: list[_Side]) -> ir.Value:
    def body(first: ir.Value, second: ir.Value, total: ir.Value) -> ir.Value:
        if dot.accumulates:
            return dot.spell(total, first, second)
        return arith.addi(total, dot.spell(first, second))

    inputs, (init,) = [side.words.build() for side in sides], generic.inits
    made = [emit.generic(inputs, (init.value, init.indices), generic.reduces, body)]
    if any(side.has_offset for side in sides):
        made.append(_with_offsets(generic, made[0], sides, inputs))
    for side, (words, _) in zip(sides, inputs, strict=True):
        if any(marks.shares_group(generic.op, o.value) for o in side.words.expression.operands):
            made.insert(0, words)
    for result in made if marks.GROUP in generic.op.attributes else []:
        result.owner.attributes[marks.GROUP] = generic.op.attributes[marks.GROUP]
    return made[-1]


def _with_offsets(
    generic: Generic, products: ir.Value, sides: list[_Side], words: list[emit.Indexed]
) -> ir.Value:
    """Add what the offsets contribute to the sums of `products`."""
    i32, kept = emit.integer_type(32), generic.inits[0].dim_loops
    loops, rank = renumbered(generic, kept), len(kept)
    place = ir.AffineMap.get(rank, 0, loops)
    shifted = [n for n, side in enumerate(sides) if side.has_offset]
    inputs: list[emit.Indexed] = [(products, range(rank))]
    for n in shifted:
        sums, along = _sum_of_fields(generic, sides[1 - n].words, words[1 - n])
        inputs.append((sums, [kept.index(loop) for loop in along]))
        read = (operand for _, term in sides[n].terms for operand in term.operands)
        inputs += [(o.value, [index.compose(place) for index in o.indices]) for o in read]
    k = [emit.index(extent(generic, loop)) for loop in generic.reductions]
    steps = arith.index_cast(i32, reduce(arith.muli, k)) if len(shifted) == 2 else None

    def body(total: ir.Value, *rest: ir.Value) -> ir.Value:
        elements, offsets = iter(rest), []
        asks_position = any(term.indexed_loops for side in sides for _, term in side.terms)
        at = [*map(emit.loop_index, range(rank))] if asks_position else []
        for n in shifted:
            other_sum, offset = next(elements), emit.constant(i32, sides[n].words.bias)
            for sign, term in sides[n].terms:
                value = term.build([next(elements) for _ in term.operands], loops, at)
                offset = (arith.addi if sign > 0 else arith.subi)(offset, to_i32(value))
            total = arith.addi(total, arith.muli(offset, other_sum))
            offsets.append(offset)
        return arith.addi(total, reduce(arith.muli, offsets, steps)) if steps else total

    blank = emit.blank(products, [extent(generic, loop or 0) for loop in kept], i32)
    return emit.generic(inputs, (blank, range(rank)), [False] * rank, body)


def _sum_of_fields(
    generic: Generic, side: Words, words: emit.Indexed
) -> tuple[ir.Value, list[int]]:
    """The sums over K, and the loops that their dimensions are."""
    i32, (tensor, indices) = emit.integer_type(32), words
    along = [n for n in generic.inits[0].dim_loops if n in side.expression.loops]
    kept = [*along, *generic.reductions]
    loops = renumbered(generic, kept)
    place = ir.AffineMap.get(len(kept), 0, loops)
    inputs = [(tensor, [loops[i] if isinstance(i, int) else i.compose(place) for i in indices])]
    if unsized := [n for n in generic.reductions if n not in side.dims]:
        window = emit.blank(tensor, [extent(generic, loop) for loop in unsized], i32)
        inputs.append((window, [loops[n] for n in unsized]))

    def body(word: ir.Value, *rest: ir.Value) -> ir.Value:
        fields = (side.field.of(word, n) for n in range(side.steps))
        return arith.addi(rest[-1], reduce(arith.addi, fields))

    blank = emit.blank(tensor, [extent(generic, loop) for loop in along], i32)
    init = emit.fill(blank, emit.constant(i32, 0)), range(len(along))
    return emit.generic(inputs, init, [generic.reduces[n] for n in kept], body), along
