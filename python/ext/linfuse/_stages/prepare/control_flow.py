"""Leaves structured control flow, without the code that never runs."""

from mlir import ir

from linfuse import passes
from linfuse._ir import emit, ops
from linfuse.passes._pipeline import Pipeline

_TERMINATORS = (
    *(f"{dialect}.{name}" for dialect in ("cf", "llvm") for name in ("br", "cond_br", "switch")),
    *("llvm.unreachable", "ub.unreachable"),
)
_EXITS = {"func.func": "func.return", "scf.execute_region": "scf.yield"}


def structure_branches(module: ir.Module) -> None:
    """Make `scf` of the branches in each function, which later stages know."""
    if ops.find(module.operation, _TERMINATORS):
        _drop_unreachable_blocks(module)
        Pipeline([passes.lift_cf_to_scf()]).run(module, verify=False)


def _drop_unreachable_blocks(module: ir.Module) -> None:
    """Leave only the blocks and terminators that `lift-cf-to-scf` takes."""
    found = ops.nested(module.operation)
    regions = [region for op in found for region in op.regions if len(region.blocks) > 1]
    for op in found:
        if op.name in _TERMINATORS and op.parent.name in _EXITS and "cf." not in op.name:
            with ir.InsertionPoint(op), op.location:
                _terminate_in_cf(op)
            op.erase()
    discarded = ir.Operation.create("scf.execute_region", regions=1, ip=False)
    for region in regions:
        reached, pending = set(), [region.blocks[0]]
        while pending:
            if (block := pending.pop()) not in reached:
                reached.add(block)
                pending += block.successors
        for block in [block for block in region.blocks if block not in reached]:
            block.append_to(discarded.regions[0])
    discarded.erase()


def _terminate_in_cf(op: ir.Operation) -> None:
    if op.successors:
        own = {name: op.attributes[name] for name in op.attributes}
        name = op.name.replace("llvm", "cf")
        ir.Operation.create(name, [], list(op.operands), own, list(op.successors))
    else:
        emit.check(emit.constant(emit.integer_type(1), 0), f"reached {op.name}")
        owner = op.parent
        results = owner.opview.type.results if owner.name == "func.func" else owner.results.types
        emit.effect(_EXITS[owner.name], *(emit.op("ub.poison", of) for of in results))


def drop_after_failure(check: ir.Operation) -> None:
    """Erase what follows an assertion that always fails.

    Once sizes that disagree are static, the op that the assertion protects no longer verifies.
    """
    *body, end = (view.operation for view in check.block.operations)
    if end.regions:  # The insertions of an `scf.forall`.
        ops.erase(list(ops.body_of(end).operations))
    for op in reversed(body[body.index(check) + 1 :]):
        with ir.InsertionPoint(end), op.location:
            for result in filter(ops.is_used, op.results):
                result.replace_all_uses_with(emit.op("ub.poison", result.type))
        op.erase()
