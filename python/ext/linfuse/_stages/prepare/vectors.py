"""Rewrites the vector ops that no pass of upstream's lowers, or lowers rightly."""

from collections.abc import Callable
from functools import reduce
from itertools import zip_longest
from math import prod

from mlir import ir
from mlir.dialects import arith, vector

from linfuse._ir import emit, ops

# The kinds that are not their op's name, less its `i` or `f`.
_COMBINERS = {"and": "andi", "or": "ori", "xor": "xori"}


def _by_transfer(op: ir.Operation) -> list[ir.Value] | None:
    """A load or a store of several rows."""
    *stored, buffer = list(op.operands)[: 1 + (op.name == "vector.store")]
    of, indices = (stored or op.results)[0].type, list(op.operands)[len(stored) + 1 :]
    if of.rank < 2 or of == buffer.type.element_type:
        return None
    order, inside = ir.AffineMap.get_minor_identity(buffer.type.rank, of.rank), [False] * of.rank
    if stored:
        vector.TransferWriteOp(None, stored[0], buffer, indices, order, inside)
        return []
    padding = emit.constant(of.element_type, 0)
    return [vector.transfer_read(of, buffer, indices, order, padding, inside)]


def _create_mask(op: ir.Operation) -> None:
    """Its lowering compares in 32 bits."""
    for position, size in enumerate(op.result.type.shape or [1]):
        bound = arith.maxsi(op.operands[position], emit.index(0))
        op.operands[position] = arith.minsi(bound, emit.index(size))


def _by_lanes(op: ir.Operation) -> list[ir.Value] | None:
    """An extraction or an insertion at a dynamic row, where LLVM takes only a dynamic lane."""
    *part, whole = list(op.operands)[: 1 + (op.name == "vector.insert")]
    position = ops.mixed(op.attributes["static_position"], iter(op.opview.dynamic_position))
    shape, element = whole.type.shape, whole.type.element_type
    if all(isinstance(entry, int) for entry in position[: len(shape) - 1]):
        return None
    start = emit.index(0)
    for entry, size in zip_longest(position, shape, fillvalue=0):
        start = arith.addi(arith.muli(start, emit.index(size)), emit.index(entry))
    lanes = [arith.addi(start, emit.index(n)) for n in range(prod(shape[len(position) :]))]
    flat = vector.shape_cast(ir.VectorType.get([prod(shape)], element), whole)
    dynamic = [ir.ShapedType.get_dynamic_size()]
    if not part:
        found = [vector.extract(flat, [lane], dynamic) for lane in lanes]
        return found if op.result.type == element else [vector.from_elements(op.result.type, found)]
    if part[0].type != element:
        row = vector.shape_cast(ir.VectorType.get([len(lanes)], element), part[0])
        part = [vector.extract(row, [], [n]) for n in range(len(lanes))]
    for value, lane in zip(part, lanes, strict=True):
        flat = vector.insert(value, flat, [lane], dynamic)
    return [vector.shape_cast(whole.type, flat)]


def _scan(op: ir.Operation) -> list[ir.Value]:
    (source, start), along = op.operands, op.attributes["reduction_dim"].value
    of, is_inclusive = source.type, op.attributes["inclusive"].value
    kind = str(op.attributes["kind"]).removeprefix("#vector.kind").strip("<>")
    if kind in ("add", "mul"):
        kind += "f" if isinstance(of.element_type, ir.FloatType) else "i"
    shape, ones = [1 if dim == along else n for dim, n in enumerate(of.shape)], [1] * of.rank
    layer = ir.VectorType.get(shape, of.element_type)
    places = [[n * (dim == along) for dim in range(of.rank)] for n in range(of.shape[along])]
    terms = [vector.extract_strided_slice(layer, source, at, shape, ones) for at in places]
    totals = [terms.pop(0) if is_inclusive else vector.shape_cast(layer, start)]
    for term in terms[: len(places) - 1]:
        totals.append(emit.apply(f"arith.{_COMBINERS.get(kind, kind)}", totals[-1], term))
    result = reduce(
        lambda whole, part: vector.insert_strided_slice(part[0], whole, part[1], ones),
        zip(totals, places, strict=True),
        source,
    )
    return [result, vector.shape_cast(start.type, totals[-1])]


RULES: dict[str, Callable[[ir.Operation], list[ir.Value] | None]] = {
    "vector.create_mask": _create_mask,
    "vector.extract": _by_lanes,
    "vector.insert": _by_lanes,
    "vector.load": _by_transfer,
    "vector.scan": _scan,
    "vector.store": _by_transfer,
}
