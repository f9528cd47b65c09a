"""Builds generics that compute terms over a part of each loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse._ir import emit, marks, ops
from linfuse._ir.tile import Index
from linfuse._stages.attention import terms
from linfuse._stages.attention.terms import Element, Position, Term


class Array(Term):
    """A tensor that spans the window along each of its loops."""

    def __init__(self, value: ir.Value, loops: Sequence[int]) -> None:
        super().__init__(lambda: value, of=value.type.element_type)
        self.value, self.order, self.loops = value, list(loops), frozenset(loops)


@dataclass(frozen=True)
class Window:
    starts: Mapping[int, Index]
    sizes: Mapping[int, Index]  # A loop without one stands still, and is no dimension of an array.

    def cut(self, loop: int, start: Index, step: int) -> Window:
        """With up to `step` steps from `start` on, of a loop that this window has whole."""
        size = self.sizes[loop]
        if isinstance(size, int) and (size <= step or size % step == 0):
            size = min(size, step)
        else:
            end = size if isinstance(size, int) else ir.AffineDimExpr.get(1)
            operands = [start] if isinstance(size, int) else [start, size]
            least = [ir.AffineConstantExpr.get(step), end - ir.AffineDimExpr.get(0)]
            of = ir.AffineMapAttr.get(ir.AffineMap.get(len(operands), 0, least))
            size = emit.apply("affine.min", *operands, map=of)
        return Window({**self.starts, loop: start}, {**self.sizes, loop: size})

    def moving(self, loops: Iterable[int]) -> list[int]:
        return [loop for loop in loops if loop in self.sizes]

    def blank(self, loops: Sequence[int], of: ir.Type) -> Array:
        dynamic, shape = ops.unmixed([self.sizes[loop] for loop in loops])
        return Array(emit.op("tensor.empty", ir.RankedTensorType.get(shape, of), *dynamic), loops)

    def filled(self, loops: Sequence[int], of: ir.Type, number: float) -> Array:
        return Array(emit.fill(self.blank(loops, of).value, emit.constant(of, number)), loops)

    def store(self, term: Term, loops: Sequence[int]) -> Array:
        return self.update({self.blank(loops, term.type): term})[0]

    def total(self, combiner: str, term: Term, start: float) -> ir.Value:
        """`term`, folded over the whole window."""
        so_far = self.filled([], term.type, start)
        (result,) = self.update({so_far: terms.apply(combiner, so_far, term)})
        return emit.element(result.value, [])

    def magnitude(self, term: Term) -> ir.Value:
        """The greatest of the absolute values. Their bits order them, with NaNs at the top."""
        bits = emit.integer_type(term.type.width)
        absolute = Term(lambda x: arith.bitcast(bits, emit.apply("math.absf", x)), term, of=bits)
        return arith.bitcast(term.type, self.total("arith.maxsi", absolute, 0))

    def scalar(self, term: Term) -> ir.Value:
        """The value of a term that is the same throughout the window."""
        return self._evaluate([term], [], {})[0]

    def update(self, results: Mapping[Array, Term], **plan: Any) -> list[Array]:
        """Write each term over its array, which it may read. Loops that an array lacks reduce.

        `plan` has fields of the op's `linfuse.plan`, and counts only with a `vector_loop`.
        """
        parts = dict.fromkeys(part for term in results.values() for part in term.walk())
        inputs = {p: array for p in parts if p not in results and (array := self._array_of(p))}
        arrays = [*results, *inputs.values()]
        unsized = frozenset().union(*(part.loops for part in parts)) - {
            loop for array in arrays for loop in array.order
        }
        sizers = [self.blank([n], emit.integer_type(8)) for n in self.moving(sorted(unsized))]
        loops = list(dict.fromkeys(loop for array in arrays + sizers for loop in array.order))

        def indexed(array: Array) -> emit.Indexed:
            return array.value, [loops.index(loop) for loop in array.order]

        # A plan, even an empty one, keeps later stages from laying the operands out anew.
        lanes = plan.get("vector_loop")
        plan = plan | {"vector_loop": loops.index(lanes)} if lanes in loops else {}
        built = emit.bare_generic(
            [indexed(array) for array in (*inputs.values(), *sizers)],
            [indexed(array) for array in results],
            [any(loop not in array.loops for array in results) for loop in loops],
            {marks.PLAN: marks.encode(plan)},
        )
        operands = [*inputs, *sizers, *results]
        body = built.regions[0].blocks.append(*(operand.type for operand in operands))
        with ir.InsertionPoint(body):
            known = dict(zip(operands, body.arguments, strict=True))
            emit.effect("linalg.yield", *self._evaluate(list(results.values()), loops, known))
        return [Array(new, old.order) for new, old in zip(built.results, results, strict=True)]

    def _evaluate(
        self, roots: list[Term], loops: list[int], values: dict[Term, ir.Value]
    ) -> list[ir.Value]:
        for term in (term for root in roots for term in root.walk()):
            if term in values:
                continue
            if isinstance(term, Position):
                values[term] = self._index(term.index, loops)
            elif isinstance(term, Element):
                at = [self._index(index, loops) for index in term.indices]
                values[term] = emit.element(term.tensor, at)
            else:
                values[term] = term.build(*(values[operand] for operand in term.operands))
        return [values[root] for root in roots]

    def _index(self, index: ir.AffineExpr, loops: list[int]) -> ir.Value:
        """Its value in the body of a generic that has `loops`, or else at the window's start."""

        def position(loop: int) -> ir.Value:
            inner = [emit.loop_index(loops.index(loop))] if loop in loops else []
            return reduce(arith.addi, inner, emit.index(self.starts[loop]))

        if isinstance(index, ir.AffineDimExpr):
            return position(index.position)
        used = sorted(terms.loops_in([index]))
        dense = [used.index(n) if n in used else 0 for n in range(max(used, default=0) + 1)]
        (renumbered,) = terms.compose([index], terms.along(dense))
        return emit.affine(renumbered, [position(loop) for loop in used])

    def _array_of(self, term: Term) -> Array | None:
        """The operand that holds a leaf, unless the body has to load it."""
        if isinstance(term, Element) and self.is_sliced(term):
            return self.slice(term)
        return term if isinstance(term, Array) else None

    def is_sliced(self, element: Element) -> bool:
        """Whether each loop that moves through the tensor is just one dimension of it."""
        moving = [n for index in element.indices for n in self.moving(terms.loops_in([index]))]
        return all(element.dim_loops.count(loop) == moving.count(loop) == 1 for loop in moving)

    def slice(self, element: Element) -> Array:
        loops = self.moving(loop for loop in element.dim_loops if loop is not None)
        _, shape = ops.unmixed([self.sizes[loop] for loop in loops])
        of = ir.RankedTensorType.get(shape, element.type)
        return Array(tensor.extract_slice(of, element.tensor, *self._bounds(element)), loops)

    def publisher(self, array: Array, element: Element) -> Callable[[], object]:
        """What makes `array` this window's part of a result, in an `scf.forall.in_parallel`."""
        bounds = self._bounds(element)
        return partial(tensor.parallel_insert_slice, array.value, element.tensor, *bounds)

    def _bounds(self, element: Element) -> tuple[Sequence[Index], ...]:
        offsets, static_offsets = ops.unmixed(
            [
                self._index(index, []) if loop is None else self.starts[loop]
                for loop, index in zip(element.dim_loops, element.indices, strict=True)
            ]
        )
        sizes, shape = ops.unmixed(
            [1 if n is None else self.sizes.get(n, 1) for n in element.dim_loops]
        )
        return offsets, sizes, [], static_offsets, shape, [1] * len(shape)
