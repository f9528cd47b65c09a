"""Moves each kernel to a function of its own, which the thread pool calls on a range of tiles.

    scf.forall (%i) in (8) { use(%x) }   ==>   closure = {%x}
                                               linfuse_parallel(@task, closure, 8, grain)

Kernels that differ only in their place in the source share one function.
"""

from math import prod
from typing import TypeAlias

from mlir import ir
from mlir.dialects import func

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._stages.lower import abi, polls

Index: TypeAlias = int | ir.Value

_LOOPS = {"linalg.generic", "scf.for", "scf.forall", "scf.parallel", "scf.while", "affine.for"}
# The order of these would show in the result.
_ORDERED = {"memref.atomic_rmw", "memref.generic_atomic_rmw", "vector.print"}


def outline_kernels(module: ir.Module) -> None:
    outliner = _Outliner(module)
    for function in ops.functions(module):
        outliner.outline_all(function)


class _Outliner:
    def __init__(self, module: ir.Module) -> None:
        self.runtime = abi.Runtime(module)
        self.tasks: dict[str, str] = {}  # The name of each task, by its text.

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
        i64 = emit.integer_type(64)
        task = func.FuncOp("task", ([closure.type, i64, i64], []), visibility="private", ip=False)
        task.attributes[marks.TASK] = ir.UnitAttr.get()
        task.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        block = task.add_entry_block()
        with ir.InsertionPoint(kernel):
            trips = [_trip_count(*bounds) for bounds in _bounds_of(kernel)]
            count = _product(trips)
            grain, is_shared = _grain_of(kernel), may_use_threads(kernel)
            call_site = emit.constant(i64, grain).owner
        with ir.InsertionPoint(block):
            _move_tiles(kernel, trips, *list(block.arguments)[1:])
            emit.effect("func.return")

        captured = _isolate(task)
        with ir.InsertionPoint.after(call_site):
            name, messages = self._add(task, 2 * grain - 1)
            record = abi.Words(closure)
            for message in messages:
                record.write(self.runtime.text(message))
            for value in captured:
                _pack(value, record)
            if isinstance(count, int) and not is_shared:
                func.CallOp([], name, [closure, abi.word(0), abi.word(count)])
            else:
                signature = ir.FunctionType.get([closure.type, i64, i64], [])
                address = func.ConstantOp(signature, name).result
                tiles = abi.as_word(emit.index(count))
                self.runtime.call("linfuse_parallel", address, closure, tiles, call_site.result)
        return record.position

    def _add(self, task: func.FuncOp, most_tiles: int) -> tuple[str, list[bytes]]:
        """Add `task` to the module unless its equal is there. Return the name and the messages."""
        assertions = []
        for op in ops.nested(task):
            if op.name == "cf.assert":
                assertions.append(op)
            elif op.name == "linalg.generic" and marks.GROUP in op.attributes:
                del op.attributes[marks.GROUP]
        messages = [abi.fault_message(assertion) for assertion in assertions]
        for number, assertion in enumerate(assertions):
            assertion.attributes["msg"] = ir.StringAttr.get("")
            word = ir.IntegerAttr.get(emit.integer_type(64), number)
            assertion.attributes[marks.MESSAGE_WORD] = word

        text = task.operation.get_asm(print_generic_op_form=True, use_local_scope=True)
        if text in self.tasks:
            task.erase()
        else:
            polls.mark_if_short(task, most_tiles)
            _unpack_arguments(task, first_word=len(messages))
            task.attributes["sym_name"] = ir.StringAttr.get(f"linfuse.task.{len(self.tasks)}")
            self.tasks[text] = self.runtime.add(task)
        return self.tasks[text], messages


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


def _can_outline(kernel: ir.Operation) -> bool:
    return not ops.find(kernel, _ORDERED) and all(
        isinstance(value.type, ir.MemRefType)
        or abi.Words.can_hold(value.type)
        or ops.producer(value, "arith.constant")
        for value in ops.outside_uses(kernel)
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
    return 1 if any(op.name in _LOOPS for op in ops.nested(kernel)[1:]) else tuning.SCALAR_GRAIN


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


def _isolate(task: func.FuncOp) -> list[ir.Value]:
    """Make arguments of the values that `task` takes from outside, and return those values."""
    block, captured = ops.body_of(task), []
    for value, users in ops.outside_uses(task).items():
        if constant := ops.producer(value, "arith.constant", "complex.constant"):
            own = constant.operation.clone(ir.InsertionPoint.at_block_begin(block)).result
        else:
            own = block.add_argument(value.type, value.location)
            captured.append(value)
        for user, number in users:
            user.operands[number] = own
    return captured


def _pack(value: ir.Value, record: abi.Words) -> None:
    """Write `value`. Of a buffer, write the address and whatever its type leaves open."""
    if not isinstance(value.type, ir.MemRefType):
        record.write(value)
        return
    record.write(abi.base_address(value))
    fields = abi.static_fields(value.type)
    if None in fields:
        base = ir.MemRefType.get([], value.type.element_type, memory_space=value.type.memory_space)
        types = [base, *[emit.index_type()] * len(fields)]
        _, *actual = ir.Operation.create("memref.extract_strided_metadata", types, [value]).results
        for static, field in zip(fields, actual, strict=True):
            if static is None:
                record.write(field)


def _unpack_arguments(task: func.FuncOp, first_word: int) -> None:
    """Read from the closure what `_isolate` made arguments of."""
    block = ops.body_of(task)
    closure, _, _, *captured = block.arguments
    record = abi.Words(closure, first_word)
    with ir.InsertionPoint.at_block_begin(block):
        for argument in captured:
            of = argument.type
            if isinstance(of, ir.MemRefType):
                pointer = record.read(closure.type)
                open_fields = abi.static_fields(of).count(None)
                fields = [record.read(emit.index_type()) for _ in range(open_fields)]
                argument.replace_all_uses_with(abi.buffer_at(pointer, of, fields))
            else:
                argument.replace_all_uses_with(record.read(of))
    for argument in reversed(captured):
        block.erase_argument(argument.arg_number)
