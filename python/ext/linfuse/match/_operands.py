"""Predicates on operands and results, and through them on producers and users."""

from mlir import ir

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse.match._pattern import (
    Captures,
    Failure,
    Pattern,
    any_op,
    check_pattern,
    is_optional,
    spell,
)
from linfuse.match._selection import ALL, Positions, Selection
from linfuse.match._structure import Structure, check_count, predicate

Neighbour = Pattern | str | None


def inputs(
    positions: Positions = ALL,
    *,
    permutation: bool = False,
    projected_permutation: bool = False,
    bit_width: int | str | None = None,
    map: str | None = None,
    value: str | None = None,
    producer: Neighbour = None,
) -> Pattern:
    """Match an op that has the inputs at `positions`, each of them as described.

    A capture is a list with an item for each input, unless `positions` is an int.

    Args:
        positions: An int, a list, `ALL` or `all_except(...)`. A negative one counts from the end.
        permutation: Whether the indexing map has to be a permutation.
        projected_permutation: Whether it has to be one that may leave loops out.
        bit_width: The width of the integer or float elements, or a name to capture it as.
        map: A name to capture the indexing map as.
        value: A name to capture the operand as.
        producer: A pattern for the op that defines the operand, or a name to capture that op as.
    """
    flags = permutation, projected_permutation
    return _operands("input", Selection.of(positions), flags, bit_width, map, value, producer)


def inits(
    positions: Positions = ALL,
    *,
    permutation: bool = False,
    projected_permutation: bool = False,
    bit_width: int | str | None = None,
    map: str | None = None,
    value: str | None = None,
    producer: Neighbour = None,
) -> Pattern:
    """Match an op that has the inits at `positions`. The arguments are those of `inputs`."""
    flags = permutation, projected_permutation
    return _operands("init", Selection.of(positions), flags, bit_width, map, value, producer)


def _operands(
    noun: str,
    chosen: Selection,
    flags: tuple[bool, bool],
    bit_width: int | str | None,
    map_name: str | None,
    value_name: str | None,
    producer: Neighbour,
) -> Pattern:
    if all(flags):
        raise PipelineError("ask for a permutation or for a projected permutation, not for both")
    width_name, width = (bit_width, None) if isinstance(bit_width, str) else (None, bit_width)
    check_count("bit_width", width)
    nested = _as_pattern(producer)
    own_names = [map_name, value_name, width_name]
    names = [*own_names, *(nested._names if nested is not None else ())]

    def why_not_one(found: Structure, number: int, captures: Captures) -> str | None:
        value = found.op.operands[number]
        if any(flags) and (reason := _native.why_not_permutation(found.op, number, bool(flags[1]))):
            return reason
        element = value.type.element_type if isinstance(value.type, ir.ShapedType) else value.type
        bits = element.width if isinstance(element, ir.IntegerType | ir.FloatType) else None
        if bit_width is not None and (bits is None or width not in (None, bits)):
            return f"its elements are {element}"
        pairs = zip(own_names, (found.maps[number], value, bits), strict=True)
        captures.update((name, item) for name, item in pairs if name is not None)
        if nested is None:
            return None
        owners = [] if isinstance(value.owner, ir.Block) else [value.owner.operation]
        return _why_none(nested, owners, "producer", captures)

    def why_not(found: Structure, captures: Captures) -> str | Failure | None:
        first = found.input_count if noun == "init" else 0
        count = len(found.maps) - first if noun == "init" else found.input_count
        if reason := chosen.why_not(count, noun):
            return reason
        each: list[Captures] = []
        for position in chosen.among(count):
            each.append({})
            if reason := why_not_one(found, first + position, each[-1]):
                return f"for {noun} {position}, {reason}"
        for name in filter(None, names):
            captures[name] = chosen.shaped([own.get(name) for own in each])
        return None

    text = spell(
        f"{noun}s",
        chosen,
        permutation=flags[0],
        projected_permutation=flags[1],
        bit_width=width,
        producer=producer,
    )
    subjects = [] if width is None else chosen.subjects(noun)
    return predicate(text, why_not, names, {f"the bit width of {s}": width for s in subjects})


def result(
    position: int = 0,
    *,
    value: str | None = None,
    any_user: Neighbour = None,
    single_user: Neighbour = None,
) -> Pattern:
    """Match an op that has a result at `position`.

    Args:
        position: A negative one counts from the end.
        value: A name to capture the result as.
        any_user: A pattern that one of its users has to match, or a name to capture a user as.
        single_user: The same, for a result that has exactly one use.
    """
    if any_user is not None and single_user is not None:
        raise PipelineError("ask for any user or for the single user, not for both")
    chosen = Selection((position,))
    nested = _as_pattern(single_user if any_user is None else any_user)

    def why_not(found: Structure, captures: Captures) -> str | None:
        if reason := chosen.why_not(len(found.op.results), "result"):
            return reason
        produced = found.op.results[position]
        if value is not None:
            captures[value] = produced
        if nested is None:
            return None
        users = [use.owner.operation for use in produced.uses]
        if single_user is not None and len(users) > 1:
            return None if is_optional(nested) else f"its result has {len(users)} uses"
        return _why_none(nested, users, "user", captures)

    text = spell("result", position, any_user=any_user, single_user=single_user)
    return predicate(text, why_not, [value, *(nested._names if nested is not None else ())])


def _as_pattern(neighbour: Neighbour) -> Pattern | None:
    if isinstance(neighbour, str):
        return any_op().capture(neighbour)
    if neighbour is not None:
        check_pattern(neighbour)
    return neighbour


def _why_none(
    pattern: Pattern, ops: list[ir.Operation], role: str, captures: Captures
) -> str | None:
    """Match `pattern` on the first of `ops` that it fits, or say why there is none."""
    reason = f"there is no {role}"
    for op in ops:
        own: Captures = {}
        if failure := pattern._try(op, own):
            reason = f"its {role} fails {failure[0]}, since {failure[1]}"
        elif own or not is_optional(pattern):
            captures.update(own)
            return None
    return None if is_optional(pattern) else reason
