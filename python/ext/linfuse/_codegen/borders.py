"""Finds the vectors whose lanes all take one side of a branch, as most of a pad's do."""

from collections.abc import Callable
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from linfuse._codegen.builder import Builder, Index
from linfuse._ir import ops
from linfuse._ir.body import Body, Steps
from linfuse._ir.subscripts import subscripts

_LOGIC = ("arith.andi", "arith.ori", "arith.xori")
_SIGNS = {"arith.addi": 1, "arith.subi": -1}
_FAR = 1 << 62  # No sum of two smaller numbers wraps.


class Border(NamedTuple):
    """An ordered comparison of a position, which moves by `step` from lane to lane."""

    predicate: str
    position: ir.Value
    limit: ir.Value
    step: int


def borders_of(condition: ir.Value, body: Body, steps: Steps) -> list[Border] | None:
    """All that varies in `condition`, unless something else does too."""
    if steps.get(condition, 0) == 0:
        return []
    if (made := body.definitions.get(condition)) and made.name in _LOGIC:
        left, right = (borders_of(operand, body, steps) for operand in made.operands)
        return None if left is None or right is None else left + right
    if not (made and made.name == "arith.cmpi" and steps.get(made.operands[1], 0) == 0):
        return None
    predicate = arith.CmpIPredicate(made.attributes["predicate"].value).name
    position, limit = made.operands
    if predicate in ("eq", "ne") or not (step := steps.get(position)):
        return None
    return [Border(predicate, position, limit, step)]


def has_static_borders(body: Body, steps: Steps, loop: int) -> bool:
    """Whether the position in `loop` alone decides some branch for its lanes."""
    branches = (step for step in body.instructions if step.name == "scf.if")
    found = (borders_of(branch.operands[0], body, steps) or [] for branch in branches)
    return any(is_crossed(b, body, {loop: 0}, 1) is not None for own in found for b in own)


def is_crossed(border: Border, body: Body, positions: dict[int, Index], lanes: int) -> bool | None:
    """Whether some lanes may differ from the first. None if only the run will tell."""
    first, limit = (_number(value, body, positions) for value in (border.position, border.limit))
    if first is None or limit is None:
        return None
    ends = first, first + border.step * (lanes - 1)
    # Between these edges, a signed and an unsigned comparison both stay as they are.
    edges = 0, limit + (border.predicate[1:] in ("le", "gt"))
    return any(min(ends) < edge <= max(ends) for edge in edges)


def is_clear(
    b: Builder, border: Border, scalar: Callable[[ir.Value], ir.Value], lanes: int
) -> ir.Value:
    """Build the test of whether the last lane, and so each, compares as the first does."""
    first, limit = scalar(border.position), scalar(border.limit)
    last = b.add(first, border.step * (lanes - 1))
    results = (b.compare(border.predicate, end, limit) for end in (first, last))
    does_not_wrap = b.compare(
        border.predicate[0] + ("lt" if border.step > 0 else "gt"), first, last
    )
    return b.apply("arith.andi", does_not_wrap, b.compare("eq", *results))


def _number(value: ir.Value, body: Body, positions: dict[int, Index]) -> int | None:
    made = body.definitions.get(value)
    found: object = ops.integer(value)
    if made and made.name == "linalg.index":
        found = positions.get(made.attributes["dim"].value)
    elif made and made.name in (*_SIGNS, "affine.apply"):
        offset, weights = 0, {0: 1, 1: _SIGNS.get(made.name, 0)}
        if made.name == "affine.apply":
            (result,) = subscripts(made.attributes["map"].value)
            offset, weights = result.offset, result.coefficients if result.is_linear else {}
        terms = [(c, _number(made.operands[n], body, positions)) for n, c in weights.items()]
        if terms and all(number is not None for _, number in terms):
            found = offset + sum(c * (number or 0) for c, number in terms)
    return found if isinstance(found, int) and abs(found) < _FAR else None
