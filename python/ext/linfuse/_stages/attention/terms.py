"""What chains of generics compute, as scalar expressions over one set of loops.

A term is the same however the work was divided among ops, and whatever their indexing maps are.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from functools import partial

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic
from linfuse._ir.subscripts import Subscript

Indices = tuple[ir.AffineExpr, ...]

_MOST_LOOPS = 1 << 10
_MOST_DEPTH = 200  # Terms are taken apart by recursion.
_HARMLESS = ("cf.assert", "linalg.yield", "scf.for", "scf.if", "scf.yield", "tensor.dim")
_GUARDED = ("tensor.extract", "scf.", "arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv")


class Refusal(Exception):
    """Why attention cannot run in one sweep, as a clause in the user's terms."""


class Term:
    """`build`, applied to the values of `operands`."""

    def __init__(
        self,
        build: Callable[..., ir.Value],
        *operands: Term,
        of: ir.Type = None,
        op: ir.Operation | None = None,
    ) -> None:
        self.build, self.operands = build, operands
        self.type: ir.Type = operands[-1].type if of is None and operands else of
        self.op, self.name = op, "" if op is None else op.name  # The program's own, if any.
        self.loops: frozenset[int] = frozenset().union(*(each.loops for each in operands))
        self.depth: int = 1 + max((each.depth for each in operands), default=0)

    def walk(self, ends: Container[Term] = ()) -> Iterator[Term]:
        """Each term in this one once, operands first. Those of `ends` are left out."""
        seen: set[Term] = set()

        def visit(term: Term) -> Iterator[Term]:
            if term not in seen:
                seen.add(term)
                for operand in () if term in ends else term.operands:
                    yield from visit(operand)
                yield term

        return visit(self)

    def has(self, parts: Container[Term]) -> bool:
        return any(term in parts for term in self.walk())

    def where(self, replacements: Mapping[Term, Term]) -> Term:
        """The same, with other terms in the place of some."""
        new = dict(replacements)
        for term in self.walk(replacements):
            if term not in new and any(operand in new for operand in term.operands):
                operands = (new.get(operand, operand) for operand in term.operands)
                new[term] = Term(term.build, *operands, of=term.type, op=term.op)
        return new.get(self, self)

    @property
    def number(self) -> float | None:
        """Its value, if it is a constant."""
        if self.name == "arith.constant" and self.op:
            return ops.number(self.op.result)
        return None

    @property
    def predicate(self) -> str:
        """That of a comparison, such as "slt". Of anything else, ""."""
        kinds = {"arith.cmpi": arith.CmpIPredicate, "arith.cmpf": arith.CmpFPredicate}
        if self.op is None or self.name not in kinds:
            return ""
        return str(kinds[self.name](self.op.attributes["predicate"].value).name).lower()

    @property
    def negated(self) -> Term | None:
        """The condition of which this is the opposite, if it is written as such."""
        if len(self.operands) != 2 or self.operands[0].type != emit.integer_type(1):
            return None
        condition, other = self.operands[0], self.operands[1].number
        differs = self.name == "arith.xori" or self.predicate == "ne"
        return condition if (differs and other) or (self.predicate == "eq" and other == 0) else None


class Scalar(Term):
    """A value from outside all loops."""

    def __init__(self, value: ir.Value) -> None:
        super().__init__(lambda: value, of=value.type, op=ops.producer(value, "arith.constant"))
        self.value = value


class Position(Term):
    """An index that follows from the loops."""

    def __init__(self, index: ir.AffineExpr) -> None:
        super().__init__(_is_a_leaf, of=emit.index_type())
        self.index, self.loops = index, loops_in([index])


class Element(Term):
    """An element of a tensor."""

    def __init__(self, tensor: ir.Value, indices: Indices) -> None:
        super().__init__(_is_a_leaf, of=tensor.type.element_type)
        self.tensor, self.indices, self.loops = tensor, indices, loops_in(indices)
        self.dim_loops = [Subscript.of(index).loop for index in indices]


class Accumulator(Term):
    """What a reduction has gathered so far."""

    def __init__(self, of: ir.Type) -> None:
        super().__init__(_is_a_leaf, of=of)


def _is_a_leaf() -> ir.Value:
    raise AssertionError("whoever builds the loops gives a leaf its value")


def apply(name: str, *operands: Term) -> Term:
    """An op whose result has the type of its last operand."""
    return Term(partial(emit.apply, name), *operands)


def constant(of: ir.Type, number: float) -> Term:
    return Term(lambda: emit.constant(of, number), of=of)


def loops_in(indices: Sequence[ir.AffineExpr]) -> frozenset[int]:
    return frozenset(loop for index in indices for loop in Subscript.of(index).coefficients)


def along(loops: Sequence[int]) -> Indices:
    return tuple(map(ir.AffineDimExpr.get, loops))


def compose(indices: Sequence[ir.AffineExpr], loops: Sequence[ir.AffineExpr]) -> Indices:
    """`indices`, with each loop in them replaced by its entry of `loops`."""
    replacing = ir.AffineMap.get(_MOST_LOOPS, 0, list(loops))
    return tuple(index.compose(replacing).maybe_downcast() for index in indices)


def is_dense(term: Term, loops: Sequence[int]) -> bool:
    """Whether it is read as it is stored, and those of `loops` that it has are innermost."""
    order = [loop for loop in loops if loop in term.loops]
    return isinstance(term, Element) and term.dim_loops[-len(order) :] == order


def is_elementwise(generic: Generic, number: int) -> bool:
    """Whether each iteration writes its own element of a result."""
    init = generic.inits[number]
    return init.is_projection and len(init.indices) == len(generic.loops)


def is_readable(generic: Generic) -> bool:
    """Whether the body has no effect but assertions, each before an op that it may protect."""
    is_owed = False
    for op in (view.operation for view in generic.body.operations):
        is_owed = op.name == "cf.assert" or (is_owed and not op.name.startswith(_GUARDED))
        if not all(ops.is_pure(each) or each.name in _HARMLESS for each in ops.nested(op)):
            return False
    return not is_owed


class Reader:
    """Reads generics as terms. Equal terms are one object."""

    def __init__(self, is_inlined: Callable[[Generic, Indices], bool]) -> None:
        self._is_inlined = is_inlined
        self._terms: dict[Hashable, Term] = {}
        self._bodies: dict[tuple[ir.Operation, Indices], list[Term]] = {}
        # The ops that were read, and each way in which their loops stand for ours.
        self.visits: dict[ir.Operation, list[Indices]] = {}

    def element(self, value: ir.Value, indices: Indices) -> Term:
        """An element of a tensor, through the ops that compute it. A scalar is its own."""
        if not isinstance(value.type, ir.RankedTensorType):
            return self._scalar(value)
        op = ops.producer(value, "linalg.generic")
        generic = op and Generic.editable(op)
        if generic and is_elementwise(generic, value.result_number):
            written = generic.inits[value.result_number].dim_loops
            loops = tuple(indices[written.index(loop)] for loop in generic.loops)
            if self._is_inlined(generic, loops):
                return self.yielded(generic, loops)[value.result_number]
        return self._one((value, indices), lambda: Element(value, indices))

    def yielded(self, generic: Generic, loops: Indices) -> list[Term]:
        """What the body yields if its loops stand at `loops`."""
        op = generic.op.operation
        if (op, loops) not in self._bodies:
            self.visits.setdefault(op, []).append(loops)
            self._bodies[op, loops] = self._read(generic, loops)
        return self._bodies[op, loops]

    def _read(self, generic: Generic, loops: Indices) -> list[Term]:
        if not is_readable(generic):
            raise Refusal("an op on its scores has an effect, such as an assertion")
        terms: dict[ir.Value, Term] = {}
        for number, operand in enumerate(generic.operands, -len(generic.inputs)):
            if number >= 0 and not is_elementwise(generic, number):
                terms[operand.argument] = Accumulator(operand.argument.type)
            elif operand.is_read:
                indices = compose(operand.indices, loops)
                terms[operand.argument] = self.element(operand.value, indices)

        def term_of(value: ir.Value) -> Term:
            if value not in terms and (index := ops.producer(value, "linalg.index")):
                at = loops[index.attributes["dim"].value]
                return self._one(at, partial(Position, at))
            return terms.get(value) or self._scalar(value)

        # An assertion goes wherever the next op goes that it may be there to protect.
        guards: list[Term] = []
        *inner, terminator = (view.operation for view in generic.body.operations)
        for op in inner:
            if op.name == "linalg.index":
                continue
            captured, shape = _structure(op)
            operands = [term_of(value) for value in captured]
            if op.name.startswith(_GUARDED):
                operands, guards = operands + guards, []
            if op.name == "cf.assert":
                guards.append(Term(partial(_copy, op, captured, None), *operands, op=op))
            for number, result in enumerate(op.results):
                build = partial(_copy, op, captured, number)
                make = partial(Term, build, *operands, of=result.type, op=op)
                terms[result] = self._one((shape, number, *operands), make)
        return [term_of(value) for value in terminator.operands]

    def _scalar(self, value: ir.Value) -> Term:
        return self._one(value, partial(Scalar, value))

    def _one(self, key: Hashable, make: Callable[[], Term]) -> Term:
        if key not in self._terms:
            self._terms[key] = make()
            if self._terms[key].depth > _MOST_DEPTH:
                raise Refusal(f"the scores pass through more than {_MOST_DEPTH} ops")
        return self._terms[key]


def _structure(op: ir.Operation) -> tuple[list[ir.Value], Hashable]:
    """The values that `op` takes, with the indices asked for inside it, and all else of it."""
    nested = ops.nested(op) if op.regions else [op]
    asked = [each.result for each in nested if each.name == "linalg.index"]
    captured = [*ops.outside_uses(op), *asked] if op.regions else list(op.operands)
    blocks = (block for each in nested for region in each.regions for block in region)
    defined = [v for block in blocks for v in block.arguments]
    defined += [v for each in nested for v in each.results]
    numbers = {value: number for number, value in enumerate(captured + defined)}
    return captured, tuple(
        (
            each.name,
            *(each.attributes[name] for name in each.attributes),
            *(result.type for result in each.results),
            *(numbers[value] for value in each.operands if op.regions),
        )
        for each in nested
    )


def _copy(
    op: ir.Operation, captured: list[ir.Value], number: int | None, *values: ir.Value
) -> ir.Value | None:
    """Build a copy of `op` that takes `values` for `captured`, and return one of its results."""
    copy = op.clone()
    if op.regions:
        asked = ops.find(copy, ["linalg.index"])
        for uses, value in zip(ops.outside_uses(copy).values(), values, strict=False):
            for user, position in uses:
                user.operands[position] = value
        for index, value in zip(asked, values[len(captured) - len(asked) :], strict=False):
            ops.replace(index, value)
    else:
        for position, value in enumerate(values[: len(captured)]):
            copy.operands[position] = value
    return None if number is None else copy.results[number]
