"""How to run a nest, and the questions about its operands that planning and emitting share."""

from dataclasses import dataclass, field

from linfuse import _tuning as tuning
from linfuse._codegen.builder import Index, equals
from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._ir.body import Steps
from linfuse._ir.types import element_bytes
from linfuse._target import cost
from linfuse._target.target import Target


@dataclass(frozen=True)
class Plan:
    """Loops and operands go by their numbers in the op. docs/architecture.md has an example."""

    vector_loop: int
    lanes: int
    steps: Steps
    register_block: dict[int, int] = field(default_factory=dict)  # Iterations, by unrolled loop.
    packed: tuple[int, ...] = ()  # The inputs to copy so that they are contiguous along the lanes.
    interleaved: int = 1  # How many vectors of a row go through each op before the next op.
    unrolls: bool = False  # Whether to unroll short reductions, whose steps then share loads.
    loop_order: tuple[int, ...] = ()  # Outermost first.
    cache_block: dict[int, int] = field(default_factory=dict)  # Iterations, by loop that is cut.
    reused: int | None = None  # The input of which each cache block serves many register blocks.
    has_long_panel: bool = False  # Whether such a block outgrows L1.
    passing: tuple[int, ...] = ()  # The other inputs of a contraction, if they outgrow L2.
    uncached: tuple[int, ...] = ()  # The operands to prefetch just before their use.
    read_ahead: tuple[int, ...] = ()  # The inputs whose next tile to prefetch.
    streams: bool = False  # Whether outputs that are written once get non-temporal stores.
    least_streamed_bytes: int = 0  # Of a dynamic output, below which they do not.

    @classmethod
    def along(cls, loop: int, nest: Nest, target: Target) -> "Plan":
        """The start of a plan: what follows from its vector loop."""
        varying = [isinstance(source, Access) and source.depends_on(loop) for source in nest.inputs]
        return cls(loop, cost.lanes_of(nest.body, target), nest.body.steps(loop, varying))

    @property
    def cuts(self) -> list[tuple[int, int]]:
        """The loops over cache blocks, outermost first, and their steps."""
        order = sorted(self.loop_order, key=lambda loop: loop == self.vector_loop)
        return [(loop, self.cache_block[loop]) for loop in order if loop in self.cache_block]


def cut_reductions(nest: Nest, cache_block: dict[int, int]) -> list[int]:
    return [
        loop
        for loop, size in cache_block.items()
        if nest.reduces[loop] and size < (nest.extents[loop].bound or size + 1)
    ]


def longest(nest: Nest, plan: Plan, loop: int) -> int | None:
    """The most iterations of `loop` in one cache block, if that is known."""
    limits = (plan.cache_block.get(loop), nest.extents[loop].bound)
    return min((limit for limit in limits if limit is not None), default=None)


def dense_loop(nest: Nest, access: Access) -> int | None:
    """The longest loop along which `access` is contiguous, if there is one."""
    dense = [loop for loop in nest.loops if equals(access.strides[loop], 1)]
    return max(dense, key=lambda loop: nest.extents[loop].typical, default=None)


def loops_of(nest: Nest, access: Access) -> list[int]:
    return [loop for loop in nest.loops if access.depends_on(loop)]


def reuse_of(nest: Nest, access: Access) -> int:
    return nest.points([loop for loop in nest.loops if not access.depends_on(loop)])


def distance(stride: Index) -> int:
    """An unknown stride belongs to an outer dimension."""
    return abs(stride) if isinstance(stride, int) else 1 << 40


def streamed_by(nest: Nest, plan: Plan) -> Access:
    """The operand whose order in memory the loops follow: the largest that is read in vectors."""
    inputs = [a for a in nest.inputs if isinstance(a, Access) and a.depends_on(plan.vector_loop)]
    if not nest.combiners or not inputs:
        return nest.outputs[0]
    return max(inputs, key=lambda access: nest.points(loops_of(nest, access)))


def run_of(nest: Nest, plan: Plan) -> int:
    """How many elements of a row are visited in one go."""
    row = nest.extents[plan.vector_loop].typical
    return min(row, plan.cache_block.get(plan.vector_loop, row))


def writes_whole_lines(nest: Nest, plan: Plan) -> bool:
    """Whether the outputs can be streamed. Part of a line takes several times as long."""
    run = run_of(nest, plan)
    is_open = nest.extents[plan.vector_loop].sizes is None  # Then the call checks its length.

    def fills(output: Access) -> bool:
        size = element_bytes(output.element)
        jumps = [output.strides[loop] for loop in nest.loops if loop != plan.vector_loop]
        rows_adjoin = any(equals(jump, run) for jump in jumps)
        unit = plan.lanes * size if rows_adjoin else tuning.LINE_BYTES
        is_even = all(isinstance(n, int) and n * size % unit == 0 for n in (run, *jumps))
        is_written_once = all(map(output.depends_on, nest.loops))
        longest_run = longest(nest, plan, plan.vector_loop) if is_open else run
        is_long = longest_run is None or longest_run * size >= tuning.MANY_LINES * tuning.LINE_BYTES
        return is_written_once and (is_long or (is_even and not is_open))

    return all(fills(output) for n, output in enumerate(nest.outputs) if n not in nest.combiners)
