"""`ml_program`'s globals, which hold torch-mlir's seed and TOSA's variables, as buffers."""

from mlir import ir
from mlir.dialects import bufferization, memref

from linfuse._dialects import rules
from linfuse._ir import emit, marks


def _buffer_type(op: ir.Operation, of: ir.Type) -> ir.MemRefType:
    if not (isinstance(of, ir.RankedTensorType) and of.has_static_shape):
        rules.refuse(op, "make it a tensor of static shape, or an argument", f"{op.name} of {of}")
    return ir.MemRefType.get(of.shape, of.element_type)


def _global(op: ir.Operation) -> emit.Values:
    of = op.attributes["type"].value
    start = marks.get(op, "value")
    if start is None:  # Anything may be read before the first store, but always the same.
        with ir.InsertionPoint(op):
            zero = emit.constant(of.element_type, 0).owner
        start = ir.DenseElementsAttr.get_splat(of, zero.attributes["value"])
        zero.erase()
    memref.GlobalOp(
        op.attributes["sym_name"],
        _buffer_type(op, of),
        sym_visibility="private",
        initial_value=start,
        constant="is_mutable" not in op.attributes,
    )
    return []


def _buffer(op: ir.Operation, of: ir.Type) -> ir.Value:
    return memref.get_global(_buffer_type(op, of), op.attributes["global"].value)


def _load(op: ir.Operation) -> ir.Value:
    source = _buffer(op, op.result.type)
    copy = memref.alloc(source.type, [], [])
    memref.copy(source, copy)
    return bufferization.to_tensor(op.result.type, copy, restrict=True, writable=True)


def _store(op: ir.Operation) -> emit.Values:
    value = op.operands[0]
    bufferization.materialize_in_destination(None, value, _buffer(op, value.type), writable=True)
    return []


RULES: dict[str, rules.Rule] = {
    "ml_program.global": _global,
    "ml_program.global_load": _load,
    "ml_program.global_load_const": _load,
    "ml_program.global_store": _store,
}
