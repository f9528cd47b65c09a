"""Rewrites the ops that later stages do not know, as generics wherever they can be."""

import math
from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse._ir import emit, ops
from linfuse._ir.emit import Values
from linfuse._stages.prepare import scalars, vectors

# A smaller splat may be an operand that has to stay a literal, such as a shape.
_LEAST_FILLED_SPLAT = 65


def decompose(module: ir.Module) -> None:
    for op in ops.find(module.operation, _RULES):
        with ir.InsertionPoint(op), op.location:
            new = _RULES[op.name](op)
            if isinstance(new, ir.Value):
                new = [emit.cast(new, old.type) for old in op.results]
        if new is not None:
            ops.replace(op, *new)


def _require_equal(found: int | ir.Value, wanted: int | ir.Value, op: ir.Operation) -> None:
    if not (isinstance(found, int) and isinstance(wanted, int)):
        is_equal = arith.cmpi(arith.CmpIPredicate.eq, emit.index(found), emit.index(wanted))
        emit.check(is_equal, f"the sizes of the operands of {op.name} disagree")


def _softmax(op: ir.Operation) -> ir.Value:
    source, output = op.operands
    of, sizes = source.type.element_type, emit.sizes_of(source)
    loops = range(len(sizes))
    reduces = [loop == op.attributes["dimension"].value for loop in loops]
    rows = [loop for loop in loops if not reduces[loop]]

    def fold(values: ir.Value, start: float, combine: Callable[..., ir.Value]) -> ir.Value:
        init = emit.fill(emit.blank(source, [sizes[n] for n in rows], of), emit.constant(of, start))
        return emit.generic([(values, loops)], (init, rows), reduces, combine)

    def by_row(
        values: ir.Value, row: ir.Value, into: ir.Value, combine: Callable[..., ir.Value]
    ) -> ir.Value:
        inputs = [(values, loops), (row, rows)]
        return emit.generic(inputs, (into, loops), [False] * len(loops), combine)

    lowest = -448 if isinstance(of, ir.Float8E4M3FNType) else -math.inf  # That has no infinity.
    peak = fold(source, lowest, arith.maximumf)
    weights = by_row(
        source,
        peak,
        emit.blank(source, sizes, of),
        lambda x, most, _: emit.apply("math.exp", arith.subf(x, most)),
    )
    total = fold(weights, 0, arith.addf)
    return by_row(weights, total, output, lambda x, whole, _: arith.divf(x, whole))


def _packing(op: ir.Operation) -> tuple[list[int], dict[int, ir.Value]]:
    """The plain dimension behind each outer one, and the tile size of each that is cut."""
    plain, packed = op.operands[0], op.operands[1]
    if op.name == "linalg.unpack":
        plain, packed = packed, plain
    order = list(op.attributes["outer_dims_perm"]) if "outer_dims_perm" in op.attributes else []
    order = order or list(range(plain.type.rank))
    sizes = ops.mixed(op.attributes["static_inner_tiles"], iter(op.opview.inner_tiles))
    tiles = dict(zip(op.attributes["inner_dims_pos"], map(emit.index, sizes), strict=True))
    if not (plain.type.has_static_shape and packed.type.has_static_shape):
        outer = [emit.size(plain, dim) for dim in range(plain.type.rank)]
        outer = [arith.ceildivsi(n, tiles[d]) if d in tiles else n for d, n in enumerate(outer)]
        for dim, wanted in enumerate([*(outer[d] for d in order), *tiles.values()]):
            _require_equal(emit.size(packed, dim), wanted, op)
    return order, tiles


def _pack(op: ir.Operation) -> ir.Value:
    (order, tiles), source, padding = _packing(op), op.operands[0], op.opview.padding_value
    sizes = [emit.size(source, dim) for dim in range(len(order))]

    def element_at(position: Values) -> ir.Value:
        indices = [position[order.index(dim)] for dim in range(len(order))]
        for (dim, tile), within in zip(tiles.items(), position[len(order) :], strict=True):
            indices[dim] = arith.addi(arith.muli(indices[dim], tile), within)
        if padding is None or not tiles:
            return emit.element(source, indices)
        is_inside = emit.is_within(indices, {dim: sizes[dim] for dim in tiles})
        return emit.choose(is_inside, lambda: emit.element(source, indices), padding)

    return emit.tabulate(op.operands[1], element_at)


def _unpack(op: ir.Operation) -> ir.Value:
    order, tiles = _packing(op)

    def element_at(at: Values) -> ir.Value:
        outer = [arith.divui(at[dim], tiles[dim]) if dim in tiles else at[dim] for dim in order]
        inner = [arith.remui(at[dim], tile) for dim, tile in tiles.items()]
        return emit.element(op.operands[0], outer + inner)

    return emit.tabulate(op.operands[1], element_at)


def _concat(op: ir.Operation) -> ir.Value:
    along, parts = op.attributes["dim"].value, list(op.operands)
    shapes = [emit.sizes_of(part) for part in parts]
    offsets: list[int | ir.Value] = [0]
    for shape in shapes:
        last, size = offsets[-1], shape[along]
        is_known = isinstance(last, int) and isinstance(size, int)
        offsets.append(last + size if is_known else arith.addi(emit.index(last), emit.index(size)))  # type: ignore[operator]
        for dim, (found, wanted) in enumerate(zip(shape, shapes[0], strict=True)):
            if dim != along and shape is not shapes[0]:
                _require_equal(found, wanted, op)
    sizes = [offsets[-1] if dim == along else size for dim, size in enumerate(shapes[0])]
    whole = emit.blank(parts[0], sizes, op.result.type.element_type)
    for part, shape, offset in zip(parts, shapes, offsets, strict=False):
        if 0 in (*part.type.shape, *whole.type.shape):
            continue  # MLIR would take its offset to be out of bounds.
        starts, static_starts = ops.unmixed(
            [offset if d == along else 0 for d in range(len(shape))]
        )
        extents, static_extents = ops.unmixed(shape)
        whole = tensor.insert_slice(
            part, whole, starts, extents, [], static_starts, static_extents, [1] * len(shape)
        )
    return whole


def _empty_like(result: ir.Value, dynamic: Values) -> ir.Value:
    return emit.op("tensor.empty", result.type, *dynamic)


def _generate(op: ir.Operation) -> ir.Value:
    block = ops.body_of(op)

    def element_at(position: Values) -> ir.Value:
        for argument, index in zip(block.arguments, position, strict=True):
            argument.replace_all_uses_with(index)
        *computation, terminator = block.operations
        for inner in computation:
            ir.InsertionPoint.current.block.append(inner)
        return terminator.operands[0]

    return emit.tabulate(_empty_like(op.result, list(op.operands)), element_at)


class _Coordinates:
    """How `tensor.gather` and `tensor.scatter` relate the parts that they move to the whole."""

    def __init__(
        self, whole: ir.Value, coordinates: ir.Value, dims: ir.Attribute, rank: int
    ) -> None:
        self._coordinates, self._dims = coordinates, list(dims)
        self._leading = coordinates.type.rank - 1
        keeps_rank = rank == self._leading + whole.type.rank
        self._others = [d for d in range(whole.type.rank) if keeps_rank or d not in self._dims]
        self.sizes = emit.sizes_of(coordinates)[: self._leading]
        self.sizes += [1 if d in self._dims else emit.sizes_of(whole)[d] for d in self._others]

    def in_whole(self, position: Values) -> Values:
        indices = dict(zip(self._others, position[self._leading :], strict=True))
        for number, dim in enumerate(self._dims):
            index = emit.element(
                self._coordinates, [*position[: self._leading], emit.index(number)]
            )
            is_index = isinstance(index.type, ir.IndexType)
            indices[dim] = index if is_index else arith.index_cast(emit.index_type(), index)
        return [indices[dim] for dim in sorted(indices)]


def _gather(op: ir.Operation) -> ir.Value:
    source, coordinates = op.operands
    parts = _Coordinates(source, coordinates, op.attributes["gather_dims"], op.result.type.rank)
    blank = emit.blank(source, parts.sizes, source.type.element_type)
    return emit.tabulate(blank, lambda at: emit.element(source, parts.in_whole(at)))


def _scatter(op: ir.Operation) -> ir.Value:
    source, start, coordinates = op.operands
    parts = _Coordinates(start, coordinates, op.attributes["scatter_dims"], source.type.rank)

    def insert(at: Values, whole: ir.Value) -> Values:
        if len(at) == len(parts.sizes):
            return [tensor.insert(emit.element(source, at), whole, parts.in_whole(at))]
        bounds = emit.index(0), emit.index(parts.sizes[len(at)]), emit.index(1)
        return emit.loop(*bounds, [whole], lambda n, now: insert([*at, n], *now))

    return insert([], start)[0]


def _bitcast(op: ir.Operation) -> ir.Value:
    source, to = op.operands[0], op.result.type.element_type
    blank, loops = emit.blank(source, emit.sizes_of(source), to), range(source.type.rank)
    parallel = [False] * len(loops)
    bits = emit.integer_type(to.width)

    def convert(value: ir.Value, _: ir.Value) -> ir.Value:
        for of in (bits, to):  # `arith` knows no integer with a sign.
            has_sign = any(str(each).startswith(("ui", "si")) for each in (value.type, of))
            name = "builtin.unrealized_conversion_cast" if has_sign else "arith.bitcast"
            value = emit.op(name, of, value)
        return value

    return emit.generic([(source, loops)], (blank, loops), parallel, convert)


def _splat(op: ir.Operation) -> ir.Value:
    scalar, *dynamic = op.operands
    return emit.fill(_empty_like(op.result, dynamic), scalar)


def _splat_constant(op: ir.Operation) -> ir.Value | None:
    elements, of = ops.literal(op), op.result.type
    if not isinstance(of, ir.RankedTensorType) or math.prod(of.shape) < _LEAST_FILLED_SPLAT:
        return None
    # No scalar constant has a sign.
    if (
        elements is None
        or str(of.element_type).startswith(("ui", "si"))
        or not ops.is_splat(elements)
    ):
        return None
    scalar = emit.op("arith.constant", of.element_type, value=elements.get_splat_value())
    return emit.fill(_empty_like(op.result, []), scalar)


_RULES: dict[str, Callable[[ir.Operation], ir.Value | list[ir.Value] | None]] = {
    **scalars.RULES,
    **vectors.RULES,
    "arith.constant": _splat_constant,
    "linalg.pack": _pack,
    "linalg.softmax": _softmax,
    "linalg.unpack": _unpack,
    "tensor.bitcast": _bitcast,
    "tensor.concat": _concat,
    "tensor.gather": _gather,
    "tensor.generate": _generate,
    "tensor.scatter": _scatter,
    "tensor.splat": _splat,
}
