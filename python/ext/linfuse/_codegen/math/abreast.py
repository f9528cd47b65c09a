"""Keeps the registers of a wide vector in step with each other through a long routine.

To save registers, LLVM's scheduler finishes one register's chain of multiply-adds before it starts
the next, and the processor does not look far enough ahead to overlap them again. An empty piece of
assembly that takes and gives all of them is a point that none can pass alone.
"""

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen.builder import Builder
from linfuse._ir import emit, ops
from linfuse._target.target import Target


def keep_abreast(routine: ir.Operation, target: Target) -> None:
    for step in ops.find(routine, ["math.fma"])[:: tuning.STEPS_APART]:
        wide = step.result
        count = wide.type.shape[0] * wide.type.element_type.width // (8 * target.vector_bytes)
        if count > 1:
            uses = [(use.owner, use.operand_number) for use in wide.uses]
            with ir.InsertionPoint.after(step):
                b = Builder(target)
                tied = b.join(_tied([b.part(wide, n, count) for n in range(count)]))
            for user, position in uses:
                user.operands[position] = tied


def _tied(registers: emit.Values) -> emit.Values:
    of, numbers = registers[0].type, range(len(registers))
    together = emit.op(
        "llvm.inline_asm",
        ir.Type.parse(f"!llvm.struct<({', '.join(str(of) for _ in numbers)})>"),
        *registers,
        asm_string=ir.StringAttr.get(""),
        constraints=ir.StringAttr.get(",".join([*("=x" for _ in numbers), *map(str, numbers)])),
    )
    positions = (ir.DenseI64ArrayAttr.get([n]) for n in numbers)
    return [emit.op("llvm.extractvalue", of, together, position=at) for at in positions]
