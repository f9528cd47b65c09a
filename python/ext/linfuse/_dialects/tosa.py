"""TOSA, through upstream's passes, and what keeps those from a wrong result."""

import math

import ml_dtypes
from mlir import ir
from mlir.dialects import arith, quant

from linfuse._dialects import loops, rescaling, rules, scalars, signs, sizes, variables
from linfuse._dialects.advice import advice_for
from linfuse._errors import SourceError
from linfuse._ir import emit, erasure, marks, ops
from linfuse._ir.slots import slot_of
from linfuse.passes._text import manager_for

# No `canonicalize`: see `_stages/upstream.py`. Only transposed convolutions are left for the
# decompositions, whose form of a quantized depthwise one is invalid.
_TO_LINALG = (
    "tosa-to-mlprogram,func.func(tosa-make-broadcastable,tosa-to-scf,tosa-to-linalg-named,"
    "tosa-optional-decompositions,tosa-to-linalg-named,tosa-to-linalg)"
)
_THE_REST = "func.func(tosa-to-arith{include-apply-rescale},tosa-to-tensor)"
_IGNORING_SIGNS = {
    *("add", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "concat", "cond_if"),
    *("const", "equal", "gather", "identity", "logical_left_shift", "logical_right_shift", "pad"),
    *("reshape", "reverse", "scatter", "select", "slice", "sub", "tile", "transpose"),
    *("while_loop", "yield"),
}
_EXTREMA = ("tosa.argmax", "tosa.max_pool2d", "tosa.reduce_max", "tosa.reduce_min")


def use_signless_types(module: ir.Module, entry: ir.Operation) -> None:
    """A quantized type only describes the integers: the ops have their scales and zero points."""

    def storage(of: ir.Type) -> ir.Type:
        if not isinstance(of, quant.QuantizedType):
            return of
        make = ir.IntegerType.get_signless if of.is_signed else ir.IntegerType.get_unsigned
        return make(of.storage_type_integral_width)

    signs.retype(module, storage)
    affected = [
        (op, [signs.is_unsigned(each) for each in (*op.operands, *op.results)])
        for op in ops.nested(module.operation)
        if op.name.startswith("tosa.") and op.name.removeprefix("tosa.") not in _IGNORING_SIGNS
    ]
    signs.drop(module, entry)
    for op, are_unsigned in affected:
        if any(are_unsigned):
            _spell_signs(op, are_unsigned[0], are_unsigned[-1])


def _spell_signs(op: ir.Operation, takes_unsigned: bool, gives_unsigned: bool) -> None:
    """Upstream's lowering would read the integers as signed."""
    if op.name == "tosa.rescale":
        for name, is_set in (("input", takes_unsigned), ("output", gives_unsigned)):
            if is_set:
                op.attributes[f"{name}_unsigned"] = ir.BoolAttr.get(True)
        return
    if op.name != "tosa.cast":
        advice = "convert them to a wider signless type first, with tosa.cast or tosa.rescale"
        rules.refuse(op, advice, f"{op.name} on unsigned integers")
    x, to = op.operands[0], op.result.type.element_type
    with ir.InsertionPoint(op), op.location:
        if takes_unsigned:
            wide = emit.integer_type(2 * x.type.element_type.width)
            op.operands[0] = sizes.each([x], wide, lambda x: arith.extui(wide, x))
        elif isinstance(x.type.element_type, ir.FloatType):
            wide = emit.integer_type(2 * to.width)

            def narrowed(x: ir.Value) -> ir.Value:
                low, high = (emit.constant(wide, n) for n in (0, 2**to.width - 1))
                return arith.trunci(to, arith.minsi(arith.maxsi(x, low), high))

            rounded = emit.op(op.name, ir.RankedTensorType.get(op.result.type.shape, wide), x)
            ops.replace(op, *rules.cast_like([sizes.each([rounded], to, narrowed)], op.results))


def lower(module: ir.Module) -> None:
    for op in ops.nested(module.operation):
        if op.name.startswith("tosa."):
            rules.label(op)
        if op.name in ("tosa.add", "tosa.mul", "tosa.sub"):
            _hide_zeros(op)
    _run(_TO_LINALG, module)
    rules.apply(module, {"tosa.apply_scale": rescaling.apply_scale})
    _run(_THE_REST, module)
    mending = {"arith.constant": _start_at_infinity, "scf.while": loops.simplify}
    rules.apply(module, {**scalars.RULES, **variables.RULES, **mending})
    rules.drop_unused(module)


def _run(passes: str, module: ir.Module) -> None:
    manager = manager_for(passes, module.context)
    erasure.expire_handles(module)
    try:
        manager.run(module.operation)
    except ir.MLIRError as error:
        problem = error.error_diagnostics[0]
        name, place = marks.source_op(problem.location) or "TOSA", ops.place_of(problem.location)
        cause = "" if "failed to legalize" in problem.message else f" ({problem.message[:200]})"
        raise SourceError(f"{place}: cannot run {name}{cause}; {advice_for('tosa')}") from None


def _hide_zeros(op: ir.Operation) -> None:
    """The folders take NaN times 0 for 0, and -0 plus 0 for -0."""
    for number, operand in enumerate(op.operands):
        if isinstance(operand.type.element_type, ir.FloatType):
            with ir.InsertionPoint(op), op.location:
                op.operands[number] = emit.op("tosa.identity", operand.type, operand)


def _start_at_infinity(op: ir.Operation) -> ir.Value | None:
    """Upstream starts a search for an extreme at the last finite number."""
    of = op.result.type
    if not isinstance(of, ir.FloatType) or marks.source_op(op.location) not in _EXTREMA:
        return None
    value, limits = op.attributes["value"].value, ml_dtypes.finfo(slot_of(of, "an element").dtype)
    has_infinity = not isinstance(of, ir.Float8E4M3FNType)
    is_last = abs(value) == float(limits.max)
    return emit.constant(of, value * math.inf) if is_last and has_infinity else None
