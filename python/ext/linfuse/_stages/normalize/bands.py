"""Reduces the columns of a large array in bands of rows, if its rows are reduced too.

    %rows = sum(%x, along 1)                %x3 = expand(%x) : bands x height x columns
    %columns = sum(%x, along 0)      =>     %rows = sum(%x3, along 2)
                                            %columns = sum(sum(%x3, along 1), along 0)

A tile of whole bands then serves both, and the array comes from memory once.
"""

from collections.abc import Iterator
from functools import reduce
from math import prod

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.body import Body, identity_of
from linfuse._ir.contraction import reused_inputs
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.normalize.loops import absorb_reshapes
from linfuse._stages.schedule.split import merge_parts
from linfuse._target import cost
from linfuse._target.target import Target

_Cut = tuple[Generic, int]  # An op, and its loop over the rows.


def reduce_in_bands(module: ir.Module) -> None:
    for function in ops.functions(module):
        if not (cuts := _choose(function, Target.of(module))):
            continue
        sizes = Sizes(function)
        for op, (loop, height) in cuts.items():
            with ir.InsertionPoint(op), op.location:
                _cut(Generic(op), loop, height, sizes)
        ops.erase(cuts)
        absorb_reshapes(module)  # The ops around them get bands too.
        for reshape in reversed(ops.find(function, reshapes.RESHAPES)):
            _sink(reshape)


def _choose(function: ir.Operation, target: Target) -> dict[ir.Operation, tuple[int, int]]:
    """For each op to cut, its loop over the rows and the height of a band."""
    cuts: dict[ir.Operation, tuple[int, int]] = {}
    for op in ops.find(function, ["linalg.generic"]):
        flags = _native.reduction_flags(op)
        generic = Generic.editable(op) if any(flags) and not flags[-1] else None
        if (
            generic
            and (array := _array_of(generic))
            and (height := _height(generic, array, target))
        ):
            others = list(_row_reductions(array.value))
            for each, loop in [(generic, array.dim_loops[-2] or 0), *others] if others else []:
                cuts.setdefault(each.op, (loop, height))
    return cuts


def _sink(op: ir.Operation) -> None:
    """Move `op` down to its first user, so that it does not stand between the ops of a kernel."""
    owners = (use.owner.operation for use in op.result.uses)
    around = (each for owner in owners for each in (owner, *ops.ancestors(owner)))
    users = [each for each in around if each.parent is not None and each.block == op.block]
    if users:
        op.move_before(reduce(lambda a, b: a if a.is_before_in_block(b) else b, users))


def _array_of(generic: Generic) -> Operand | None:
    """The input that all loops of a plain op run over, if it has rows and columns."""
    is_plain = all(o.is_projection and None not in o.shape for o in generic.operands)
    if not is_plain or marks.GROUP in generic.op.attributes or not generic.runs_anywhere:
        return None
    whole = (o for o in generic.inputs if len(o.indices) == len(generic.loops) > 1)
    return next(whole, None)


def _height(generic: Generic, array: Operand, target: Target) -> int | None:
    """The rows of a band, if `generic` reduces the columns of an array that L2 does not hold."""
    is_down = generic.reductions == array.dim_loops[-2:-1] and not generic.why_sequential()
    if not is_down or any(len(init.indices) == len(generic.loops) for init in generic.inits):
        return None
    if not all(map(Body(generic).combiner, range(len(generic.inits)))):
        return None
    shape = array.value.type.shape
    if prod(shape) * array.element_bytes <= tuning.UNCACHED_SHARE * target.l2_bytes:
        return None
    most = cost.panel_bytes(target) // (shape[-1] * array.element_bytes)
    heights = range(
        min(max(most, 2 * tuning.LEAST_BAND), shape[-2] // 2), tuning.LEAST_BAND - 1, -1
    )
    return next((height for height in heights if shape[-2] % height == 0), None)


def _row_reductions(array: ir.Value) -> Iterator[_Cut]:
    """Those of `array`, and of the arrays from which it is computed element by element."""
    seen, pending = {array}, [array]
    while pending and len(seen) <= tuning.DEEPEST_BAND:
        value = pending.pop()
        for use in value.uses:
            reader = Generic.editable(use.owner.operation)
            own = _array_of(reader) if reader and not reused_inputs(reader) else None
            if reader and own and own.value == value and reader.reductions == own.dim_loops[-1:]:
                yield reader, own.dim_loops[-2] or 0
        op = ops.producer(value, "linalg.generic")
        if op and (producer := Generic.editable(op)) and not producer.reductions:
            alike = (o for o in producer.inputs if o.indices == producer.inits[0].indices)
            pending += (new := [o.value for o in alike if o.value not in seen])
            seen.update(new)


def _cut(generic: Generic, loop: int, height: int, sizes: Sizes) -> None:
    """Run `loop` within a band, and a new last loop over the bands."""
    bands, outer = (generic.extents[loop] or 0) // height, len(generic.loops)
    extents = [
        *(height if n == loop else size or 0 for n, size in enumerate(generic.extents)),
        bands,
    ]
    order = [*range(loop), outer, *range(loop, outer)]
    body, inits, is_reduced = Body(generic), generic.inits, generic.reduces[loop]

    def operand(value: ir.Value, loops: list[int]) -> Operand:
        shaped = (
            reshapes.reshape(sizes, value, tuple(extents[n] for n in loops)) if loops else value
        )
        return Operand(shaped, [ir.AffineDimExpr.get(order.index(n)) for n in loops])

    def banded(old: Operand) -> Operand:
        loops = [m for n in old.dim_loops for m in ((outer, loop) if n == loop else (n or 0,))]
        return operand(old.value, loops)

    def partial(number: int) -> Operand:
        init, of = inits[number], inits[number].argument.type
        loops = [outer, *(n or 0 for n in init.dim_loops)]
        blank = reshapes.empty(sizes, tuple(extents[n] for n in loops), of)
        first = emit.constant(of, identity_of(combiners[number], of))
        return operand(emit.fill(blank, first), loops)

    combiners = [str(body.combiner(number)) for number in range(len(inits))]
    generic.inputs = list(map(banded, generic.inputs))
    generic.inits = [*map(partial, range(len(inits)))] if is_reduced else [*map(banded, inits)]
    generic.reduces = [n != outer and generic.reduces[n] for n in order]
    results = zip(generic.op.results, generic.rebuild().results, inits, combiners, strict=True)
    for old, new, init, combiner in results:
        if is_reduced:
            old.replace_all_uses_with(total := merge_parts(new, init.value, combiner))
            _sink(total.owner.operation)
        else:
            reshapes.replace(sizes, old, new)
