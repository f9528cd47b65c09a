"""The stages from a Linalg program to the LLVM dialect, in order."""

from functools import partial

from mlir import ir

from linfuse import passes
from linfuse._codegen.math import expand_extrema, expand_math
from linfuse._ir import ops
from linfuse._stages import fusion
from linfuse._stages.constants import hoist
from linfuse._stages.layout.packing import pack_weights
from linfuse._stages.layout.pairs import pair_terms
from linfuse._stages.layout.rows import store_factors_by_rows
from linfuse._stages.lower import to_llvm
from linfuse._stages.lower.frames import take_frames
from linfuse._stages.lower.microkernels import generate_leaves
from linfuse._stages.lower.outline import outline_kernels
from linfuse._stages.lower.runtime_calls import call_runtime
from linfuse._stages.normalize import arithmetic, inserts, loops, operands, pads, slices
from linfuse._stages.normalize.channels import put_channels_last
from linfuse._stages.prepare import dynamic
from linfuse._stages.prepare.decompose import decompose
from linfuse._stages.prepare.guards import insert_guards
from linfuse._stages.prepare.loop_bounds import check_loop_bounds
from linfuse._stages.prepare.values import buffers_to_values
from linfuse._stages.schedule.copies import expose_copies
from linfuse._stages.schedule.groups import schedule
from linfuse._stages.schedule.inits import privatize_inits
from linfuse._stages.schedule.split import split_reductions
from linfuse.passes._pipeline import Pipeline, Step


def default_pipeline() -> Pipeline:
    """Return the pipeline that `compile` runs, to change and hand back to it.

    The names of its stages are stable. What is inside a stage is not.
    """
    clean = [passes.canonicalize(), passes.cse()]
    return _stages(
        prepare=[*_to_generics(), buffers_to_values, check_loop_bounds],
        # Before the guards, which would hide a broadcast of dynamic size among gathers.
        simplify_shapes=[dynamic.resolve_sizes, *clean, dynamic.expose_inputs],
        # Before the guards too, so that the tiles that it adds are guarded like the program's own.
        fuse_tiled_buffers=[fusion.fuse_buffers],
        guard=[insert_guards, dynamic.resolve_sizes],
        normalize=[
            dynamic.expose_reshapes,
            arithmetic.simplify_arithmetic,
            operands.simplify_operands,
            *clean,
            slices.slice_early,
            inserts.generalize_inserts,
            pads.generalize_pads,
            slices.squeeze_accesses,
            loops.absorb_reshapes,
            operands.simplify_operands,
            arithmetic.simplify_arithmetic,
            *clean,
        ],
        put_channels_last=[put_channels_last],
        fuse_elementwise=[
            hoist.keep_constant_results,
            fusion.fuse_elementwise,
            *clean,
            operands.simplify_operands,
        ],
        arrange_factors=[pair_terms, pack_weights, store_factors_by_rows],
        hoist_constants=[hoist.hoist_constants, hoist.lift_constants],
        schedule=[
            expose_copies,
            split_reductions,
            fusion.ready_for_tiling,
            privatize_inits,
            schedule,
        ],
        # Canonicalization would dissolve a kernel of one tile, so none runs before outlining.
        tile_and_fuse=[fusion.tile_and_fuse, fusion.fuse_buffers],
        bufferize=[passes.linfuse_bufferize()],
        # Before the leaves, so that equal kernels are generated once.
        outline=[to_llvm.guard_recursion, outline_kernels, *clean],
        generate_leaves=[generate_leaves],
        lower=_lower(),
    )


def reference_pipeline() -> Pipeline:
    """The same program as plain loops on one thread, with the C library's math."""
    return _stages(
        prepare=[*_to_generics(), check_loop_bounds],
        guard=[insert_guards],
        hoist_constants=[hoist.lift_constants],
        bufferize=[passes.linfuse_bufferize(), to_llvm.guard_recursion],
        lower=list(Pipeline(_lower()).replace("expand_math", partial(expand_math, inline=False))),
    )


def _stages(**stages: list[Step]) -> Pipeline:
    return Pipeline([Pipeline(steps, name) for name, steps in stages.items()], "default")


def _to_generics() -> list[Step]:
    return [
        lower_affine_loops,
        passes.convert_elementwise_to_linalg(),
        decompose,
        passes.linalg_generalize_named_ops(),
        passes.expand_realloc(),
    ]


def lower_affine_loops(module: ir.Module) -> None:
    """Only if needed, since the pass also lowers `affine.min`, which hides the sizes of tiles."""
    kept = ("affine.apply", "affine.min", "affine.max")
    if any(
        op.name.startswith("affine.") and op.name not in kept for op in ops.nested(module.operation)
    ):
        Pipeline([passes.lower_affine()]).run(module, verify=False)


def _lower() -> list[Step]:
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
        to_llvm.booleans_as_bytes,
        call_runtime,
        passes.expand_strided_metadata(),
        passes.lower_affine(),
        passes.convert_math_to_funcs(),
        # Some processors' own conversion to bf16 flushes subnormals.
        passes.arith_emulate_unsupported_floats(source_types=["bf16"], target_type="f32"),
        expand_extrema,
        passes.arith_expand(include_bf16=True),
        passes.loop_invariant_code_motion(),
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
