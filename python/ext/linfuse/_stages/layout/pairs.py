"""Has a contraction of narrow integers take two steps of K at a time.

Each operand gets elements of 32 bits, whose halves hold two neighbours along K. One instruction
multiplies such pairs and adds the products, and with VNNI it also accumulates them.
"""

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.contraction import Contraction, Multiplicand, contractions
from linfuse._ir.repack import repack
from linfuse._target.target import Target

# The extensions of each type whose results fit a signed half.
_FITTING = {("arith.extsi", "i8"), ("arith.extui", "i8"), ("arith.extsi", "i16")}


def pair_integers(module: ir.Module) -> None:
    for contraction in contractions(module.operation) if Target.of(module).has("avx2") else []:
        generic, sides = contraction.generic, (contraction.lhs, contraction.rhs)
        if _sums_narrow_products(contraction) and (loop := _paired_loop(contraction)) is not None:
            with ir.InsertionPoint(generic.op), generic.op.location:
                k = generic.points([loop])
                inputs = [(_paired(side, loop, k), side.stored.indices) for side in sides]
                init = contraction.init.value, contraction.init.indices
                paired = emit.generic(inputs, init, generic.reduces, _add_products)
                if marks.GROUP in generic.op.attributes:
                    paired.owner.attributes[marks.GROUP] = generic.op.attributes[marks.GROUP]
                ops.replace(generic.op, paired)


def _sums_narrow_products(contraction: Contraction) -> bool:
    """Whether the body is `total + widen(a) * widen(b)`, on 32 bits."""
    sides, body = (contraction.lhs, contraction.rhs), list(contraction.generic.body.operations)
    decodes = [[(op.name, str(s.stored.argument.type)) for op in s.decode] for s in sides]
    return (
        all(len(decode) == 1 and decode[0] in _FITTING for decode in decodes)
        and [op.name for op in body[2:]] == ["arith.muli", "arith.addi", "linalg.yield"]
        and set(body[2].operands) == {side.decode[0].result for side in sides}
        and set(body[3].operands) == {body[2].result, contraction.init.argument}
        and body[3].result.type == emit.integer_type(32)
    )


def _paired_loop(contraction: Contraction) -> int | None:
    """The longest loop of K that is one dimension of each operand, if pairing its steps pays."""
    generic, least = contraction.generic, tuning.LEAST_PAIRED_REUSE
    if any(generic.points(set(generic.loops) - side.loops) < least for side in generic.inputs):
        return None
    loops = [
        loop
        for loop in contraction.k
        if (generic.extents[loop] or 0) >= least
        and loop not in contraction.init.loops
        and all(
            [s.loop for s in side.subscripts if loop in s.coefficients] == [loop]
            for side in generic.inputs
        )
    ]
    return max(loops, key=lambda loop: generic.extents[loop] or 0, default=None)


def _paired(side: Multiplicand, loop: int, k: int) -> ir.Value:
    dim, i32 = [s.loop for s in side.stored.subscripts].index(loop), emit.integer_type(32)
    sizes = emit.sizes_of(side.stored.value)
    sizes[dim] = -(-k // 2)
    dims = [ir.AffineDimExpr.get(n) for n in range(len(sizes))]
    reads = [[*dims[:dim], dims[dim] * 2 + n, *dims[dim + 1 :]] for n in (0, 1)]

    def pair(*halves: ir.Value) -> ir.Value:
        low, high = (emit.op(side.decode[0].name, i32, half) for half in halves)
        low = arith.andi(low, emit.constant(i32, 0xFFFF))
        return arith.ori(low, arith.shli(high, emit.constant(i32, 16)))

    return repack(side.stored.value, sizes, reads, dim if k % 2 else None, i32, pair)


def _add_products(first: ir.Value, second: ir.Value, total: ir.Value) -> ir.Value:
    half = emit.constant(total.type, 16)
    high = arith.muli(*(arith.shrsi(pair, half) for pair in (first, second)))
    low = arith.muli(*(arith.shrsi(arith.shli(pair, half), half) for pair in (first, second)))
    return arith.addi(
        total, emit.apply("arith.addi", high, low, **{marks.PAIR_PRODUCT: ir.UnitAttr.get()})
    )
