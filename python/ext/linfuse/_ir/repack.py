"""Builds a copy of a tensor in another layout. On constants, it later moves to the initializer."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops


def repack(
    source: ir.Value,
    sizes: Sequence[int | ir.Value],
    reads: list[list[ir.AffineExpr]],
    ragged: int | None = None,
    of: ir.Type = None,
    combine: Callable[..., ir.Value] = lambda element: element,
) -> ir.Value:
    """A tensor of `sizes`, each element of which combines those of `source` at `reads`.

    Along the dimension `ragged` of `source`, they may pass its end, and then read zero.
    """
    element = source.type.element_type
    blank, loops = emit.blank(source, sizes, element if of is None else of), range(len(sizes))
    if ragged is None:
        inputs = [(source, indices) for indices in reads]
        parallel = [False] * len(loops)
        return emit.generic(inputs, (blank, loops), parallel, lambda *at: combine(*at[:-1]))
    end = emit.size(source, ragged)

    def read(position: emit.Values, subscripts: list[ir.AffineExpr]) -> ir.Value:
        indices = [emit.affine(subscript, position) for subscript in subscripts]
        exists = arith.cmpi(arith.CmpIPredicate.ult, indices[ragged], end)
        return emit.choose(exists, lambda: emit.element(source, indices), _zero(element))

    return emit.tabulate(blank, lambda at: combine(*(read(at, each) for each in reads)))


def transposed(source: ir.Value, order: list[int]) -> ir.Value:
    """A tensor whose dimensions are those of `source` that `order` lists."""
    own = emit.sizes_of(source)
    sizes = [own[dim] for dim in order]
    if ops.producer(source, "tensor.empty"):
        return emit.blank(source, sizes, source.type.element_type)
    return repack(source, sizes, [[ir.AffineDimExpr.get(order.index(n)) for n in sorted(order)]])


def _zero(of: ir.Type) -> ir.Value:
    if isinstance(of, ir.ComplexType):
        return emit.op("complex.create", of, *[_zero(of.element_type)] * 2)
    return emit.constant(of, 0)
