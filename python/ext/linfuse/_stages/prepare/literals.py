"""Gives literals a form that later stages and LLVM can read.

    %w = arith.constant dense_resource<w> : tensor<64x64xi4>
      =>  a generic that truncates an arith.constant of tensor<64x64xi8>

MLIR keeps an integer in as few whole bytes as hold it, where a buffer takes a power of two. And it
cannot make a global of a resource of one element, odd integers, booleans or complex numbers.
"""

from collections import defaultdict
from math import prod

import numpy as np
from mlir import ir
from mlir.dialects import arith

from linfuse import _native
from linfuse._errors import SourceError
from linfuse._ir import emit, ops
from linfuse._ir.types import element_bytes
from linfuse._stages.constants.hidden import resource_in

_HOLDERS = {"arith.constant": "value", "memref.global": "initial_value"}
# A smaller literal may be an operand that has to stay one, such as a shape.
_LEAST_WIDENED = 65


def convert_literals(found: list[ir.Operation]) -> None:
    holders = defaultdict(list)  # By the resource's name, since it gives its bytes only once.
    for op in found:
        if op.name not in _HOLDERS or not _is_unusual(_type_of(op)):
            continue
        if resource := resource_in(op, _HOLDERS[op.name]):
            holders[str(resource).rpartition(" : ")[0]].append(op)
        elif _is_widened(op) and _is_listed(elements := op.attributes["value"]):
            _store(op, _native.take_bytes(elements))
    has_callees = sum(op.name == "func.func" and len(op.regions[0].blocks) > 0 for op in found) > 1
    for own in holders.values():
        # The entry function's other resources become hidden arguments, and never globals.
        is_global = has_callees or any(op.name == "memref.global" for op in own)
        if is_global or _is_odd(_type_of(own[0]).element_type):
            data = _native.take_bytes(own[0].attributes[_HOLDERS[own[0].name]])
            for op in own:
                _store(op, data)


def _is_listed(elements: ir.Attribute) -> bool:
    return isinstance(elements, ir.DenseIntElementsAttr) and not elements.is_splat


def _type_of(holder: ir.Operation) -> ir.Type:
    return holder.result.type if holder.results else holder.attributes["type"].value


def _is_odd(element: ir.Type) -> bool:
    return isinstance(element, ir.IntegerType) and element.width not in (1, 8, 16, 32, 64)


def _is_unusual(of: ir.Type) -> bool:
    if not isinstance(of, ir.RankedTensorType | ir.MemRefType):
        return False
    element = of.element_type
    is_scalar = set(of.shape) <= {1}
    return (
        is_scalar or _is_odd(element) or isinstance(element, ir.ComplexType) or str(element) == "i1"
    )


def _is_widened(holder: ir.Operation) -> bool:
    of = _type_of(holder)
    is_large = isinstance(of, ir.RankedTensorType) and prod(of.shape) >= _LEAST_WIDENED
    return is_large and _is_odd(e := of.element_type) and e.is_signless and e.width < 64


def _store(holder: ir.Operation, data: np.ndarray | None) -> None:
    """Make a dense attribute of `data`. A resource without any is bound later, or refused."""
    if data is None:
        return
    of, is_widened = _type_of(holder), _is_widened(holder)
    count, bits = prod(of.shape), getattr(of.element_type, "width", 0)
    size = -(-bits // 8) or element_bytes(of.element_type)
    if data.size != count * size:
        raise SourceError(
            f"{ops.place_of(holder.location)}: {of} needs {count * size} bytes, {size} for each "
            f"element, but the source has {data.size} for it"
        )
    rows = np.zeros((count, element_bytes(of.element_type) if is_widened else size), np.uint8)
    rows[:, :size] = data.reshape(count, size)
    rows[:, size - 1] &= 0xFF >> (-bits % 8)
    stored = emit.integer_type(8 * rows.shape[1]) if is_widened else of.element_type
    holder.attributes[_HOLDERS[holder.name]] = ir.DenseElementsAttr.get(
        np.packbits(rows, bitorder="little") if bits == 1 else rows,
        type=ir.RankedTensorType.get(of.shape, stored),
    )
    if is_widened:
        _truncate_after(holder, stored)


def _truncate_after(constant: ir.Operation, stored: ir.Type) -> None:
    wide, of = constant.result, constant.result.type
    users = [(use.owner, use.operand_number) for use in wide.uses]
    wide.set_type(ir.RankedTensorType.get(of.shape, stored))
    with ir.InsertionPoint.after(constant), constant.location:
        loops = range(of.rank)
        narrow = emit.generic(
            [(wide, loops)],
            (emit.op("tensor.empty", of), loops),
            [False] * of.rank,
            lambda x, _: arith.trunci(of.element_type, x),
        )
    for user, position in users:
        user.operands[position] = narrow
