"""The steps of the stage `lower`, in order."""

from linfuse import passes
from linfuse._codegen.math import expand_arithmetic, expand_math
from linfuse._stages.lower import to_llvm
from linfuse._stages.lower.frames import take_frames
from linfuse._stages.lower.polls import insert_polls
from linfuse._stages.lower.runtime_calls import call_runtime
from linfuse.passes._pipeline import Step


def lowering_steps() -> list[Step]:
    return [
        passes.convert_linalg_to_loops(),
        passes.scf_forall_to_for(),
        passes.lower_vector_mask(),
        passes.lower_vector_multi_reduction(),
        passes.linfuse_lower_transfers(),
        passes.convert_vector_to_scf(),
        passes.convert_complex_to_standard(),
        take_frames,
        expand_math,
        to_llvm.legalize,
        call_runtime,
        passes.expand_strided_metadata(),
        passes.lower_affine(),
        insert_polls,
        passes.convert_math_to_funcs(),
        expand_arithmetic,
        passes.arith_expand(),
        passes.loop_invariant_code_motion(),
        to_llvm.cut_long_blocks,
        passes.convert_scf_to_cf(),
        passes.convert_vector_to_llvm(),
        passes.convert_math_to_llvm(),
        passes.convert_math_to_libm(),
        passes.convert_to_llvm(),
        passes.reconcile_unrealized_casts(),
        passes.symbol_dce(),
        to_llvm.hide_store_masks,
        to_llvm.finish_module,
    ]
