"""Arithmetic on sizes that may be dynamic, and the tensor ops that take such sizes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from mlir import ir
from mlir.dialects import tensor

from linfuse._ir import emit, ops

Size: TypeAlias = int | ir.Value
Range: TypeAlias = tuple[Size, Size, Size]  # Offset, size and stride.


def _folding(
    name: str, fold: Callable[[int, int], int], neutral: int | None
) -> Callable[..., Size]:
    def apply(a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return fold(a, b)
        if isinstance(b, int) and b == neutral:
            return a
        return emit.apply(name, emit.index(a), emit.index(b))

    return lambda *sizes: reduce(apply, sizes)


plus = _folding("arith.addi", operator.add, 0)
minus = _folding("arith.subi", operator.sub, 0)
times = _folding("arith.muli", operator.mul, 1)
quotient = _folding("arith.floordivsi", operator.floordiv, 1)
greatest = _folding("arith.maxsi", max, None)
least = _folding("arith.minsi", min, None)


def ceiling(size: Size, divisor: Size) -> Size:
    return quotient(plus(size, minus(divisor, 1)), divisor)


def equals(size: Size, number: int) -> bool:
    """Whether a size is known to be this number."""
    return isinstance(size, int) and size == number


def type_of(sizes: Sequence[Size], element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(ops.unmixed(list(sizes))[1], element)


def empty(sizes: Sequence[Size], element: ir.Type) -> ir.Value:
    return emit.op("tensor.empty", type_of(sizes, element), *ops.unmixed(list(sizes))[0])


def full(sizes: Sequence[Size], scalar: ir.Value) -> ir.Value:
    return emit.fill(empty(sizes, scalar.type), scalar)


def mapped(
    inputs: Sequence[emit.Indexed],
    sizes: Sequence[Size],
    of: ir.Type,
    body: Callable[..., ir.Value],
) -> ir.Value:
    """A new tensor, each of whose elements is `body` of the inputs' elements."""
    loops = range(len(sizes))
    init = empty(sizes, of), loops
    return emit.generic(inputs, init, [False] * len(loops), lambda *given: body(*given[:-1]))


def each(inputs: emit.Values, of: ir.Type, body: Callable[..., ir.Value]) -> ir.Value:
    """Like `mapped`, for inputs of one shape."""
    return mapped([(x, range(x.type.rank)) for x in inputs], emit.sizes_of(inputs[0]), of, body)


def zero(of: ir.Type) -> ir.Value:
    if isinstance(of, ir.ComplexType):
        return emit.op("complex.create", of, *[emit.constant(of.element_type, 0)] * 2)
    return emit.constant(of, 0)


def _operands_of(ranges: Sequence[Range]) -> list[list[ir.Value] | list[int]]:
    columns = [ops.unmixed([one[n] for one in ranges]) for n in range(3)]
    return [*(dynamic for dynamic, _ in columns), *(static for _, static in columns)]


def take(whole: ir.Value, ranges: Sequence[Range], dropped: Sequence[int] = ()) -> ir.Value:
    """A slice, less the dimensions `dropped`, whose size is 1."""
    sizes = [size for dim, (_, size, _) in enumerate(ranges) if dim not in dropped]
    if any(equals(size, 0) for size in sizes):  # MLIR would take its offset to be out of bounds.
        return empty(sizes, whole.type.element_type)
    return tensor.extract_slice(
        type_of(sizes, whole.type.element_type), whole, *_operands_of(ranges)
    )


def put(part: ir.Value, whole: ir.Value, ranges: Sequence[Range]) -> ir.Value:
    return (
        whole if 0 in part.type.shape else tensor.insert_slice(part, whole, *_operands_of(ranges))
    )


def narrow(whole: ir.Value, ranges: dict[int, Range]) -> ir.Value:
    """A slice along some dimensions."""
    sizes = emit.sizes_of(whole)
    return take(whole, [ranges.get(dim, (0, size, 1)) for dim, size in enumerate(sizes)])


def pad(x: ir.Value, amounts: dict[int, tuple[Size, Size]], scalar: ir.Value) -> ir.Value:
    """Add elements before and after some dimensions. A negative amount takes some away."""
    sizes = emit.sizes_of(x)
    ends = [amounts.get(dim, (0, 0)) for dim in range(len(sizes))]
    lows, highs = ([greatest(end[side], 0) for end in ends] for side in (0, 1))
    if not all(equals(amount, 0) for amount in (*lows, *highs)):
        (low, static_low), (high, static_high) = ops.unmixed(lows), ops.unmixed(highs)
        of = type_of(list(map(plus, sizes, lows, highs)), scalar.type)
        padding = tensor.PadOp(of, x, low, high, static_low, static_high)
        with ir.InsertionPoint(padding.region.blocks.append(*[emit.index_type()] * len(sizes))):
            emit.effect("tensor.yield", scalar)
        x = padding.result
    cuts: dict[int, Range] = {
        dim: (minus(lows[dim], before), plus(sizes[dim], before, after), 1)
        for dim, (before, after) in amounts.items()
        if not all(isinstance(amount, int) and amount >= 0 for amount in (before, after))
    }
    return narrow(x, cuts) if cuts else x


def spread(x: ir.Value, steps: Sequence[Size], scalar: ir.Value) -> ir.Value:
    """Put the elements of `x` that many steps apart, with `scalar` between them."""
    if all(equals(step, 1) for step in steps):
        return x
    ranges = [(0, size, step) for size, step in zip(emit.sizes_of(x), steps, strict=True)]
    sizes = [greatest(plus(times(minus(size, 1), step), 1), 0) for _, size, step in ranges]
    return put(x, full(sizes, scalar), ranges)


def _groups(counts: Sequence[int]) -> list[list[int]]:
    return [list(range(sum(counts[:n]), sum(counts[: n + 1]))) for n in range(len(counts))]


def split(x: ir.Value, dim: int, parts: Sequence[Size]) -> ir.Value:
    """Make dimensions of these sizes of one."""
    sizes = emit.sizes_of(x)
    groups = _groups([len(parts) if n == dim else 1 for n in range(len(sizes))])
    sizes[dim : dim + 1] = parts
    of = type_of(sizes, x.type.element_type)
    return tensor.expand_shape(of, x, groups, *ops.unmixed(sizes))


def merge(x: ir.Value, counts: Sequence[int]) -> ir.Value:
    """Make one dimension of each run of that many."""
    runs = [[x.type.shape[dim] for dim in group] for group in _groups(counts)]
    shape = [min(run) if min(run) < 0 else math.prod(run) for run in runs]
    of = ir.RankedTensorType.get(shape, x.type.element_type)
    return x if of == x.type else tensor.collapse_shape(of, x, _groups(counts))


def reshape(x: ir.Value, sizes: Sequence[Size]) -> ir.Value:
    of = ir.RankedTensorType.get([len(sizes)], emit.index_type())
    shape = tensor.from_elements(of, list(map(emit.index, sizes)))
    return tensor.reshape(type_of(sizes, x.type.element_type), x, shape)


def concatenate(parts: emit.Values, dim: int) -> ir.Value:
    shapes = [part.type.shape for part in parts]
    shape = list(map(max, zip(*shapes, strict=True)))
    lengths = [own[dim] for own in shapes]
    shape[dim] = min(lengths) if min(lengths) < 0 else sum(lengths)
    of = ir.RankedTensorType.get(shape, parts[0].type.element_type)
    return parts[0] if len(parts) == 1 else tensor.concat(of, dim, parts)


def broadcasting(
    x: ir.Value, to: ir.Value, dims: Sequence[int] | None = None
) -> list[int | ir.AffineExpr]:
    """The subscripts that read `x` along these dimensions of `to`, by default its last."""
    dims = range(to.type.rank - x.type.rank, to.type.rank) if dims is None else dims
    return [
        ir.AffineConstantExpr.get(0) if size == 1 != to.type.shape[dim] else dim
        for size, dim in zip(x.type.shape, dims, strict=True)
    ]


def reverse(x: ir.Value, dims: Sequence[int]) -> ir.Value:
    shape = emit.sizes_of(x)
    if not dims or 0 in x.type.shape:
        return x

    def element_at(position: emit.Values) -> ir.Value:
        indices = [minus(shape[d], 1, at) if d in dims else at for d, at in enumerate(position)]
        return emit.element(x, list(map(emit.index, indices)))

    return emit.tabulate(empty(shape, x.type.element_type), element_at)
