"""Finds the plans of each kernel's microkernels, though equal kernels by then share a function.

A kernel and each generic in it get a number in their locations, which the call inherits and which
does not tell two functions apart.
"""

from collections.abc import Iterator

from mlir import ir

from linfuse._codegen import plan_attribute
from linfuse._ir import marks, ops
from linfuse._report.records import Plan, SourceOp

_KERNEL, _GENERIC = "linfuse.kernel.", "linfuse.generic."


def label_kernel(kernel: ops.Op, number: int) -> None:
    for position, generic in enumerate(ops.find(kernel, ["linalg.generic"])):
        _label(generic, f"{_GENERIC}{position}")
    _label(kernel.operation, f"{_KERNEL}{number}")


def plans_in(module: ir.Module, named: list[list[SourceOp | None]]) -> Iterator[tuple[int, Plan]]:
    """Each plan with the number of its kernel. `named` has the op to name for each generic."""
    symbols = ir.SymbolTable(module.operation)
    functions = (each for each in ops.functions(module) if marks.TASK not in each.attributes)
    for op in (op for each in functions for op in ops.find(each, ("func.call", "linalg.generic"))):
        if (kernel := _number(op.location, _KERNEL)) is None:
            continue
        for generic in ops.find(_task_of(op, symbols), ["linalg.generic"]):
            position = _number(generic.location, _GENERIC)
            source = None if position is None else named[kernel][position]
            if source and (plan := plan_attribute.read(generic)):
                loops = range(len(generic.attributes["iterator_types"]))
                registers, caches = (
                    tuple(plan[name].get(loop, 0) for loop in loops) if name in plan else ()
                    for name in ("register_block", "cache_block")
                )
                packed, streams = plan.get("packed", ()), plan.get("streams", False)
                yield kernel, Plan(source, plan["vector_loop"], registers, caches, packed, streams)


def _task_of(op: ir.Operation, symbols: ir.SymbolTable) -> ops.Op:
    """What holds the generics: the function that a call runs or hands on, or a generic itself."""
    if op.name != "func.call":
        return op
    handed = ops.producer(op.operands[0], "func.constant") if op.operands else None
    return symbols[(handed.attributes["value"] if handed else op.attributes["callee"]).value]


def _label(op: ir.Operation, name: str) -> None:
    op.location = ir.Location.fused([ir.Location.name(name), op.location])


def _number(location: ir.Location, prefix: str) -> int | None:
    parts = location.locations if location.is_a_fused() else [location]
    names = (ops.name_of(part) for part in parts if part.is_a_name())
    return next((int(n.removeprefix(prefix)) for n in names if n.startswith(prefix)), None)
