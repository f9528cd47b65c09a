"""How many times a loop runs, and the loops that cover it in blocks."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._codegen.builder import Builder, Index
from linfuse._ir.emit import Values


@dataclass(frozen=True)
class Extent:
    """A size. That of a tile varies at run time, but is mostly one of two known numbers."""

    value: Index
    bound: int | None = None
    sizes: frozenset[int] | None = None  # Every value other than zero that it can take.
    guess: int | None = None

    @classmethod
    def of(cls, size: Index) -> "Extent":
        return cls(size, size, frozenset([size])) if isinstance(size, int) else cls(size)

    @classmethod
    def among(cls, value: Index, sizes: set[int]) -> "Extent":
        return cls(value, max(sizes, default=0), frozenset(sizes))

    @property
    def typical(self) -> int:
        known = (size for size in (self.bound, self.guess) if size is not None)
        return min(known, default=tuning.TYPICAL_SIZE)

    def knowing(self, guess: int, most: int) -> "Extent":
        """With what the schedule says of the whole loop, where 0 says nothing."""
        bound, sizes = min(most, self.bound or most) if most else self.bound, self.sizes
        if most and sizes is None and (bound or 0) <= tuning.FEW_COLUMNS:
            sizes = frozenset(range(1, (bound or 0) + 1))
        return Extent(self.value, bound, sizes, guess or None)

    def remainders(self, block: int) -> list[int] | None:
        """What can be left after whole blocks, apart from nothing. None if anything can."""
        if block == 1:
            return []
        return None if self.sizes is None else sorted({n % block for n in self.sizes} - {0})

    def times(self, b: Builder, count: int) -> "Extent":
        bound = None if self.bound is None else self.bound * count
        sizes = None if self.sizes is None else frozenset(n * count for n in self.sizes)
        return Extent(
            b.multiply(self.value, count), bound, sizes, self.guess and self.guess * count
        )

    def split(self, b: Builder, block: int) -> tuple["Extent", "Extent"]:
        """The part that whole blocks cover, and the rest."""
        whole = b.multiply(b.divide(self.value, block), block)
        rest = b.subtract(self.value, whole)
        if self.sizes is None:
            return Extent(whole, self.bound), Extent(rest, block - 1)
        return (
            Extent.among(whole, {n - n % block for n in self.sizes}),
            Extent.among(rest, {n % block for n in self.sizes}),
        )


def extent_of(b: Builder, memref: ir.Value, dim: int, size: ir.Value) -> Extent:
    """The dynamic `size` of a dimension of `memref`, with what its definition proves of it."""
    bound, sizes = _native.size_bounds(memref, dim)
    bound = bound if bound is None else max(bound, 1)  # It is negative in a loop that never runs.
    return Extent(b.from_index_type(size), bound, None if sizes is None else frozenset(sizes))


Step = Callable[[Index, Index, Values], Values]


def sweep(
    b: Builder, extent: Extent, block: int, lanes: int, carried: Values, step: Step
) -> Values:
    """Cover `extent` by calls of `step(start, count, carried)`, with a count of `block` if it fits.

    Each remainder that is known to be possible gets code of its own. An unknown one goes in
    smaller steps. Only a loop with several `lanes` has a count that is not known, below one vector.
    """

    def run(lower: Index, upper: Index, count: int, values: Values) -> Values:
        return b.loop((lower, upper, count), values, lambda start, now: step(start, count, now))

    def run_if(condition: ir.Value, start: Index, count: Index, values: Values) -> Values:
        types = [value.type for value in values]
        return b.branch(condition, types, lambda: step(start, count, values), lambda: values)

    whole, rest = extent.split(b, block)
    if extent.bound is None or extent.bound >= block:
        carried = run(0, whole.value, block, carried)
    remainders = extent.remainders(block)
    if remainders is None and lanes == 1 and block <= tuning.FEW_COLUMNS:
        remainders = list(range(1, block))
    if remainders is not None:
        for count in remainders:
            if isinstance(rest.value, int):
                return step(whole.value, count, carried)
            carried = run_if(b.compare("eq", rest.value, count), whole.value, count, carried)
        return carried
    if lanes > 1:

        def masked(start: Index, values: Values) -> Values:
            return step(start, b.minimum(b.subtract(extent.value, start), lanes), values)

        return b.loop((whole.value, extent.value, lanes), carried, masked)
    start = whole.value
    if (few := block // 3) > 1:
        start = b.add(start, rest.split(b, few)[0].value)
        carried = run(whole.value, start, few, carried)
    return run(start, extent.value, 1, carried)


def chunks(b: Builder, extent: Extent, size: int, visit: Callable[[Index, Extent], None]) -> None:
    """Cover `extent` by one loop of `visit(start, part)`, in parts of at most `size`."""
    if extent.bound is not None and extent.bound <= size and (size > 1 or extent.value == 1):
        return visit(0, extent)

    def step(start: Index, _: Values) -> Values:
        visit(start, part_at(b, extent, size, start))
        return []

    b.loop((0, extent.value, size), [], step)
    return None


def part_at(b: Builder, extent: Extent, size: int, start: Index) -> Extent:
    """The part of `extent` that begins at `start`, if it is cut into parts of `size`."""
    if (remainders := extent.remainders(size)) == []:
        return Extent.of(size)
    sizes = None if remainders is None else frozenset([size, *remainders])
    return Extent(b.minimum(b.subtract(extent.value, start), size), size, sizes, extent.guess)
