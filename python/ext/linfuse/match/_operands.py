"""Predicates on operands and results, and through them on producers and users."""

from mlir import ir

from linfuse import _native
from linfuse._errors import PipelineError
from linfuse.match._pattern import (
    Captures,
    Failure,
    Outcomes,
    Pattern,
    any_op,
    bind,
    check_pattern,
    first,
    is_optional,
    spell,
)
from linfuse.match._selection import ALL, Positions, Selection
from linfuse.match._structure import Structure, check_count, structure_of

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

    The inputs of an op that is not structured are all its operands, and have no indexing maps.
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

    needs_structure = noun == "init" or any(flags) or map_name is not None

    def match_one(
        op: ir.Operation, found: Structure | None, number: int, captures: Captures
    ) -> Outcomes:
        value = op.operands[number]
        if any(flags) and (reason := _native.why_not_permutation(op, number, bool(flags[1]))):
            return [Failure(text, reason)]
        element = value.type.element_type if isinstance(value.type, ir.ShapedType) else value.type
        bits = element.width if isinstance(element, ir.IntegerType | ir.FloatType) else None
        if bit_width is not None and (bits is None or width not in (None, bits)):
            return [Failure(text, f"its elements are {element}")]
        own = zip(own_names, (found and found.maps[number], value, bits), strict=True)
        owners = [] if isinstance(value.owner, ir.Block) else [value.owner.operation]
        return _neighbours(text, nested, owners, "producer", bind(text, captures, dict(own)))

    def test(op: ir.Operation, captures: Captures) -> Outcomes:
        found = structure_of(op)
        if needs_structure and not found:
            return [Failure(text, f"{op.name} is not a structured op")]
        inputs = found.input_count if found else len(op.operands)
        start, count = (inputs, len(op.operands) - inputs) if noun == "init" else (0, inputs)
        if reason := chosen.why_not(count, noun):
            return [Failure(text, reason)]

        def outcomes_at(position: int, captures: Captures) -> Outcomes:
            for each in match_one(op, found, start + position, captures):
                if isinstance(each, Failure):
                    each = Failure(text, f"for {noun} {position}, {each.reason}")
                yield each

        if chosen.is_single:
            return outcomes_at(chosen.among(count)[0], captures)
        items = []
        for position in chosen.among(count):
            if isinstance(own := first(outcomes_at(position, {})), Failure):
                return [own]
            items.append(own)
        return [bind(text, captures, {n: [own.get(n) for own in items] for n in names if n})]

    text = spell(
        f"{noun}s",
        chosen,
        permutation=flags[0],
        projected_permutation=flags[1],
        bit_width=width,
        producer=producer,
    )
    subjects = [] if width is None else chosen.subjects(noun)
    return Pattern(text, test, names, {f"the bit width of {s}": width for s in subjects})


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

    def test(op: ir.Operation, captures: Captures) -> Outcomes:
        if reason := chosen.why_not(len(op.results), "result"):
            return [Failure(text, reason)]
        produced = op.results[position]
        users = [] if nested is None else [use.owner.operation for use in produced.uses]
        if nested is not None and single_user is not None and len(users) > 1:
            if not is_optional(nested):
                return [Failure(text, f"its result has {len(users)} uses")]
            users = []
        return _neighbours(text, nested, users, "user", bind(text, captures, {value: produced}))

    text = spell("result", position, any_user=any_user, single_user=single_user)
    return Pattern(text, test, [value, *(nested._names if nested is not None else ())])


def _as_pattern(neighbour: Neighbour) -> Pattern | None:
    if isinstance(neighbour, str):
        return any_op().capture(neighbour)
    if neighbour is not None:
        check_pattern(neighbour)
    return neighbour


def _neighbours(
    text: str,
    pattern: Pattern | None,
    ops: list[ir.Operation],
    role: str,
    captures: Captures | Failure,
) -> Outcomes:
    """The ways in which `pattern` matches one of `ops`."""
    if pattern is None or isinstance(captures, Failure):
        yield captures
        return
    for found in (each for op in ops for each in pattern._test(op, captures)):
        if isinstance(found, Failure):
            yield Failure(text, f"its {role} fails {found.predicate}, since {found.reason}")
        elif len(found) > len(captures) or not is_optional(pattern):
            yield found
    yield captures if is_optional(pattern) else Failure(text, f"there is no {role}")
