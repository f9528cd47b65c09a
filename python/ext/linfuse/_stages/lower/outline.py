"""Moves each kernel to a function of its own, which the thread pool calls on a range of tiles.

    scf.forall (%i) in (8) { use(%x) }   ==>   closure = {%x}
                                               linfuse_parallel(@task, closure, 8, grain)

Kernels that differ only in their place in the source, or in their arrays, share one function.
"""

from math import prod
from typing import TypeAlias

from mlir import ir
from mlir.dialects import func

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.types import bytes_of
from linfuse._runtime.image import INITIALIZER
from linfuse._stages.lower import abi, offsets, polls

Index: TypeAlias = int | ir.Value

_LOOPS = {"linalg.generic", "scf.for", "scf.forall", "scf.parallel", "scf.while", "affine.for"}
# The order of these would show in the result.
_ORDERED = {"memref.atomic_rmw", "memref.generic_atomic_rmw", "vector.print"}
# A task has its own copies of these.
_CONSTANTS = ("arith.constant", "complex.constant")
# If there is no memory for so little, that is no line's fault.
_MOST_TILE_BYTES = 16 << 20


def outline_kernels(module: ir.Module) -> None:
    outliner = _Outliner(module)
    for function in ops.functions(module):
        outliner.outline_all(function)


class _Outliner:
    def __init__(self, module: ir.Module) -> None:
        self.runtime = abi.Runtime(module)
        self.tasks: dict[bytes, str] = {}  # The name of each task, by its kernel's fingerprint.

    def outline_all(self, function: ir.Operation) -> None:
        kernels = find_kernels(function)
        if not kernels:
            return
        # One kernel runs at a time, so they can share the memory of their closures.
        closure = abi.stack_memory(function, 0)
        size = closure.owner.operands[0].owner
        words = 0
        for kernel in kernels:
            with kernel.location:
                words = max(words, self._outline(kernel, closure))
        size.attributes["value"] = ir.IntegerAttr.get(emit.integer_type(64), 8 * words)

    def _outline(self, kernel: ir.OpView, closure: ir.Value) -> int:
        """Replace `kernel` by a call, and return the number of words in its closure."""
        record, captured = abi.Words(closure), []
        with ir.InsertionPoint(kernel):
            for message in _take_messages(kernel):
                record.write(self.runtime.text(message))
            first_word = record.position
            for value, (own, skipped_bytes) in offsets.drop_offsets(kernel).items():
                if not ops.producer(value, *_CONSTANTS):
                    _pack(value, skipped_bytes, record)
                    captured.append(own)
            count, grain = _product(_trip_counts(kernel)), _grain_of(kernel)
            is_shared = may_use_threads(kernel)
            after = ir.InsertionPoint.after(kernel)

        if (key := _native.fingerprint(kernel, marks.GROUP)) in self.tasks:
            kernel.erase()
        else:
            task = _task_of(kernel, captured, first_word, f"linfuse.task.{len(self.tasks)}")
            self.tasks[key] = self.runtime.add(task)
        with after:
            name = ir.FlatSymbolRefAttr.get(self.tasks[key])
            if isinstance(count, int) and not is_shared:
                emit.effect("func.call", closure, abi.word(0), abi.word(count), callee=name)
            else:
                address = emit.op("func.constant", _task_type(), value=name)
                tiles = abi.word(count) if isinstance(count, int) else abi.as_word(count)
                self.runtime.call("linfuse_parallel", address, closure, tiles, abi.word(grain))
        return record.position


def _take_messages(kernel: ir.OpView) -> list[bytes]:
    """Have what may fault find its message in the closure, so that each call gives its own."""
    messages: list[bytes] = []
    for op in ops.find(kernel, ("cf.assert", "memref.alloc")):
        if op.name == "cf.assert":
            message = abi.fault_message(op)
            op.attributes["msg"] = ir.StringAttr.get("")
        elif (size := bytes_of(op.result)) is None or size > _MOST_TILE_BYTES:
            message = ops.place_of(op.location).encode()
        else:
            continue
        op.attributes[marks.MESSAGE_WORD] = marks.encode(len(messages))
        messages.append(message)
    return messages


def _task_type() -> ir.FunctionType:
    return ir.FunctionType.get([emit.pointer_type(), *[emit.integer_type(64)] * 2], [])


def _task_of(kernel: ir.OpView, captured: emit.Values, first_word: int, name: str) -> func.FuncOp:
    """Move `kernel` to a new function, which reads `captured` from `first_word` of its closure."""
    task = func.FuncOp(name, _task_type(), visibility="private", ip=False)
    task.attributes[marks.TASK] = ir.UnitAttr.get()
    task.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
    block, most_tiles = task.add_entry_block(), 2 * _grain_of(kernel) - 1
    closure, begin, end = block.arguments
    with ir.InsertionPoint(block):
        record = abi.Words(closure, first_word)
        unpacked = {value: _unpack(value.type, record) for value in captured}
        for value, users in ops.outside_uses(kernel).items():
            own = unpacked[value] if value in unpacked else value.owner.operation.clone().result
            for user, number in users:
                user.operands[number] = own
        _move_tiles(kernel, _trip_counts(kernel), begin, end)
        emit.effect("func.return")
    for generic in ops.find(task, ["linalg.generic"]):
        if marks.GROUP in generic.attributes:
            del generic.attributes[marks.GROUP]
    polls.mark_if_short(task, most_tiles)
    return task


def find_kernels(function: ir.Operation) -> list[ir.OpView]:
    """The outermost parallel loops, and the generics that are in no loop at all."""
    kernels = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == "linalg.generic":
            if op.parent == function.operation and _can_outline(op):
                kernels.append(op.opview)
            return ir.WalkResult.SKIP
        if op.name in ("scf.forall", "scf.parallel") and not op.results and _can_outline(op):
            kernels.append(op.opview)
            return ir.WalkResult.SKIP
        return ir.WalkResult.ADVANCE

    function.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return kernels


def kernels_of(module: ir.Module) -> list[ir.OpView]:
    """What will be outlined, and the generics that stay in the program's own loops."""
    found = []
    for function in ops.functions(module):
        if function.attributes["sym_name"].value != INITIALIZER:
            outlined = {kernel.operation for kernel in find_kernels(function)}
            for op in ops.find(function, ("linalg.generic", "scf.forall", "scf.parallel")):
                is_inside = any(
                    o in outlined or o.name == op.name == "linalg.generic"
                    for o in ops.ancestors(op)
                )
                if op in outlined or (op.name == "linalg.generic" and not is_inside):
                    found.append(op.opview)
    return found


def _can_outline(kernel: ir.Operation) -> bool:
    return not ops.find(kernel, _ORDERED) and all(
        isinstance(value.type, ir.MemRefType)
        or abi.Words.can_hold(value.type)
        or ops.producer(value, "arith.constant")
        for value in ops.outside_values(kernel)
    )


def may_use_threads(kernel: ir.OpView) -> bool:
    """Whether `kernel` has tiles enough to share out, or may have at run time."""
    count = 1
    for lower, upper, step in _bounds_of(kernel):
        if not (isinstance(lower, int) and isinstance(upper, int) and isinstance(step, int)):
            return True
        count *= len(range(lower, upper, step))
    return count >= 2 * _grain_of(kernel)


def _grain_of(kernel: ir.OpView) -> int:
    if marks.GRAIN in kernel.attributes:
        return max(kernel.attributes[marks.GRAIN].value, 1)
    has_loops = any(op != kernel.operation for op in ops.find(kernel, _LOOPS))
    return 1 if has_loops else tuning.SCALAR_GRAIN


def _bounds_of(kernel: ir.OpView) -> list[tuple[Index, Index, Index]]:
    """The lower bound, upper bound and step of each loop."""

    def known(bound: Index) -> Index:
        number = bound if isinstance(bound, int) else ops.integer(bound)
        return bound if number is None else number

    def mixed(static: ir.DenseI64ArrayAttr, dynamic: ir.OpOperandList) -> list[Index]:
        return list(map(known, ops.mixed(static, iter(dynamic))))

    if kernel.operation.name == "scf.forall":
        lower = mixed(kernel.staticLowerBound, kernel.dynamicLowerBound)
        upper = mixed(kernel.staticUpperBound, kernel.dynamicUpperBound)
        steps = mixed(kernel.staticStep, kernel.dynamicStep)
    elif kernel.operation.name == "scf.parallel":
        groups = kernel.lowerBound, kernel.upperBound, kernel.step
        lower, upper, steps = ([known(value) for value in group] for group in groups)
    else:
        return []
    return list(zip(lower, upper, steps, strict=True))


def _trip_counts(kernel: ir.OpView) -> list[Index]:
    return [_trip_count(*bounds) for bounds in _bounds_of(kernel)]


def _trip_count(lower: Index, upper: Index, step: Index) -> Index:
    if isinstance(lower, int) and isinstance(upper, int) and isinstance(step, int):
        return len(range(lower, upper, step))
    span = emit.apply("arith.subi", emit.index(upper), emit.index(lower))
    span = emit.apply("arith.maxsi", span, emit.index(0))
    return emit.apply("arith.ceildivui", span, emit.index(step))


def _product(factors: list[Index]) -> Index:
    total: Index = prod(factor for factor in factors if isinstance(factor, int))
    for factor in factors:
        if not isinstance(factor, int):
            total = emit.apply("arith.muli", factor, emit.index(total))
    return total


def _move_tiles(kernel: ir.OpView, trips: list[Index], begin: ir.Value, end: ir.Value) -> None:
    """Move the body of `kernel` here, in a loop over the tiles from `begin` to `end`."""
    if kernel.operation.name == "linalg.generic":
        ir.InsertionPoint.current.block.append(kernel)
        return

    def run_tile(tile: ir.Value, _: emit.Values = ()) -> emit.Values:
        body = ops.body_of(kernel)
        loops = list(zip(body.arguments, _bounds_of(kernel), trips, strict=True))
        for position, (lower, _, step), count in reversed(loops):
            if isinstance(count, int) and count <= 1:
                position.replace_all_uses_with(emit.index(lower))
                continue
            trip = emit.apply("arith.remui", tile, emit.index(count))
            tile = emit.apply("arith.divui", tile, emit.index(count))
            position.replace_all_uses_with(_position(trip, lower, step))
        for op in list(body.operations)[:-1]:
            ir.InsertionPoint.current.block.append(op)
        return []

    if all(isinstance(count, int) and count == 1 for count in trips):
        run_tile(emit.index(0))
    else:
        bounds = (emit.op("arith.index_cast", emit.index_type(), bound) for bound in (begin, end))
        emit.loop(next(bounds), next(bounds), emit.index(1), [], run_tile)
    kernel.erase()


def _position(trip: ir.Value, lower: Index, step: Index) -> ir.Value:
    if isinstance(lower, int) and isinstance(step, int):
        # As an affine op, which folds into the tile's size and shows the values that it takes.
        scale = ir.AffineMap.get(1, 0, [ir.AffineDimExpr.get(0) * step + lower])
        return emit.apply("affine.apply", trip, map=ir.AffineMapAttr.get(scale))
    offset = emit.apply("arith.muli", trip, emit.index(step))
    return emit.apply("arith.addi", offset, emit.index(lower))


def _pack(value: ir.Value, skipped_bytes: int, record: abi.Words) -> None:
    """Write `value`. Of a buffer, write the address and whatever its type leaves open."""
    if not isinstance(of := value.type, ir.MemRefType):
        record.write(value)
        return
    record.write(abi.advance(abi.base_address(value), skipped_bytes, emit.integer_type(8)))
    fields = abi.static_fields(of)
    if None in fields:
        base = ir.MemRefType.get([], of.element_type, memory_space=of.memory_space)
        types = [base, *[emit.index_type()] * len(fields)]
        _, *actual = ir.Operation.create("memref.extract_strided_metadata", types, [value]).results
        for static, field in zip(fields, actual, strict=True):
            if static is None:
                record.write(field)


def _unpack(of: ir.Type, record: abi.Words) -> ir.Value:
    if not isinstance(of, ir.MemRefType):
        return record.read(of)
    pointer = record.read(emit.pointer_type())
    fields = [record.read(emit.index_type()) for _ in range(abi.static_fields(of).count(None))]
    return abi.buffer_at(pointer, of, fields)
