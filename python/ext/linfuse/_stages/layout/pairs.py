"""Has a contraction of narrow integers take two terms at a time.

Each factor gets elements of 32 bits, whose halves hold two neighbouring terms. One instruction
multiplies such pairs and adds the products, and with VNNI it also accumulates them.
"""

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.contraction import PRODUCT
from linfuse._ir.generic import Generic, Operand
from linfuse._target.target import Target

# The extensions of each type whose results fit a signed half.
_FITTING = {("arith.extsi", "i8"), ("arith.extui", "i8"), ("arith.extsi", "i16")}


def pair_terms(module: ir.Module) -> None:
    if not Target.of(module).has("avx2"):
        return
    for found in PRODUCT.find_all(module):
        generic = Generic(found.op)
        extensions, loop = _extensions(generic), _paired_loop(generic)
        if extensions and loop is not None and marks.TILE_SIZES not in found.op.attributes:
            terms = generic.points([loop])
            with ir.InsertionPoint(found.op), found.op.location:
                inputs = [
                    (_paired(factor, loop, terms, extension), factor.indices)
                    for factor, extension in zip(generic.inputs, extensions, strict=True)
                ]
                init = generic.inits[0].value, generic.inits[0].indices
                ops.replace(found.op, emit.generic(inputs, init, generic.reduces, _add_products))


def _extensions(generic: Generic) -> list[str]:
    """How the body widens each factor, if it is `total + widen(a) * widen(b)` on 32 bits."""
    body = [view.operation for view in generic.body.operations]
    if [op.name for op in body[2:]] != ["arith.muli", "arith.addi", "linalg.yield"]:
        return []
    widening = {
        op.operands[0]: op
        for op in body[:2]
        if op.operands and (op.name, str(op.operands[0].type)) in _FITTING
    }
    if (
        set(widening) != {factor.argument for factor in generic.inputs}
        or set(body[2].operands) != {op.result for op in widening.values()}
        or set(body[3].operands) != {body[2].result, generic.inits[0].argument}
        or body[3].result.type != emit.integer_type(32)
    ):
        return []
    return [widening[factor.argument].name for factor in generic.inputs]


def _paired_loop(generic: Generic) -> int | None:
    """The longest reduction that is one dimension of each factor, if pairing its steps pays."""
    for factor in generic.inputs:
        if generic.points(set(generic.loops) - factor.loops) < tuning.LEAST_PAIRED_REUSE:
            return None
    loops = [
        loop
        for loop in generic.reductions
        if (generic.extents[loop] or 0) >= tuning.LEAST_PAIRED_REUSE
        and loop not in generic.inits[0].loops
        and all(
            [s.loop for s in factor.subscripts if loop in s.coefficients] == [loop]
            for factor in generic.inputs
        )
    ]
    return max(loops, key=lambda loop: generic.extents[loop] or 0, default=None)


def _paired(factor: Operand, loop: int, terms: int, extension: str) -> ir.Value:
    dim = [subscript.loop for subscript in factor.subscripts].index(loop)
    sizes, i32 = emit.sizes_of(factor.value), emit.integer_type(32)
    blank = emit.blank(factor.value, [*sizes[:dim], -(-terms // 2), *sizes[dim + 1 :]], i32)

    def element_at(position: emit.Values) -> ir.Value:
        def term(index: ir.Value) -> ir.Value:
            return emit.element(factor.value, [*position[:dim], index, *position[dim + 1 :]])

        first = arith.muli(position[dim], emit.index(2))
        second = arith.addi(first, emit.index(1))
        exists = arith.cmpi(arith.CmpIPredicate.ult, second, emit.index(terms))
        zero = emit.constant(factor.argument.type, 0)
        return pair(term(first), emit.choose(exists, lambda: term(second), zero))

    def pair(low: ir.Value, high: ir.Value, *_: ir.Value) -> ir.Value:
        low, high = (emit.op(extension, i32, half) for half in (low, high))
        low = arith.andi(low, emit.constant(i32, 0xFFFF))
        return arith.ori(low, arith.shli(high, emit.constant(i32, 16)))

    if terms % 2:
        return emit.tabulate(blank, element_at)
    dims = [ir.AffineDimExpr.get(n) for n in range(len(sizes))]
    halves = [(factor.value, [*dims[:dim], dims[dim] * 2 + n, *dims[dim + 1 :]]) for n in (0, 1)]
    return emit.generic(halves, (blank, dims), [False] * len(dims), pair)


def _add_products(first: ir.Value, second: ir.Value, total: ir.Value) -> ir.Value:
    half = emit.constant(total.type, 16)
    high = arith.muli(*(arith.shrsi(pair, half) for pair in (first, second)))
    low = arith.muli(*(arith.shrsi(arith.shli(pair, half), half) for pair in (first, second)))
    return arith.addi(
        total, emit.apply("arith.addi", high, low, **{marks.PAIR_PRODUCT: ir.UnitAttr.get()})
    )
