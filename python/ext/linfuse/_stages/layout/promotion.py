"""Has a decode compute on 32 bits from the start, as C does.

    sitofp(shrui(%byte, 4))  =>  sitofp(shrui(extui(%byte), 4))

A load then widens for nothing, and all fields share it. Vectors of bytes have no shifts on x86,
and each field would need a shuffle of its own. LLVM drops the masks that change no bit.
"""

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops

# Whether each op takes its operands as signed, or None if their low bits are all that counts.
_READS: dict[str, bool | None] = {
    **dict.fromkeys(["addi", "subi", "muli", "andi", "ori", "xori", "shli", "select"]),
    **dict.fromkeys(["shrsi", "divsi", "remsi", "floordivsi", "maxsi", "minsi"], True),
    **dict.fromkeys(["shrui", "divui", "remui", "maxui", "minui"], False),
}
_WIDENINGS = {"extsi": True, "sitofp": True, "extui": False, "uitofp": False}


def promote_integers(steps: list[ir.Operation]) -> None:
    promoted: dict[ir.Value, ir.Value] = {}  # The same low bits, with any above them.
    i32 = emit.integer_type(32)

    def extended(value: ir.Value, is_signed: bool | None) -> ir.Value:
        if value not in promoted:
            return (arith.extsi if is_signed else arith.extui)(i32, value)
        wide, spare = promoted[value], emit.constant(i32, 32 - value.type.width)
        if is_signed:
            return arith.shrsi(arith.shli(wide, spare), spare)
        mask = emit.constant(i32, (1 << value.type.width) - 1)
        return wide if is_signed is None else arith.andi(wide, mask)

    for op in steps:
        kind, last = op.name.removeprefix("arith."), op.operands[-1]
        if str(last.type) not in ("i8", "i16"):
            continue
        with ir.InsertionPoint(op), op.location:
            if kind in _READS:
                operands = [
                    value if value.type != last.type else extended(value, _reads(kind, number))
                    for number, value in enumerate(op.operands)
                ]
                promoted[op.result] = emit.apply(op.name, *operands)
            elif kind in _WIDENINGS and last in promoted and str(op.result.type) != "i16":
                wide = extended(last, _WIDENINGS[kind])
                if op.result.type == i32:
                    op.result.replace_all_uses_with(wide)
                else:
                    op.operands[0] = wide
    for op in reversed(steps):
        if ops.is_pure(op) and not any(map(ops.is_used, op.results)):
            op.erase()


def offset_integers(steps: list[ir.Operation]) -> None:
    """`sitofp(%q) - 8.0` becomes `sitofp(%q - 8)`, since conversions share the float adders."""
    for op in steps:
        if op.name not in ("arith.addf", "arith.subf") or str(op.result.type) != "f32":
            continue
        conversion = ops.producer(op.operands[0], "arith.sitofp", "arith.uitofp")
        offset = ops.number(op.operands[1])
        if conversion is None or offset is None or not float(offset).is_integer():
            continue
        integer, is_signed = conversion.operands[0], conversion.name == "arith.sitofp"
        if integer.type.width <= 16 and abs(offset) < 2**16:  # Then nothing rounds.
            with ir.InsertionPoint(op), op.location:
                i32 = emit.integer_type(32)
                wide = (arith.extsi if is_signed else arith.extui)(i32, integer)
                moved = emit.apply(f"{op.name[:-1]}i", wide, emit.constant(i32, int(offset)))
                op.result.replace_all_uses_with(arith.sitofp(op.result.type, moved))


def _reads(kind: str, operand: int) -> bool | None:
    return False if kind.startswith("sh") and operand else _READS[kind]
