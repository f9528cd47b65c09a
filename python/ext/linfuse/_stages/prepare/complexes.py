"""The complex functions whose lowering by upstream loses digits, in terms of real ones.

Its `sin` and `cos` subtract two exponentials, so that `sin(1e-9 i)` is 0. Its `log` cancels near
the unit circle, and its `tan` and `tanh` near their poles.
"""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops

_Is = arith.CmpFPredicate
_Parts = tuple[ir.Value, ir.Value]


def expand_complex_functions(module: ir.Module) -> None:
    for op in ops.find(module.operation, _RULES):
        with ir.InsertionPoint(op), op.location:
            z = op.operands[0]
            parts = (emit.op(f"complex.{name}", z.type.element_type, z) for name in ("re", "im"))
            ops.replace(op, emit.op("complex.create", z.type, *_RULES[op.name](*parts)))


def _sin(x: ir.Value, y: ir.Value) -> _Parts:
    return _scaled(_of("sin", x), _of("cosh", y)), _scaled(_of("sinh", y), _of("cos", x))


def _cos(x: ir.Value, y: ir.Value) -> _Parts:
    imaginary = _scaled(arith.negf(_of("sin", x)), _of("sinh", y))
    return arith.mulf(_of("cos", x), _of("cosh", y)), imaginary


def _scaled(value: ir.Value, factor: ir.Value) -> ir.Value:
    """A product in which a zero stays one, though the factor has overflowed."""
    sign = emit.apply("math.copysign", emit.constant(factor.type, 1), factor)
    return arith.mulf(value, arith.select(_is(_Is.OEQ, value, 0), sign, factor))


def _tanh(x: ir.Value, y: ir.Value) -> _Parts:
    """`(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y)`, both divided by `cosh² x`."""
    tanh, cosh = _of("tanh", x), _of("cosh", x)
    y = arith.select(_is(_Is.OEQ, cosh, float("inf")), emit.constant(y.type, 0), y)
    sin, cos = (arith.divf(_of(name, y), cosh) for name in ("sin", "cos"))
    below = arith.addf(arith.mulf(tanh, tanh), arith.mulf(cos, cos))
    return arith.divf(tanh, below), arith.divf(arith.mulf(sin, cos), below)


def _tan(x: ir.Value, y: ir.Value) -> _Parts:
    imaginary, real = _tanh(y, x)
    return real, imaginary


def _log(x: ir.Value, y: ir.Value) -> _Parts:
    size = emit.op(
        "complex.abs", x.type, emit.op("complex.create", ir.ComplexType.get(x.type), x, y)
    )
    sizes, one = (_of("absf", x), _of("absf", y)), emit.constant(x.type, 1)
    most, least = arith.maxnumf(*sizes), arith.minnumf(*sizes)
    excess = arith.mulf(arith.subf(most, one), arith.addf(most, one))
    near = _of("log1p", emit.apply("math.fma", least, least, excess))
    is_near = arith.andi(_is(_Is.OGT, size, 0.5), _is(_Is.OLT, size, 2))
    real = arith.select(is_near, arith.mulf(near, emit.constant(x.type, 0.5)), _of("log", size))
    return real, emit.apply("math.atan2", y, x)


def _of(function: str, value: ir.Value) -> ir.Value:
    return emit.apply(f"math.{function}", value)


def _is(predicate: arith.CmpFPredicate, value: ir.Value, number: float) -> ir.Value:
    return arith.cmpf(predicate, value, emit.constant(value.type, number))


_RULES: dict[str, Callable[[ir.Value, ir.Value], _Parts]] = {
    "complex.cos": _cos,
    "complex.log": _log,
    "complex.sin": _sin,
    "complex.tan": _tan,
    "complex.tanh": _tanh,
}
