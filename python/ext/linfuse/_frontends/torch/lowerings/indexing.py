"""Gathers and scatters: ops that take their indices from tensors."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from mlir import ir

from linfuse._dialects import sequential
from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.lowerings.pointwise import floor_quotient
from linfuse._frontends.torch.lowerings.table import axis, lowers
from linfuse._frontends.torch.scalars import (
    Scalar,
    Unsupported,
    limits,
    require,
    when,
    where,
    widened,
)
from linfuse._frontends.torch.sizes import Shape, Size, as_scalar, product
from linfuse._frontends.torch.tensors import (
    Spec,
    Tensor,
    broadcast_shape,
    full,
    pointwise,
    require_within,
    tabulate,
)
from linfuse._ir import emit

_Combine = Callable[[Scalar, Scalar], Scalar]


def _ranked(x: Tensor) -> Tensor:
    return x if x.rank else x.unsqueezed(0)


def _wrapped(index: Scalar, size: Size) -> Scalar:
    index = index.to(torch.int64)
    return where(index < 0, index + as_scalar(size), index)


class _Subscript:
    """What `x[indices]` takes: some dimensions whole, and one element of the others at a time."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None], wraps: bool) -> None:
        self.indices = {dim: index for dim, index in enumerate(indices) if index is not None}
        if any(index.dtype in (torch.bool, torch.uint8) for index in self.indices.values()):
            raise Unsupported("a mask")
        self._x, self._wraps = x, wraps
        self.points = broadcast_shape(list(self.indices.values()))
        dims = list(self.indices)
        first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        whole = [dim for dim in range(x.rank) if dim not in dims]
        # The dimensions of the result that the indices span, and those that `x`'s others become.
        self.loops = list(range(first, first + len(self.points)))
        self.places = {d: n + len(self.points) * (n >= first) for n, d in enumerate(whole)}
        sizes = [x.shape[dim] for dim in whole]
        self.shape: Shape = (*sizes[:first], *self.points, *sizes[first:])

    def index(self, dim: int, element: Scalar) -> Scalar:
        return _wrapped(element, self._x.shape[dim]) if self._wraps else element.to(torch.int64)

    def take(self) -> Tensor:
        def element(at: list[Scalar], *elements: Scalar) -> Scalar:
            found = {dim: at[place] for dim, place in self.places.items()}
            found |= {d: self.index(d, e) for d, e in zip(self.indices, elements, strict=True)}
            return self._x.at([found[dim] for dim in sorted(found)], self.indices)

        spread = (
            i.expanded(self.points).viewed(self.shape, self.loops) for i in self.indices.values()
        )
        return tabulate(self.shape, self._x.dtype, element, *spread, order=self._order(self._x))

    def _order(self, x: Tensor) -> list[int]:
        """The dimensions of the result, in the order that `x` suggests."""
        runs = ([self.places[dim]] if dim in self.places else self.loops for dim in x.order)
        return list(dict.fromkeys(dim for run in runs for dim in run))

    def add(self, values: Tensor) -> Tensor:
        """Where each dimension has a list of indices of its own, add along one at a time.

        That is the gradient of resampling, and it makes the slices far larger and fewer.
        """
        indices = [index.expanded(self.points) for index in self.indices.values()]
        is_grid = all({*index.dims} <= {n} for n, index in enumerate(indices))
        if len(indices) == 1 or self.loops != list(self.indices) or not is_grid:
            return self.put(values, operator.add)
        x = self._x.to(widened(self._x.dtype))
        values = values.without(range(values.rank - x.rank)).expanded(self.shape)
        for n, (dim, index) in enumerate(zip(self.indices, indices, strict=True)):
            shape = (*x.shape[: dim + 1], *values.shape[dim + 1 :])
            target = x if dim == self.loops[-1] else full(shape, 0, x.dtype)
            line = index.without([other for other in range(index.rank) if other != n])
            values = _along(target, dim, line, self._wraps).put(values, operator.add)
        return values

    def put(self, values: Tensor, combine: _Combine | None) -> Tensor:
        x = self._x
        if 0 in self.shape:
            return x
        values = (
            values.to(x.dtype).without(range(values.rank - len(self.shape))).expanded(self.shape)
        )
        if x.is_uniform and self.loops == list(self.indices):
            x = self._x = x.stored(values.order)
        theirs = [dim for dim in x.order if dim in self.indices or x.shape[dim] != 1]
        ours = [dim for dim in self._order(x) if dim in self.loops or self.shape[dim] != 1]

        def place(position: emit.Values) -> dict[int, ir.Value]:
            at, found = list(map(Scalar.of_index, position)), {}
            for dim, indices in self.indices.items():
                index = self.index(dim, indices.expanded(self.points).at(at))
                require_within(index, x.shape[dim])
                found[theirs.index(dim)] = index.as_index()
            return found

        (result,) = sequential.scatter(
            [shaping.as_value(x, theirs)],
            [shaping.as_value(values, ours)],
            [ours.index(dim) for dim in self.loops],
            place,
            combine and on_values(combine, x.dtype),
        )
        return shaping.from_value(result, x.dtype, x.shape, theirs)


def on_values(combine: _Combine, dtype: torch.dtype) -> sequential.Combine:
    def typed(old: emit.Values, new: emit.Values) -> emit.Values:
        operands = (Scalar(each[0], dtype).to(widened(dtype)) for each in (old, new))
        return [combine(*operands).to(dtype).value]

    return typed


def _along(x: Tensor, dim: int, index: Tensor, wraps: bool = False) -> _Subscript:
    return _Subscript(_ranked(x), [*[None] * axis(dim, x.rank), _ranked(index)], wraps)


lowers("index.Tensor _unsafe_index")(lambda _, x, indices: _Subscript(x, indices, True).take())
lowers("embedding")(lambda _, table, indices, *__: _Subscript(table, [indices], False).take())


@lowers("index_select.default")
def _index_select(out: Spec, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return shaping.reshape(_along(x, dim, index).take(), out.shape)


@lowers("index_put.default _unsafe_index_put")
def _index_put(
    _: Spec, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    given = [(dim, index) for dim, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == torch.bool and given[0][1].rank:
        return _put_masked(x, *given[0], values.to(x.dtype), accumulate)
    subscript = _Subscript(x, indices, True)
    return subscript.add(values) if accumulate else subscript.put(values, None)


def _put_masked(x: Tensor, first: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """The mask spans the dimensions from `first` on, and `values` has one in their place."""
    spanned, rank = range(first, first + mask.rank), x.rank - mask.rank + 1
    if mask.shape != x.shape[first : spanned.stop] or values.rank > rank:
        raise Unsupported("shapes that do not fit")
    count = values.shape[first - rank] if values.rank >= rank - first else 1
    shape = (*x.shape[:first], count, *x.shape[spanned.stop :])
    if any(
        size not in (1, wanted)
        for size, wanted in zip(values.shape[::-1], shape[::-1], strict=False)
    ):
        raise Unsupported("shapes that do not fit")
    values, ranks = values.expanded(shape), full(mask.shape, 1, torch.int64)
    if count != 1:
        flat = shaping.reshape(mask, [product(mask.shape)]).to(torch.int64)
        (sums,) = sequential.scan([shaping.as_value(flat)], 0, on_values(operator.add, flat.dtype))
        ranks = shaping.from_value(sums, flat.dtype, flat.shape)
        found = ranks.at([as_scalar(flat.shape[0] - 1)])
        require(found == as_scalar(count), "the mask does not select as many elements as are given")
        ranks = shaping.reshape(ranks, mask.shape)

    def element(at: list[Scalar], old: Scalar, is_set: Scalar, rank: Scalar) -> Scalar:
        new = when(is_set, lambda: values.at([*at[:first], rank - 1, *at[spanned.stop :]]), old)
        return where(is_set, old + new, old) if accumulate else new

    return tabulate(
        x.shape, x.dtype, element, x, *(t.viewed(x.shape, spanned) for t in (mask, ranks))
    )


@lowers("index_copy.default")
def _index_copy(out: Spec, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return shaping.reshape(_along(x, dim, index).put(source, None), out.shape)


@lowers("index_add.default")
def _index_add(out: Spec, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    def add(old: Scalar, new: Scalar) -> Scalar:
        return old + (new if alpha == 1 else new * as_scalar(alpha, new.dtype))

    return shaping.reshape(_along(x, dim, index).put(source, add), out.shape)


@lowers("gather.default")
def _gather(out: Spec, x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    x, index, dim = _ranked(x), _ranked(index), axis(dim, x.rank)

    def element(at: list[Scalar], index: Scalar) -> Scalar:
        return x.at([*at[:dim], index, *at[dim + 1 :]], [dim])

    return shaping.reshape(tabulate(index.shape, x.dtype, element, index), out.shape)


def scattered(x: Tensor, dim: int, index: Tensor, source: Any, combine: _Combine | None) -> Tensor:
    if 0 in index.shape:
        return x
    shape, x, index, dim = x.shape, _ranked(x), _ranked(index), axis(dim, x.rank)
    if isinstance(source, Tensor):
        source = _ranked(source).to(x.dtype)
        for n, size in enumerate(index.shape):
            source = shaping.narrow(source, n, 0, size)
    else:
        source = full(index.shape, source, x.dtype)

    def place(position: emit.Values) -> dict[int, ir.Value]:
        found = index.at(list(map(Scalar.of_index, position)))
        return {**dict(enumerate(position)), dim: found.as_index()}

    operands = [shaping.as_value(x)], [shaping.as_value(source)], range(x.rank)
    (result,) = sequential.scatter(*operands, place, combine and on_values(combine, x.dtype))
    return shaping.reshape(shaping.from_value(result, x.dtype, x.shape), shape)


_REDUCERS: dict[str | None, _Combine | None] = {
    None: None,
    **dict.fromkeys(("add", "sum", "mean"), operator.add),
    **dict.fromkeys(("multiply", "prod"), operator.mul),
    "amax": Scalar.maximum,
    "amin": Scalar.minimum,
}


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(
    _: Spec, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None
) -> Tensor:
    return scattered(x.to(widened(x.dtype)) if reduce else x, dim, index, source, _REDUCERS[reduce])


lowers("scatter_add.default")(partial(_scatter, reduce="add"))


@lowers("scatter_reduce.two")
def _scatter_reduce(
    out: Spec, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if not include_self:
        low, high = limits(x.dtype)
        x = scattered(x, dim, index, {"prod": 1, "amax": low, "amin": high}.get(reduce, 0), None)
    result = _scatter(out, x, dim, index, source, reduce)
    if reduce != "mean":
        return result

    def mean(total: Scalar, count: Scalar) -> Scalar:
        count = count.maximum(1)
        return total / count if total.is_float else floor_quotient(total.to(torch.int64), count)

    counts = scattered(full(x.shape, include_self, torch.int64), dim, index, 1, operator.add)
    return pointwise(mean, result, counts)
