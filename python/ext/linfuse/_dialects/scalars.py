"""Tensors of rank 0, and those that spell a shape, as scalars.

TOSA and StableHLO have only tensors. Left so, a loop's counter would be a kernel and a buffer, and
no two dynamic sizes could be proved equal.
"""

import math

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse._dialects import rules
from linfuse._dialects.sizes import Size
from linfuse._ir import emit, ops

_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.cast")
_SIZE_ARITHMETIC = ("arith.addi", "arith.subi", "arith.muli", "arith.maxsi", "arith.minsi")
# How many ops a value is followed back through. Each may have several operands.
_DEEPEST = 8


def is_boxed(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and value.type.rank == 0


def box(scalar: ir.Value) -> ir.Value:
    return tensor.from_elements(ir.RankedTensorType.get([], scalar.type), [scalar])


def element(value: ir.Value, position: int = 0, depth: int = _DEEPEST) -> ir.Value:
    """The element at a row-major position of a small tensor, from its origin if that is near."""
    if (found := _from_origin(value, position, depth)) is not None:
        return found
    shape = value.type.shape
    indices = [position // math.prod(shape[n + 1 :]) % size for n, size in enumerate(shape)]
    return emit.element(value, list(map(emit.index, indices)))


def _from_origin(value: ir.Value, position: int, depth: int) -> ir.Value | None:
    if isinstance(value.owner, ir.Block) or not depth:
        return None
    op, of = value.owner.operation, value.type.element_type
    if op.name == "tensor.from_elements":
        return op.operands[position]
    if op.name == "arith.constant":
        if (literal := ops.literal(op)) is None:
            return None
        if ops.is_splat(literal):
            return emit.op("arith.constant", of, value=literal.get_splat_value())
        is_plain = isinstance(literal, ir.DenseIntElementsAttr) and str(of) in ("i32", "i64")
        return emit.constant(of, literal[position]) if is_plain else None
    if not all(getattr(each.type, "has_static_shape", True) for each in op.operands):
        return None
    if op.name in _RESHAPES:
        return element(op.operands[0], position, depth - 1)
    if op.name == "tensor.concat" and op.attributes["dim"].value == 0:
        for part in op.operands:
            if position < (count := math.prod(part.type.shape)):
                return element(part, position, depth - 1)
            position -= count
    if op.name == "linalg.generic" and value.type.rank == 1 and _is_simple_map(op):
        return _evaluate(op, position, depth - 1)[0]
    return None


def _is_simple_map(op: ir.Operation) -> bool:
    maps = {str(each.value) for each in op.attributes["indexing_maps"]}
    has_index = bool(ops.find(op, ["linalg.index"]))
    is_parallel = "reduction" not in str(op.attributes["iterator_types"])
    is_plain = maps <= {"(d0) -> (d0)", "(d0) -> ()"} and len(op.results) == 1
    return is_plain and is_parallel and not has_index


def _evaluate(generic: ir.Operation, position: int, depth: int) -> list[ir.Value]:
    def read(operand: ir.Value, argument: ir.Value) -> ir.Value:
        if not isinstance(operand.type, ir.RankedTensorType):
            return operand
        if not ops.is_used(argument):
            return argument
        return element(operand, position * operand.type.rank, depth)

    return rules.call(generic, list(map(read, generic.operands, ops.body_of(generic).arguments)))


def sizes_in(value: ir.Value) -> list[Size]:
    """The elements of a tensor that holds sizes or offsets."""
    return [as_size(element(value, n)) for n in range(math.prod(value.type.shape))]


def as_size(scalar: ir.Value, depth: int = _DEEPEST) -> Size:
    """An integer as an index. Arithmetic on sizes is taken not to wrap."""
    if (number := ops.integer(scalar)) is not None:
        return number
    if isinstance(scalar.type, ir.IndexType):
        return scalar
    if depth and (op := ops.producer(scalar, "arith.index_cast", "arith.extsi", "arith.trunci")):
        return as_size(op.operands[0], depth - 1)
    if depth and (op := ops.producer(scalar, *_SIZE_ARITHMETIC)):
        return emit.apply(op.name, *(emit.index(as_size(each, depth - 1)) for each in op.operands))
    return arith.index_cast(emit.index_type(), scalar)


def _generic(op: ir.Operation) -> emit.Values | None:
    if len(op.attributes["iterator_types"]) or not op.results:
        return None
    if any(getattr(each.type, "rank", 0) for each in op.operands):
        return None
    return list(map(box, _evaluate(op, 0, _DEEPEST)))


def _extract(op: ir.Operation) -> ir.Value | None:
    source, *indices = op.operands
    positions = list(map(ops.integer, indices))
    if len(positions) > 1 or None in positions:
        return None
    position = sum(filter(None, positions))
    is_within = 0 <= position < math.prod(source.type.shape)
    return _from_origin(source, position, _DEEPEST) if is_within else None


RULES: dict[str, rules.Rule] = {"linalg.generic": _generic, "tensor.extract": _extract}
