"""Has the readers of a widened narrow array do the widening themselves.

    %w = flatten(sitofp(%bytes) * %scales)        %y = generic ins(%x, %bytes, %scales),
    %y = matmul(%x, %w)                       =>       with loops m, n, group, k

The ops of a decode get `linfuse.inline`, which elementwise fusion obeys.
"""

from functools import cache

from mlir import ir

from linfuse._ir import marks, ops
from linfuse._ir.contraction import Contraction, Multiplicand, contractions
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes
from linfuse._ir.types import element_bytes
from linfuse._stages import decisions
from linfuse._stages.normalize.decode_search import Decode, Finder, obstacle_before
from linfuse._stages.normalize.elements import element_of
from linfuse._stages.normalize.stacks import Stack
from linfuse.passes._remarks import are_collected

_TOPIC = "Decode"


def mark_decodes(module: ir.Module) -> None:
    for function in ops.functions(module):
        finder, steps, readers, gathers = Finder(), dict[ir.Operation, None](), [], []
        for contraction in contractions(function):
            for side in (contraction.lhs, contraction.rhs):
                decode = finder.decode_of(value := side.stored.value)
                if not decode.widens_to(value):
                    reason = obstacle_before(value) if are_collected() else None
                elif not (reason := _why_not_inside(contraction, side, decode)):
                    steps |= dict.fromkeys(decode.steps)
                    readers.append(contraction.generic.op)
                elif not any(isinstance(array.owner, ir.Block) for array in decode.stored):
                    continue  # Nobody asks after a narrow intermediate.
                if reason:
                    decisions.note(
                        contraction.generic.op, _TOPIC, False, f"not fused, since {reason}"
                    )
        for gather in ops.find(function, ["tensor.extract"]):
            decode = finder.decode_of(table := gather.operands[0])
            # An op that asserts has to run on the whole table, unless a contraction does that.
            if decode.widens_to(table) and all(op in steps for op in decode.asserting):
                steps |= dict.fromkeys(decode.steps)
                gathers.append(gather)
        _mark(function, list(steps))
        for reader in readers:
            _sink_decodes(reader)
        for gather in gathers:
            with ir.InsertionPoint(gather), gather.location:
                table, *indices = gather.operands
                ops.replace(gather, element_of(table, indices))


def unmark_decodes(module: ir.Module) -> None:
    """What has not fused after all is an op like any other, and is stored if it is constant."""
    for contraction in contractions(module.operation) if are_collected() else []:
        for side in (contraction.lhs, contraction.rhs):
            _note_outcome(contraction.generic.op, side)
    for op in ops.find(module.operation, ["linalg.generic"]):
        if marks.INLINE in op.attributes:
            del op.attributes[marks.INLINE]


def _note_outcome(op: ir.Operation, side: Multiplicand) -> None:
    stored = side.stored.argument.type
    if _is_marked(side.stored.value):
        decisions.note(op, _TOPIC, False, "not fused, since the two do not share their loops")
    elif side.is_decoded and _is_wider(side.value.type, stored):
        text = f"reads {stored}, and computes each {side.value.type} from that as it goes"
        decisions.note(op, _TOPIC, True, text)


def _is_wider(computed: ir.Type, stored: ir.Type) -> bool:
    """An integer of the same size may hold several elements."""
    is_unpacked = isinstance(stored, ir.IntegerType) and isinstance(computed, ir.FloatType)
    return is_unpacked or element_bytes(computed) > element_bytes(stored)


def _why_not_inside(contraction: Contraction, side: Multiplicand, decode: Decode) -> str | None:
    if any(op.block != contraction.generic.op.block for op in decode.asserting):
        return "it may fault, so it has to stay outside the loop or branch"
    assert decode.largest is not None
    is_integer = isinstance(contraction.init.argument.type, ir.IntegerType)
    if is_integer or ops.producer(decode.largest, "arith.constant"):
        return None
    if side.slides or contraction.broadcasts(side):
        return "many results use each element, so it is cheaper to widen that once"
    return None


def _mark(function: ir.Operation, steps: list[ir.Operation]) -> None:
    sizes, replaced = cache(lambda: Sizes(function)), []
    for op in steps:
        if stack := Stack.ending_in(op):
            replaced += stack.inserts
            with ir.InsertionPoint(op), op.location:
                op = stack.generalize(sizes())
        op.attributes[marks.INLINE] = ir.UnitAttr.get()
    ops.erase(replaced)


def _is_marked(value: ir.Value) -> bool:
    """Whether a marked op gives `value`, in this shape or another."""
    while reshape := ops.producer(value, *reshapes.RESHAPES):
        value = reshape.operands[0]
    op = ops.producer(value, "linalg.generic")
    return op is not None and marks.INLINE in op.attributes


def _sink_decodes(reader: ir.Operation) -> None:
    """Copy the marked ops behind `reader` into its block, since ops fuse only within one."""
    start = ir.InsertionPoint.at_block_begin(reader.block)

    @cache
    def sink(op: ir.Operation) -> ir.Operation:
        sunk = {
            number: sink(value.owner.operation).result
            for number, value in enumerate(op.operands)
            if _is_marked(value)
        }
        own = op if op.block == reader.block else op.clone(start)
        for number, value in sunk.items():
            own.operands[number] = value
        return own

    sink(reader)
