"""Recognizes attention by what it computes:

score(row, key)   = any elementwise work on contractions
weight(row, key)  = exp(score - max over the keys of score)
share(row, key)   = any elementwise work on the weight, and on sums of it over the keys
result(row, col)  = sum over the keys of share * value(key, col)
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from math import inf, isnan

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, ops
from linfuse._ir.dominance import dominates, within
from linfuse._ir.generic import Generic
from linfuse._stages.attention import terms
from linfuse._stages.attention.terms import Accumulator, Element, Indices, Reader, Refusal, Term

_NEEDED_WHOLE = "another op needs the scores or the probabilities"
_MAXIMA = ("arith.maximumf", "arith.maxnumf")
_LEAST_MOVED_SCALE = 1 / 64  # Far less might make a query underflow.


@dataclass(frozen=True, eq=False)
class Dot:
    """A contraction that the scores start from: `first + sum over depth of query * key`."""

    op: ir.Operation
    element: Element
    depth: list[int]
    first: Term
    query: Term
    key: Term

    @property
    def is_float(self) -> bool:
        return isinstance(self.element.type, ir.FloatType)


@dataclass(frozen=True, eq=False)
class Statistic:
    """A reduction over the keys, which is `combiner(first, what it finds)`."""

    element: Element
    first: Term
    combiner: str
    folded: Term


@dataclass(frozen=True, eq=False)
class Attention:
    """The loops are those of the last contraction, and then the depth of each first one."""

    product: Generic
    sizes: dict[int, tuple[ir.Value, int]]  # For each loop, a tensor and a dimension that it spans.
    rows: list[int]
    keys: list[int]
    columns: list[int]
    dots: list[Dot]
    score: Term
    weight: Term
    share: Term
    value: Term
    first: Term  # What the result starts from.
    statistics: list[Statistic]
    needed: list[Statistic]  # Those that other ops read.
    sources: list[ir.Operation]  # The ops that it was read from. Some may have other users.
    followers: list[ir.Operation]  # Ops before the product that have to wait for `needed`.

    def extent(self, loop: int) -> int | None:
        tensor, dim = self.sizes[loop]
        return size if (size := tensor.type.shape[dim]) >= 0 else None

    def size(self, loop: int) -> ir.Value:
        return emit.size(*self.sizes[loop])

    @property
    def results(self) -> list[Element]:
        """The product's, and then the statistics that are needed."""
        own = Element(self.product.op.result, tuple(self.product.inits[0].indices))
        return [own, *(statistic.element for statistic in self.needed)]

    @property
    def queries(self) -> list[int]:
        """The rows that share their keys and values."""
        own = self.value.loops.union(*(dot.key.loops for dot in self.dots))
        return [loop for loop in self.rows if loop not in own]


def match(product: Generic, dots: list[ir.Operation]) -> Attention | None:
    """None if the ops are no attention. Raises `Refusal` if they are, but cannot be swept."""
    return _Matcher(product, dots).match()


class _Matcher:
    def __init__(self, product: Generic, dots: list[ir.Operation]) -> None:
        self.product, self.dots = product, dots
        self.later = _dependents(dots, product.op)
        self.reader = Reader(self._is_inlined)
        self.keys = product.reductions
        self.queries = set(product.loops).difference(
            *(
                o.loops
                for o in product.inputs
                if ops.producer(o.value, "linalg.generic") not in self.later
            )
        )
        self.sizes: dict[int, tuple[ir.Value, int]] = {}

    def match(self) -> Attention | None:
        product, init = self.product, self.product.inits[0]
        if product.why_sequential() or not init.is_projection:
            return None
        loops = terms.along(product.loops)
        self._note_sizes(product, loops)
        combiner, addend = _fold(self.reader.yielded(product, loops)[0])
        if combiner != "arith.addf" or addend.name != "arith.mulf":
            return None
        share, value = sorted(addend.operands, key=self._is_later, reverse=True)
        weights = [term for term in share.walk() if self._is_weight(term)]
        if len(weights) != 1 or self._is_later(value):
            return None
        (weight,) = weights
        score, shift = weight.operands[0].operands
        if not (score.loops >= {*self.keys} and share.loops == score.loops):
            return None
        self.rows = sorted(score.loops - {*self.keys})
        statistics = self._statistics(share)
        peak = _peak_in(shift, [s for s in statistics if s.combiner in _MAXIMA])
        if peak is None or peak.folded is not score:
            return None

        if str(weight.type) not in ("f32", "f64"):
            raise Refusal(f"each step of its softmax rounds to {weight.type}")
        fresh = count(len(product.loops))
        found = [t for t in score.walk() if isinstance(t, Element) and self._is_later(t)]
        dots = [self._dot(element, fresh) for element in found]
        if any(term in found and term is not score for term in share.walk([score])):
            raise Refusal("the probabilities depend on the products by way of more than the scores")
        needed = [s for s in statistics if self._is_needed(s.element.tensor)]
        for statistic in statistics:
            _check(statistic, score, weight, is_needed=statistic in needed)
        first = self.reader.element(init.value, terms.compose(init.indices, loops))
        self._check_inputs(
            [share, value, first, *(s.first for s in statistics)]
            + [part for dot in dots for part in (dot.first, dot.query, dot.key)],
            {*found, *(s.element for s in statistics)},
        )
        block = product.op.block
        visited = self.reader.visits
        ordered = [view.operation for view in block] if needed else []
        return Attention(
            product,
            self.sizes,
            self.rows,
            self.keys,
            [loop for loop in product.loops if loop not in score.loops],
            dots,
            score,
            weight,
            share,
            value,
            first,
            statistics,
            needed,
            list(visited),
            [op for op in ordered if op in self.later and self._remains(op)],
        )

    def _is_inlined(self, generic: Generic, loops: Indices) -> bool:
        """Whether to compute the result of an op block by block, rather than read it."""
        if generic.op in self.later:
            return True
        names = [op.name for op in ops.nested(generic.op)[1:]]
        is_costly = any(name.startswith("math.") and "abs" not in name for name in names)
        if generic.reductions or is_costly or len(names) > tuning.MOST_REPEATED_OPS:
            return False
        ours = terms.loops_in(loops)
        if not ours.isdisjoint(self.keys) and not ours.isdisjoint(self.queries):
            return terms.is_readable(generic)  # A mask, which would take quadratic memory.
        expands = all(len(operand.loops) < len(generic.loops) for operand in generic.inputs)
        has_one_use = sum(1 for result in generic.op.results for _ in result.uses) == 1
        is_simple = all(name.startswith(("arith.", "linalg.", "math.")) for name in names)
        return is_simple and (expands or has_one_use)

    def _note_sizes(self, generic: Generic, loops: Indices) -> None:
        for operand in generic.inits + generic.inputs:
            for dim, loop in enumerate(operand.dim_loops):
                if loop is not None and isinstance(loops[loop], ir.AffineDimExpr):
                    ours = loops[loop].position
                    if ours not in self.sizes or operand.shape[dim] is not None:
                        self.sizes[ours] = _origin(operand.value), dim

    def _is_later(self, term: Term) -> bool:
        """Whether it depends on the first contractions."""
        elements = (each for each in term.walk() if isinstance(each, Element))
        return any(ops.producer(e.tensor, "linalg.generic") in self.later for e in elements)

    def _is_weight(self, term: Term) -> bool:
        if term.name != "math.exp" or term.operands[0].name != "arith.subf":
            return False
        score, shift = term.operands[0].operands
        return shift.loops.isdisjoint(self.keys) and self._is_later(score) and self._is_later(shift)

    def _statistics(self, share: Term) -> list[Statistic]:
        """Read all that is done with the scores, whether or not the product depends on it."""
        elements = [t for t in share.walk() if isinstance(t, Element) and self._is_later(t)]
        for element in elements:
            op = element.tensor.owner.operation
            if op not in self.dots and element.loops.isdisjoint(self.keys):
                generic, keys = Generic(op), iter(terms.along(self.keys))
                written = generic.inits[element.tensor.result_number].dim_loops
                rows = dict(zip(written, element.indices, strict=True))
                if len(generic.loops) == len(rows) + len(self.keys) and None not in rows:
                    loops = tuple(rows.get(n) or next(keys) for n in generic.loops)
                    self.reader.yielded(generic, loops)

        statistics = []
        arrays = [(e.tensor, e.indices) for e in elements if e.tensor.owner.operation in self.dots]
        seen = {self.product.op.operation}
        while arrays:
            array, indices = arrays.pop()
            for use in array.uses:
                if (op := use.owner.operation) in seen:
                    continue
                seen.add(op)
                generic, loops = self._user(op, use.operand_number, indices)
                parts = zip(
                    op.results, generic.inits, self.reader.yielded(generic, loops), strict=True
                )
                for number, (result, init, yielded) in enumerate(parts):
                    at = terms.compose(init.indices, loops)
                    if terms.is_elementwise(generic, number):
                        arrays.append((result, at))
                    elif init.is_projection and terms.loops_in(at) == {*self.rows}:
                        total = self.reader.element(result, at)
                        assert isinstance(total, Element)
                        first = self.reader.element(init.value, at)
                        statistics.append(Statistic(total, first, *_fold(yielded)))
                    else:
                        raise Refusal(_NEEDED_WHOLE)
        return statistics

    def _user(self, op: ir.Operation, position: int, indices: Indices) -> tuple[Generic, Indices]:
        """An op that reads an array of scores at `indices`, and where its loops then stand."""
        generic = Generic.editable(op) if op.block == self.product.op.block else None
        if generic is None:
            raise Refusal(_NEEDED_WHOLE)
        read = generic.operands[position]
        if not (read.is_projection and len(read.indices) == len(generic.loops)):
            raise Refusal(_NEEDED_WHOLE)
        loops = tuple(indices[read.dim_loops.index(loop)] for loop in generic.loops)
        if self.reader.visits.get(op, [loops]) != [loops]:
            raise Refusal(_NEEDED_WHOLE)
        return generic, loops

    def _dot(self, element: Element, fresh: count[int]) -> Dot:
        op = element.tensor.owner.operation
        if op not in self.dots or sorted(element.dim_loops, key=str) != sorted(
            self.rows + self.keys, key=str
        ):
            raise Refusal("the scores do not follow from their contraction element by element")
        generic = Generic(op)
        init, depth = generic.inits[0], [next(fresh) for _ in generic.reductions]
        at = dict(zip(init.dim_loops, element.indices, strict=True))
        at |= dict(zip(generic.reductions, terms.along(depth), strict=True))
        if generic.why_sequential() or not init.is_projection:
            raise Refusal("the scores do not come from a sum of products")
        loops = tuple(at[loop] for loop in generic.loops)
        self._note_sizes(generic, loops)
        combiner, addend = _fold(self.reader.yielded(generic, loops)[0])
        if (combiner, addend.name) not in (
            ("arith.addf", "arith.mulf"),
            ("arith.addi", "arith.muli"),
        ):
            raise Refusal("the scores do not come from a sum of products")
        query, key = sorted(addend.operands, key=lambda side: len(side.loops & {*self.keys}))
        if not query.loops.isdisjoint(self.keys):
            raise Refusal("its queries differ from key to key")
        first = self.reader.element(init.value, element.indices)
        return Dot(op, element, depth, first, *_with_bare_keys(query, key))

    def _check_inputs(self, parts: list[Term], own: set[Term]) -> None:
        for term in (term for part in parts for term in part.walk() if term not in own):
            if isinstance(term, Accumulator):
                raise Refusal("a step of it depends on the order of the keys")
            value = getattr(term, "tensor", None) or getattr(term, "value", None)
            if value is None:
                continue
            is_later = not isinstance(value.owner, ir.Block) and value.owner.operation in self.later
            if is_later or not dominates(value, self.product.op):
                raise Refusal("one of its inputs is computed from its own scores, or after them")

    def _is_needed(self, value: ir.Value) -> bool:
        return any(self._remains(use.owner.operation) for use in value.uses)

    def _remains(self, op: ir.Operation) -> bool:
        """Whether an op that depends on the first contractions is still needed after the sweep."""
        if op not in self.reader.visits:
            return True
        on_rows = terms.loops_in(self.reader.visits[op][0]).isdisjoint(self.keys)
        return on_rows and any(map(self._is_needed, op.results))


def _dependents(sources: list[ir.Operation], last: ir.Operation) -> set[ir.Operation]:
    """`sources`, and the ops of their block that depend on them: all up to `last`."""
    found, pending = set(sources), list(sources)
    while pending:
        for use in (use for result in pending.pop().results for use in result.uses):
            user = use.owner.operation
            user = user if user.block == last.block else within(last.block.region, user)
            if user is None or user.block != last.block:
                continue
            if user not in found and user.is_before_in_block(last):
                found.add(user)
                pending.append(user)
    return found


def _origin(tensor: ir.Value) -> ir.Value:
    """A tensor of the same shape that no generic has to compute."""
    while op := ops.producer(tensor, "linalg.generic"):
        tensor = op.operands[len(op.operands) - len(op.results) + tensor.result_number]
    return tensor


def _fold(yielded: Term) -> tuple[str, Term]:
    """The op that a reduction combines with, or "", and what it combines."""
    operands, name = yielded.operands, yielded.name
    if name == "arith.select" and isinstance(operands[2], Accumulator):
        test = operands[0]
        greater = {"ogt": 1, "oge": 1, "olt": -1, "ole": -1}.get(test.predicate)
        if greater and test.operands[::greater] == operands[1:]:
            operands, name = operands[1:], "arith.maxnumf"
    others = [term for term in operands if not isinstance(term, Accumulator)]
    return (name, others[0]) if len(operands) == 2 and len(others) == 1 else ("", yielded)


def _with_bare_keys(query: Term, key: Term) -> tuple[Term, Term]:
    """Move a scale from the keys, which each tile reads, to the queries, if it cannot overflow."""
    if key.name == "arith.mulf" and str(key.type) in ("f32", "f64"):
        bare, scale = sorted(key.operands, key=lambda side: not side.loops)
        literal = scale.operands[0] if scale.name == "arith.truncf" else scale
        if _LEAST_MOVED_SCALE <= (literal.number or 0) <= 1:
            return key.where({bare: query}), bare
    return query, key


def _peak_in(shift: Term, maxima: list[Statistic]) -> Statistic | None:
    """The maximum that `shift` is, apart from guards such as that against minus infinity."""
    if shift.name in ("arith.select", *_MAXIMA):
        return next(filter(None, (_peak_in(each, maxima) for each in shift.operands[-2:])), None)
    return next((statistic for statistic in maxima if statistic.element is shift), None)


def _is_hidden_test(term: Term, score: Term) -> bool | None:
    """True if `term` is `score == -inf`, false if it is the opposite, and otherwise None."""
    if term.negated:
        test = _is_hidden_test(term.negated, score)
        return None if test is None else not test
    if not term.predicate or term.operands[1].number != -inf:
        return None
    tested = term.operands[0]
    if tested is score or (tested.name == "arith.extf" and tested.operands[0] is score):
        return {"oeq": True, "ole": True, "une": False, "ugt": False}.get(term.predicate)
    return None


def _check(statistic: Statistic, score: Term, weight: Term, is_needed: bool) -> None:
    """Refuse a statistic that does not follow from the greatest score and the total weight."""
    folded, first = statistic.folded, statistic.first.number
    follows = {
        "arith.addf": folded is weight,
        "arith.maximumf": folded is score,
        # Which NaN or which zero it keeps would show.
        "arith.maxnumf": folded is score
        and not is_needed
        and first is not None
        and not isnan(first),
        "arith.andi": _is_hidden_test(folded, score) is True,
        "arith.ori": _is_hidden_test(folded, score) is False,
    }
    if not follows.get(statistic.combiner):
        raise Refusal(
            "the scores go into a reduction other than their maximum or the softmax's sum"
        )
