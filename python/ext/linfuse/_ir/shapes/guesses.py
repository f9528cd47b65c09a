"""What the schedule takes dynamic sizes for. Equal sizes get equal guesses, so prices compare."""

from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import ops
from linfuse._ir.shapes import polynomial
from linfuse._ir.shapes.sizes import Sizes
from linfuse._ir.types import shape_of


class Guesses:
    """An argument's first size is taken for a batch of one, unless it counts a matrix's rows.

    A matrix of integers is more often a batch of sequences.
    """

    def __init__(self, function: ir.Operation) -> None:
        self._function = function
        self._sizes: Sizes | None = None
        self._batches: set[int] = set()

    def shape(self, array: ir.Value) -> list[int]:
        known = shape_of(array.type)
        if None not in known or not isinstance(array.type, ir.RankedTensorType):
            return [tuning.TYPICAL_SIZE if size is None else size for size in known]
        return [max(1, self._value(size)) for size in self._analysis().shape(array)]

    def _value(self, size: polynomial.Size) -> int:
        return sum(
            coefficient * prod(1 if n in self._batches else tuning.TYPICAL_SIZE for n in monomial)
            for monomial, coefficient in polynomial.terms(size)
        )

    def _analysis(self) -> Sizes:
        if self._sizes is None:
            self._sizes = Sizes(self._function)
            for argument in filter(ops.is_plain_tensor, ops.body_of(self._function).arguments):
                rank, element = argument.type.rank, argument.type.element_type
                if rank > 2 or (rank == 2 and isinstance(element, ir.IntegerType)):
                    self._batches |= polynomial.variables(self._sizes.shape(argument)[0])
        return self._sizes
