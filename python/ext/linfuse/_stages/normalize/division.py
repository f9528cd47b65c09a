"""Divides integers by a value that is the same in every iteration, with a multiplication.

No target has a vector division of integers. The multiplier is Granlund and Montgomery's ("Division
by Invariant Integers using Multiplication", 1994), computed once before the op. LLVM does the same
for a constant. Stage `guard` has already put the checks for zero and overflow in the body.
"""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic

_DIVISIONS = {
    f"arith.{name}"
    for name in ("divui", "remui", "ceildivui", "divsi", "remsi", "ceildivsi", "floordivsi")
}
_WIDTHS = {"i8": 8, "i16": 16, "i32": 32, "i64": 64}
_Is = arith.CmpIPredicate


def divide_by_invariants(module: ir.Module) -> None:
    for op in ops.find(module.operation, _DIVISIONS):
        if op.parent.name != "linalg.generic" or ops.number(op.operands[1]) is not None:
            continue
        generic = Generic(op.parent)
        is_long = (
            None in generic.extents or generic.points(set(generic.loops)) >= tuning.LEAST_DIVISIONS
        )
        if is_long and str(op.result.type) in _WIDTHS and _is_invariant(op.operands[1], generic):
            with ir.InsertionPoint(generic.op), op.location:
                divisor = _hoisted(op.operands[1], generic)
                divide = _by_magnitude(_magnitude(divisor) if op.name.endswith("si") else divisor)
            with ir.InsertionPoint(op), op.location:
                name = op.name.removeprefix("arith.")
                ops.replace(op, _result(name, op.operands[0], op.operands[1], divide))


def _is_invariant(value: ir.Value, generic: Generic, depth: int = 0) -> bool:
    if value.owner == generic.body:
        operand = generic.operands[value.arg_number]
        is_input = operand in generic.inputs and not isinstance(operand.value.type, ir.MemRefType)
        return is_input and not operand.indices
    if not _is_in_body(value, generic):
        return True
    op = value.owner.operation
    is_harmless = (
        op.name.startswith("arith.") and op.name not in _DIVISIONS and len(op.results) == 1
    )
    return (
        is_harmless
        and depth < tuning.DEEPEST_INVARIANT
        and all(_is_invariant(operand, generic, depth + 1) for operand in op.operands)
    )


def _is_in_body(value: ir.Value, generic: Generic) -> bool:
    return not isinstance(value.owner, ir.Block) and value.owner.operation.block == generic.body


def _hoisted(value: ir.Value, generic: Generic) -> ir.Value:
    if value.owner == generic.body:
        given = generic.operands[value.arg_number].value
        return emit.element(given, []) if isinstance(given.type, ir.ShapedType) else given
    if not _is_in_body(value, generic):
        return value
    operands = [_hoisted(operand, generic) for operand in value.owner.operands]
    copy = value.owner.operation.clone()
    for position, operand in enumerate(operands):
        copy.operands[position] = operand
    return copy.result


def _magnitude(value: ir.Value) -> ir.Value:
    """As an unsigned number, which holds that of the least integer too."""
    return arith.maxsi(value, arith.subi(emit.constant(value.type, 0), value))


def _by_magnitude(divisor: ir.Value) -> Callable[[ir.Value], ir.Value]:
    """Prepares an unsigned division, and returns what builds one."""
    of, bits = divisor.type, divisor.type.width
    wide, one = emit.integer_type(2 * bits), emit.constant(of, 1)
    divisor = arith.maxui(divisor, one)
    log = arith.subi(emit.constant(of, bits), emit.apply("math.ctlz", arith.subi(divisor, one)))
    power, whole = (
        arith.shli(emit.constant(wide, 1), arith.extui(wide, log)),
        arith.extui(wide, divisor),
    )
    scaled = arith.shli(arith.subi(power, whole), emit.constant(wide, bits))
    multiplier = arith.addi(arith.trunci(of, arith.divui(scaled, whole)), one)
    first = arith.minui(log, one)
    second = arith.subi(log, first)

    def divide(dividend: ir.Value) -> ir.Value:
        high = arith.MulUIExtendedOp(dividend, multiplier).high
        return arith.shrui(arith.addi(high, arith.shrui(arith.subi(dividend, high), first)), second)

    return divide


def _result(
    name: str, dividend: ir.Value, divisor: ir.Value, divide: Callable[[ir.Value], ir.Value]
) -> ir.Value:
    zero = emit.constant(dividend.type, 0)

    def mask(predicate: arith.CmpIPredicate, left: ir.Value, right: ir.Value) -> ir.Value:
        return arith.extsi(zero.type, arith.cmpi(predicate, left, right))

    def negated(value: ir.Value, where: ir.Value) -> ir.Value:
        return arith.subi(arith.xori(value, where), where)

    if name in ("floordivsi", "ceildivsi"):
        # The floor of a negative n over a positive d is ~(~n / d), and a ceiling is -floor(-n / d).
        flips = mask(_Is.slt if name == "floordivsi" else _Is.sgt, divisor, zero)
        sign = mask(_Is.slt, arith.xori(dividend, flips), flips)
        floor = arith.xori(divide(arith.xori(negated(dividend, flips), sign)), sign)
        return floor if name == "floordivsi" else arith.subi(zero, floor)
    if name.endswith("si"):
        sign = mask(_Is.slt, arith.xori(dividend, divisor), zero)
        quotient = negated(divide(_magnitude(dividend)), sign)
    else:
        quotient = divide(dividend)
    if name.startswith("div"):
        return quotient
    remainder = arith.subi(dividend, arith.muli(quotient, divisor))
    return (
        remainder if name.startswith("rem") else arith.subi(quotient, mask(_Is.ne, remainder, zero))
    )
