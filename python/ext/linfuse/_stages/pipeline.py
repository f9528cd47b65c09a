"""The stages from a Linalg program to the LLVM dialect, in order."""

from linfuse import passes
from linfuse._stages.attention.rewrite import sweep_attention
from linfuse._stages.columns.rewrite import collect_columns, split_columns
from linfuse._stages.constants import hoist
from linfuse._stages.constants.bind import check_bound_sizes
from linfuse._stages.layout.dot_products import use_dot_products
from linfuse._stages.layout.panels import pack_weights
from linfuse._stages.layout.rows import store_by_rows, store_dynamic_by_rows
from linfuse._stages.layout.widening import place_decodes
from linfuse._stages.lower import to_llvm
from linfuse._stages.lower.donation import update_in_place
from linfuse._stages.lower.joins import insert_early
from linfuse._stages.lower.microkernels import emit_microkernels, plan_microkernels
from linfuse._stages.lower.outline import outline_kernels
from linfuse._stages.lower.steps import lowering_steps
from linfuse._stages.needs import require_buffers
from linfuse._stages.normalize import arithmetic, decodes, inserts, loops, operands, pads, slices
from linfuse._stages.normalize.bands import reduce_in_bands
from linfuse._stages.normalize.channels import put_channels_last
from linfuse._stages.normalize.division import divide_by_invariants
from linfuse._stages.normalize.gathers import select_columns, settle_indices
from linfuse._stages.normalize.keep import keep_constant_results
from linfuse._stages.normalize.phases import skip_inserted_zeros
from linfuse._stages.normalize.positions import hoist_positions
from linfuse._stages.normalize.quotients import multiply_by_reciprocals
from linfuse._stages.normalize.siblings import merge_siblings
from linfuse._stages.normalize.windows import separate_windows
from linfuse._stages.prepare import dynamic
from linfuse._stages.prepare.accumulators import convert_accumulators
from linfuse._stages.prepare.donation import check_donated_shapes
from linfuse._stages.prepare.generics import to_generics
from linfuse._stages.prepare.guards import insert_guards
from linfuse._stages.prepare.loop_bounds import check_loop_bounds
from linfuse._stages.prepare.values import buffers_to_values
from linfuse._stages.schedule.copies import expose_copies
from linfuse._stages.schedule.extrema import reorder_extrema
from linfuse._stages.schedule.groups import schedule
from linfuse._stages.schedule.inits import privatize_inits
from linfuse._stages.schedule.ordering import ready_for_tiling
from linfuse._stages.schedule.split import split_reductions
from linfuse._stages.schedule.versions import specialize_kernels
from linfuse._stages.upstream import clean_up
from linfuse._stages.winograd.rewrite import use_winograd
from linfuse._target import cost
from linfuse.passes._pipeline import Pipeline, Step, name_stages


def default_pipeline() -> Pipeline:
    """Return the pipeline that `compile` runs, to change and hand back to it.

    The names of its stages are stable. What is inside a stage is not.
    """
    clean = clean_up()
    return stages(
        prepare=[
            *to_generics(),
            convert_accumulators,
            buffers_to_values,
            check_loop_bounds,
            check_donated_shapes,
        ],
        # Before the guards, which would hide a broadcast of dynamic size among gathers.
        simplify_shapes=[dynamic.resolve_sizes, check_bound_sizes, *clean, dynamic.expose_inputs],
        # Before the guards too, so that the tiles that it adds are guarded like the program's own.
        fuse_tiled_buffers=[passes.linfuse_fuse_buffers()],
        guard=[insert_guards, dynamic.resolve_sizes],
        normalize=[
            loops.expose_reshapes,
            arithmetic.simplify_arithmetic,
            operands.simplify_operands,
            *clean,
            skip_inserted_zeros,
            slices.slice_early,
            decodes.mark_decodes,
            split_columns,
            inserts.generalize_inserts,
            pads.generalize_pads,
            slices.merge_slices,
            slices.squeeze_accesses,
            loops.absorb_reshapes,
            reduce_in_bands,
            operands.simplify_operands,
            arithmetic.simplify_arithmetic,
            *clean,
        ],
        put_channels_last=[put_channels_last],
        fuse_elementwise=[
            collect_columns,
            keep_constant_results,
            passes.linfuse_fuse_elementwise(**cost.elementwise_options()),
            decodes.unmark_decodes,
            settle_indices,
            *clean,
            select_columns,
            hoist_positions,
            operands.simplify_operands,
            divide_by_invariants,
            sweep_attention,
            multiply_by_reciprocals,
            separate_windows,
            merge_siblings,
        ],
        arrange_factors=[
            use_winograd,
            use_dot_products,
            place_decodes,
            pack_weights,
            store_by_rows,
        ],
        hoist_constants=[hoist.hoist_constants, hoist.lift_constants],
        schedule=[
            expose_copies,
            reorder_extrema,
            specialize_kernels,
            store_dynamic_by_rows,
            split_reductions,
            ready_for_tiling,
            privatize_inits,
            schedule,
        ],
        # Canonicalization would dissolve a kernel of one tile, so none runs before outlining.
        tile_and_fuse=[passes.linfuse_tile_and_fuse(), passes.linfuse_fuse_buffers()],
        bufferize=[insert_early, update_in_place, passes.linfuse_bufferize()],
        # Before the microkernels, so that equal kernels are generated once.
        outline=[require_buffers, to_llvm.guard_recursion, outline_kernels, *clean],
        generate_leaves=[require_buffers, plan_microkernels, emit_microkernels],
        lower=[require_buffers, *lowering_steps()],
    )


def stages(**steps: list[Step]) -> Pipeline:
    return Pipeline([Pipeline(own, name) for name, own in steps.items()], "default")


name_stages(default_pipeline())
