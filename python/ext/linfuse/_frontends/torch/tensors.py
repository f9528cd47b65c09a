"""PyTorch's tensors as values of the program, and the generics that compute one from others.

A permutation, a broadcast or a dimension of size 1 makes no op. It only changes the indexing map
through which a generic reads the tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from mlir import ir
from torch.utils._sympy.functions import Min

from linfuse._frontends.torch.scalars import Scalar, require, type_of
from linfuse._frontends.torch.sizes import Prologue, Shape, Size, as_index, as_scalar, mixed, plain
from linfuse._ir import emit

Order: TypeAlias = Sequence[int]  # Dimensions or loops, outermost first.
Subscripts: TypeAlias = Sequence[ir.AffineExpr]


@dataclass(frozen=True)
class Spec:
    """What PyTorch says that a result is."""

    dtype: torch.dtype
    shape: Shape

    @classmethod
    def of(cls, fake: torch.Tensor) -> Spec:
        return cls(fake.dtype, tuple(map(plain, fake.shape)))


@dataclass(frozen=True, eq=False)
class Tensor:
    dtype: torch.dtype
    shape: Shape
    value: ir.Value  # A ranked tensor, or a scalar that every element equals.
    dims: tuple[int, ...]  # The dimension that each of `value`'s is. It repeats along the others.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_uniform(self) -> bool:
        return not isinstance(self.value.type, ir.RankedTensorType)

    @property
    def order(self) -> list[int]:
        """All dimensions, with those that are stored in the order that they have in memory."""
        stored = iter(self.dims)
        return [next(stored) if dim in self.dims else dim for dim in range(self.rank)]

    def viewed(self, shape: Sequence[Size], places: Sequence[int | None]) -> Tensor:
        """With each dimension moved to its place in `shape`. Only one that repeats can go."""
        return replace(self, shape=tuple(shape), dims=tuple(places[dim] for dim in self.dims))  # type: ignore[misc]

    def permuted(self, order: Order) -> Tensor:
        places = [list(order).index(dim) for dim in range(self.rank)]
        return self.viewed([self.shape[dim] for dim in order], places)

    def expanded(self, shape: Sequence[Size]) -> Tensor:
        return self.viewed(shape, range(len(shape) - self.rank, len(shape)))

    def unsqueezed(self, dim: int) -> Tensor:
        places = [n + (n >= dim) for n in range(self.rank)]
        return self.viewed((*self.shape[:dim], 1, *self.shape[dim:]), places)

    def without(self, dims: Sequence[int]) -> Tensor:
        """Less these dimensions, along which it repeats or has one element."""
        kept = [dim for dim in range(self.rank) if dim not in dims]
        places = [kept.index(dim) if dim in kept else None for dim in range(self.rank)]
        return self.viewed([self.shape[dim] for dim in kept], places)

    def stored(self, order: Order | None = None) -> Tensor:
        """With every element in memory, in this order."""
        order = self.order if order is None else order
        if not self.is_uniform and self.dims == _long(self.shape, order):
            return self
        return pointwise(lambda x: x, self, order=order)

    def to(self, dtype: torch.dtype) -> Tensor:
        return self if dtype == self.dtype else pointwise(lambda x: x, self, dtype=dtype)

    def at(self, indices: Sequence[Scalar], unchecked: Iterable[int] = ()) -> Scalar:
        """An element. The indices of the dimensions `unchecked` may be out of range, and fault."""
        for dim in sorted(set(unchecked) - set(self.dims)):
            require_within(indices[dim], self.shape[dim])
        if self.is_uniform:
            return Scalar(self.value, self.dtype)
        return Scalar(
            emit.element(self.value, [indices[d].as_index() for d in self.dims]), self.dtype
        )


def require_within(index: Scalar, size: Size) -> None:
    within = emit.is_within([index.as_index()], {0: as_index(size)})
    require(Scalar(within, torch.bool), "an index is out of range")


def _long(shape: Shape, order: Order) -> tuple[int, ...]:
    return tuple(dim for dim in order if shape[dim] != 1)


def tensor_type(shape: Iterable[Size], dtype: torch.dtype) -> ir.Type:
    dynamic = ir.ShapedType.get_dynamic_size()
    sizes = [size if isinstance(size, int) else dynamic for size in map(plain, shape)]
    return ir.RankedTensorType.get(sizes, type_of(dtype))


def empty(shape: Sequence[Size], dtype: torch.dtype, order: Order | None = None) -> Tensor:
    shape = tuple(map(plain, shape))
    dims = _long(shape, range(len(shape)) if order is None else order)
    sizes = [shape[dim] for dim in dims]
    dynamic = [size for size in mixed(sizes) if not isinstance(size, int)]
    return Tensor(dtype, shape, emit.op("tensor.empty", tensor_type(sizes, dtype), *dynamic), dims)


def full(shape: Sequence[Size], number: Any, dtype: torch.dtype) -> Tensor:
    return Tensor(dtype, tuple(map(plain, shape)), as_scalar(number, dtype).value, ())


def broadcast_shape(tensors: Sequence[Tensor]) -> Shape:
    rank = max(tensor.rank for tensor in tensors)
    columns = zip(*((1,) * (rank - t.rank) + t.shape for t in tensors), strict=True)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)


def common_order(tensors: Sequence[Tensor], shape: Shape) -> Order:
    """The order of the first of those that store the most dimensions."""
    if not tensors:
        return range(len(shape))
    return max(tensors, key=lambda tensor: len(tensor.dims)).expanded(shape).order


class Nest:
    """The loops of one generic. A loop of size 1 is left out, and stands at 0."""

    def __init__(self, sizes: Sequence[Size], order: Order | None = None) -> None:
        self._sizes = tuple(map(plain, sizes))
        self._kept = _long(self._sizes, range(len(sizes)) if order is None else order)
        self.loops = [
            ir.AffineDimExpr.get(self._kept.index(n))
            if n in self._kept
            else ir.AffineConstantExpr.get(0)
            for n in range(len(sizes))
        ]

    def size_of(self, subscript: ir.AffineExpr) -> Size | None:
        """That of the loop that `subscript` is, if it is one."""
        return next((self._sizes[n] for n in self._kept if self.loops[n] == subscript), None)

    def index(self, loop: int) -> Scalar:
        """Where a loop stands, from within the body."""
        is_kept = loop in self._kept
        return Scalar.of_index(
            emit.loop_index(self._kept.index(loop)) if is_kept else emit.index(0)
        )

    def run(
        self,
        reads: Sequence[tuple[Tensor, Subscripts]],
        inits: Sequence[Tensor],
        written: Subscripts,
        body: Callable[..., Sequence[Scalar]],
    ) -> list[Tensor]:
        """`body` maps an element of each of `reads` and `inits` to the next ones of `inits`."""
        inputs = [(t.value, [at[dim] for dim in t.dims]) for t, at in reads if not t.is_uniform]
        outputs = [(init.value, [written[dim] for dim in init.dims]) for init in inits]
        sized = [index for _, indices in (*inputs, *outputs) for index in indices]
        if missing := [n for n in self._kept if self.loops[n] not in sized]:
            extents = empty([self._sizes[n] for n in missing], inits[0].dtype)
            inputs.append((extents.value, [self.loops[n] for n in missing]))
        op = emit.bare_generic(inputs, outputs, [self.loops[n] not in written for n in self._kept])
        block = op.regions[0].blocks.append(*(v.type.element_type for v, _ in (*inputs, *outputs)))
        arguments = list(block.arguments)
        read = iter(arguments)
        elements = [Scalar(t.value if t.is_uniform else next(read), t.dtype) for t, _ in reads]
        elements += map(Scalar, arguments[len(inputs) :], (init.dtype for init in inits))
        with ir.InsertionPoint(block):
            results = zip(body(*elements), inits, strict=True)
            emit.effect("linalg.yield", *[each.to(init.dtype).value for each, init in results])
        return [replace(init, value=result) for init, result in zip(inits, op.results, strict=True)]


def tabulate(
    shape: Sequence[Size],
    dtype: torch.dtype,
    element: Callable[..., Scalar],
    *operands: Tensor,
    order: Order | None = None,
) -> Tensor:
    """Each element is `element(indices, *elements)`. The operands are broadcast to `shape`."""
    loops = range(len(shape))
    return _map(
        shape, dtype, lambda nest, *xs: element([*map(nest.index, loops)], *xs), operands, order
    )


def pointwise(
    function: Callable[..., Scalar],
    *operands: Tensor,
    dtype: torch.dtype | None = None,
    order: Order | None = None,
) -> Tensor:
    """The result has the first operand's dtype by default.

    Unless `order` is given, it repeats wherever all the operands do.
    """
    shape, dtype = broadcast_shape(operands), dtype or operands[0].dtype
    sizes = shape
    if order is None:
        varying = {dim for operand in operands for dim in operand.expanded(shape).dims}
        sizes = tuple(size if dim in varying else 1 for dim, size in enumerate(shape))
    return _map(sizes, dtype, lambda _, *xs: function(*xs), operands, order).expanded(shape)


def _map(
    shape: Sequence[Size],
    dtype: torch.dtype,
    element: Callable[..., Scalar],
    operands: Sequence[Tensor],
    order: Order | None,
) -> Tensor:
    order = common_order(operands, tuple(shape)) if order is None else order
    nest = Nest(shape, order)
    reads = [(operand.expanded(shape), nest.loops) for operand in operands]
    init = empty(shape, dtype, order)
    return nest.run(reads, [init], nest.loops, lambda *xs: [element(nest, *xs[:-1])])[0]


def fold(
    step: Callable[..., Sequence[Scalar]],
    operands: Sequence[Tensor],
    dims: Sequence[int],
    starts: Sequence[tuple[Any, torch.dtype]],
) -> list[Tensor]:
    """Reduce along `dims`, which stay with size 1.

    `step(index, *elements, *totals)` gives the next totals, where `index(dim)` is the position.
    """
    shape = broadcast_shape(operands)
    order = common_order(operands, shape)
    nest = Nest(shape, order)
    kept = [1 if dim in dims else size for dim, size in enumerate(shape)]
    inits = [full(kept, *start).stored(order) for start in starts]
    written = [
        ir.AffineConstantExpr.get(0) if dim in dims else loop for dim, loop in enumerate(nest.loops)
    ]
    reads = [(operand.expanded(shape), nest.loops) for operand in operands]
    return nest.run(reads, inits, written, lambda *xs: step(nest.index, *xs))


def in_blocks(
    size: Size, block: int, state: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
) -> Sequence[Tensor]:
    """Replace `state` by `step(first, count, *state)` for each range of about `block` of `size`."""
    if isinstance(size, int) and size <= 2 * block:
        return step(0, size, *state)
    nearby = sorted(range(block * 3 // 4, 2 * block), key=lambda n: abs(n - block))
    even = next((n for n in nearby if size % n == 0), None)
    state = [each.stored() for each in state]

    def holding(values: emit.Values) -> list[Tensor]:
        return [replace(each, value=value) for each, value in zip(state, values, strict=True)]

    def body(counter: ir.Value, carried: emit.Values) -> emit.Values:
        with Prologue.current.get().in_loop(counter) as first:
            results = step(first, even or Min(block, size - first), *holding(carried))
            return [new.stored(old.order).value for new, old in zip(results, state, strict=True)]

    start, end, stride = map(as_index, (0, size, even or block))
    return holding(emit.loop(start, end, stride, [each.value for each in state], body))
