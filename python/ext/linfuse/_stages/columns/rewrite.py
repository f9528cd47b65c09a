"""Gives each column of an array with short rows a tensor of its own.

    %d = sub(%p, %q) : Nx3              %dx, %dy, %dz = generic ins(%p[i, 0], %q[i, 0], ...)
    %s = sum(%d, along its rows)   =>   %s = generic ins(%dx, %dy, %dz)

Slices, concatenations and reductions of the rows then vanish, and what is left is elementwise work
that fuses, with its lanes across the rows. Only what other ops need is joined again.
"""

from collections.abc import Callable, Iterator
from functools import cache

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.columns.moves import SLICES, Move, expose_column
from linfuse._stages.columns.table import Column, Table
from linfuse._stages.columns.unrolling import Unrolling

_Step = Move | Unrolling
_Steps = dict[ir.Operation, _Step]
_MIXERS = ("linalg.generic", "tensor.pad", *SLICES)
_VIEWS = ("tensor.extract_slice", *reshapes.RESHAPES)


def split_columns(module: ir.Module) -> None:
    for function in ops.functions(module):
        if strided := [op for op in ops.find(function, SLICES) if _skips_elements(op)]:
            ops.erase(list(_exposed(strided, Sizes(function))))
        if starts := [op for op in ops.find(function, _MIXERS) if _has_short_rows(op)]:
            table = Table(Sizes(function))
            if steps := _choose(starts, table):
                _rewrite([op for op in ops.nested(function) if op in steps], steps, table)


def _skips_elements(op: ir.Operation) -> bool:
    return any(stride > 1 for stride in op.opview.static_strides)


def _exposed(slices: list[ir.Operation], sizes: Sizes) -> Iterator[ir.Operation]:
    for op in slices:
        with ir.InsertionPoint(op), op.location:
            is_replaced = expose_column(op, sizes)
        if is_replaced:
            yield op


def _has_short_rows(op: ir.Operation) -> bool:
    values = (*op.operands, *op.results) if op.name == "tensor.pad" else op.operands
    shapes = ([n for n in v.type.shape if n != 1] for v in values if ops.is_plain_tensor(v))
    return any(len(shape) > 1 and 1 < shape[-1] <= tuning.MOST_COLUMNS for shape in shapes)


def _choose(starts: list[ir.Operation], table: Table) -> _Steps:
    """The ops that mix columns, and those around them. Others do as well on rows end to end."""

    @cache
    def step_of(op: ir.Operation) -> _Step | None:
        return (Unrolling.of if op.name == "linalg.generic" else Move.of)(op, table)

    chosen: _Steps = {}
    seen: set[ir.Operation] = set()
    for op in starts:
        if op not in seen and (step := step_of(op)) and step.mixes_columns:
            seen.update(found := _connected(op, step, step_of))
            if not _is_an_epilogue(found, table):
                chosen |= found
    return chosen


def _connected(
    first: ir.Operation, step: _Step, step_of: Callable[[ir.Operation], _Step | None]
) -> _Steps:
    found, pending = {first: step}, [first]
    while pending:
        op = pending.pop()
        before = (v.owner for v in found[op].sources if not isinstance(v.owner, ir.Block))
        after = (use.owner for result in op.results for use in result.uses)
        for other in (view.operation for view in (*before, *after)):
            if other not in found and other.block == op.block and (own := step_of(other)):
                found[other] = own
                pending.append(other)
    return found


def _is_an_epilogue(steps: _Steps, table: Table) -> bool:
    """Whether the rows are only small images from a convolution, whose layout is its to choose."""
    if any(isinstance(step, Move) and step.mixes_columns for step in steps.values()):
        return False
    read = (v for step in steps.values() for v in step.sources if table.layout(v).inner)
    origins = (reshapes.origin(table.sizes, v) for v in read if table.layout(v).has_many_rows)
    producers = filter(None, (ops.producer(value, "linalg.generic") for value in origins))
    return any(op not in steps and Generic(op).reductions for op in producers)


def _rewrite(order: list[ir.Operation], steps: _Steps, table: Table) -> None:
    views: set[ir.Value] = set()  # Of a tensor that stays whole, so that they cost nothing.
    for op in order:
        source = op.operands[0]
        if op.name in _VIEWS and (source in views or source not in table.split):
            views.add(op.result)
        with ir.InsertionPoint(op), op.location:
            for result, columns in zip(op.results, steps[op].build(), strict=True):
                uses = [(use.owner.operation, use.operand_number) for use in result.uses]
                uses = [use for use in uses if use[0] not in steps]
                if result in views:  # Generics take a column in, and so share the loads of its row.
                    uses = [u for u in uses if u[0].name == "linalg.generic" and len(columns) == 1]
                if table.layout(result).has_many_rows:
                    table.split[result] = columns
                if uses or result not in table.split:
                    table.joined[result] = _whole(result, columns, table)
                for user, position in uses:
                    user.operands[position] = table.joined[result]
    for op in reversed(order):
        if not any(map(ops.is_used, op.results)):
            op.erase()


def _whole(old: ir.Value, columns: list[Column], table: Table) -> ir.Value:
    sizes, joined = table.sizes, table.join(columns, table.layout(old))
    return reshapes.cast(sizes, reshapes.reshape(sizes, joined, sizes.shape(old)), old.type)


def collect_columns(module: ir.Module) -> None:
    """Pass the columns that are joined through one op, into which all their producers then fuse."""
    for op in ops.find(module.operation, ["linalg.generic"]):
        if marks.JOIN in op.attributes:
            del op.attributes[marks.JOIN]
            with ir.InsertionPoint(op), op.location:
                _collect(Generic(op))


def _collect(join: Generic) -> None:
    made = [o for o in join.inputs if o.is_projection and ops.producer(o.value, "linalg.generic")]
    made = [o for o in made if (o.value.type, o.indices) == (made[0].value.type, made[0].indices)]
    if not made:
        return
    first, loops = made[0].value, range(len(made[0].indices))
    blank = emit.blank(first, emit.sizes_of(first), first.type.element_type)
    inputs, inits = [(o.value, loops) for o in made], [(blank, loops)] * len(made)
    built = emit.bare_generic(inputs, inits, [False] * len(loops), {marks.KEEP: ir.UnitAttr.get()})
    body = built.regions[0].blocks.append(*(value.type.element_type for value in built.operands))
    with ir.InsertionPoint(body):
        emit.effect("linalg.yield", *list(body.arguments)[: len(made)])
    for operand, result in zip(made, built.results, strict=True):
        join.op.operands[operand.argument.arg_number] = result
