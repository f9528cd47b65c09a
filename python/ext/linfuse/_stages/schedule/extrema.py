"""Lets a maximum or minimum that is written as a comparison and a select run in any order.

On integers it is just `arith.maxsi` or its like. On floats, the order decides which of two zeros
wins, and what a NaN does. So a long search first runs as `arith.maxnumf` or `arith.maximumf`, with
a marker for -0. Only if the marker or a NaN is the result does it run again, as it was written.
"""

from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic

_Float = arith.CmpFPredicate
# The least normal number, which no mode flushes. It beats only what a second run then decides.
_MARKERS = {"f16": 2.0**-14, "bf16": 2.0**-126, "f32": 2.0**-126, "f64": 2.0**-1022}


class _Search(NamedTuple):
    """A body of `best = key > best ? key : best`, however it is spelled."""

    key: ir.Value
    is_maximum: bool
    kind: str  # The first letter of the predicate, as it would be with the key chosen if it holds.


def reorder_extrema(module: ir.Module) -> None:
    selects = ops.find(module.operation, ["arith.select"])
    for op in [op.parent for op in selects if _is_yielded_alone(op)]:
        if not (generic := Generic.editable(op)) or not (search := _search_of(generic)):
            continue
        of = search.key.type
        if isinstance(of, ir.IntegerType | ir.IndexType):
            _combine(
                generic, f"arith.{'max' if search.is_maximum else 'min'}{search.kind}i", search.key
            )
        elif str(of) in _MARKERS and _has_few_long_searches(generic):
            with ir.InsertionPoint(op), op.location:
                ops.replace(op, _try_unordered(generic, search))


def _is_yielded_alone(select: ir.Operation) -> bool:
    users = [use.owner for use in select.result.uses]
    return len(users) == 1 and users[0].name == "linalg.yield" and len(users[0].operands) == 1


def _search_of(generic: Generic) -> _Search | None:
    best = generic.inits[0].argument
    condition, taken, other = generic.terminator.operands[0].owner.operands
    test = ops.producer(condition, "arith.cmpf", "arith.cmpi")
    if not (generic.reductions and test and {*test.operands} == {taken, other} and taken != other):
        return None
    if best not in (taken, other) or [len([*v.uses]) for v in (best, condition)] != [2, 1]:
        return None
    predicates = _Float if test.name == "arith.cmpf" else arith.CmpIPredicate
    name = predicates(test.attributes["predicate"].value).name.lower()
    if name[1:] not in ("gt", "ge", "lt", "le"):
        return None
    kind = name[0] if taken != best or predicates is not _Float else {"o": "u", "u": "o"}[name[0]]
    is_maximum = (name[1] == "g") == (test.operands[0] == taken)
    return _Search(other if taken == best else taken, is_maximum, kind)


def _has_few_long_searches(generic: Generic) -> bool:
    """Many can each have a lane."""
    parallel = set(generic.loops) - set(generic.reductions)
    is_dynamic = any(generic.extents[loop] is None for loop in generic.reductions)
    is_long = is_dynamic or generic.points(generic.reductions) >= tuning.LEAST_UNORDERED_SEARCH
    is_few = generic.points(parallel) <= tuning.MOST_SPLIT_ROWS
    return (
        is_long and is_few and generic.inits[0].is_projection and generic.inits[0].loops == parallel
    )


def _combine(generic: Generic, combiner: str, key: ir.Value) -> None:
    select = generic.terminator.operands[0].owner
    test = select.operands[0].owner
    with ir.InsertionPoint(select), select.location:
        ops.replace(select, emit.apply(combiner, generic.inits[0].argument, key))
    test.erase()


def _try_unordered(generic: Generic, search: _Search) -> ir.Value:
    of, start = search.key.type, generic.inits[0].value
    marker = emit.constant(of, _MARKERS[str(of)] * (1 if search.is_maximum else -1))
    unordered = Generic(generic.op.clone())
    own = _search_of(unordered)
    assert own is not None
    with ir.InsertionPoint(unordered.terminator.operands[0].owner):
        key = arith.select(_is_negative_zero(own.key), marker, own.key)
    # An ordered comparison never takes a NaN.
    name = ("max" if search.is_maximum else "min") + ("numf" if search.kind == "o" else "imumf")
    _combine(unordered, f"arith.{name}", key)

    def is_in_doubt(first: ir.Value, found: ir.Value, so_far: ir.Value) -> ir.Value:
        is_odd = arith.ori(_is_negative_zero(first), arith.cmpf(_Float.UNO, first, found))
        return arith.ori(so_far, arith.ori(is_odd, arith.cmpf(_Float.OEQ, found, marker)))

    found, loops, i1 = unordered.op.result, range(start.type.rank), emit.integer_type(1)
    none = emit.fill(emit.blank(start, [], i1), emit.constant(i1, 0))
    doubt = emit.generic(
        [(start, loops), (found, loops)], (none, []), [True] * len(loops), is_in_doubt
    )
    sides = lambda: [generic.op.clone().result], lambda: [found]
    (result,) = emit.branch(emit.element(doubt, []), [found.type], *sides)
    result.owner.attributes[marks.VERSION] = marks.encode("the order decides a zero or a NaN")
    return result


def _is_negative_zero(value: ir.Value) -> ir.Value:
    bits = emit.integer_type(value.type.width)
    least = emit.constant(bits, -(1 << (bits.width - 1)))
    return arith.cmpi(arith.CmpIPredicate.eq, arith.bitcast(bits, value), least)
