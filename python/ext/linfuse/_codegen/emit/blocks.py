"""Emits a nest as loops over register blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby, product

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen import decoded, memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.emit import neighbours, partial_sums, prefetch
from linfuse._codegen.emit.by_lane import inputs_by_lane, loop_by_lane
from linfuse._codegen.emit.common_factors import common_factor
from linfuse._codegen.emit.vectorize import evaluate
from linfuse._codegen.extent import part_at, sweep
from linfuse._codegen.memory import Access, Lanes
from linfuse._codegen.nest import Nest, Source
from linfuse._codegen.plan import Plan
from linfuse._ir.emit import Values


@dataclass(frozen=True)
class _Point:
    """One vector of iterations in a block."""

    offsets: tuple[tuple[int, int], ...]  # (Loop, steps) from the block's corner.
    lanes: Lanes


class BlockEmitter:
    def __init__(self, b: Builder, plan: Plan, stream: Index, is_long_sum: bool) -> None:
        self.b, self.plan, self.stream, self.is_long_sum = b, plan, stream, is_long_sum
        self._turn: Index = 0  # Which of the blocks that share an operand is being emitted.

    def emit(self, nest: Nest) -> None:
        self._parallel(nest, [loop for loop in self.plan.loop_order if not nest.reduces[loop]], {})

    def _parallel(self, nest: Nest, loops: list[int], counts: dict[int, Index]) -> None:
        if not loops:
            return self._block(nest, self._points(counts))
        b, (loop, *inner) = self.b, loops
        extent, size = nest.extents[loop], self.plan.register_block.get(loop, 1)
        turn, turns = self._turn, prefetch.row_blocks(nest, self.plan, loop)

        def step(start: Index, count: Index, _: Values) -> Values:
            self._turn = (
                turn if turns == 1 else b.add(b.multiply(turn, turns), b.divide(start, size))
            )
            self._parallel(nest.at(b, loop, start), inner, counts | {loop: count})
            return []

        def run() -> Values:
            for source in steady:
                memory.load_scalar(b, source)
            lanes = self.plan.lanes if loop == self.plan.vector_loop else 1
            return sweep(b, extent, size, lanes, [], step)

        # LLVM moves no load out of a loop, and so none of the work on what it gives.
        steady = [] if inner or nest.combiners else _same_along(nest, loop, self.plan.vector_loop)
        if steady and not nest.surely_runs([loop]):  # An empty op's subscripts may point anywhere.
            b.branch(b.compare("sgt", extent.value, 0), [], run, list)
        else:
            run()
        self._turn = turn
        return None

    def _points(self, counts: dict[int, Index]) -> list[_Point]:
        """The vectors of a block, with those of one row together."""
        b, vector_loop, width = self.b, self.plan.vector_loop, self.plan.lanes
        rows = product(
            *(
                [(loop, step) for step in range(count)]
                for loop, count in counts.items()
                if loop != vector_loop and isinstance(count, int) and count > 1
            )
        )
        count = counts.get(vector_loop, width)
        vectors = [
            (start, Lanes.first(b, b.subtract(count, start), width))
            for start in range(0, count if isinstance(count, int) else 1, width)
        ]
        return [_Point((*row, (vector_loop, at)), lanes) for row in rows for at, lanes in vectors]

    def _at(self, nest: Nest, point: _Point) -> Nest:
        return reduce(lambda moved, offset: moved.at(self.b, *offset), point.offsets, nest)

    def _block(self, nest: Nest, points: list[_Point]) -> None:
        b, plan = self.b, self.plan
        corners = [self._at(nest, point) for point in points] if nest.combiners else []
        if not nest.reduces[plan.vector_loop]:
            first = (
                self._vector(corner.inits[n], point.lanes)
                for corner, point in zip(corners, points, strict=False)
                for n in nest.combiners
            )
            for corner in corners:
                prefetch.request_results(b, corner, plan)
            if self.is_long_sum:  # The first values are loaded last, and need no registers.
                zeros = partial_sums.identities(b, nest, plan.lanes) * len(points)
                sums = self._accumulate(nest, points, zeros)
                totals = iter(partial_sums.combined(b, nest, first, sums))
            else:
                totals = iter(self._accumulate(nest, points, list(first)))
            stores = [
                (next(totals), corner.outputs[n], point.lanes)
                for corner, point in zip(corners, points, strict=False)
                for n in nest.combiners
            ]
            neighbours.store(b, stores, plan.vector_loop, 0)
            return
        vectors = plan.register_block[plan.vector_loop] // plan.lanes
        identities = partial_sums.identities(b, nest, plan.lanes)
        partials = self._accumulate(nest, points, identities * vectors * len(points))
        size = len(identities)
        for row, corner in enumerate(corners):
            mine = partials[row * vectors * size : (row + 1) * vectors * size]
            for position, (n, combiner) in enumerate(nest.combiners.items()):
                total = _across_lanes(b, str(combiner), mine[position::size])
                total = b.apply(str(combiner), self._scalar(corner.inits[n]), total)
                memory.store_scalar(b, total, corner.outputs[n])

    def _accumulate(self, nest: Nest, points: list[_Point], totals: Values) -> Values:
        def in_one_chain(part: Nest, own: list[int], first: Values) -> Values:
            return self._reduce(part, own, points, first)

        loops = [loop for loop in self.plan.loop_order if nest.reduces[loop]]
        if factored := common_factor(nest, self.plan, loops):
            return self._scaled(
                factored[1], points, totals, partial(self._accumulate, factored[0], points)
            )
        if self.is_long_sum:
            return partial_sums.in_parts(self.b, self.plan, in_one_chain, nest, loops, totals)
        return in_one_chain(nest, loops, totals)

    def _reduce(self, nest: Nest, loops: list[int], points: list[_Point], totals: Values) -> Values:
        """Run the reduction `loops` for a block whose accumulators start at `totals`."""
        b, plan = self.b, self.plan
        if not loops:
            return self._step(nest, points, totals)
        loop, *inner = loops
        extent = nest.extents[loop]
        if factored := common_factor(nest, plan, loops):
            return self._scaled(
                factored[1], points, totals, partial(self._reduce, factored[0], loops, points)
            )
        if nest.decoded and nest.surely_runs(loops):
            for point in points:
                for source in self._at(nest, point).decoded:
                    decoded.read_invariants(b, source, plan.vector_loop, point.lanes, loops)
        if loop == plan.vector_loop:
            return self._reduce_lanes(nest, points, totals)
        if nest.picks_a_field(loop) or (plan.unrolls and _is_short(nest, loops, len(points))):
            for start in range(extent.typical):
                totals = self._reduce(nest.at(b, loop, start), inner, points, totals)
            return totals
        by_lane = [] if inner else inputs_by_lane(nest, plan.vector_loop, loop, b.target)

        def run(rest: Nest, count: Index, values: Values) -> Values:
            def rows(at: Index) -> list[Access]:
                there = (self._at(rest.at(b, loop, at), point) for point in points)
                return [a for t in there for n in by_lane if isinstance(a := t.inputs[n], Access)]

            def step(at: Index, n: int, now: Values) -> Values:
                return self._step(rest.at(b, loop, at).at(b, loop, n), points, now)

            if by_lane:
                return loop_by_lane(b, count, plan.lanes, values, rows, step)
            return b.loop(
                (0, count, 1),
                values,
                lambda at, now: self._reduce(rest.at(b, loop, at), inner, points, now),
            )

        steps = None if inner else prefetch.round_of(nest, plan)
        if steps is None:
            return run(nest, extent.value, totals)

        def prefetch_and_run(first: Index, values: Values) -> Values:
            rest = nest.at(b, loop, first)
            prefetch.request(b, rest, plan, self._turn, steps)
            return run(rest, part_at(b, extent, steps, first).value, values)

        return b.loop((0, extent.value, steps), totals, prefetch_and_run)

    def _scaled(
        self, factor: Access, points: list[_Point], totals: Values, add: Callable[[Values], Values]
    ) -> Values:
        """`totals`, plus `factor` times what `add` adds to zeros."""
        b, each = self.b, len(totals) // len(points)
        sums = add([b.constant(total.type, -0.0) for total in totals])
        scales = [
            self._vector(
                reduce(lambda at, offset: at.along(b, *offset), p.offsets, factor), p.lanes
            )
            for p in points
        ]
        return [
            b.apply("llvm.intr.fmuladd", own, scales[n // each], total)
            for n, (own, total) in enumerate(zip(sums, totals, strict=True))
        ]

    def _reduce_lanes(self, nest: Nest, rows: list[_Point], totals: Values) -> Values:
        b, loop, size = self.b, self.plan.vector_loop, len(nest.combiners)
        per_row = len(totals) // len(rows)

        def step(start: Index, count: Index, now: Values) -> Values:
            after, here = list(now), nest.at(b, loop, start)
            for run in self._runs(self._points({loop: count})):
                column = run[0].offsets[-1][1] // self.plan.lanes
                for row, corner in enumerate(rows):
                    points = [_Point(corner.offsets + p.offsets, p.lanes) for p in run]
                    first = row * per_row + column * size
                    before = after[first : first + size * len(run)]
                    updated = self._step(here, points, before)
                    if (mask := run[0].lanes.mask) is not None:
                        pairs = zip(updated, before, strict=True)
                        updated = [b.apply("arith.select", mask, *pair) for pair in pairs]
                    after[first : first + len(before)] = updated
            return after

        return sweep(
            b, nest.extents[loop], self.plan.register_block[loop], self.plan.lanes, totals, step
        )

    def _step(self, nest: Nest, points: list[_Point], totals: Values) -> Values:
        """Evaluate the body once at each point."""
        b, plan, size = self.b, self.plan, len(nest.combiners)
        after: list[ir.Value] = []
        runs, columns = self._runs(points), []
        # Streamed stores that take turns between outputs leave lines half written, which is slow.
        streamed: list[list[tuple[ir.Value, Access]]] = [[] for _ in nest.outputs]
        self._preload(nest, runs)
        for run in runs:
            before = totals[len(after) : len(after) + size * len(run)]
            joined = [b.join(before[n::size]) for n in range(size)]
            results = self._evaluate(nest, run, joined)
            for number, point in enumerate(run):
                here = nest if size == len(nest.outputs) else self._at(nest, point)
                for n, output in enumerate(here.outputs):
                    result = b.part(results[n], number, len(run))
                    stride = output.strides[plan.vector_loop]
                    if n in nest.combiners:
                        after.append(result)
                    elif neighbours.row_length(output, plan.vector_loop):
                        columns.append((result, output, point.lanes))
                    elif plan.streams and equals(stride, 1) and point.lanes.mask is None:
                        streamed[n].append((result, output))
                    else:
                        memory.store(b, result, output, stride, point.lanes)
        for vectors in streamed:
            memory.stream(b, vectors, self.stream)
        neighbours.store(b, columns, plan.vector_loop, self.stream)
        return after

    def _preload(self, nest: Nest, runs: list[list[_Point]]) -> None:
        loop, sources = self.plan.vector_loop, dict[tuple[object, Lanes], list[Source]]()
        if any(neighbours.row_length(source, loop) for source in nest.inputs):
            for run in runs:
                key = run[0].offsets[-1], self._lanes(run)
                sources.setdefault(key, []).extend(self._at(nest, run[0]).inputs)
        for (_, lanes), own in sources.items():
            neighbours.preload(self.b, own, loop, lanes)

    def _lanes(self, run: list[_Point]) -> Lanes:
        return replace(run[0].lanes, count=len(run) * self.plan.lanes)

    def _runs(self, points: list[_Point]) -> list[list[_Point]]:
        """The points in order, with whole vectors that are to be interleaved together."""
        runs: list[list[_Point]] = []
        for _, row in groupby(points, lambda p: (p.offsets[:-1], p.lanes.mask is None)):
            rest = list(row)
            while rest:
                most = min(len(rest), self.plan.interleaved) if rest[0].lanes.mask is None else 1
                count = 1 << (most.bit_length() - 1)
                runs.append(rest[:count])
                del rest[:count]
        return runs

    def _evaluate(self, nest: Nest, run: list[_Point], totals: Values) -> Values:
        """The body's results for adjacent points, as one wide vector each."""
        b, plan, before = self.b, self.plan, iter(totals)
        here, lanes = self._at(nest, run[0]), self._lanes(run)
        arguments = [
            self._vector(source, lanes)
            if plan.steps.get(value, 0) is None
            else self._scalar(source)
            for source, value in zip(here.inputs, nest.body.inputs, strict=True)
        ]
        arguments += [
            next(before) if n in nest.combiners else self._vector(init, lanes)
            for n, init in enumerate(here.inits)
        ]
        for point in run if nest.upcoming or nest.imminent else ():
            prefetch.request_lines(b, self._at(nest, point), plan)
        return evaluate(b, nest.body, plan.steps, lanes, here.positions, arguments)

    def _scalar(self, source: Source) -> ir.Value:
        if isinstance(source, Access):
            return decoded.read_scalar(self.b, source)
        return source or self.b.value(0)

    def _vector(self, source: Source, lanes: Lanes) -> ir.Value:
        if isinstance(source, Access):
            return decoded.read(self.b, source, self.plan.vector_loop, lanes)
        return self.b.broadcast(source, lanes.count) if source else self.b.value(0)


def _same_along(nest: Nest, *loops: int) -> list[Access]:
    """The inputs in memory that `loops` do not move through."""
    stored = (a for a in nest.inputs if isinstance(a, Access) and a not in nest.decoded)
    return [a for a in stored if not any(map(a.depends_on, loops))]


def _is_short(nest: Nest, loops: list[int], points: int) -> bool:
    """Whether `loops` are few enough steps to unroll them all, for a block of so many points."""
    sizes = [nest.extents[loop].value for loop in loops]
    return (
        all(isinstance(size, int) and size <= tuning.LONGEST_UNROLLED for size in sizes)
        and nest.points(loops) * points * max(1, len(nest.body.instructions))
        <= tuning.MOST_UNROLLED_OPS
    )


def _across_lanes(b: Builder, combiner: str, vectors: Values) -> ir.Value:
    while len(vectors) > 1:
        vectors = [*vectors[2:], b.apply(combiner, *vectors[:2])]
    (total,) = vectors
    lanes = half = total.type.shape[0]
    while half := half // 2:
        swapped = b.shuffle(total, total, [lane ^ half for lane in range(lanes)])
        total = b.apply(combiner, total, swapped)
    return b.lane(total, 0)
