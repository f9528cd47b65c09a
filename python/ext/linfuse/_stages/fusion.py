"""The fusion passes as stages, which record why they leave ops apart."""

from collections.abc import Callable

from mlir import ir

from linfuse import _native, passes
from linfuse._codegen.emit.microkernel import SEQUENTIAL, load_awkward_inputs
from linfuse._ir import ops
from linfuse._ir.generic import Generic
from linfuse._stages.decisions import recording
from linfuse.passes._pipeline import Pipeline


def fuse_elementwise(module: ir.Module) -> None:
    _run(passes.linfuse_fuse_elementwise, module)


def tile_and_fuse(module: ir.Module) -> None:
    _run(passes.linfuse_tile_and_fuse, module)


def fuse_buffers(module: ir.Module) -> None:
    _run(passes.linfuse_fuse_buffers, module)


def _run(make_pass: Callable[..., passes.Pass], module: ir.Module) -> None:
    with recording(module) as log:
        Pipeline([make_pass(remarks=log.enabled)]).run(module, verify=False)


def ready_for_tiling(module: ir.Module) -> None:
    """Mark the ops that have to run in order. Free the others of maps that no tile can follow."""
    for op in ops.find(module.operation, ["linalg.generic"]):
        if not op.results and (reason := _native.why_not_reorder(op)):
            op.attributes[SEQUENTIAL] = ir.StringAttr.get(reason)
        else:
            load_awkward_inputs(Generic(op))
