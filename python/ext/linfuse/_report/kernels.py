"""Reads the kernels of a program off its IR, once it is on buffers and before they are outlined."""

from dataclasses import dataclass, replace
from itertools import chain, repeat

from mlir import ir

from linfuse._codegen.microkernel import decoded_sides, why_scalar_loops
from linfuse._ir import marks, ops
from linfuse._ir.body import Body, Instruction
from linfuse._ir.generic import Generic
from linfuse._ir.types import bytes_of, shape_of
from linfuse._report import plans
from linfuse._report.origins import Origin, ids_in
from linfuse._report.records import Kernel, SourceOp, Unvectorized
from linfuse._runtime.image import INITIALIZER
from linfuse._stages.lower import outline
from linfuse._target.dots import dot_product_of
from linfuse._target.target import Target

_FILLS = ("linalg.fill", "tensor.splat", "arith.constant")
_NO_ARITHMETIC = ("arith.constant", "arith.index_cast", "arith.select", "arith.ext", "arith.trunc")
_IN_ORDER = "it places one element at a time, on one thread"


@dataclass
class _Scheduled:
    """What tiling hides of a group."""

    flops: int | None = 0
    loop_sizes: tuple[int | None, ...] = ()
    tile_sizes: tuple[int | None, ...] = ()
    condition: str | None = None


class Survey:
    """Three steps to put into the pipeline, and what they saw."""

    def __init__(self, origins: list[Origin]) -> None:
        self._origins = origins
        self._groups: dict[ir.Attribute, _Scheduled] = {}
        self._named: list[list[SourceOp | None]] = []  # By kernel, for each generic in it.
        self.kernels: list[Kernel] = []
        self.unvectorized: list[Unvectorized] = []
        self.precomputed: list[SourceOp] = []

    def read_schedule(self, module: ir.Module) -> None:
        for op in ops.find(module.operation, ["linalg.generic"]):
            if marks.GROUP not in op.attributes:
                continue
            generic, group = (
                Generic(op),
                self._groups.setdefault(op.attributes[marks.GROUP], _Scheduled()),
            )
            group.flops = _total([group.flops, _flops(generic)])
            if marks.TILE_SIZES in op.attributes:
                group.condition = _condition_of(op)
                group.loop_sizes = tuple(generic.extents)
                cuts = zip(
                    chain(op.attributes[marks.TILE_SIZES], repeat(0)), generic.extents, strict=False
                )
                group.tile_sizes = tuple(size or extent for size, extent in cuts)

    def read_kernels(self, module: ir.Module) -> None:
        threads = Target.of(module).threads
        for function in ops.functions(module):
            if function.attributes["sym_name"].value == INITIALIZER:
                self.precomputed = self._source_ops(ops.find(function, ["linalg.generic"]))
        kernels = outline.kernels_of(module)
        inside = {op for kernel in kernels for op in ops.find(kernel, ["memref.alloc"])}
        allocations = ops.find(module.operation, ("memref.alloc", "memref.alloca"))
        whole = {n for op in allocations if op not in inside for n in ids_in(op.location)}
        for kernel in kernels:
            self.kernels.append(self._describe(kernel, threads, whole))
            inside_ops = (self._source_ops([op]) for op in ops.find(kernel, ["linalg.generic"]))
            self._named.append([found[-1] if found else None for found in inside_ops])
            plans.label_kernel(kernel, len(self.kernels) - 1)
        # The loops that a front end wrote, unlike a user's own, are nowhere else to be seen.
        stores = self._source_ops(ops.find(module.operation, ["memref.store"]))
        lowered = {(op.name, op.place): op for op in stores if self._origins[op.id].is_step}
        self.unvectorized += [Unvectorized(op, _IN_ORDER) for op in lowered.values()]

    def read_plans(self, module: ir.Module) -> None:
        for number, plan in plans.plans_in(module, self._named):
            kernel = self.kernels[number]
            self.kernels[number] = replace(kernel, plans=(*kernel.plans, plan))

    def _describe(self, kernel: ir.OpView, threads: int, whole: set[int]) -> Kernel:
        generics = [Generic(op) for op in ops.find(kernel, ["linalg.generic"])]
        reasons = [(generic, why_scalar_loops(generic, Body(generic))) for generic in generics]
        members = self._source_ops([generic.op for generic in generics] or [kernel])
        # A fill that several ops share bears the label of whichever had it first.
        computing = self._source_ops([g.op for g in generics if g.inputs or Body(g).instructions])
        members = [op for op in members if op in computing or op.name in _FILLS] or members
        group = self._groups.get(marks.get(kernel, marks.GROUP)) or _as_tiled(kernel, generics)
        for generic, reason in reasons:
            if reason and group.condition is None:
                found = self._source_ops([generic.op])
                self.unvectorized += [Unvectorized(op, reason) for op in found[-1:]]
        return Kernel(
            id=len(self.kernels),
            ops=tuple(members),
            loop_sizes=group.loop_sizes,
            tile_sizes=group.tile_sizes,
            vectorized=bool(reasons) and not any(reason for _, reason in reasons),
            threaded=threads > 1 and outline.may_use_threads(kernel),
            bytes_saved=self._bytes_saved({op.id for op in members}, whole),
            bytes_moved=_total([bytes_of(value) for value in ops.outside_values(kernel)]),
            flops=group.flops,
            condition=group.condition,
        )

    def _source_ops(self, found: list[ops.Op]) -> list[SourceOp]:
        ids = sorted({number for op in found for number in ids_in(op.location)})
        return [self._origins[number].op for number in ids]

    def _bytes_saved(self, members: set[int], whole: set[int]) -> int | None:
        saved: dict[int, int | None] = {}
        for number in members:
            origin = self._origins[number]
            if origin.allocation is not None and origin.allocation not in whole:
                saved[origin.allocation] = origin.output_bytes
            elif origin.consumers and origin.users and origin.users <= members:
                saved[number] = origin.output_bytes
        return _total(list(saved.values()))


def with_versions(kernels: list[Kernel]) -> tuple[Kernel, ...]:
    """Make each version part of the general kernel, which follows it, and add up their times."""
    general: list[Kernel] = []
    versions: list[Kernel] = []
    for kernel in kernels:
        versions.append(replace(kernel, id=len(general)))
        if kernel.condition is None:
            seconds = None if kernel.seconds is None else sum(v.seconds or 0 for v in versions)
            general.append(replace(versions.pop(), versions=tuple(versions), seconds=seconds))
            versions = []
    if versions:
        general[-1] = replace(general[-1], versions=(*general[-1].versions, *versions))
    return tuple(general)


def _condition_of(op: ir.Operation) -> str | None:
    condition = marks.get(op.parent, marks.VERSION)
    return condition.value if condition is not None and op.block == ops.body_of(op.parent) else None


def _as_tiled(kernel: ir.OpView, generics: list[Generic]) -> _Scheduled:
    """A kernel that the schedule did not make: one op, or tiles of the program's own."""
    if not generics:
        return _Scheduled(None)
    last, init = generics[-1], generics[-1].inits[0]
    if kernel.operation.name == "linalg.generic":
        extents = tuple(generics[0].extents)
        return _Scheduled(_flops(generics[0]), loop_sizes=extents, tile_sizes=extents)
    tile = whole = init.value
    while (view := ops.producer(whole, "memref.subview")) and kernel in ops.ancestors(view):
        tile, whole = whole, view.operands[0]
    sizes = []
    for buffer in (whole, tile):
        written = dict(zip(init.dim_loops, shape_of(buffer.type), strict=False))
        has_rank = buffer.type.rank == len(init.shape)
        sizes.append(
            tuple(written.get(n, e) if has_rank else e for n, e in enumerate(last.extents))
        )
    if sizes[0] == sizes[1] and kernel.operation.name == "scf.forall":
        # Its last op does not show the tiles, as in attention, so its own loops have to.
        bounds = kernel.staticUpperBound, kernel.staticStep
        sizes = [tuple(None if n < 0 else n for n in each) for each in bounds]
    return _Scheduled(None, loop_sizes=sizes[0], tile_sizes=sizes[1])


def _flops(generic: Generic) -> int | None:
    """A decode counts once for each element that it gives."""
    if None in generic.extents:
        return None
    loops = {op: side.loops for side in decoded_sides(generic) for op in side.decode}
    return sum(
        _operations(each) * generic.points(loops.get(each.op.operation, {*generic.loops}))
        for each in Body(generic).instructions
    )


def _operations(instruction: Instruction) -> int:
    if (name := instruction.name) == marks.DOT_PRODUCT:
        dot = dot_product_of(instruction.op)
        return 2 * dot.steps - (not dot.accumulates)
    if name == "llvm.intr.fmuladd":
        return 2
    return name.startswith(("arith.", "math.")) and not name.startswith(_NO_ARITHMETIC)


def _total(parts: list[int | None]) -> int | None:
    return None if None in parts else sum(filter(None, parts))
