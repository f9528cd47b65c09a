"""Computes once what the body of a gather would compute again for each row.

    generic (y, x) { %i = f(x); extract %image[y, %i] }    =>    %at = generic (x) { f(x) }
                                                                 generic (y, x) ins(%at[x]) { ... }

Positions and their checks are 64 bits wide, so as in resampling they can cost more than the loads.
"""

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.normalize.gathers import gathers_in

_Loops = frozenset[int]


def hoist_positions(module: ir.Module) -> None:
    for function in ops.functions(module):
        found = [(generic, _invariants(generic)) for generic in gathers_in(function)]
        if chosen := [(generic, groups) for generic, groups in found if groups]:
            sizes = Sizes(function)
            for generic, groups in chosen:
                with ir.InsertionPoint(generic.op), generic.op.location:
                    _hoist(Generic(generic.op), groups, sizes)
            ops.erase(generic.op for generic, _ in chosen)


def _invariants(generic: Generic) -> dict[_Loops, list[ir.Value]]:
    """The values worth storing, by the loops that they change with."""
    last = generic.inits[0].dim_loops[-1:]
    loops = {o.argument: frozenset(o.loops) for o in generic.inputs if o.is_projection}
    stuck = set(generic.body.arguments).difference(loops)
    for op in (view.operation for view in generic.body.operations):
        may_trap = op.name == "tensor.extract" or ops.divides_integers(op.name)
        if may_trap or not ops.is_pure(op) or stuck.intersection(op.operands):
            stuck.update(op.results)
            continue
        asked = [op.attributes["dim"].value] if op.name == "linalg.index" else []
        moving = frozenset(asked).union(*(loops.get(value, ()) for value in op.operands))
        loops |= dict.fromkeys(op.results, moving)

    def leaves(value: ir.Value) -> bool:
        users = (use.owner.operation for use in value.uses)
        return any(loops.get(next(iter(op.results), None)) != loops[value] for op in users)

    groups: dict[_Loops, list[ir.Value]] = {}
    for value, own in loops.items():
        repeats = generic.points(set(generic.loops) - own)
        if own and repeats >= tuning.LEAST_HOISTED_REUSE and leaves(value):
            steps = [op for op in generic.ops_behind(value, []) if op.operands]
            if len(steps) >= tuning.LEAST_HOISTED_OPS:
                groups.setdefault(own, []).append(value)
    # What is the same in all lanes is scalar work, and alone not worth another op.
    return groups if any(own.intersection(last) for own in groups) else {}


def _hoist(generic: Generic, groups: dict[_Loops, list[ir.Value]], sizes: Sizes) -> None:
    tables = [
        (value, Operand(table, list(map(ir.AffineDimExpr.get, sorted(loops)))))
        for loops, values in groups.items()
        for value, table in zip(values, _tables(generic, sorted(loops), values, sizes), strict=True)
    ]
    for value, operand in tables:
        value.replace_all_uses_with(generic.add_input(operand))
    generic.drop_unused_ops()
    for old, new in zip(generic.op.results, generic.rebuild().results, strict=True):
        old.replace_all_uses_with(sizes.record(new, sizes.shape(old)))


def _tables(generic: Generic, loops: list[int], values: emit.Values, sizes: Sizes) -> emit.Values:
    shape = tuple(generic.loop_sizes(sizes)[loop] for loop in loops)
    read = [o for o in generic.inputs if o.is_projection and o.loops.issubset(loops)]
    inputs = [(o.value, [loops.index(loop or 0) for loop in o.dim_loops]) for o in read]
    inits = [(reshapes.empty(sizes, shape, value.type), range(len(loops))) for value in values]
    built = emit.bare_generic(inputs, inits, [False] * len(loops))
    body = built.regions[0].blocks.append(*(v.type for v in (*(o.argument for o in read), *values)))
    with ir.InsertionPoint(body):
        elements = dict(zip((o.argument for o in read), body.arguments, strict=False))
        position = {loop: emit.loop_index(n) for n, loop in enumerate(loops)}
        steps = generic.ops_behind(values[0], [value.owner.operation for value in values])
        copies = generic.copy_body(elements, position, steps)
        emit.effect("linalg.yield", *(copies[value] for value in values))
    return [sizes.record(result, shape) for result in built.results]
