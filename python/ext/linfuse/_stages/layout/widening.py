"""Takes a decode out of a contraction that would run it on one element at a time.

As an op of its own it is vector code, and the schedule has it fill just the tile at hand.
"""

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.contraction import Contraction, Multiplicand, contractions
from linfuse._ir.generic import Operand
from linfuse._ir.types import bytes_of
from linfuse._stages.layout.checks import drop_settled_checks
from linfuse._stages.layout.promotion import offset_integers, promote_integers
from linfuse._stages.layout.words import extent


def place_decodes(module: ir.Module) -> None:
    for contraction in contractions(module.operation):
        offset_integers([*contraction.lhs.decode, *contraction.rhs.decode])
    # The last first, so that the operands of the others stay what they were.
    for contraction in reversed(contractions(module.operation)):
        sides = [side for side in (contraction.lhs, contraction.rhs) if side.is_decoded]
        for side in sorted(sides, key=contraction.broadcasts):  # Lifting rebuilds the op.
            if contraction.broadcasts(side) and _lift(contraction, side):
                break
            promote_integers(drop_settled_checks(side.decode))


def _lift(contraction: Contraction, side: Multiplicand) -> bool:
    generic, inputs = contraction.generic, [side.stored, *side.sides]
    steps = generic.ops_behind(side.value, side.decode)
    indexed = {op.attributes["dim"].value for op in steps if op.name == "linalg.index"}
    if any(op.regions for op in steps):
        return False
    with ir.InsertionPoint(generic.op), generic.op.location:
        if not side.sides and not indexed:  # Then it may be read through any map.
            loops, indices = [], side.stored.indices
            sizes = emit.sizes_of(side.stored.value)
            reads: list[emit.Indexed] = [(side.stored.value, range(len(sizes)))]
        elif all(operand.is_projection for operand in inputs):
            loops = sorted(side.loops | indexed)
            indices = [ir.AffineDimExpr.get(loop) for loop in loops]
            sizes = [extent(generic, loop) for loop in loops]
            reads = [(o.value, [loops.index(n or 0) for n in o.dim_loops]) for o in inputs]
        else:
            return False

        def decode(*elements: ir.Value) -> ir.Value:
            position = {loop: emit.loop_index(loops.index(loop)) for loop in indexed}
            given = {o.argument: element for o, element in zip(inputs, elements, strict=False)}
            return generic.evaluate(given, position, steps, side.value)

        blank = emit.blank(side.stored.value, sizes, side.value.type)
        wide = emit.generic(reads, (blank, range(len(sizes))), [False] * len(sizes), decode)
        if (bytes_of(wide) or 0) > tuning.MOST_WIDENED_BYTES:
            wide.owner.attributes[marks.INLINE] = ir.UnitAttr.get()  # So that it is not stored.
        side.value.replace_all_uses_with(generic.add_input(Operand(wide, indices)))
        ops.erase(reversed(side.decode))
        for operand in inputs:
            generic.body.erase_argument(operand.argument.arg_number)
            generic.inputs.remove(operand)
        ops.replace(generic.op, *generic.rebuild().results)
    return True
