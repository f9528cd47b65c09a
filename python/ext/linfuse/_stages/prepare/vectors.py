"""Rewrites the vector ops that no pass of upstream's lowers, or lowers rightly."""

from collections.abc import Callable
from functools import reduce

from mlir import ir
from mlir.dialects import arith, vector

from linfuse._ir import emit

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
    "vector.load": _by_transfer,
    "vector.scan": _scan,
    "vector.store": _by_transfer,
}
