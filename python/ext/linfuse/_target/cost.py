"""The cost model, by which fusions, tiles and register blocks are all chosen."""

from typing import Any

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir.body import Body, Instruction, Steps
from linfuse._ir.types import element_bytes, shape_of
from linfuse._target.target import Target

_SIMPLE_MATH = {"math.absf", "math.absi", "math.copysign", "math.fma", "math.floor", "math.ceil"}
_MOST_TABLE_REGISTERS = 4  # NEON's `tbl` takes no more.


def elementwise_options() -> dict[str, Any]:
    """The prices and limits of `linfuse-fuse-elementwise`, which counts in simple vector ops."""
    reload = tuning.STORE + tuning.LOAD
    cycles = {
        "division_cost": tuning.SLOW_OPS["arith.divf"],
        "function_cost": tuning.MATH_FUNCTION,
        "reload_cost": reload,
        "max_repeated_cost": tuning.MOST_REPEATED_RELOADS * reload,
        "max_body_cost": tuning.MOST_BODY_CYCLES,
    }
    costs = {name: round(price / tuning.VECTOR_OP) for name, price in cycles.items()}
    return costs | {
        "max_ops": tuning.MOST_MERGED_OPS,
        "max_extra_results": tuning.MOST_EXTRA_RESULTS,
    }


def lanes_of(body: Body, target: Target) -> int:
    """How many iterations of `body` make one vector."""
    return target.vector_bytes // body.lane_bytes


def is_large(size: float, target: Target) -> bool:
    """Whether an array of so many bytes leaves L2 between two passes over it."""
    return size > target.l2_bytes * tuning.RESIDENT_SHARE


def panel_vectors(target: Target) -> int:
    """The width of a contraction's register block, which leaves room for six rows."""
    return target.vector_registers // 8


def panel_bytes(target: Target) -> int:
    """How much of an operand to keep at hand for reuse, beside what streams past it."""
    return int(target.l2_bytes * tuning.PANEL_SHARE)


def byte_cycles(working_set: float, target: Target) -> float:
    """Fetching one byte again, after that many others. A cache holds about half its size well."""
    cycles, working_set = 1 / tuning.L1_RATE, max(working_set, 1)
    for size, rate in (
        (target.l1_bytes, tuning.L2_RATE),
        (target.l2_bytes, tuning.LOCAL_L3_RATE if target.has_local_l3 else tuning.SHARED_L3_RATE),
        (target.l3_bytes, tuning.MEMORY_RATE),
    ):
        if (missed := 1.5 - 0.75 * size / working_set) > 0:
            cycles += (missed if missed < 1 else 1) * (1 / rate - cycles)
    return cycles


def arithmetic(body: Body, steps: Steps, lanes: int) -> float:
    """Evaluating `body` for one vector, apart from loading and storing its operands."""
    return sum(_instruction(body, i, steps, lanes) for i in body.instructions)


def interleaved(body: Body, steps: Steps, target: Target) -> int:
    """How many vectors have to go through `body` side by side, to keep a core busy.

    Without the tables of AVX-512, a math function is a chain longer than a core looks ahead.
    """
    varying = [i for i in body.instructions if i.results and steps[i.results[0]] is None]
    if any(is_function(i.name) and i.name != "math.sqrt" for i in varying):
        return tuning.INTERLEAVED_VECTORS if target.vector_bytes < 64 else 1
    depths: dict[ir.Value, int] = {}
    for step in varying:
        before = max((depths.get(value, 0) for value in step.operands), default=0)
        depths[step.results[0]] = before + isinstance(step.results[0].type, ir.FloatType)
    is_long = max(depths.values(), default=0) > max(
        tuning.LONGEST_OVERLAPPED_CHAIN, len(varying) / 4
    )
    is_plain = not body.reads and not any(step.regions for step in body.instructions)
    return tuning.INTERLEAVED_VECTORS if is_long and is_plain else 1


def access(stride: object, lanes: int, contiguous: float = tuning.LOAD, columns: int = 1) -> float:
    """Loading (or storing) a vector whose lanes are `stride` apart, as one of some `columns`."""
    if isinstance(stride, int) and stride > 1 and columns > 1:
        return stride * (contiguous + tuning.SHUFFLE) / columns
    if isinstance(stride, int) and -1 <= stride <= tuning.LONGEST_SHUFFLED_STRIDE:
        return contiguous if stride in (0, 1) else abs(stride) * (contiguous + tuning.SHUFFLE)
    return lanes * tuning.GATHERED_LANE * (1 + contiguous)


def table_registers(table: ir.Type, lanes: int) -> int | None:
    """How many registers of so many words hold a table, if permuting them beats a gather."""
    shape = shape_of(table)
    if len(shape) != 1 or not shape[0] or element_bytes(table.element_type) > 4:
        return None
    registers = -(-shape[0] // lanes)
    return registers if registers <= _MOST_TABLE_REGISTERS else None


def _instruction(body: Body, instruction: Instruction, steps: Steps, lanes: int) -> float:
    name = instruction.name
    if name in ("arith.constant", "linalg.index"):
        return 0.0
    if not instruction.results or steps[instruction.results[0]] is not None:
        return tuning.INSTRUCTION
    if instruction in body.reads:
        *outer, last = [steps.get(index, 0) for index in instruction.operands[1:]]
        registers = table_registers(instruction.operands[0].type, lanes)
        if last is None and registers and body.lane_bytes == 4:
            return registers * tuning.SHUFFLE + (registers - 1) * tuning.VECTOR_OP
        return access(lanes if last is None or any(s != 0 for s in outer) else last, lanes)
    if name.startswith("arith.") and ("div" in name or "rem" in name) and name != "arith.divf":
        return lanes * tuning.SCALAR_DIVISION
    registers = max(1, element_bytes(instruction.results[0].type) // body.lane_bytes)
    return registers * tuning.SLOW_OPS.get(
        name, tuning.MATH_FUNCTION if is_function(name) else tuning.VECTOR_OP
    )


def is_function(name: str) -> bool:
    return name.startswith("math.") and name not in _SIMPLE_MATH
