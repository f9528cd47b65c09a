"""Lowers allocations, deallocations and assertions to calls of the runtime."""

from collections import Counter
from math import prod

from mlir import ir
from mlir.dialects import arith, cf

from linfuse import _tuning as tuning
from linfuse._ir import emit, flow, marks, ops
from linfuse._ir.types import element_bytes
from linfuse._stages.lower import abi

# A task keeps small temporaries on its stack, while their total stays modest for any thread.
_STACK_TOTAL_BYTES = 32 << 10
# Vector code may read, but not use, this much beyond a temporary. The arena allows for it too.
_SPARE_BYTES = 64
_IMPOSSIBLE_SIZE = -1
_CALLS = ("func.call", "func.call_indirect")


def call_runtime(module: ir.Module) -> None:
    runtime = abi.Runtime(module)
    found = ops.find(module.operation, ("memref.alloc", "memref.dealloc", "cf.assert", *_CALLS))
    for call in (op for op in found if op.name in _CALLS):
        _adopt_results(call, runtime)
    stack_bytes: Counter[ir.Operation] = Counter()
    on_stack: set[ir.Value] = set()
    for op in [op.opview for op in found if op.name not in _CALLS]:
        results: list[ir.Value] = []
        with ir.InsertionPoint(op), op.location:
            if op.operation.name == "cf.assert":
                _lower_assertion(op, runtime)
            elif op.operation.name == "memref.dealloc":
                if op.operands[0] not in on_stack:
                    runtime.call("linfuse_free", abi.base_address(op.operands[0]))
            else:
                pointer = _place_on_stack(op, stack_bytes)
                results = [_buffer_for(op, pointer or _allocate(op, runtime))]
                if pointer:
                    on_stack.update(results)
        ops.replace(op, *results)


def _adopt_results(call: ir.Operation, runtime: abi.Runtime) -> None:
    """Hand the runtime each buffer from a library that the program frees, as a fault must too."""
    buffers = [result for result in call.results if _is_buffer(result)]
    if not buffers or (call.name == "func.call" and flow.callee_of(call).regions[0].blocks):
        return
    equal = ir.IntegerAttr.get(emit.integer_type(64), 0)
    for buffer in filter(_may_be_freed, buffers):
        with ir.InsertionPoint.after(call), call.location:
            allocated = abi.allocated_address(buffer)
            null = emit.op("llvm.mlir.zero", allocated.type)
            for operand in filter(_is_buffer, call.operands):  # It may only have been handed back.
                both = allocated, abi.allocated_address(operand)
                is_same = emit.op("llvm.icmp", emit.integer_type(1), *both, predicate=equal)
                allocated = emit.apply("llvm.select", is_same, null, allocated)
            runtime.call("linfuse_adopt", allocated, abi.base_address(buffer))


def _is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType)


def _may_be_freed(buffer: ir.Value) -> bool:
    seen, pending = {buffer}, [buffer]
    while pending:
        for op, number in flow.uses_of(pending.pop()):
            if op.name == "memref.dealloc":
                return True
            views = op.results if op.name.startswith("memref.") else flow.forwarded(op, number)
            found = set(filter(_is_buffer, views)) - seen
            seen |= found
            pending += found
    return False


def _lower_assertion(assertion: ir.OpView, runtime: abi.Runtime) -> None:
    """Branch to a block that never returns, so that a loop keeps its values in registers."""
    region = ir.Operation.create("scf.execute_region", regions=1).regions[0]
    test, failed, passed = (region.blocks.append() for _ in range(3))
    with ir.InsertionPoint(test):
        cf.CondBranchOp(assertion.operands[0], [], [], passed, failed)
    with ir.InsertionPoint(passed):
        emit.effect("scf.yield")
    with ir.InsertionPoint(failed):
        message = _message_in_closure(assertion) or runtime.text(abi.fault_message(assertion))
        runtime.call("linfuse_fault", message)
        emit.effect("llvm.unreachable")


def _message_in_closure(op: ir.OpView) -> ir.Value | None:
    if marks.MESSAGE_WORD not in op.attributes:
        return None
    closure = ops.body_of(ops.enclosing_function(op)).arguments[0]
    return abi.Words(closure, op.attributes[marks.MESSAGE_WORD].value).read(emit.pointer_type())


def _static_bytes(of: ir.MemRefType) -> int:
    """The size of a buffer if each of its dynamic sizes were one."""
    offset, *fields = abi.static_fields(of)
    sizes, strides = fields[: of.rank], fields[of.rank :]
    elements = prod(size for size in sizes if size is not None)
    if elements and None not in fields:  # A layout may leave gaps.
        elements = 1 + sum((size - 1) * step for size, step in zip(of.shape, strides, strict=True))
    return ((offset or 0) + elements) * element_bytes(of.element_type)


def _place_on_stack(alloc: ir.OpView, stack_bytes: Counter[ir.Operation]) -> ir.Value | None:
    """Stack memory for a small temporary of a task that does not outlive its block."""
    of = alloc.result.type
    size = _static_bytes(of) + _SPARE_BYTES
    if not of.has_static_shape or size > tuning.STACK_TEMPORARY_BYTES + _SPARE_BYTES:
        return None
    function = ops.enclosing_function(alloc)
    is_freed_here = any(
        use.owner.operation.name == "memref.dealloc"
        and use.owner.operation.block == alloc.operation.block
        for use in alloc.result.uses
    )
    has_room = stack_bytes[function] + size <= _STACK_TOTAL_BYTES
    if not (marks.TASK in function.attributes and is_freed_here and has_room):
        return None
    stack_bytes[function] += size
    return abi.stack_memory(function, size)


def _allocate(alloc: ir.OpView, runtime: abi.Runtime) -> ir.Value:
    static_bytes = _static_bytes(alloc.result.type)
    size = abi.word(static_bytes if static_bytes < 2**63 else _IMPOSSIBLE_SIZE)
    if alloc.dynamicSizes:
        # The signs of the factors and of the products, and whatever does not fit in a product.
        signs, excess = size, abi.word(0)
        for factor in map(abi.as_word, alloc.dynamicSizes):
            size, high = ir.Operation.create(
                "arith.mului_extended", [size.type] * 2, [size, factor]
            ).results
            signs = emit.apply("arith.ori", signs, emit.apply("arith.ori", factor, size))
            excess = emit.apply("arith.ori", excess, high)
        excess = emit.apply("arith.ori", excess, emit.apply("arith.shrui", signs, abi.word(63)))
        fits = arith.cmpi(arith.CmpIPredicate.eq, excess, abi.word(0))
        size = emit.apply("arith.select", fits, size, abi.word(_IMPOSSIBLE_SIZE))
    return runtime.call("linfuse_allocate", size, _place_of(alloc, runtime))[0]


def _place_of(alloc: ir.OpView, runtime: abi.Runtime) -> ir.Value:
    if marks.TASK in ops.enclosing_function(alloc).attributes:
        return _message_in_closure(alloc) or runtime.text(abi.SHARED_PLACE)
    return runtime.text(ops.place_of(alloc.location).encode())


def _buffer_for(alloc: ir.OpView, pointer: ir.Value) -> ir.Value:
    return abi.contiguous_buffer_at(pointer, alloc.result.type, list(alloc.dynamicSizes))
