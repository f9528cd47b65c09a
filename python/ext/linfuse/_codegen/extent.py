"""How many times a loop runs, and the loops that cover it in blocks."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen.builder import Builder, Index
from linfuse._ir.emit import Values
from linfuse._ir.subscripts import subscripts
from linfuse._ir.types import shape_of


@dataclass(frozen=True)
class Extent:
    """A size. That of a tile varies at run time, but is mostly one of two known numbers."""

    value: Index
    bound: int | None = None
    sizes: frozenset[int] | None = None  # Every value other than zero that it can take.

    @classmethod
    def of(cls, size: Index) -> "Extent":
        return cls(size, size, frozenset([size])) if isinstance(size, int) else cls(size)

    @classmethod
    def among(cls, value: Index, sizes: set[int]) -> "Extent":
        return cls(value, max(sizes, default=0), frozenset(sizes))

    @property
    def typical(self) -> int:
        return tuning.TYPICAL_SIZE if self.bound is None else self.bound

    def remainders(self, block: int) -> list[int] | None:
        """What can be left after whole blocks, apart from nothing. None if anything can."""
        if block == 1:
            return []
        return None if self.sizes is None else sorted({n % block for n in self.sizes} - {0})

    def times(self, b: Builder, count: int) -> "Extent":
        bound = None if self.bound is None else self.bound * count
        sizes = None if self.sizes is None else frozenset(n * count for n in self.sizes)
        return Extent(b.multiply(self.value, count), bound, sizes)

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
    owner = memref.owner
    dynamic_before = shape_of(memref.type)[:dim].count(None)
    if isinstance(owner, ir.OpView) and owner.name == "memref.subview":
        bound, sizes = _possible_values(owner.sizes[dynamic_before])
    elif isinstance(owner, ir.OpView) and owner.name in ("memref.alloc", "memref.alloca"):
        bound, sizes = _possible_values(owner.operands[dynamic_before])
    else:
        bound, sizes = None, None
    return Extent(b.from_index_type(size), bound, sizes)


def _possible_values(size: ir.Value) -> tuple[int | None, frozenset[int] | None]:
    """An upper bound of `size`, and all its positive values, as far as they are evident."""
    op = size.owner
    if not isinstance(op, ir.OpView) or op.name not in ("affine.min", "affine.apply"):
        return None, None
    results = subscripts(op.attributes["map"].value)
    if not all(result.is_linear for result in results):
        return None, None
    if op.name == "affine.min":
        tile = min((r.offset for r in results if not r.coefficients), default=0)
        if tile <= 0:
            return None, None
        # Whatever i is, the only positive values of min(T, N - T * i) are T and N mod T.
        if any(c % tile for result in results for c in result.coefficients.values()):
            return tile, None
        return tile, frozenset(result.offset % tile or tile for result in results)
    # A window's reach: a multiple of a tile's size, and a halo.
    (result,) = results
    if len(result.coefficients) != 1 or min(result.coefficients.values()) < 0:
        return None, None
    ((operand, scale),) = result.coefficients.items()
    bound, _ = _possible_values(op.operands[operand])
    return None if bound is None else bound * scale + result.offset, None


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
        remainders = extent.remainders(size)
        if remainders == []:
            visit(start, Extent.of(size))
        else:
            part = b.minimum(b.subtract(extent.value, start), size)
            known = Extent(
                part, size, None if remainders is None else frozenset([size, *remainders])
            )
            visit(start, known)
        return []

    b.loop((0, extent.value, size), [], step)
    return None
