"""Builders for linfuse's Transform ops, to use beside those of `mlir.dialects.transform`.

tile, loop, fused = TileAndFuseOp(relu, tile_sizes=[128, 256]).results
"""

from collections.abc import Sequence
from typing import TypeAlias

from mlir import ir
from mlir.dialects._ods_common import get_op_result_or_value

from linfuse._errors import PipelineError
from linfuse._ir import ops

__all__ = ["FuseBuffersOp", "FuseElementwiseOp", "TileAndFuseOp"]

_Handle: TypeAlias = ir.Value | ir.Operation | ir.OpView


class _FusionOp(ir.OpView):
    OPERATION_NAME: str

    def _build(
        self,
        result_count: int,
        target: _Handle,
        tile_sizes: Sequence[int | _Handle],
        remarks: bool,
        loc: ir.Location | None,
        ip: ir.InsertionPoint | None,
    ) -> None:
        if not isinstance(target, _Handle):
            raise PipelineError(f"{self.OPERATION_NAME} takes a handle, not {target!r}")
        if not isinstance(tile_sizes, Sequence) or not all(map(_is_size, tile_sizes)):
            raise PipelineError(
                f"tile_sizes is a list of parameters and of ints from 0 up, not {tile_sizes!r}"
            )
        handle = get_op_result_or_value(target)
        parameters, static = ops.unmixed(
            [size if isinstance(size, int) else get_op_result_or_value(size) for size in tile_sizes]
        )
        with handle.context:
            attributes = {"tile_sizes": ir.DenseI64ArrayAttr.get(static)} if static else {}
            attributes |= {"remarks": ir.UnitAttr.get()} if remarks else {}
            types = [ir.Type.parse("!transform.any_op")] * result_count
        if not handle.context.is_registered_operation(self.OPERATION_NAME):
            raise PipelineError("this context is older than the import of linfuse; make a new one")
        operands = [handle, *parameters]
        op = ir.Operation.create(self.OPERATION_NAME, types, operands, attributes, loc=loc, ip=ip)
        super().__init__(op.operation)

    @property
    def transformed(self) -> ir.Value:
        """A handle to the target, or to its tile if the target itself was tiled."""
        return self.results[0]


def _is_size(size: object) -> bool:
    return isinstance(size, _Handle) or (type(size) is int and 0 <= size < 2**63)


class FuseElementwiseOp(_FusionOp):
    """Merges elementwise producers into their consumers, inside each op of `target`."""

    OPERATION_NAME = "transform.linfuse.fuse_elementwise"

    def __init__(
        self,
        target: _Handle,
        *,
        remarks: bool = False,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        self._build(1, target, (), remarks, loc, ip)


class TileAndFuseOp(_FusionOp):
    """Tiles each op of `target` with an `scf.forall`, and fuses its producers into that.

    A size is an int or a parameter, and 0 keeps a loop whole. If `target` holds the ops, as a
    function does, each group of them is tiled.
    """

    OPERATION_NAME = "transform.linfuse.tile_and_fuse"

    def __init__(
        self,
        target: _Handle,
        *,
        tile_sizes: Sequence[int | _Handle] = (),
        remarks: bool = False,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        self._build(3, target, tile_sizes, remarks, loc, ip)

    @property
    def loops(self) -> ir.Value:
        """A handle to each `scf.forall`."""
        return self.results[1]

    @property
    def fused(self) -> ir.Value:
        """A handle to the tiles of the producers, in the order of the program."""
        return self.results[2]


class FuseBuffersOp(_FusionOp):
    """Pulls producers on memrefs into tile loops, inside each op of `target`."""

    OPERATION_NAME = "transform.linfuse.fuse_buffers"

    def __init__(
        self,
        target: _Handle,
        *,
        tile_sizes: Sequence[int | _Handle] = (),
        remarks: bool = False,
        loc: ir.Location | None = None,
        ip: ir.InsertionPoint | None = None,
    ) -> None:
        self._build(1, target, tile_sizes, remarks, loc, ip)
