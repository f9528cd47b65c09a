"""Puts a function back on tensors if its buffers only hold values, as after bufferization.

    %t = memref.alloc()                      %x = bufferization.to_tensor %argument
    generic ins(%argument) outs(%t)    =>    %t = generic ins(%x) outs(tensor.empty())
    return %t                                return %t

It has to be straight-line code of static shapes that writes nothing but its own allocations. Its
ops can then merge in registers and change their layouts, which fusion on buffers does not do.
"""

from mlir import ir
from mlir.dialects import tensor

from linfuse import _native
from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic

_ALLOCATIONS = ("memref.alloc", "memref.alloca")
_RESHAPES = ("memref.collapse_shape", "memref.expand_shape")
_VIEWS = ("memref.cast", "memref.subview", *_RESHAPES)
_OTHERS = ("memref.dealloc", "memref.load", "func.return", "cf.assert")


def buffers_to_values(module: ir.Module) -> None:
    function = marks.entry_function(module)
    body = [view.operation for view in ops.body_of(function).operations]
    symbols = ir.SymbolTable(module.operation)
    if any(op.name in _ALLOCATIONS for op in body) and all(
        _holds_values(op, symbols) for op in body
    ):
        _Converter(symbols).convert(function, body)


def _is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType)


def _root(buffer: ir.Value) -> ir.Value:
    while view := ops.producer(buffer, *_VIEWS):
        buffer = view.operands[0]
    return buffer


def _is_own(buffer: ir.Value) -> bool:
    """Whether it is part of an allocation in which each element has a place of its own."""
    root = _root(buffer)
    is_allocated = ops.producer(root, *_ALLOCATIONS) is not None
    return is_allocated and root.type.affine_map == ir.AffineMap.get_identity(root.type.rank)


def _holds_values(op: ir.Operation, symbols: ir.SymbolTable) -> bool:
    shaped = [v for v in (*op.operands, *op.results) if isinstance(v.type, ir.ShapedType)]
    if not all(isinstance(v.type, ir.MemRefType) and v.type.has_static_shape for v in shaped):
        return False
    match op.name:
        case "linalg.generic":
            *inner, _ = (each.operation for each in ops.body_of(op).operations)
            return (
                all(_is_own(init.value) for init in Generic(op).inits)
                and all(ops.is_pure(each) or _is_read(each, op) for each in inner)
                and _native.why_not_reorder(op) is None
            )
        case "memref.copy":
            return _is_own(op.operands[1]) and _root(op.operands[0]) != _root(op.operands[1])
        case "memref.get_global":
            definition = symbols[op.attributes["name"].value].attributes
            is_known = "constant" in definition and "initial_value" in definition
            is_known = is_known and not ops.has_complex_elements(op.result)
            return is_known and not isinstance(definition["initial_value"], ir.UnitAttr)
        case "memref.subview":
            return len(op.operands) == 1 and min(op.opview.static_strides, default=1) > 0
    return op.name in (*_ALLOCATIONS, *_VIEWS, *_OTHERS) or ops.is_pure(op)


def _is_read(inner: ir.Operation, generic: ir.Operation) -> bool:
    if inner.name != "memref.load":
        return inner.name == "cf.assert"
    written = {_root(init.value) for init in Generic(generic).inits}
    return inner.operands[0].type.has_static_shape and _root(inner.operands[0]) not in written


def _tensor_type(buffer: ir.Value) -> ir.Type:
    return ir.RankedTensorType.get(buffer.type.shape, buffer.type.element_type)


class _Converter:
    def __init__(self, symbols: ir.SymbolTable) -> None:
        self._symbols = symbols
        self._contents: dict[ir.Value, ir.Value] = {}  # What each root holds now.

    def convert(self, function: ir.OpView, body: list[ir.Operation]) -> None:
        replaced = []
        for op in body:
            if any(map(_is_buffer, (*op.operands, *op.results))):
                replaced.append(op)
                with ir.InsertionPoint(op), op.location:
                    self._convert(op)
        ops.erase(reversed(replaced))
        results = [value.type for value in ops.terminator_of(ops.body_of(function)).operands]
        signature = ir.FunctionType.get(function.type.inputs, results)
        function.attributes["function_type"] = ir.TypeAttr.get(signature)

    def _convert(self, op: ir.Operation) -> None:
        match op.name:
            case "linalg.generic":
                self._convert_generic(Generic(op))
            case "memref.copy":
                self._write(op.operands[1], self._read(op.operands[0]))
            case "memref.load":
                buffer, *indices = op.operands
                ops.redirect(op.result, emit.element(self._read(buffer), indices))
            case "func.return":
                emit.effect(op.name, *map(self._read, op.operands))

    def _convert_generic(self, generic: Generic) -> None:
        for load in ops.find(generic.op, ["memref.load"]):
            contents = self._read(load.operands[0])
            with ir.InsertionPoint(load), load.location:
                ops.replace(load, emit.element(contents, list(load.operands)[1:]))
        buffers = [init.value for init in generic.inits]
        for operand in generic.operands:
            operand.value = self._read(operand.value)
        for buffer, result in zip(buffers, generic.rebuild().results, strict=True):
            self._write(buffer, result)

    def _read(self, value: ir.Value) -> ir.Value:
        if not _is_buffer(value):
            return value
        view = ops.producer(value, *_VIEWS)
        if view is None:
            if value not in self._contents:
                self._contents[value] = self._first_contents(value)
            return self._contents[value]
        whole = self._read(view.operands[0])
        if view.name == "memref.subview":
            return tensor.extract_slice(_tensor_type(value), whole, *_ranges(view))
        return _reshaped(whole, _tensor_type(value), view)

    def _write(self, buffer: ir.Value, contents: ir.Value) -> None:
        while view := ops.producer(buffer, *_VIEWS):
            buffer = view.operands[0]
            if view.name == "memref.subview":
                contents = tensor.insert_slice(contents, self._read(buffer), *_ranges(view))
            else:
                contents = _reshaped(contents, _tensor_type(buffer), view)
        self._contents[buffer] = contents

    def _first_contents(self, root: ir.Value) -> ir.Value:
        of = _tensor_type(root)
        if ops.producer(root, *_ALLOCATIONS):
            return emit.op("tensor.empty", of)
        if reference := ops.producer(root, "memref.get_global"):
            definition = self._symbols[reference.attributes["name"].value]
            return emit.op("arith.constant", of, value=definition.attributes["initial_value"])
        return emit.op("bufferization.to_tensor", of, root, restrict=ir.UnitAttr.get())


def _ranges(subview: ir.Operation) -> list[list[int]]:
    static = (subview.attributes[f"static_{name}"] for name in ("offsets", "sizes", "strides"))
    return [[], [], [], *map(list, static)]


def _reshaped(value: ir.Value, to: ir.Type, view: ir.Operation) -> ir.Value:
    """What `view` does, or its inverse."""
    if value.type == to:
        return value
    groups = view.attributes["reassociation"]
    if to.rank < value.type.rank:
        return tensor.collapse_shape(to, value, groups)
    return tensor.expand_shape(to, value, groups, [], to.shape)
