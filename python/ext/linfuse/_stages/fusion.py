"""The fusion passes as stages, which record why they leave ops apart."""

from collections.abc import Callable

from mlir import ir

from linfuse import passes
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
