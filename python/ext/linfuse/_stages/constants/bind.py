"""Turns arguments of the entry function into constants whose elements come later.

    func @f(%x, %w: tensor<?x8xf32>)  =>  func @f(%x) {
                                            %0 = arith.constant dense_resource<argument1>
                                            %w = tensor.cast %0 : tensor<4x8xf32> to tensor<?x8xf32>

The resource has no data. Nothing folds a resource, so every stage treats it as it treats the
weights of an exported model, and the code fits any array of that shape.
"""

from collections.abc import Mapping

import numpy as np
from mlir import ir

from linfuse._errors import ArgumentError
from linfuse._ir import emit, marks, ops
from linfuse._runtime.constants import Bound
from linfuse._stages.constants.hidden import pass_in, remove_arguments

# On a module that has bound arguments.
_BOUND = "linfuse.bound"


def bind_arguments(module: ir.Module, bound: Mapping[int, Bound]) -> dict[int, ir.Attribute]:
    """Returns the resource that stands for each array."""
    entry, resources = marks.entry_function(module), {}
    block, symbols = ops.body_of(entry), ir.SymbolTable(module.operation)
    for number, value in bound.items():
        argument = block.arguments[number]
        with ir.InsertionPoint.at_block_begin(block), argument.location:
            if value.slot.kind == "scalar":
                constant = _scalar(argument.type, value.array)
            else:
                of = ir.RankedTensorType.get(value.array.shape, argument.type.element_type)
                resources[number] = ir.Attribute.parse(f"dense_resource<argument{number}> : {of}")
                constant = _array(argument.type, value, resources[number], entry, symbols)
        argument.replace_all_uses_with(constant)
    remove_arguments(entry, bound)
    module.operation.attributes[_BOUND] = ir.UnitAttr.get()
    return resources


def check_bound_sizes(module: ir.Module) -> None:
    """Refuse bound values with which every call would fault, as when their sizes disagree."""
    if _BOUND not in module.operation.attributes:
        return
    for op in ops.body_of(marks.entry_function(module)).operations:
        if op.operation.name == "cf.assert" and ops.integer(op.operands[0]) == 0:
            raise ArgumentError(
                "the constants do not fit the program: "
                f"{ops.place_of(op.location)}: {op.attributes['msg'].value}"
            )


def _scalar(of: ir.Type, value: np.ndarray) -> ir.Value:
    if isinstance(of, ir.ComplexType):
        parts = [_number(of.element_type, part) for part in (value.real, value.imag)]
        return emit.op("complex.constant", of, value=ir.ArrayAttr.get(parts))
    if isinstance(of, ir.IntegerType) and not of.is_signless:  # No scalar constant has a sign.
        signless = _scalar(emit.integer_type(of.width), value)
        return emit.op("builtin.unrealized_conversion_cast", of, signless)
    return emit.op("arith.constant", of, value=_number(of, value))


def _number(of: ir.Type, value: np.ndarray) -> ir.Attribute:
    """Floats go by their bits, which keeps those of a NaN."""
    if isinstance(of, ir.FloatType):
        return ir.Attribute.parse(f"{value.view(f'u{value.itemsize}').item():#x} : {of}")
    return ir.Attribute.parse(f"{value.view(f'i{value.itemsize}').item()} : {of}")


def _array(
    of: ir.Type, value: Bound, resource: ir.Attribute, entry: ir.OpView, symbols: ir.SymbolTable
) -> ir.Value:
    if isinstance(of, ir.RankedTensorType):
        array, cast = emit.op("arith.constant", resource.type, value=resource), "tensor.cast"
    else:
        array, cast = _buffer(of, value, resource, entry, symbols), "memref.cast"
    return array if array.type == of else emit.op(cast, of, array)


def _buffer(
    of: ir.Type, value: Bound, resource: ir.Attribute, entry: ir.OpView, symbols: ir.SymbolTable
) -> ir.Value:
    shape, offset = value.array.shape, of.get_strides_and_offset()[1]
    offset = 0 if offset == ir.ShapedType.get_dynamic_stride_or_offset() else offset
    if offset or value.odd_strides:  # No global can have such a layout.
        copy = value.copy()
        layout = ir.StridedLayoutAttr.get(offset, [n // copy.itemsize for n in copy.strides])
        static = ir.MemRefType.get(shape, of.element_type, layout, of.memory_space)
        return pass_in(entry, [(static, resource)])[0]
    static = ir.MemRefType.get(shape, of.element_type, memory_space=of.memory_space)
    attributes = {
        "sym_name": ir.StringAttr.get("linfuse.bound"),
        "sym_visibility": ir.StringAttr.get("private"),
        "type": ir.TypeAttr.get(static),
        "initial_value": resource,
        "constant": ir.UnitAttr.get(),
    }
    with ir.InsertionPoint(entry):
        definition = ir.Operation.create("memref.global", attributes=attributes)
    name = ir.FlatSymbolRefAttr.get(symbols.insert(definition).value)
    return ir.Operation.create("memref.get_global", [static], attributes={"name": name}).result
