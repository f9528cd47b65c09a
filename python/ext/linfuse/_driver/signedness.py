"""Finds where a program reads an argument as signed.

MLIR's integers have no sign, so an unsigned array fits them, unless an op takes the top bit of one
of its elements for a sign. What arithmetic makes of an element is the program's own value:
`x - 128` may well be meant as signed.
"""

from collections.abc import Iterator

from mlir import ir
from mlir.dialects.arith import CmpIPredicate

from linfuse._ir import flow, ops

_SIGNED_OPS = {
    *(f"arith.{name}si" for name in ("ceildiv", "div", "ext", "floordiv", "max", "min", "rem")),
    *(f"index.{name}s" for name in ("ceildiv", "div", "floordiv", "max", "min", "rem")),
    *(f"llvm.{name}" for name in ("sdiv", "sext", "sitofp", "srem", "intr.smax", "intr.smin")),
    *("arith.mulsi_extended", "arith.sitofp", "math.absi", "math.fpowi", "math.ipowi"),
}
_SIGNED_SHIFTS = ("arith.shrsi", "index.shrs", "llvm.ashr")
_SIGNED_PREDICATES = (CmpIPredicate.slt, CmpIPredicate.sle, CmpIPredicate.sgt, CmpIPredicate.sge)
_SIGNED_KINDS = ("minsi", "maxsi", "predicate sl", "predicate sg")  # Of vector and index ops.
_INDEX_CASTS = ("arith.index_cast", "index.casts")
# These extend their operands with the sign, if the result is wider.
_WIDENING = (*_INDEX_CASTS, "vector.contract")

# The ops of these dialects move elements about. These others give one of their operands.
_MOVING = ("tensor.", "memref.", "bufferization.", "vector.", "affine.", "linalg.")
_CHOOSING = ("arith.maxui", "arith.minui", "arith.bitcast")
# But not these, which look at shapes or compute.
_NOT_MOVING = {
    *("tensor.dim", "tensor.rank", "memref.dim", "memref.rank"),
    *("affine.apply", "vector.contract", "vector.outerproduct"),
    *("vector.reduction", "vector.multi_reduction", "vector.scan"),
}
_COPIES = (
    "memref.copy",
    "bufferization.materialize_in_destination",
    "linalg.pack",
    "linalg.unpack",
)


def signed_use(argument: ir.Value) -> str | None:
    """Name an op that reads the elements of `argument` as signed, if there is one."""
    element = _element_type(argument)
    if not isinstance(element, ir.IntegerType | ir.IndexType) or _width(argument) == 1:
        return None
    seen, pending = {argument}, [argument]
    while pending:
        for op, number in flow.uses_of(pending.pop()):
            if _reads_as_signed(op, number):
                return _describe(op)
            found = set(_holders(op, number)) - seen
            seen |= found
            pending += found
    return None


def _reads_as_signed(op: ir.Operation, number: int) -> bool:
    if op.name in _SIGNED_SHIFTS:
        return number == 0
    if op.name in _WIDENING:
        return _width(op.result) > _width(op.operands[number])
    if op.name in ("arith.cmpi", "llvm.icmp"):  # They number their predicates alike.
        return op.attributes["predicate"].value in _SIGNED_PREDICATES
    if op.name == "scf.for":
        return number < 3 and "unsignedCmp" not in op.attributes
    attribute = next((op.attributes[key] for key in ("kind", "pred") if key in op.attributes), "")
    return op.name in _SIGNED_OPS or any(kind in str(attribute) for kind in _SIGNED_KINDS)


def _holders(op: ir.Operation, number: int) -> Iterator[ir.Value]:
    """The values that `op` puts the elements of operand `number` in."""
    value = op.operands[number]
    if op.name == "linalg.yield":
        if op.parent.results:
            yield op.parent.results[number]
        else:
            yield from _aliased(list(op.parent.operands)[number - len(op.operands)])
    elif op.name.startswith("linalg.") and op.regions:
        yield from list(ops.body_of(op).arguments)[number : number + 1]
    elif op.name == "tensor.parallel_insert_slice":
        if number == 0:
            loop = op.parent.parent
            shared = list(ops.body_of(loop).arguments)[-len(loop.results) :]
            yield loop.results[shared.index(op.operands[1])]
    elif forwarded := flow.forwarded(op, number):
        yield from forwarded
    elif op.name in _INDEX_CASTS:
        yield from (result for result in op.results if _width(result) == _width(value))
    elif op.name in _CHOOSING or (op.name.startswith(_MOVING) and op.name not in _NOT_MOVING):
        if op.name in _COPIES and number == 1:  # The destination is overwritten.
            return
        targets = list(op.results)
        if op.name in _COPIES or not (targets or isinstance(value.type, ir.MemRefType)):
            targets += (v for v in op.operands if isinstance(v.type, ir.MemRefType))
        for target in targets:
            if _element_type(target) == _element_type(value):
                yield from _aliased(target)


def _aliased(value: ir.Value) -> Iterator[ir.Value]:
    """`value`, and the buffers that it is a view of."""
    yield value
    if isinstance(value.type, ir.MemRefType) and not isinstance(value.owner, ir.Block):
        for operand in value.owner.operands:
            if isinstance(operand.type, ir.MemRefType) and value.owner.name.startswith("memref."):
                yield from _aliased(operand)


def _describe(op: ir.Operation) -> str:
    if op.parent.name.startswith("linalg.") and not ops.position_of(op.location):  # A named op's.
        op = op.parent
    position = ops.position_of(op.location)
    return f"{op.name} on line {position[1]}" if position else str(op.name)


def _element_type(value: ir.Value) -> ir.Type:
    of = value.type
    while isinstance(of, ir.ShapedType):
        of = of.element_type
    return of


def _width(value: ir.Value) -> int:
    return int(getattr(_element_type(value), "width", 64))
