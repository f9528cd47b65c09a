"""StableHLO's gathers, scatters, and slices at computed places."""

from mlir import ir
from mlir.dialects import arith

from linfuse._dialects import rules, scalars, sequential, signs, sizes
from linfuse._dialects.stablehlo import reading
from linfuse._ir import emit


def _as_index(op: ir.Operation, operand: int, number: ir.Value) -> ir.Value:
    if not signs.was_unsigned(op, operand):
        return arith.index_cast(emit.index_type(), number)
    return arith.minui(arith.index_castui(emit.index_type(), number), emit.index(2**63 - 1))


def _clamped(start: ir.Value, length: sizes.Size, size: sizes.Size) -> sizes.Size:
    """Where a slice starts once it is moved to fit."""
    room = sizes.minus(size, length)
    return 0 if sizes.equals(room, 0) else sizes.least(sizes.greatest(start, 0), room)


def _ranges(op: ir.Operation, lengths: list[sizes.Size]) -> list[sizes.Range]:
    first = len(op.operands) - len(lengths)
    starts = [
        _as_index(op, n, scalars.element(op.operands[n])) for n in range(first, len(op.operands))
    ]
    columns = zip(starts, lengths, emit.sizes_of(op.operands[0]), strict=True)
    return [(_clamped(start, length, size), length, 1) for start, length, size in columns]


def _slice(op: ir.Operation) -> ir.Value:
    x = op.operands[0]
    return sizes.take(x, _ranges(op, [*reading.numbers(op, "slice_sizes")])) if x.type.rank else x


def _update_slice(op: ir.Operation) -> ir.Value:
    whole, part = list(op.operands)[:2]
    return sizes.put(part, whole, _ranges(op, emit.sizes_of(part))) if part.type.rank else part


class _Indices:
    """An operand that holds where slices start, for each position along its other dimensions."""

    def __init__(self, op: ir.Operation, number: int, fields: dict[str, list[int]]) -> None:
        self._op, self._number, self._value = op, number, op.operands[number]
        self._vector_dim = fields.get("index_vector_dim", [0])[0]
        self._targets = fields.get("start_index_map") or fields.get(
            "scatter_dims_to_operand_dims", []
        )
        self._others = [dim for dim in range(self._value.type.rank) if dim != self._vector_dim]
        ours = fields.get("start_indices_batching_dims") or fields.get(
            "scatter_indices_batching_dims", []
        )
        self.batching = fields.get("operand_batching_dims") or fields.get("input_batching_dims", [])
        self._batch = dict(zip(self.batching, map(self._others.index, ours), strict=True))
        self.sizes = [emit.sizes_of(self._value)[dim] for dim in self._others]

    def _at(self, position: list, component: object) -> list:  # type: ignore[type-arg]
        has_vector = self._vector_dim < self._value.type.rank
        return [
            *position[: self._vector_dim],
            *[component] * has_vector,
            *position[self._vector_dim :],
        ]

    def inputs(self, loops: list[int]) -> list[emit.Indexed]:
        """For a generic, one input for each part of an index."""
        parts = map(ir.AffineConstantExpr.get, range(len(self._targets)))
        return [(self._value, self._at(loops, part)) for part in parts]

    def starts(self, parts: emit.Values) -> dict[int, ir.Value]:
        indices = (_as_index(self._op, self._number, part) for part in parts)
        return dict(zip(self._targets, indices, strict=True))

    def batch(self, position: emit.Values) -> dict[int, ir.Value]:
        return {dim: position[n] for dim, n in self._batch.items()}

    def place(self, position: emit.Values) -> dict[int, ir.Value]:
        count = len(self._targets)
        parts = [
            emit.element(self._value, self._at([*position], emit.index(n))) for n in range(count)
        ]
        return self.starts(parts) | self.batch(position)


def _gather(op: ir.Operation) -> ir.Value:
    x, fields = op.operands[0], reading.fields(op, "dimension_numbers")
    indices, shape = _Indices(op, 1, fields), emit.sizes_of(x)
    is_dynamic = len(op.operands) > 2
    lengths = scalars.sizes_in(op.operands[2]) if is_dynamic else reading.numbers(op, "slice_sizes")
    dropped = fields.get("collapsed_slice_dims", []) + indices.batching
    spanned = [dim for dim in range(len(shape)) if dim not in dropped]
    offset_loops = dict(zip(spanned, fields.get("offset_dims", []), strict=True))
    loops = range(op.result.type.rank)
    batch_loops = [loop for loop in loops if loop not in offset_loops.values()]
    extents = dict(zip(batch_loops, indices.sizes, strict=True))
    extents |= {loop: lengths[dim] for dim, loop in offset_loops.items()}
    blank = sizes.empty([extents[loop] for loop in loops], x.type.element_type)

    def element(*parts: ir.Value) -> ir.Value:
        at: dict[int, sizes.Size] = {
            dim: _clamped(start, lengths[dim] if dim in spanned else 1, shape[dim])
            for dim, start in indices.starts(parts[:-1]).items()
        }
        at |= indices.batch(list(map(emit.loop_index, batch_loops)))
        at |= {d: sizes.plus(emit.loop_index(n), at.get(d, 0)) for d, n in offset_loops.items()}
        return emit.element(x, [emit.index(at.get(dim, 0)) for dim in range(len(shape))])

    return emit.generic(indices.inputs(batch_loops), (blank, loops), [False] * len(loops), element)


def _scatter(op: ir.Operation) -> emit.Values:
    """As in XLA, a window that is partly out of range is left out whole."""
    count, fields = len(op.results), reading.fields(op, "scatter_dimension_numbers")
    targets, updates = list(op.operands)[:count], list(op.operands)[count + 1 :]
    reading.require_same_types(op, targets)
    if 0 in targets[0].type.shape:
        return targets
    indices = _Indices(op, count, fields)
    dropped = fields.get("inserted_window_dims", []) + indices.batching
    return sequential.scatter(
        targets,
        updates,
        [
            dim
            for dim in range(updates[0].type.rank)
            if dim not in fields.get("update_window_dims", [])
        ],
        indices.place,
        lambda old, new: reading.call(op, [*old, *new]),
        window=[dim for dim in range(targets[0].type.rank) if dim not in dropped],
        may_miss=True,
    )


RULES: dict[str, rules.Rule] = {
    "stablehlo.dynamic_gather": _gather,
    "stablehlo.dynamic_slice": _slice,
    "stablehlo.dynamic_update_slice": _update_slice,
    "stablehlo.gather": _gather,
    "stablehlo.scatter": _scatter,
}
