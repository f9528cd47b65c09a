"""Turns the entry points into functions of one frame, which is how the runtime calls them."""

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._errors import PipelineError
from linfuse._ir import emit, marks, ops
from linfuse._ir.types import element_bytes
from linfuse._runtime.image import INITIALIZER, MAIN
from linfuse._stages.constants.hidden import record_hidden_arguments
from linfuse._stages.interface import check_interface
from linfuse._stages.lower import abi, polls

_LITERAL = "__constant_"  # Starts the name that bufferization gives one.
_HASTY = "linfuse-hasty"  # Has the back end compile a function quickly, rather than well.
_WORKING_OPS = ("cf.br", "cf.cond_br", "cf.switch", "linalg.", "math.", "vector.")


def take_frames(module: ir.Module) -> None:
    """Rewrite the entry function as `linfuse_main(frame)`, and the initializer likewise."""
    check_interface(module)
    entry = marks.entry_function(module)
    entry.attributes["sym_name"] = ir.StringAttr.get(MAIN)
    _set_aside_names(module)
    runtime = abi.Runtime(module)
    functions = {n: runtime.symbols[n] for n in (MAIN, INITIALIZER) if n in runtime.symbols}
    record_hidden_arguments(module, functions)
    for function in functions.values():
        with function.location:
            _take_frame(function, runtime)
        if _only_calls_kernels(function):
            function.attributes["passthrough"] = ir.ArrayAttr.get([marks.encode(_HASTY)])


def _only_calls_kernels(function: ir.OpView) -> bool:
    """Whether it is long, and leaves its work to its callees. Optimizing it would then not pay."""
    if any(name.startswith(_WORKING_OPS) for name in ops.names_in(function)):
        return False
    if loops := ops.find(function, polls.LOOPS):
        is_long = len(loops) >= tuning.LEAST_HASTY_LOOPS
        return is_long and all(ops.find(loop, ["func.call"]) for loop in loops)
    return len(ops.find(function, ["func.call"])) >= tuning.LEAST_HASTY_CALLS


def _set_aside_names(module: ir.Module) -> None:
    """Rename what the program defines, since lowering calls the C library by names such as exp."""
    for op in module.body.operations:
        kind = op.operation.name
        if kind == "memref.global" or (kind == "func.func" and op.regions[0].blocks):
            name = op.attributes["sym_name"].value
            is_ours = name in (MAIN, INITIALIZER) or name.startswith(_LITERAL)
            if not is_ours and marks.TASK not in op.attributes:
                ir.SymbolTable.replace_all_symbol_uses(name, f"program.{name}", module.operation)
                ir.SymbolTable.set_symbol_name(op, f"program.{name}")


def _take_frame(function: ir.OpView, runtime: abi.Runtime) -> None:
    block = ops.body_of(function)
    arguments, all_marks = list(block.arguments), marks.of_arguments(function)
    donated = {own[marks.DONATED].value for own in all_marks if marks.DONATED in own}
    record = abi.Words(block.add_argument(emit.pointer_type(), function.location))
    with ir.InsertionPoint.at_block_begin(block):
        for argument, own_marks in zip(arguments, all_marks, strict=True):
            argument.replace_all_uses_with(_read_argument(record, argument.type, own_marks))
    for argument in reversed(arguments):
        block.erase_argument(argument.arg_number)

    terminator = ops.terminator_of(block)
    for number in range(len(terminator.operands)):
        result = terminator.operands[number]
        if ops.producer(result, "ub.poison"):  # As after an assertion that cannot hold.
            continue
        if number in donated:
            _check_in_place(result, number)
        elif isinstance(result.type, ir.MemRefType):
            _allocate_as_result(result, number, function, runtime)
        else:
            with ir.InsertionPoint(terminator):
                record.write(result)
    terminator.erase()
    with ir.InsertionPoint(block):
        emit.effect("func.return")

    signature = ir.FunctionType.get([emit.pointer_type()], [])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    for name in ("arg_attrs", "res_attrs", "llvm.emit_c_interface"):
        if name in function.attributes:
            del function.attributes[name]


def _read_argument(record: abi.Words, of: ir.Type, own: dict[str, ir.Attribute]) -> ir.Value:
    if not isinstance(of, ir.MemRefType):
        return record.read(of)

    def read_dynamic(static: list[int | None]) -> list[ir.Value]:
        """The frame has a word for each field, whether or not the type knows it."""
        values = []
        for field in static:
            if field is None:
                values.append(record.read(emit.index_type()))
            else:
                record.position += 1
        return values

    pointer = record.read(emit.pointer_type())
    offset, *fields = abi.static_fields(of)
    if marks.TENSOR in own:
        return abi.contiguous_buffer_at(pointer, of, read_dynamic(fields[: of.rank]))
    if offset is None:
        return abi.buffer_at(pointer, of, [emit.index(0), *read_dynamic(fields)])
    base = abi.advance(pointer, -offset * element_bytes(of.element_type), emit.integer_type(8))
    if marks.CONSTANT in own:
        return abi.contiguous_buffer_at(base, of, [])
    return abi.buffer_at(base, of, read_dynamic(fields))


def _allocation_of(result: ir.Value) -> ir.Operation | None:
    while cast := ops.producer(result, "memref.cast"):
        result = cast.operands[0]
    return ops.producer(result, "memref.alloc")


def _check_in_place(result: ir.Value, number: int) -> None:
    """The call returns the donated array, whatever the function does."""
    if _allocation_of(result):
        raise PipelineError(
            f"the pipeline did not put result {number} into the argument that is donated to it; "
            "it needs the default stage 'bufferize'"
        )


def _allocate_as_result(
    result: ir.Value, number: int, function: ir.OpView, runtime: abi.Runtime
) -> None:
    """Have the runtime provide the allocation that bufferization made for `result`."""
    if (alloc := _allocation_of(result)) is None:
        raise PipelineError(
            f"result {number} is not in an allocation of its own; the pipeline needs the default "
            "stage 'bufferize'"
        )
    of, dynamic = alloc.result.type, list(alloc.operands)
    sizes = abi.stack_memory(function, 8 * of.rank)
    with ir.InsertionPoint(alloc), alloc.location:
        record, remaining = abi.Words(sizes), iter(dynamic)
        for size in of.shape:
            record.write(next(remaining) if size < 0 else abi.word(size))
        place = runtime.text(ops.place_of(alloc.location).encode())
        (pointer,) = runtime.call("linfuse_result", abi.word(number), sizes, place)
        buffer = abi.contiguous_buffer_at(pointer, of, dynamic)
    ops.replace(alloc, buffer)
