"""Makes one op of reductions that run over the same array in the same way, as a sum and a maximum.

One pass then loads each element for all of them, and their arithmetic hides the wait for it.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.body import Body
from linfuse._ir.contraction import reused_inputs
from linfuse._ir.generic import Generic, Operand, fill_value
from linfuse._ir.shapes.reshapes import RESHAPES

_FREE = {"arith.constant", "tensor.empty", "tensor.extract_slice", *RESHAPES}


@dataclass
class _Siblings:
    members: list[Generic]
    # What the later ones need, and has to move before the first. Producers come first.
    late: dict[ir.Operation, None] = field(default_factory=dict)

    def admit(self, generic: Generic) -> bool:
        results = sum(len(each.inits) for each in (*self.members, generic))
        size = sum(len(each.body.operations) for each in (*self.members, generic))
        if results > tuning.MOST_EXTRA_RESULTS or size > tuning.MOST_SIBLING_OPS:
            return False
        late = dict(self.late)
        if not all(self._is_at_hand(value, late) for value in ops.outside_values(generic.op)):
            return False
        self.members.append(generic)
        self.late = late
        return True

    def _is_at_hand(self, value: ir.Value, late: dict[ir.Operation, None], depth: int = 0) -> bool:
        first = self.members[0].op
        if isinstance(value.owner, ir.Block) or (op := value.owner.operation) in late:
            return True
        if op.block != first.block or op.is_before_in_block(first):
            return True
        is_free = op.name in _FREE and len(op.operands) <= 1  # With no size that a guard checks.
        if depth == tuning.DEEPEST_INVARIANT or not (is_free or fill_value(value) is not None):
            return False
        is_movable = all(self._is_at_hand(v, late, depth + 1) for v in ops.outside_values(op))
        late[op] = None
        return is_movable


def merge_siblings(module: ir.Module) -> None:
    latest: dict[Hashable, _Siblings] = {}
    found: list[_Siblings] = []
    for op in ops.find(module.operation, ["linalg.generic"]):
        generic = Generic.editable(op) if any(_native.reduction_flags(op)) else None
        if generic and (keys := _keys_of(generic)):
            joined = next(
                (latest[k] for k in keys if k in latest and latest[k].admit(generic)), None
            )
            found += [] if joined else [_Siblings([generic])]
            latest |= dict.fromkeys(keys, joined or found[-1])
    for siblings in (each for each in found if len(each.members) > 1):
        first, *_ = originals = [member.op for member in siblings.members]
        for op in (each for each in siblings.late if first.is_before_in_block(each)):
            op.move_before(first)
        with ir.InsertionPoint(first), ir.Location.fused([op.location for op in originals]):
            results = iter(_merged(list(map(Generic, originals))).results)
        for op in originals:
            ops.replace(op, *(next(results) for _ in op.results))


def _keys_of(generic: Generic) -> list[Hashable]:
    """One for each large array that all of its loops run over, if it is a plain reduction."""
    loops, parallel = set(generic.loops), {*generic.loops} - {*generic.reductions}
    whole = [o for o in generic.inputs if o.is_read and o.is_projection and o.loops == loops]
    if not whole or generic.points(loops) < tuning.LEAST_SIBLING_WORK or reused_inputs(generic):
        return []
    is_plain = all(init.is_projection and init.loops == parallel for init in generic.inits)
    if not (is_plain and generic.runs_anywhere) or marks.GROUP in generic.op.attributes:
        return []
    if not all(map(Body(generic).combiner, range(len(generic.inits)))):
        return []
    return [(generic.op.block, *generic.reduces, *_place_of(operand)) for operand in whole]


def _place_of(operand: Operand) -> tuple[Hashable, ...]:
    return operand.value, *map(str, operand.indices)


def _merged(members: list[Generic]) -> ir.Operation:
    inputs = {_place_of(operand): operand for each in members for operand in each.inputs}
    inits = [init for each in members for init in each.inits]
    indexed = ([(o.value, o.indices) for o in part] for part in (inputs.values(), inits))
    built = emit.bare_generic(next(indexed), next(indexed), members[0].reduces)
    body = built.regions[0].blocks.append(*(o.argument.type for o in (*inputs.values(), *inits)))
    arguments = iter(body.arguments)
    elements, yielded = dict(zip(inputs, arguments, strict=False)), []
    with ir.InsertionPoint(body):
        for each in members:
            own = {operand.argument: elements[_place_of(operand)] for operand in each.inputs}
            values = each.copy_body(
                own | {init.argument: next(arguments) for init in each.inits}, []
            )
            yielded += [values.get(value, value) for value in each.terminator.operands]
        emit.effect("linalg.yield", *yielded)
    return built
