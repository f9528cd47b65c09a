"""Reshapes, slices, padding and concatenation, as ops of the `tensor` dialect."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch
from mlir import ir
from mlir.dialects import tensor

from linfuse._frontends.torch.scalars import Scalar, when
from linfuse._frontends.torch.sizes import Size, as_index, as_scalar, mixed, plain, product
from linfuse._frontends.torch.tensors import (
    Nest,
    Order,
    Subscripts,
    Tensor,
    common_order,
    empty,
    full,
    tabulate,
    tensor_type,
)
from linfuse._ir import emit, ops

_Runs = list[list[int]]


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """It copies only where dimensions that merge are not neighbours in memory."""
    shape = tuple(map(plain, shape))
    if 0 in shape:
        return full(shape, 0, x.dtype)
    if not x.dims:
        return replace(x, shape=shape)
    pairs = list(zip(*_runs(x.shape, shape), strict=True))
    if not all(_is_together(run, x.dims) for run, _ in pairs):
        x = x.stored(range(x.rank))
    pairs = sorted((p for p in pairs if p[0][0] in x.dims), key=lambda p: x.dims.index(p[0][0]))
    before = [[x.shape[dim] for dim in run] for run, _ in pairs]
    after = [[shape[dim] for dim in run] for _, run in pairs]
    dims = tuple(dim for _, run in pairs for dim in run)
    return Tensor(x.dtype, shape, _regroup(x.value, x.dtype, before, after), dims)


def relabel(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """With other expressions for the same sizes."""
    if [size == 1 for size in x.shape] != [size == 1 for size in shape]:
        return reshape(x, shape)
    if x.is_uniform or x.shape == tuple(shape):
        return replace(x, shape=tuple(shape))
    value = _cast(x.value, tensor_type([shape[dim] for dim in x.dims], x.dtype))
    return Tensor(x.dtype, tuple(shape), value, x.dims)


def _runs(before: Sequence[Size], after: Sequence[Size]) -> tuple[_Runs, _Runs]:
    """Cut the dimensions other than 1 of two shapes into runs of equal products."""
    long = [[dim for dim, size in enumerate(shape) if size != 1] for shape in (before, after)]
    if not all(long):  # Sizes that PyTorch knows to be 1, though their expressions are not.
        return [long[0]], [long[1]]
    spans = [
        [product(shape[:dim]) for dim in dims]
        for shape, dims in zip((before, after), long, strict=True)
    ]
    sides: tuple[_Runs, _Runs] = [], []
    for runs, dims, own, other in zip(sides, long, spans, spans[::-1], strict=True):
        for dim, span in zip(dims, own, strict=True):
            if span in other:
                runs.append([])
            runs[-1].append(dim)
    return sides


def _is_together(run: list[int], stored: tuple[int, ...]) -> bool:
    if run[0] not in stored:
        return not {*run} & {*stored}
    start = stored.index(run[0])
    return list(stored[start : start + len(run)]) == run


def _regroup(
    value: ir.Value, dtype: torch.dtype, before: list[list[Size]], after: list[list[Size]]
) -> ir.Value:
    """Merge each run of `before` into one dimension, and split that into the run of `after`."""
    if any(len(run) > 1 for run in before):
        value = _cast(value, tensor_type([size for run in before for size in run], dtype))
        kind = tensor_type(map(product, before), dtype)
        value = tensor.collapse_shape(kind, value, _reassociation(before))
    value = _cast(value, tensor_type(map(product, after), dtype))
    if after == [[]]:
        return tensor.collapse_shape(tensor_type([], dtype), value, [])
    if any(len(run) > 1 for run in after):
        sizes = [size for run in after for size in run]
        kind = tensor_type(sizes, dtype)
        value = tensor.expand_shape(kind, value, _reassociation(after), *ops.unmixed(mixed(sizes)))
    return value


def _reassociation(runs: list[list[Size]]) -> _Runs:
    ends = accumulate(map(len, runs))
    return [list(range(end - len(run), end)) for run, end in zip(runs, ends, strict=True)]


def _cast(value: ir.Value, kind: ir.Type) -> ir.Value:
    return value if value.type == kind else emit.op("tensor.cast", kind, value)


def _around_long(sizes: Sequence[Size]) -> list[list[Size]]:
    """Runs that each hold one size other than 1."""
    runs: list[list[Size]] = [[]]
    for size in sizes:
        if size != 1 and any(each != 1 for each in runs[-1]):
            runs.append([])
        runs[-1].append(size)
    return runs


def as_value(x: Tensor, order: Order | None = None) -> ir.Value:
    """A ranked tensor with these dimensions of `x`, those of size 1 too. By default with all."""
    order = range(x.rank) if order is None else order
    value, sizes = x.stored(order).value, [x.shape[dim] for dim in order]
    kind = tensor_type(sizes, x.dtype)
    if 1 not in sizes:
        return _cast(value, kind)
    if not value.type.rank:
        return tensor.expand_shape(kind, value, [], [], sizes)
    runs = _around_long(sizes)
    return _regroup(value, x.dtype, [[product(run)] for run in runs], runs)


def from_value(
    value: ir.Value, dtype: torch.dtype, shape: Sequence[Size], order: Order | None = None
) -> Tensor:
    """The inverse of `as_value`. The tensor repeats along the dimensions that `order` lacks."""
    order = range(len(shape)) if order is None else order
    sizes = [shape[dim] for dim in order]
    dims = tuple(dim for dim in order if shape[dim] != 1)
    if 1 in sizes:
        kind = tensor_type([shape[dim] for dim in dims], dtype)
        value = tensor.collapse_shape(
            kind, value, _reassociation(_around_long(sizes)) if dims else []
        )
    return Tensor(dtype, tuple(shape), value, dims)


def _slice_operands(x: Tensor, dim: int, start: Size, count: Size, step: Size) -> list[Any]:
    ranges = [(start, count, step) if n == dim else (0, x.shape[n], 1) for n in x.dims]
    dynamic, static = zip(*(ops.unmixed(mixed(c)) for c in zip(*ranges, strict=True)), strict=True)
    return [*dynamic, *static]


def narrow(x: Tensor, dim: int, start: Size, count: Size, step: Size = 1) -> Tensor:
    count = plain(count)
    shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
    if count == 0:
        return full(shape, 0, x.dtype)
    if dim not in x.dims or (shape == x.shape and step == 1):
        return replace(x, shape=shape)
    dims = tuple(n for n in x.dims if shape[n] != 1)
    kind = tensor_type([shape[n] for n in dims], x.dtype)
    part = tensor.extract_slice(kind, x.value, *_slice_operands(x, dim, start, count, step))
    return Tensor(x.dtype, shape, part, dims)


def windowed(x: Tensor, nest: Nest, subscripts: Subscripts) -> tuple[Tensor, Subscripts]:
    """What a generic reads through windows, which may stop short of the end of `x`.

    With one window or one tap a subscript is a plain loop, which Linalg takes for the whole size.
    """
    for dim, subscript in enumerate(subscripts):
        if (size := nest.size_of(subscript)) is not None:
            x = narrow(x, dim, 0, size)
    return x, subscripts


def overwrite(whole: Tensor, part: Tensor, dim: int, start: Size, step: Size = 1) -> Tensor:
    """`whole` with `part` in place of a slice along `dim`."""
    count = part.shape[dim]
    if count == 0:
        return whole
    if whole.shape[dim] in (1, count):
        return part
    whole = whole.stored()
    kind = tensor_type(
        [count if n == dim else whole.shape[n] for n in whole.dims if n != dim or count != 1],
        whole.dtype,
    )
    source = _cast(part.stored(whole.order).value, kind)
    operands = _slice_operands(whole, dim, start, count, step)
    return replace(whole, value=tensor.insert_slice(source, whole.value, *operands))


def concatenate(parts: Sequence[Tensor], dim: int, order: Order | None = None) -> Tensor:
    shape = list(parts[0].shape)
    shape[dim] = plain(sum(part.shape[dim] for part in parts))
    whole, start = empty(shape, parts[0].dtype, order or common_order(parts, tuple(shape))), 0
    for part in parts:
        whole, start = overwrite(whole, part, dim, start), start + part.shape[dim]
    return whole


def pad(x: Tensor, amounts: dict[int, tuple[Size, Size]], number: Any = 0) -> Tensor:
    """Add elements before and after these dimensions. A negative amount removes some."""
    amounts = {dim: (plain(low), plain(high)) for dim, (low, high) in amounts.items()}
    amounts = {dim: pair for dim, pair in amounts.items() if pair != (0, 0)}
    shape = [plain(size + sum(amounts.get(dim, ()))) for dim, size in enumerate(x.shape)]
    if not amounts:
        return x
    if 0 in x.shape:
        return full(shape, number, x.dtype)
    if not all(isinstance(n, int) and n >= 0 for pair in amounts.values() for n in pair):
        return _shifted(x, shape, {dim: low for dim, (low, _) in amounts.items()}, number)
    order = [dim for dim in x.order if shape[dim] != 1]
    low, high = ([amounts.get(dim, (0, 0))[side] for dim in order] for side in (0, 1))
    kind, filling = tensor_type([shape[dim] for dim in order], x.dtype), as_scalar(number, x.dtype)
    op = tensor.PadOp(kind, as_value(x, order), [], [], low, high)
    with ir.InsertionPoint(op.regions[0].blocks.append(*[emit.index_type()] * len(order))):
        emit.effect("tensor.yield", filling.value)
    return Tensor(x.dtype, tuple(shape), op.result, tuple(order))


def _shifted(x: Tensor, shape: list[Size], shifts: dict[int, Size], number: Any) -> Tensor:
    def element(at: list[Scalar]) -> Scalar:
        at = [n - as_scalar(shifts[dim]) if dim in shifts else n for dim, n in enumerate(at)]
        sizes = {dim: as_index(x.shape[dim]) for dim in shifts}
        within = Scalar(emit.is_within([n.as_index() for n in at], sizes), torch.bool)
        return when(within, lambda: x.at(at), as_scalar(number, x.dtype))

    return tabulate(shape, x.dtype, element, order=x.order)
