"""Builds ops once each: asking again for a value that is in scope gives the same value.

A microkernel is written as if each point of an unrolled block stood alone. This is what makes the
points share their loads, broadcasts and address arithmetic.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit
from linfuse._ir.emit import Values
from linfuse._target.target import Target

Index: TypeAlias = int | ir.Value  # A size, position or stride: known now, or an i64 at run time.
LoopBody: TypeAlias = Callable[[Index, Values], Values]
Side: TypeAlias = Callable[[], Values]


def equals(index: Index, number: int) -> bool:
    """Whether `index` is known to be `number`."""
    return isinstance(index, int) and index == number


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._known: dict[Hashable, Any] = {}
        self.i1 = emit.integer_type(1)
        self.i64 = emit.integer_type(64)
        self.pointer = emit.pointer_type()

    def once(self, key: Hashable, build: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = build()
        return self._known[key]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, at the end, whatever is built inside."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    create = staticmethod(emit.op)

    @staticmethod
    def create_many(name: str, results: list[ir.Type], *operands: ir.Value, **named: Any) -> Values:
        return list(ir.Operation.create(name, results, list(operands), named).results)

    def op(self, name: str, result: ir.Type, *operands: ir.Value, **attributes: Any) -> ir.Value:
        """Build an op that has one result and no effect."""
        key = (name, result, *operands, *attributes.values())
        return self.once(key, lambda: self.create(name, result, *operands, **attributes))

    def apply(self, name: str, *operands: ir.Value) -> ir.Value:
        return self.op(name, operands[-1].type, *operands)

    def intrinsic(self, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        return self.once((name, *operands), lambda: emit.intrinsic(name, result, *operands))

    def constant(self, of: ir.Type, number: float) -> ir.Value:
        return self.once((of, repr(number)), lambda: emit.constant(of, number))

    def integers(self, element: ir.Type, numbers: list[int]) -> ir.Value:
        """A constant vector."""
        of = ir.VectorType.get([len(numbers)], element)

        def build() -> ir.Value:
            lanes = [ir.IntegerAttr.get(element, number) for number in numbers]
            return emit.op("arith.constant", of, value=ir.DenseElementsAttr.get(lanes, of))

        return self.once((of, *numbers), build)

    def broadcast(self, scalar: ir.Value, lanes: int) -> ir.Value:
        return self.op("vector.broadcast", ir.VectorType.get([lanes], scalar.type), scalar)

    def shuffle(self, first: ir.Value, second: ir.Value, picks: list[int]) -> ir.Value:
        of = ir.VectorType.get([len(picks)], first.type.element_type)
        return self.op("vector.shuffle", of, first, second, mask=ir.DenseI64ArrayAttr.get(picks))

    def join(self, vectors: Values) -> ir.Value:
        """One vector with the lanes of these in turn. Their number is a power of two."""
        if len(vectors) == 1:
            return vectors[0]
        low, high = self.join(vectors[: len(vectors) // 2]), self.join(vectors[len(vectors) // 2 :])
        return self.shuffle(low, high, list(range(2 * low.type.shape[0])))

    def part(self, vector: ir.Value, number: int, parts: int) -> ir.Value:
        """One of the vectors that `join` took."""
        count = vector.type.shape[0] // parts
        picks = list(range(number * count, (number + 1) * count))
        return vector if parts == 1 else self.shuffle(vector, vector, picks)

    def lane(self, vector: ir.Value, position: int) -> ir.Value:
        at = ir.DenseI64ArrayAttr.get([position])
        return self.op("vector.extract", vector.type.element_type, vector, static_position=at)

    def every_lane(self, mask: ir.Value) -> ir.Value:
        return self.negate(self.any_lane(self.negate(mask)))

    def pair(self, real: ir.Value, imaginary: ir.Value) -> ir.Value:
        """The complex number, or the vector of them, that has these parts."""
        of = real.type
        if isinstance(of, ir.VectorType):
            (count,) = of.shape
            parts = self.shuffle(
                real, imaginary, [n // 2 + n % 2 * count for n in range(2 * count)]
            )
        else:
            parts = self.op("vector.from_elements", ir.VectorType.get([2], of), real, imaginary)
        bits = emit.integer_type(2 * emit.element_type(of).width)
        return self.op("llvm.bitcast", emit.with_element(of, bits), parts)

    def half(self, pairs: ir.Value, number: int, of: ir.Type) -> ir.Value:
        """One of the two values, of type `of`, that `pair` took."""
        count = 2 * of.shape[0] if isinstance(of, ir.VectorType) else 2
        parts = self.op("llvm.bitcast", ir.VectorType.get([count], emit.element_type(of)), pairs)
        if isinstance(of, ir.VectorType):
            return self.shuffle(parts, parts, list(range(number, count, 2)))
        return self.lane(parts, number)

    def any_lane(self, mask: ir.Value) -> ir.Value:
        bits = self.op("llvm.bitcast", emit.integer_type(mask.type.shape[0]), mask)
        return self.compare("ne", bits, self.constant(bits.type, 0))

    def negate(self, condition: ir.Value) -> ir.Value:
        return self.apply("arith.xori", condition, self.constant(condition.type, 1))

    # Arithmetic on indices, folded where they are known.

    def value(self, index: Index) -> ir.Value:
        return self.constant(self.i64, index) if isinstance(index, int) else index

    def lane_type(self, of: ir.Type) -> ir.Type:
        """No vector holds indices or complex numbers, so integers of their size stand for them."""
        if isinstance(of, ir.ComplexType):
            return emit.integer_type(2 * of.element_type.width)
        return self.i64 if isinstance(of, ir.IndexType) else of

    def from_index_type(self, value: ir.Value) -> ir.Value:
        """A scalar as a value of its `lane_type`."""
        if isinstance(of := value.type, ir.ComplexType):
            return self.pair(
                *(self.op(f"complex.{n}", of.element_type, value) for n in ("re", "im"))
            )
        is_index = isinstance(value.type, ir.IndexType)
        return self.op("arith.index_cast", self.i64, value) if is_index else value

    def add(self, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        if equals(left, 0) or equals(right, 0):
            return right if equals(left, 0) else left
        return self.apply("arith.addi", self.value(left), self.value(right))

    def subtract(self, left: Index, right: Index) -> Index:
        if isinstance(right, int):
            return self.add(left, -right)
        return self.apply("arith.subi", self.value(left), right)

    def multiply(self, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int):
            return left * right
        if equals(left, 0) or equals(right, 0):
            return 0
        if equals(left, 1) or equals(right, 1):
            return right if equals(left, 1) else left
        return self.apply("arith.muli", self.value(left), self.value(right))

    def divide(self, size: Index, by: int) -> Index:
        if isinstance(size, int):
            return size // by
        return size if by == 1 else self.apply("arith.divui", size, self.value(by))

    def minimum(self, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right)
        return self.apply("arith.minsi", self.value(left), self.value(right))

    def compare(self, predicate: str, left: Index, right: Index) -> ir.Value:
        left, right = self.value(left), self.value(right)
        code = ir.IntegerAttr.get(self.i64, arith.CmpIPredicate[predicate])
        of = emit.with_element(left.type, self.i1)
        return self.op("arith.cmpi", of, left, right, predicate=code)

    # Control flow. What a region builds is not in scope after it.

    def loop(self, bounds: tuple[Index, Index, Index], carried: Values, body: LoopBody) -> Values:
        """Like `for position in range(*bounds)`. A loop known to run once is only its body."""
        lower, upper, step = bounds
        if isinstance(lower, int) and isinstance(upper, int) and isinstance(step, int):
            if upper <= lower:
                return carried
            if upper <= lower + step:
                return body(lower, carried)

        scoped = self.scope()(body)
        return emit.loop(self.value(lower), self.value(upper), self.value(step), carried, scoped)

    def branch(self, condition: ir.Value, types: list[ir.Type], *sides: Side) -> Values:
        return emit.branch(condition, types, *(self.scope()(side) for side in sides))


@dataclass(eq=False)
class _Unknown:
    type: ir.Type


class Sketch(Builder):
    """Builds nothing, so that a plan can be chosen from the very nest that will be emitted."""

    @staticmethod
    def create(name: str, result: ir.Type, *operands: ir.Value, **attributes: Any) -> ir.Value:
        return _Unknown(result)

    @staticmethod
    def create_many(name: str, results: list[ir.Type], *operands: ir.Value, **named: Any) -> Values:
        return list(map(_Unknown, results))

    def constant(self, of: ir.Type, number: float) -> ir.Value:
        return self.once((of, repr(number)), lambda: _Unknown(of))

    def loop(self, bounds: tuple[Index, Index, Index], carried: Values, body: LoopBody) -> Values:
        return body(_Unknown(self.i64), carried)

    def branch(self, condition: ir.Value, types: list[ir.Type], *sides: Side) -> Values:
        return [side() for side in sides][-1]
