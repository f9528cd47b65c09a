"""What `linfuse run --check` compares with.

It runs no canonicalization pattern, no fusion and not `linfuse-bufferize`, so that a fault of
theirs cannot be on both sides of the comparison.
"""

from functools import partial

from linfuse._codegen.math import expand_math
from linfuse._stages.constants import hoist
from linfuse._stages.lower import to_llvm
from linfuse._stages.lower.steps import lowering_steps
from linfuse._stages.normalize.empties import drop_empty_ops
from linfuse._stages.pipeline import stages
from linfuse._stages.prepare.accumulators import convert_accumulators
from linfuse._stages.prepare.generics import to_generics
from linfuse._stages.prepare.guards import insert_guards
from linfuse._stages.prepare.loop_bounds import check_loop_bounds
from linfuse._stages.reference.copying import bufferize_by_copying
from linfuse.passes._pipeline import Pipeline


def reference_pipeline() -> Pipeline:
    """The same program as scalar loops on one thread, with the C library's math."""
    return stages(
        prepare=[*to_generics(), convert_accumulators, check_loop_bounds],
        guard=[insert_guards],
        normalize=[drop_empty_ops],
        hoist_constants=[hoist.lift_constants],
        bufferize=[*bufferize_by_copying(), to_llvm.guard_recursion],
        lower=list(
            Pipeline(lowering_steps()).replace("expand_math", partial(expand_math, inline=False))
        ),
    )
