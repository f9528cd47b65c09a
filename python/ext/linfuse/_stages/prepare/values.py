"""Puts buffers back on tensors if they only hold values, as after bufferization.

    %t = memref.alloc()                     %t = generic ins(%x) outs(tensor.empty())
    generic ins(%x) outs(%t)         =>     %r = generic ins(%t) outs(%out)
    generic ins(%t) outs(%out)              return %r      (%out is donated to this result)

Their ops can then merge in registers and change their layouts, which fusion on buffers does not do.
"""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import tensor

from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic
from linfuse._stages.prepare.holders import (
    ALLOCATIONS,
    VIEWS,
    Holders,
    buffers_of,
    is_buffer,
    is_dense,
    root_of,
)


def buffers_to_values(module: ir.Module) -> None:
    function = marks.entry_function(module)
    block = ops.body_of(function)
    body = [view.operation for view in block.operations]
    if not (any(map(is_buffer, block.arguments)) or any(op.name in ALLOCATIONS for op in body)):
        return
    if roots := Holders(function, body).roots:
        _Converter(ir.SymbolTable(module.operation), roots).convert(function, body)


def _tensor_type(buffer: ir.Value) -> ir.Type:
    return ir.RankedTensorType.get(buffer.type.shape, buffer.type.element_type)


class _Converter:
    def __init__(self, symbols: ir.SymbolTable, roots: set[ir.Value]) -> None:
        self._symbols, self._roots = symbols, roots
        self._contents: dict[ir.Value, ir.Value] = {}  # What each root holds now.

    def convert(self, function: ir.OpView, body: list[ir.Operation]) -> None:
        *body, end = body
        block, replaced = ops.body_of(function), []
        for op in body:
            if any(map(self._holds_value, buffers_of(op))):
                replaced.append(op)
                with ir.InsertionPoint(op), op.location:
                    self._convert(op)
        with ir.InsertionPoint(end), end.location:
            results = [self._read(v) if self._holds_value(v) else v for v in end.operands]
            own = marks.of_arguments(function)
            for number, argument in enumerate(block.arguments):
                if argument in self._roots:
                    own[number][marks.DONATED] = marks.encode(len(results))
                    results.append(self._read(argument))
            emit.effect(end.name, *results)
        ops.erase([end, *reversed(replaced)])
        ops.erase(_unused_views(block))
        for argument in block.arguments:
            _take_as_tensor(argument)
        results = [value.type for value in ops.terminator_of(block).operands]
        signature = ir.FunctionType.get(block.arguments.types, results)
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        marks.set_on_arguments(function, own)

    def _holds_value(self, value: ir.Value) -> bool:
        return is_buffer(value) and root_of(value) in self._roots

    def _convert(self, op: ir.Operation) -> None:
        match op.name:
            case "linalg.generic":
                for read in ops.find(op, ["memref.dim", "memref.load"]):
                    contents = self._read(read.operands[0])
                    with ir.InsertionPoint(read), read.location:
                        ops.replace(read, _read_from(contents, read))
                generic = Generic(op)
                buffers = [init.value for init in generic.inits]
                for operand in generic.operands:
                    operand.value = self._read(operand.value)
                for buffer, result in zip(buffers, generic.rebuild().results, strict=True):
                    self._write(buffer, result)
            case "memref.copy":
                self._write(op.operands[1], self._copy(*op.operands))
            case "memref.dim" | "memref.load":
                ops.redirect(op.result, _read_from(self._read(op.operands[0]), op))

    def _copy(self, source: ir.Value, target: ir.Value) -> ir.Value:
        if source.type.has_static_shape and target.type.has_static_shape:
            return self._read(source)
        loops = range(source.type.rank)  # A generic has its sizes checked.
        operands = [(self._read(source), loops)], (self._read(target), loops)
        return emit.generic(*operands, [False] * len(loops), lambda value, _: value)

    def _read(self, value: ir.Value) -> ir.Value:
        if not is_buffer(value):
            return value
        view = ops.producer(value, *VIEWS)
        if view is None:
            if value not in self._contents:
                self._contents[value] = self._first_contents(value)
            return self._contents[value]
        whole, to = self._read(view.operands[0]), _tensor_type(value)
        match view.name:
            case "memref.subview":
                return tensor.extract_slice(to, whole, *_ranges(view))
            case "memref.collapse_shape":
                return tensor.collapse_shape(to, whole, view.attributes["reassociation"])
            case "memref.expand_shape":
                sizes = list(view.operands)[1:], view.attributes["static_output_shape"]
                return tensor.expand_shape(to, whole, view.attributes["reassociation"], *sizes)
        return emit.cast(whole, to)

    def _write(self, buffer: ir.Value, contents: ir.Value) -> None:
        while view := ops.producer(buffer, *VIEWS):
            buffer = view.operands[0]
            to = _tensor_type(buffer)
            match view.name:
                case "memref.subview":
                    contents = tensor.insert_slice(contents, self._read(buffer), *_ranges(view))
                case "memref.expand_shape":
                    contents = tensor.collapse_shape(to, contents, view.attributes["reassociation"])
                case "memref.collapse_shape":
                    is_static = to.has_static_shape
                    sizes = ops.unmixed(
                        to.shape if is_static else emit.sizes_of(self._read(buffer))
                    )
                    groups = view.attributes["reassociation"]
                    contents = tensor.expand_shape(to, contents, groups, *sizes)
            contents = emit.cast(contents, to)
        self._contents[buffer] = contents

    def _first_contents(self, root: ir.Value) -> ir.Value:
        of = _tensor_type(root)
        if allocation := ops.producer(root, *ALLOCATIONS):
            return emit.op("tensor.empty", of, *allocation.operands)
        if reference := ops.producer(root, "memref.get_global"):
            definition = self._symbols[reference.attributes["name"].value]
            return emit.op("arith.constant", of, value=definition.attributes["initial_value"])
        return emit.op("bufferization.to_tensor", of, root, restrict=ir.UnitAttr.get())


def _read_from(contents: ir.Value, read: ir.Operation) -> ir.Value:
    name = "tensor.dim" if read.name == "memref.dim" else "tensor.extract"
    return emit.op(name, read.result.type, contents, *list(read.operands)[1:])


def _ranges(subview: ir.Operation) -> list[list[int] | list[ir.Value]]:
    view = subview.opview
    static = view.static_offsets, view.static_sizes, view.static_strides
    return [*map(list, (view.offsets, view.sizes, view.strides, *static))]


def _unused_views(block: ir.Block) -> Iterator[ir.Operation]:
    for view in reversed(list(block.operations)):
        if view.operation.name in VIEWS and not ops.is_used(view.result):
            yield view.operation


def _take_as_tensor(argument: ir.BlockArgument) -> None:
    """If nothing needs it as a buffer. Bufferization gives it its type back."""
    users = [use.owner.operation for use in argument.uses]
    needs = [op for op in users if op.name not in ("bufferization.to_tensor", "memref.dim")]
    if not users or needs or not is_dense(argument.type):
        return
    argument.set_type(_tensor_type(argument))
    for op in users:
        with ir.InsertionPoint(op), op.location:
            ops.replace(op, _read_from(argument, op) if op.name == "memref.dim" else argument)
