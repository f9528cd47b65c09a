"""Custom calls, and the ops that only speak to XLA, or that are one op of `math`."""

import functools
import re

from mlir import ir
from mlir.dialects import arith

from linfuse._dialects import rules, scalars, sizes
from linfuse._dialects.stablehlo import factorizations, ordering, windows
from linfuse._ir import emit, marks


def _unchanged(op: ir.Operation) -> emit.Values:
    return list(op.operands)


def _math(name: str, op: ir.Operation) -> ir.Value:
    x = op.operands[0]
    return sizes.each([x], x.type.element_type, functools.partial(emit.apply, name))


def _batch_norm(op: ir.Operation) -> ir.Value:
    x, *statistics = op.operands
    of, features = x.type.element_type, [op.attributes["feature_index"].value]

    def normalize(*elements: ir.Value) -> ir.Value:
        x, scale, offset, mean, variance = elements
        epsilon = emit.constant(of, op.attributes["epsilon"].value)
        spread = emit.apply("math.sqrt", arith.addf(variance, epsilon))
        return arith.addf(arith.mulf(scale, arith.divf(arith.subf(x, mean), spread)), offset)

    inputs = [(x, range(x.type.rank)), *((each, features) for each in statistics)]
    return sizes.mapped(inputs, emit.sizes_of(x), of, normalize)


def _assertion(op: ir.Operation) -> emit.Values:
    message = getattr(marks.get(op, "error_message"), "value", "a shape assertion fails")
    # The message has a place for each of the sizes that follow.
    message = re.sub(r"\{\d+\}", "?", message.partition(" Obtained dimension")[0])
    emit.check(scalars.element(op.operands[0]), message)
    return []


def _saturate(op: ir.Operation) -> ir.Value:
    """XLA converts NaN to 0, and what is out of range to the nearest integer. `arith` need not."""
    x, to, is_signed = op.operands[0], op.result.type, op.name == "arith.fptosi"
    if x.type.width < 32:
        x = arith.extf(ir.F32Type.get(), x)
    end = 2 ** (to.width - is_signed)
    lowest, zero = emit.constant(x.type, -end * is_signed), emit.constant(x.type, 0)
    is_over = arith.cmpf(arith.CmpFPredicate.OGE, x, emit.constant(x.type, end))
    is_outside = arith.cmpf(arith.CmpFPredicate.UGE, x, emit.constant(x.type, end))
    inside = emit.op(op.name, to, arith.select(is_outside, zero, arith.maxnumf(x, lowest)))
    return arith.select(is_over, emit.constant(to, end - 1 if is_signed else -1), inside)


_TARGETS: dict[str, rules.Rule] = {
    **factorizations.CALLS,
    "ApproxTopK": ordering.approximate,
    "LayoutConstraint": _unchanged,
    "Sharding": _unchanged,
    "annotate_device_placement": _unchanged,
    "mhlo.erf": functools.partial(_math, "math.erf"),
    "mhlo.topk": lambda op: ordering.greatest(op, op.attributes["mhlo.attributes"]["k"].value),
    "shape_assertion": _assertion,
    "stablehlo.dynamic_approx_top_k": ordering.approximate,
    "stablehlo.dynamic_reduce_window": windows.reduce_dynamic,
    "stablehlo.dynamic_top_k": lambda op: ordering.greatest(op, *scalars.sizes_in(op.operands[1])),
}


def _custom_call(op: ir.Operation) -> ir.Value | emit.Values | None:
    target = op.attributes["call_target_name"].value
    if target not in _TARGETS:
        rules.refuse(
            op,
            "its code is not in the program. Leave it out, or compute its result beforehand and "
            "pass that as an argument",
            f"the custom call @{target}",
        )
    return _TARGETS[target](op)


RULES: dict[str, rules.Rule] = {
    "arith.fptosi": _saturate,
    "arith.fptoui": _saturate,
    "chlo.erf": functools.partial(_math, "math.erf"),
    "chlo.erfc": functools.partial(_math, "math.erfc"),
    "sdy.mesh": _unchanged,
    "sdy.sharding_constraint": _unchanged,
    "stablehlo.batch_norm_inference": _batch_norm,
    "stablehlo.custom_call": _custom_call,
    "stablehlo.optimization_barrier": _unchanged,
}
