"""The results of an affine map as plain Python data."""

from dataclasses import dataclass
from functools import cache

from mlir import ir

from linfuse._lazy import cached_property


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
    def of(cls, expression: ir.AffineExpr, dims: int = 0) -> "Subscript":
        """Symbols are numbered after the `dims` dimensions, as an affine op's operands are."""
        if isinstance(expression, ir.AffineDimExpr):
            return _of_loop(expression.position)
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


@cache
def _of_loop(loop: int) -> Subscript:
    return Subscript({loop: 1})


def subscripts(of: ir.AffineMap) -> list[Subscript]:
    return [Subscript.of(result, of.n_dims) for result in of.results]
