"""What the schedule takes dynamic sizes for. Equal sizes get equal guesses, so prices compare.

A size is what the caller's example makes it, as far as the conditions of the branches around the
op allow. Without an example, a size that only repeats the work, as a batch's does, is taken for 1.
Tile sizes are priced at larger sizes too.
"""

from functools import cache
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import marks, ops
from linfuse._ir.contraction import Contraction, reused_inputs
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.shapes import polynomial
from linfuse._ir.shapes.polynomial import Size
from linfuse._ir.shapes.sizes import Sizes
from linfuse._ir.types import shape_of
from linfuse._lazy import cached_property


class Guess(NamedTuple):
    typical: int
    most: int | None = None  # A bound that is certain.
    is_given: bool = False  # Whether it follows from an example.


class Guesses:
    def __init__(self, function: ir.Operation) -> None:
        self._function = function
        self.of = cache(self._guess)
        self._ranges: dict[ir.Block, dict[Size, tuple[int, int | None]]] = {}

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(self._function)

    def shape(self, array: ir.Value, block: ir.Block) -> list[Guess]:
        """That of an operand of an op in `block`."""
        known = shape_of(array.type)
        if None not in known:
            return [Guess(size or 0, size) for size in known]
        if isinstance(array.type, ir.RankedTensorType):
            return [self.of(size, block) for size in self.sizes.shape(array)]
        example = self._examples.get(array) or [tuning.TYPICAL_SIZE] * len(known)
        return [Guess(max(1, n or guess), n) for n, guess in zip(known, example, strict=True)]

    def loops(self, generic: Generic) -> list[Guess]:
        found = [Guess(size or 0, size) for size in generic.extents]
        for operand in generic.operands if None in generic.extents else []:
            shape = self.shape(operand.value, generic.op.operation.block)
            for loop, guess in zip(operand.dim_loops, shape, strict=True):
                if loop is not None and found[loop].most is None:
                    found[loop] = guess
        return found

    def _guess(self, size: Size, block: ir.Block) -> Guess:
        if isinstance(size, int):
            return Guess(size, size)
        ranges = self._ranges_in(block)
        least, most = ranges.get(size, (1, None))
        # Where some sizes are short, it takes a long one to make the work worth any care.
        is_long = most is None and any(bound for _, bound in ranges.values())
        default = tuning.LONG_SIZE if is_long else tuning.TYPICAL_SIZE
        smallest, typical = self._evaluate(size, 1), self._evaluate(size, default)
        is_given = bool(self._examples) and smallest == typical
        if is_given and least <= typical <= (most or typical):
            return Guess(typical, most, is_given=True)
        if most is not None:
            return Guess(min(most, tuning.TYPICAL_SHORT_SIZE), most)
        # A product of unknown sizes is no larger, as a rule, than one of them.
        typical = min(typical, default * smallest)
        return Guess(typical if typical >= least else max(least, default))

    def _evaluate(self, size: Size, default: int) -> int:
        def guess(variable: Size, value: ir.Value, dim: int | None) -> int:
            while cast := ops.producer(value, "arith.index_cast", "arith.extsi", "arith.extui"):
                value = cast.operands[0]
            if (example := self._examples.get(value)) is not None:
                return int(example[dim or 0])
            return 1 if variable in self._batches else default

        return max(1, min(self.sizes.symbols.evaluate(size, guess), tuning.LARGEST_GUESS))

    @cached_property
    def _examples(self) -> dict[ir.Value, list[int]]:
        arguments = ops.body_of(self._function).arguments
        given = zip(arguments, marks.of_arguments(self._function), strict=True)
        found = {argument: own[marks.EXAMPLE] for argument, own in given if marks.EXAMPLE in own}
        return {
            v: [e.value] if isinstance(e, ir.IntegerAttr) else list(e) for v, e in found.items()
        }

    @cached_property
    def _batches(self) -> set[Size]:
        """The sizes that no op reduces over or has last, and that some op can do without."""
        needed: set[int] = set()
        spare: set[int] = set()
        for op in ops.find(self._function, ["linalg.generic"]):
            if (generic := Generic.editable(op)) and None in generic.extents:
                variables = list(map(polynomial.variables, generic.loop_sizes(self.sizes)))
                inner = {*generic.reductions, *columns_of(generic)}
                outer = [n for n in generic.loops if variables[n] and n not in inner]
                # A contraction has work enough without them. Any other op needs the last.
                kept = rows_of(generic) if _matrices(generic) else outer[-1:]
                needed.update(*(variables[loop] for loop in inner))
                spare.update(*(variables[loop] for loop in outer if loop not in kept))
        return {polynomial.variable(number) for number in spare - needed}

    def _ranges_in(self, block: ir.Block) -> dict[Size, tuple[int, int | None]]:
        """The least and the most of each size that a condition around `block` compares."""
        if block not in self._ranges:
            owner = block.owner.operation
            ranges = {} if owner == self._function else dict(self._ranges_in(owner.block))
            if owner.name == "scf.if":
                limits = self._limits(owner.operands[0])
                if block == ops.body_of(owner):
                    ranges |= {size: (1, most) for size, most in limits if size is not None}
                elif len(limits) == 1 and (size := limits[0][0]) is not None:
                    ranges[size] = limits[0][1] + 1, ranges.get(size, (1, None))[1]
            self._ranges[block] = ranges
        return self._ranges[block]

    def _limits(self, condition: ir.Value) -> list[tuple[Size | None, int]]:
        """The parts of a conjunction: `size <= limit`, or None for any other."""
        if both := ops.producer(condition, "arith.andi"):
            return [limit for part in both.operands for limit in self._limits(part)]
        test = ops.producer(condition, "arith.cmpi")
        if test and test.attributes["predicate"].value == arith.CmpIPredicate.ule:
            size, limit = test.operands
            if isinstance(size.type, ir.IndexType) and (most := ops.integer(limit) or 0) > 0:
                return [(self.sizes.value(size), most)]
        return [(None, 0)]


def columns_of(generic: Generic) -> set[int]:
    """The loops along the last dimension of the larger operands: where vectors would go."""
    rank = 2 if _matrices(generic) else max(2, *(len(o.shape) for o in generic.operands))
    lasts = (operand.subscripts[-1] for operand in generic.operands if len(operand.shape) >= rank)
    return {loop for last in lasts for loop in last.coefficients}


def rows_of(generic: Generic) -> set[int]:
    """The dynamic loops that decide whether an input of a contraction is used often."""
    rows = set()
    for operand in _matrices(generic):
        again = [n for n in generic.loops if n not in operand.loops and not generic.reduces[n]]
        dynamic = [loop for loop in again if generic.extents[loop] is None]
        if generic.points([loop for loop in again if loop not in dynamic]) < tuning.PACKING_REUSE:
            rows.update(dynamic[-1:])
    return rows


def _matrices(generic: Generic) -> list[Operand]:
    """The inputs that a microkernel may pack for reuse: those of a contraction, but for vectors."""
    found = [operand for operand in reused_inputs(generic) if len(operand.loops) > 1]
    return found if found and Contraction.of(generic) else []
