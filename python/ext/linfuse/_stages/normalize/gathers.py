"""Gathers that need not be: exporters write any indexing as one, with a test of each index."""

from collections.abc import Callable
from functools import cache, partial

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.columns.table import Layout
from linfuse._stages.layout.checks import drop_settled_checks


def gathers_in(root: ops.Op) -> list[Generic]:
    parents = dict.fromkeys(op.parent for op in ops.find(root, ["tensor.extract"]))
    return list(filter(None, map(Generic.editable, parents)))


def settle_indices(module: ir.Module) -> None:
    """Drop the wrapping and the checks of indices that are known to be in range, as a loop's is."""
    for generic in gathers_in(module.operation):
        drop_settled_checks([view.operation for view in generic.body.operations])


def select_columns(module: ir.Module) -> None:
    """Make `x[i, k]` a choice between the inputs `x[i, 0]`, `x[i, 1]`, ... if `x` has few."""
    for function in ops.functions(module):
        sizes, replaced = cache(partial(Sizes, function)), []
        # The last first, so that the operands of the others stay what they were.
        for generic in reversed(gathers_in(function)):
            reads = [op for op in generic.body.operations if op.name == "tensor.extract"]
            if chosen := [op for op in reads if _picks_a_column(generic, op, sizes)]:
                _select(generic, chosen)
                with ir.InsertionPoint(generic.op), generic.op.location:
                    built = generic.rebuild()
                for old, new in zip(generic.op.results, built.results, strict=True):
                    old.replace_all_uses_with(sizes().record(new, sizes().shape(old)))
                replaced.append(generic.op)
        ops.erase(replaced)


def _row_loops(read: ops.Op) -> list[int]:
    """Those of its leading indices that are just loops."""
    indices = (ops.producer(index, "linalg.index") for index in list(read.operands)[1:-1])
    return [op.attributes["dim"].value for op in indices if op]


def _picks_a_column(generic: Generic, read: ops.Op, sizes: Callable[[], Sizes]) -> bool:
    array, loops = read.operands[0], _row_loops(read)
    if not (ops.is_plain_tensor(array) and loops and len(set(loops)) == array.type.rank - 1):
        return False
    if not 1 < array.type.shape[-1] <= tuning.FEW_COLUMNS or array not in ops.outside_values(
        generic.op
    ):
        return False
    shape, extents = sizes().shape(array), Generic(generic.op).loop_sizes(sizes())
    return Layout.of(shape).has_many_rows and [extents[n] for n in loops] == list(shape[:-1])


def _select(generic: Generic, reads: list[ops.Op]) -> None:
    @cache
    def column(array: ir.Value, loops: tuple[int, ...], number: int) -> ir.Value:
        indices = [*map(ir.AffineDimExpr.get, loops), ir.AffineConstantExpr.get(number)]
        return generic.add_input(Operand(array, indices))

    for read in reads:
        array, *_, last = read.operands
        options = [column(array, tuple(_row_loops(read)), n) for n in range(array.type.shape[-1])]
        with ir.InsertionPoint(read), read.location:
            ops.replace(read, emit.nth(options, last))
