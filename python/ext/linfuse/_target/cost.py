"""The cost model: what each kind of work takes on one core, in cycles.

Register blocks and tiles are both chosen by these figures. They are round numbers for a server
core of the last decade, as only their ratios matter. What differs between machines, the vector
width, the registers and the caches, comes from the `Target`.
"""

from linfuse._codegen.builder import Index
from linfuse._codegen.memory import LONGEST_SHUFFLED_STRIDE
from linfuse._ir.body import Body, Instruction, Steps
from linfuse._ir.types import element_bytes
from linfuse._target.target import Target

# Arithmetic. Two vector ops and two loads start in a cycle, of four instructions in all.
VECTOR_OP = 0.5
LOAD = 0.5
STORE = 1.0
INSTRUCTION = 0.25
UNHIDDEN_BROADCAST = 0.25  # What arithmetic does not hide of loading one element into all lanes.
LATENCY = 4.0  # Until an accumulator can be used again.
SLACK = 1.0  # A block with just enough accumulators never makes up for a late load.
_OP_CYCLES = {"arith.divf": 11.0, "math.sqrt": 16.0, "math.rsqrt": 8.0, "arith.constant": 0.0}
_SIMPLE_MATH = {"math.absf", "math.absi", "math.copysign", "math.fma", "math.floor", "math.ceil"}
_MATH_FUNCTION = 10.0
_SCALAR_DIVISION = 8.0  # No target divides a vector of integers.

# Moving lanes.
SHUFFLE = 1.0
GATHERED_LANE = 1.0
TRANSPOSED_VECTOR = 5.0
COPIED_VECTOR = 2.0
HORIZONTAL_REDUCTION = 8.0
CROWDED_SETS = 1.5  # How much longer a block takes if its rows evict each other.
BLOCK = 6.0  # Entering a register block's loop, and leaving it.

# Memory, in bytes a cycle, by where the data is.
L1_RATE = 96.0
L2_RATE = 28.0
NEAR_L3_RATE = 16.0
FAR_L3_RATE = 7.0
MEMORY_RATE = 4.0
WRITE_BACK = 2.0  # A line of a large result is fetched before it is written, and sent back after.
LINE_BYTES = 64
PAGE_BYTES = 4096
LONG_RUN_BYTES = 4096  # The processor finds such a stream by itself.
RUN_BYTES = 384  # Each jump in memory costs as much as this, while the prefetcher finds the stream.

# Tiles and threads.
PLAIN_LOOPS = 3.0  # How much longer an op takes in scalar code than its arithmetic alone.
TILE_ROW_BYTES = 256  # The narrowest tile of a contraction's result that suits any register block.
STAGED_VECTOR = 3.8  # Staging a factor of a contraction, once for each tile.
PANEL_BYTE = 0.02  # Fetching one that is laid out in panels already.
FEW_ROWS = 192  # Up to so many, a contraction computes too little to hide the staging.
STAGED_PAGE = 250.0  # Each step to another page while staging a factor that comes from memory.
UNHIDDEN = 0.3  # The part of the lesser of computing and waiting that the greater does not hide.
STRAGGLER = 0.5  # The part of a tile for which the other threads wait at the end.
LEAF = 40.0  # Starting one op on one tile.
KERNEL = 1000.0  # Starting a kernel, on data that another core may hold.
FORK = 4000.0  # Handing tiles to other threads, and waiting for them.


def panel_vectors(target: Target) -> int:
    """The width of a contraction's register block, which leaves room for six rows."""
    return target.vector_registers // 8


def staging_bytes(target: Target) -> int:
    """How much of an operand to keep at hand for reuse, beside what streams past it."""
    return target.l2_bytes // 4


def byte_cycles(working_set: float, target: Target) -> float:
    """Fetching one byte again, after that many others. A cache holds about half its size well."""
    cycles = 1 / L1_RATE
    for size, rate in (
        (target.l1_bytes, L2_RATE),
        (target.l2_bytes, NEAR_L3_RATE if target.has_local_l3 else FAR_L3_RATE),
        (target.l3_bytes, MEMORY_RATE),
    ):
        missed = min(max(1.5 - 0.75 * size / max(working_set, 1), 0), 1)
        cycles += missed * (1 / rate - cycles)
    return cycles


def arithmetic(body: Body, steps: Steps, lanes: int) -> float:
    """Evaluating `body` for one vector, apart from loading and storing its operands."""
    return sum(_instruction(body, i, steps, lanes) for i in body.instructions)


def interleaved(body: Body, steps: Steps, target: Target) -> int:
    """How many vectors have to go through `body` side by side, to keep a core busy.

    Without the tables of AVX-512, a math function is a chain longer than a core looks ahead.
    """
    functions = [i for i in body.instructions if _is_function(i.name)]
    has_chain = any(steps[i.results[0]] is None for i in functions)
    return 4 if has_chain and target.vector_bytes < 64 else 1


def access(stride: Index, lanes: int, contiguous: float = LOAD) -> float:
    """Loading (or storing) a vector whose lanes are `stride` elements apart."""
    if isinstance(stride, int) and -1 <= stride <= LONGEST_SHUFFLED_STRIDE:
        return contiguous if stride in (0, 1) else abs(stride) * (contiguous + SHUFFLE)
    return lanes * GATHERED_LANE * (1 + contiguous)


def _instruction(body: Body, instruction: Instruction, steps: Steps, lanes: int) -> float:
    name = instruction.name
    if not instruction.results or steps[instruction.results[0]] is not None:
        return 0.0 if name in ("arith.constant", "linalg.index") else INSTRUCTION
    if instruction in body.reads:
        *outer, last = [steps.get(index, 0) for index in instruction.operands[1:]]
        return access(lanes if last is None or any(s != 0 for s in outer) else last, lanes)
    if name.startswith("arith.") and ("div" in name or "rem" in name) and name != "arith.divf":
        return lanes * _SCALAR_DIVISION
    registers = max(1, element_bytes(instruction.results[0].type) // body.lane_bytes)
    return registers * _OP_CYCLES.get(name, _MATH_FUNCTION if _is_function(name) else VECTOR_OP)


def _is_function(name: str) -> bool:
    return name.startswith("math.") and name not in _SIMPLE_MATH
