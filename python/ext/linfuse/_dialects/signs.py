"""Takes the signs out of a program's integer types, since `arith` knows none.

The entry function keeps its types, so that an unsigned argument or result keeps its dtype.
"""

import functools
from collections.abc import Callable

from mlir import ir
from mlir.dialects import tensor

from linfuse import _native
from linfuse._dialects.child.reader import KEPT
from linfuse._ir import ops

# On a foreign op: the numbers of the operands that were unsigned.
_UNSIGNED = "linfuse.unsigned"
_LITERALS = {"arith.constant": "value", "tosa.const": "values"}


def retype(module: ir.Module, element_for: Callable[[ir.Type], ir.Type]) -> None:
    """Change the element type of every ranked tensor."""

    @functools.cache
    def changed(of: ir.Type) -> ir.Type:
        if isinstance(of, ir.RankedTensorType):
            return ir.RankedTensorType.get(of.shape, element_for(of.element_type), of.encoding)
        return element_for(of)

    @functools.cache  # A resource gives its bytes only once.
    def retyped(literal: ir.Attribute, of: ir.Type) -> ir.Attribute:
        data = None if literal.type == of else _native.take_bytes(literal)
        return literal if data is None else ir.DenseElementsAttr.get(data, type=of)

    for op in ops.nested(module.operation):
        blocks = (block for region in op.regions for block in region.blocks)
        for value in (*op.results, *(each for block in blocks for each in block.arguments)):
            value.set_type(changed(value.type))
        if op.name in _LITERALS and _holds_integers(op.result):
            name = _LITERALS[op.name]
            op.attributes[name] = retyped(op.attributes[name], op.result.type)
        if op.name == "func.func":
            of = op.opview.type
            inputs, results = (list(map(changed, each)) for each in (of.inputs, of.results))
            op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))


def _holds_integers(value: ir.Value) -> bool:
    return ops.is_plain_tensor(value) and isinstance(value.type.element_type, ir.IntegerType)


def drop(module: ir.Module, entry: ir.Operation) -> None:
    declared = entry.opview.type
    for op in ops.nested(module.operation):
        if op.name.startswith(KEPT):
            numbers = [n for n, each in enumerate(op.operands) if is_unsigned(each)]
            op.attributes[_UNSIGNED] = ir.DenseI64ArrayAttr.get(numbers)
    retype(module, _signless)
    for cast in ops.find(module.operation, ["builtin.unrealized_conversion_cast"]):
        if cast.results.types == [each.type for each in cast.operands]:
            ops.replace(cast, *cast.operands)
    restore(entry, declared)


def is_unsigned(value: ir.Value) -> bool:
    of = getattr(value.type, "element_type", value.type)
    return isinstance(of, ir.IntegerType) and of.is_unsigned


def was_unsigned(op: ir.Operation, number: int) -> bool:
    return _UNSIGNED in op.attributes and number in list(op.attributes[_UNSIGNED])


def _signless(of: ir.Type) -> ir.Type:
    return ir.IntegerType.get_signless(of.width) if isinstance(of, ir.IntegerType) else of


def restore(entry: ir.Operation, declared: ir.FunctionType) -> None:
    """Give a function on signless integers this type, by casts that `select_entry` removes."""
    body = ops.body_of(entry)
    for argument, of in zip(body.arguments, declared.inputs, strict=True):
        if argument.type != of:
            with ir.InsertionPoint.at_block_begin(body), argument.location:
                signless = tensor.BitcastOp(argument.type, argument)
            argument.replace_all_uses_except(signless.result, signless.operation)
            argument.set_type(of)
    end = ops.terminator_of(body)
    for number, of in enumerate(declared.results):
        if end.operands[number].type != of:
            with ir.InsertionPoint(end), end.location:
                end.operands[number] = tensor.bitcast(of, end.operands[number])
    entry.attributes["function_type"] = ir.TypeAttr.get(declared)
