"""Predicates on the loops and the body of a structured op."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from mlir import ir

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse._ir import op_names
from linfuse.match._dims import contraction_dims, convolution_dims, is_linalg
from linfuse.match._pattern import Captures, Failure, Outcomes, Pattern, bind, spell
from linfuse.match._selection import ALL, Positions, Selection


class Structure(NamedTuple):
    op: ir.Operation
    sizes: list[int]
    maps: list[ir.AffineMap]
    input_count: int


def structure_of(op: ir.Operation) -> Structure | None:
    found = _native.structure(op) if is_linalg(op) else None
    return found and Structure(op, *found)


def predicate(
    text: str,
    why_not: Callable[[Structure, Captures], str | None],
    names: Iterable[str | None] = (),
    facts: Mapping[str, object] | None = None,
) -> Pattern:
    """A pattern for the structured ops against which `why_not` has no reason."""

    def test(op: ir.Operation, captures: Captures) -> Outcomes:
        own: Captures = {}
        found = structure_of(op)
        reason = why_not(found, own) if found else f"{op.name} is not a structured op"
        return [Failure(text, reason) if reason else bind(text, captures, own)]

    return Pattern(text, test, names, facts)


def check_count(name: str, value: object) -> None:
    if value is not None and (type(value) is not int or not 0 <= value < 2**31):
        raise PipelineError(f"{name} has to be an int that is not negative, not {value!r}")


def structured() -> Pattern:
    """Match any structured Linalg op. Each predicate on loops, maps or counts implies this."""
    return predicate("structured()", lambda *_: None)


def rank(count: int | None = None, *, capture: str | None = None) -> Pattern:
    """Match an op with `count` loops, or capture how many it has."""
    return _counting("rank", "loops", lambda found: len(found.sizes), count, capture)


def num_inputs(count: int | None = None, *, capture: str | None = None) -> Pattern:
    """Match an op with `count` inputs, or capture how many it has."""
    return _counting("num_inputs", "inputs", lambda found: found.input_count, count, capture)


def num_inits(count: int | None = None, *, capture: str | None = None) -> Pattern:
    """Match an op with `count` inits, or capture how many it has."""
    return _counting("num_inits", "inits", lambda s: len(s.maps) - s.input_count, count, capture)


def _counting(
    name: str,
    noun: str,
    measure: Callable[[Structure], int],
    count: int | None,
    capture: str | None,
) -> Pattern:
    check_count("count", count)

    def why_not(found: Structure, captures: Captures) -> str | None:
        if capture is not None:
            captures[capture] = measure(found)
        return (
            None if count in (None, measure(found)) else f"its number of {noun} is {measure(found)}"
        )

    facts = {} if count is None else {f"the number of {noun}": count}
    return predicate(spell(name, count), why_not, [capture], facts)


def dims(
    positions: Positions = ALL,
    *,
    parallel: bool = False,
    reduction: bool = False,
    sizes: str | None = None,
) -> Pattern:
    """Match an op that has the loops at `positions`, all of them `parallel` or `reduction`.

    `sizes` captures their sizes, with None for a dynamic one: a list, unless `positions` is an int.
    """
    if parallel and reduction:
        raise PipelineError("a loop cannot be parallel and a reduction at once")
    chosen = Selection.of(positions)

    def why_not(found: Structure, captures: Captures) -> str | None:
        if reason := chosen.why_not(len(found.sizes), "loop"):
            return reason
        loops = chosen.among(len(found.sizes))
        for loop in loops if parallel or reduction else ():
            if reason := _native.why_not_iterator(found.op, loop, bool(reduction)):
                return reason
        if sizes is not None:
            known = [None if found.sizes[loop] < 0 else found.sizes[loop] for loop in loops]
            captures[sizes] = chosen.shaped(known)
        return None

    kind = "parallel" if parallel else "a reduction"
    facts = dict.fromkeys(chosen.subjects("loop"), kind) if parallel or reduction else {}
    text = spell("dims", chosen, parallel=parallel, reduction=reduction)
    return predicate(text, why_not, [sizes], facts)


def reduction_body(position: int = 0, *, combiner: str | None = None) -> Pattern:
    """Match a body that folds into the init at `position` with a single op, called `combiner`."""
    check_count("position", position)
    if combiner is not None:
        op_names.check(str(combiner))

    def why_not(found: Structure, _: Captures) -> str | None:
        if reason := _native.why_not_reduction(found.op, position):
            return reason
        name = found.op.regions[0].blocks[0].operations[-1].operands[position].owner.name
        return None if combiner in (None, name) else f"its combiner is {name}"

    return predicate(spell("reduction_body", position, combiner=combiner), why_not)


def passthrough_body() -> Pattern:
    """Match a body that yields its inputs as they are, like a copy's or a transpose's."""
    return predicate("passthrough_body()", lambda found, _: _native.why_not_passthrough(found.op))


def elementwise_body() -> Pattern:
    """Match a parallel op that computes each element from elements, with scalar ops alone."""
    return predicate("elementwise_body()", lambda found, _: _native.why_not_elementwise(found.op))


def contraction_body(elementwise: str, reduction: str) -> Pattern:
    """Match the body `reduction(init, elementwise(a, b))`, through any unary ops such as casts."""
    if not all(isinstance(name, str) and name for name in (elementwise, reduction)):
        raise PipelineError("contraction_body takes the names of two ops, such as 'arith.mulf'")
    for name in (elementwise, reduction):
        op_names.check(name)
    return predicate(
        spell("contraction_body", elementwise, reduction),
        lambda found, _: _native.why_not_contraction(found.op, elementwise, reduction),
    )


def contraction(*, capture: str | None = None) -> Pattern:
    """Match an op that has `contraction_dims`, and capture those."""
    return _classified("contraction", contraction_dims, capture)


def convolution(*, capture: str | None = None) -> Pattern:
    """Match an op that has `convolution_dims`, and capture those."""
    return _classified("convolution", convolution_dims, capture)


def _classified(
    kind: str, classify: Callable[[ir.Operation], object], capture: str | None
) -> Pattern:
    def why_not(found: Structure, captures: Captures) -> str | None:
        roles = classify(found.op)
        if capture is not None:
            captures[capture] = roles
        return None if roles else f"it is not a {kind}"

    return predicate(f"{kind}()", why_not, [capture])
