"""Building and seeing through the ops that keep a tensor's elements in their order."""

from collections.abc import Sequence
from functools import lru_cache

from mlir import ir
from mlir.dialects import tensor

from linfuse._ir import emit, ops
from linfuse._ir.generic import fill_value
from linfuse._ir.shapes.polynomial import Shape, Size, product
from linfuse._ir.shapes.sizes import Sizes

RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape", "tensor.cast")


def tensor_type(shape: Sequence[Size], element: ir.Type) -> ir.Type:
    dynamic = ir.ShapedType.get_dynamic_size()
    return ir.RankedTensorType.get([s if isinstance(s, int) else dynamic for s in shape], element)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def empty(sizes: Sizes, shape: Shape, element: ir.Type) -> ir.Value:
    dynamic = [sizes.symbols.compute(size) for size in shape if not isinstance(size, int)]
    return sizes.record(emit.op("tensor.empty", tensor_type(shape, element), *dynamic), shape)


def is_uniform(value: ir.Value) -> bool:
    """Whether `value` is empty or a fill, and so as cheap to make again as to reshape."""
    return ops.producer(value, "tensor.empty") is not None or fill_value(value) is not None


def uniform_like(sizes: Sizes, value: ir.Value, shape: Shape) -> ir.Value:
    blank, scalar = empty(sizes, shape, value.type.element_type), fill_value(value)
    return blank if scalar is None else sizes.record(emit.fill(blank, scalar), shape)


def cast(sizes: Sizes, value: ir.Value, kind: ir.Type) -> ir.Value:
    if value.type == kind:
        return value
    return sizes.record(emit.op("tensor.cast", kind, value), sizes.shape(value))


def origin(sizes: Sizes, value: ir.Value) -> ir.Value:
    """The tensor that `value` is a reshape of, through any number of ops."""
    while reshape_op := ops.producer(value, *RESHAPES):
        source = reshape_op.operands[0]
        if not ops.is_plain_tensor(source):
            break
        if product(sizes.shape(source)) != product(sizes.shape(value)):
            break  # The op says something about the sizes that is not known otherwise.
        value = source
    return value


def reshape(sizes: Sizes, value: ir.Value, shape: Shape) -> ir.Value:
    """The elements of `value` in `shape`, straight from their origin and with the fewest ops."""
    value = origin(sizes, value)
    element, before = value.type.element_type, sizes.shape(value)
    if before == shape:
        return cast(sizes, value, tensor_type(shape, element))
    if 0 in shape:
        return empty(sizes, shape, element)
    if is_uniform(value):
        return uniform_like(sizes, value, shape)

    value = cast(sizes, value, tensor_type(before, element))
    if product(before) not in (0, 1, count := product(shape)):  # They are equal only at run time.
        flat = reshape(sizes, value, (product(before),))
        flat = emit.op("tensor.cast", tensor_type([count], element), flat)
        return reshape(sizes, sizes.record(flat, (count,)), shape)

    sources, targets = align(before, shape)
    common = tuple(product(before[dim] for dim in group) for group in sources)
    kind = tensor_type(common, element)
    if len(before) > len(common):
        value = sizes.record(tensor.collapse_shape(kind, value, sources), common)
    if len(shape) > len(common):
        dynamic, static = ops.unmixed([sizes.operand(size) for size in shape])
        value = tensor.expand_shape(tensor_type(shape, element), value, targets, dynamic, static)
    return sizes.record(value, shape)


def replace(sizes: Sizes, old: ir.Value, new: ir.Value) -> None:
    """Give the users of `old` the elements of `new`, in the type that they expect."""
    ops.redirect(old, cast(sizes, reshape(sizes, new, sizes.shape(old)), old.type))


@lru_cache(maxsize=256)
def align(before: Shape, after: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """Cut two shapes of one tensor into as many runs of dimensions as have equal products.

    (2, 3, 1, 20) and (6, 4, 5) give [[0, 1], [2, 3]] and [[0], [1, 2]].
    """
    if not squeezed(before):
        return [], []
    if 0 in before:
        return [list(range(len(before)))], [list(range(len(after)))]
    shared = set(_spans(before)) & set(_spans(after))
    return _runs(before, shared), _runs(after, shared)


def _spans(shape: Shape) -> list[Size]:
    """The number of elements in each dimension together with all that follow it."""
    return [product(shape[dim:]) for dim in range(len(shape))]


def _runs(shape: Shape, starts: set[Size]) -> list[list[int]]:
    runs: list[list[int]] = []
    previous: Size | None = None
    for dim, span in enumerate(_spans(shape)):
        if span in starts and span not in (previous, 1):
            runs.append([])
        runs[-1].append(dim)
        previous = span
    return runs
