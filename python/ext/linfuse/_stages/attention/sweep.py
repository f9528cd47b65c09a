"""Builds the kernel that runs attention in one sweep.

    scf.forall (batches, tiles of queries) {
      scf.for (blocks of keys) {
        scf.if (the masks leave any of the block) {
          scores  = queries @ keys, and the elementwise work on that
          shift'  = max(shift, scores), or still `shift` if that is near enough
          weights = exp(scores - shift')
          total   = total * exp(shift - shift') + sum(weights)
          mixed   = mixed * exp(shift - shift') + weights @ values
      } }
      result = mixed * (the share of a score that equals the shift)
    }

That is right wherever it is finite. Any other tile takes the sweep a second time, now that its
maxima and totals are known, and computes each share as the program does. So a fully masked row, a
NaN, an infinity and an overflow need no cases of their own. Shares that are rounded always take the
second sweep, and leave the values out of the first.
"""

from functools import partial
from math import inf

from mlir import ir
from mlir.dialects import arith, scf

from linfuse._ir import emit, marks
from linfuse._stages.attention.blocking import Blocking
from linfuse._stages.attention.masks import Masks, is_below
from linfuse._stages.attention.matching import Attention, Dot
from linfuse._stages.attention.ranges import Range
from linfuse._stages.attention.shares import Factored
from linfuse._stages.attention.softmax import Rows, Softmax
from linfuse._stages.attention.terms import Element, Scalar, Term, apply, constant, is_dense
from linfuse._stages.attention.windows import Array, Window


def build_sweep(
    attention: Attention, factored: Factored, outputs: emit.Values, blocking: Blocking
) -> emit.Values:
    """The attention's result and then its needed statistics, written over `outputs`."""
    sizes = {loop: emit.sizes_of(tensor)[dim] for loop, (tensor, dim) in attention.sizes.items()}
    steps = {n: step for n in attention.rows if (step := blocking.tiles.get(n, 1)) is not None}
    ends = [sizes[loop] for loop in steps] or [1]
    forall = scf.ForallOp([0] * len(ends), ends, [*steps.values()] or [1], outputs)
    forall.attributes[marks.GRAIN] = marks.encode(blocking.grain)
    with ir.InsertionPoint(forall.body):
        starts = dict(zip(steps, forall.induction_variables, strict=False))
        moving = {n: size for n, size in sizes.items() if n in blocking.tiles or n not in steps}
        tile = Window(dict.fromkeys(sizes, 0) | starts, moving)
        for loop in tile.moving(steps):
            tile = tile.cut(loop, starts[loop], steps[loop])
        results = _Tile(attention, factored, blocking, tile).results()
        publishers = []
        for output, place, result in zip(
            forall.inner_iter_args, attention.results, results, strict=True
        ):
            target = Element(output, place.indices)
            (written,) = tile.update({tile.slice(target): result})
            publishers.append(tile.publisher(written, target))
        with ir.InsertionPoint(forall.terminator().block):
            for publish in publishers:
                publish()
    return list(forall.results)


class _Tile:
    def __init__(
        self, attention: Attention, factored: Factored, blocking: Blocking, window: Window
    ) -> None:
        self.attention, self.factored, self.blocking = attention, factored, blocking
        self.window, self.lanes, self.of = window, blocking.lanes, attention.weight.type
        self.softmax, self.masks = Softmax(attention, self.lanes), Masks(attention, {*window.sizes})
        self.rows = window.moving(attention.rows)
        self.queries: dict[Dot, Array] = {}
        for dot in attention.dots:
            with dot.op.location:
                loops = [n for n in self._beside_rows(dot.depth) if n in dot.query.loops]
                self.queries[dot] = window.store(dot.query, loops)
        self.longest = {
            dot: window.magnitude(query)
            for dot, query in self.queries.items()
            if blocking.skips and self.masks.are_added and dot.is_float
        }
        columns = attention.columns
        self.sums = columns + self.rows if blocking.is_narrow else self.rows + columns

    def _beside_rows(self, loops: list[int]) -> list[int]:
        return self.rows + loops if self.lanes is None else loops + self.rows

    def results(self) -> list[Term]:
        """Build the sweeps, and return the elements of the results."""
        attention, window, is_sunk = self.attention, self.window, not self.factored.is_rounded
        rows, yes = self.softmax.start(window), emit.constant(emit.integer_type(1), 1)

        def scaled(mixed: ir.Value, common: ir.Value) -> Term:
            sums = Array(mixed, self.sums)
            return apply("arith.mulf", sums, Array(common, self.rows)) if is_sunk else sums

        def attempt(number: ir.Value, carried: emit.Values) -> emit.Values:
            *known, mixed, floor, common, is_finite = carried

            def run() -> emit.Values:
                zeros = emit.fill(mixed, emit.constant(mixed.type.element_type, 0))
                *found, sums, least = self._sweep([*known, zeros, floor], rows, is_first, is_finite)
                after, factors = self._finish(rows.holding(found), common, is_first)
                tested = scaled(sums, factors) if is_sunk else Array(factors, self.rows)
                return [
                    *after.values,
                    sums,
                    least,
                    factors,
                    is_below(window.magnitude(tested), inf),
                ]

            is_first = arith.cmpi(arith.CmpIPredicate.eq, number, emit.index(0))
            is_due = arith.ori(is_first, arith.xori(is_finite, yes)) if is_sunk else yes
            return emit.branch(is_due, [value.type for value in carried], run, lambda: carried)

        start = [
            *rows.values,
            window.blank(self.sums, attention.first.type).value,
            emit.constant(self.of, self.softmax.lowest),
            window.blank(self.rows, self.of).value,
            yes,
        ]
        last = emit.loop(emit.index(0), emit.index(2), emit.index(1), start, attempt)
        rows, (*_, mixed, _, common, _) = rows.holding(last), last
        statistics = self.softmax.statistics(rows, rows.shift)
        result = apply("arith.addf", attention.first, scaled(mixed, common))
        return [result, *(statistics[each.element] for each in attention.needed)]

    def _sweep(
        self, start: emit.Values, rows: Rows, is_first: ir.Value, may_skip: ir.Value
    ) -> emit.Values:
        """It carries the values of `rows`, the sums, and the least of the shifts."""
        attention, step = self.attention, emit.index(self.blocking.keys)
        length = attention.size(attention.keys[0])
        count, turn = arith.ceildivui(length, step), emit.index(0)
        if self.blocking.skips and self.lanes is not None:
            # A finite mask hides a score only beside a visible one, so the diagonal comes first.
            later = arith.subi(attention.size(self.lanes), self.window.starts[self.lanes])
            turn = arith.divui(arith.maxsi(arith.subi(length, later), turn), step)

        def visit(number: ir.Value, carried: emit.Values) -> emit.Values:
            *known, mixed, floor = carried
            position = arith.remui(arith.addi(number, turn), count)
            first = emit.affine(ir.AffineDimExpr.get(0) * self.blocking.keys, [position])
            block = self.window.cut(attention.keys[0], first, self.blocking.keys)
            add = partial(self._add, block, rows.holding(known), mixed, is_first)
            if not self.blocking.skips:
                return [*add({}), floor]

            def add_and_rise() -> emit.Values:
                after = add(ranges)
                least = partial(block.total, "arith.minimumf", rows.holding(after).shift, inf)
                return [*after, emit.choose(is_first, least, floor)]

            ranges = self.masks.ranges(block)
            is_hidden = arith.andi(may_skip, self.masks.hide(block, ranges, floor, self.longest))
            types = [value.type for value in carried]
            return emit.branch(is_hidden, types, lambda: carried, add_and_rise)

        return emit.loop(emit.index(0), count, emit.index(1), start, visit)

    def _add(
        self,
        block: Window,
        rows: Rows,
        mixed: ir.Value,
        is_first: ir.Value,
        ranges: dict[Term, Range],
    ) -> emit.Values:
        """Take in one block of keys. Returns the values of `rows`, and the sums."""
        attention, is_sunk = self.attention, not self.factored.is_rounded
        scores, peak = self._scores(block, rows.peak, ranges)
        rows = rows._replace(peak=peak)
        share = self.softmax.as_written(attention.share, rows, scores)
        place = scores if share.type == self.of else block.blank(scores.order, share.type)

        def online() -> emit.Values:
            own = self.factored.own if is_sunk else attention.weight
            after, shrunk = self.softmax.catch_up(block, rows, [Array(mixed, self.sums)] * is_sunk)
            after, weights = self.softmax.weigh(block, after, scores, own)
            sums = shrunk[0].value if is_sunk else mixed
            return [*after.values, sums, (weights if place is scores else place).value]

        def as_written() -> emit.Values:
            (shares,) = block.update({place: share}, vector_loop=self.lanes)
            return [*rows.values, mixed, shares.value]

        def mix() -> emit.Values:
            with attention.product.op.location:
                values = self._operand(block, attention.value, attention.columns)
                total = Array(sums, self.sums)
                return [self._contract(block, total, Array(shares, scores.order), values).value]

        types = [value.type for value in (*rows.values, mixed, place.value)]
        *known, sums, shares = emit.branch(is_first, types, online, as_written)
        if is_sunk:
            return [*known, *mix()]
        return [*known, *emit.branch(is_first, [sums.type], lambda: [sums], mix)]

    def _scores(self, block: Window, peak: Array, ranges: dict[Term, Range]) -> tuple[Array, Array]:
        """The scores of a block, and the greatest of each row so far."""
        attention, order = self.attention, self._beside_rows(self.attention.keys)
        products: dict[Term, Term] = {}
        scores = None
        for dot in attention.dots:
            with dot.op.location:
                keys = self._operand(block, dot.key, dot.depth)
                zeros = block.filled(order, dot.element.type, 0)
                sums = self._contract(block, zeros, keys, self.queries[dot])
            is_bare = dot.first.number == 0
            products[dot.element] = (
                sums if is_bare else apply(_of_kind("add", sums), dot.first, sums)
            )
            scores = sums if sums.type == self.of else scores
        place = scores or block.blank(order, self.of)

        def compute(constants: dict[Term, Term]) -> emit.Values:
            own = {element: term.where(constants) for element, term in products.items()}
            score = attention.score.where(own | constants)
            results = {} if score is place else {place: score}
            results[peak] = self.softmax.greater(peak, score)
            *_, written, greatest = place, *block.update(results, vector_loop=self.lanes)
            return written.value, greatest.value

        if uniform := self.masks.if_uniform(ranges):
            sides = partial(compute, uniform[1]), partial(compute, {})
            values = emit.branch(uniform[0], [place.value.type, peak.value.type], *sides)
        else:
            values = compute({})
        return Array(values[0], order), Array(values[1], self.rows)

    def _operand(self, block: Window, term: Term, others: list[int]) -> Term:
        """A block of keys or values. For many queries it is decoded and packed, if need be."""
        loops = self.attention.keys + others
        if self.lanes is None or is_dense(term, loops):
            return term
        return block.store(term, [loop for loop in loops if loop in term.loops])

    def _contract(self, block: Window, sums: Array, left: Term, right: Term) -> Array:
        total = apply(_of_kind("add", sums), sums, apply(_of_kind("mul", sums), left, right))
        if self.lanes is None or not sums.order:
            return block.update({sums: total})[0]
        unpacked = {"packed": ()} if self.blocking.is_narrow else {}
        return block.update({sums: total}, vector_loop=sums.order[-1], **unpacked)[0]

    def _finish(self, rows: Rows, common: ir.Value, is_first: ir.Value) -> tuple[Rows, ir.Value]:
        """Go over from the sweep's shift to the program's, and find each row's common factor."""
        unit, first = self.softmax.unit(rows), Scalar(is_first)
        known = self.softmax.statistics(rows, unit) | {self.attention.weight: unit}
        factor = self.factored.common.where(known)
        shift, factors = self.window.update(
            {
                rows.shift: apply("arith.select", first, unit, rows.shift),
                Array(common, self.rows): apply(
                    "arith.select", first, factor, constant(self.of, 1)
                ),
            }
        )
        return rows._replace(shift=shift), factors.value


def _of_kind(operation: str, like: Term) -> str:
    return f"arith.{operation}{'f' if isinstance(like.type, ir.FloatType) else 'i'}"
