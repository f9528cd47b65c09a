"""Widens what LLVM is not trusted with: bf16 and float8 in arithmetic, odd integers in memory.

Each rule changes an op in place: it converts the operands before it, and the results after it.
"""

from collections.abc import Callable
from functools import partial
from types import UnionType

from mlir import ir
from mlir.dialects import arith

from linfuse._ir import emit, ops
from linfuse._stages.prepare.rounding import compute_in_f32, retype

_FLOAT8 = ir.Float8E4M3FNType | ir.Float8E5M2Type
_FLOAT_OPS = (
    *(f"arith.{name}f" for name in ("add", "sub", "mul", "div", "rem", "cmp")),
    *(f"arith.{end}{kind}f" for end in ("min", "max") for kind in ("imum", "num")),
    *("arith.fptosi", "arith.fptoui", "arith.sitofp", "arith.uitofp", "llvm.intr.fmuladd"),
    *(f"vector.{name}" for name in ("contract", "fma", "outerproduct", "reduction", "scan")),
    *(f"math.{name}" for name in ("atan", "atan2", "cbrt", "fma", "powf", "rsqrt", "sqrt")),
    *(f"math.{name}" for name in ("ceil", "floor", "round", "roundeven", "trunc")),
    *(f"math.{name}" for name in ("erf", "erfc", "exp", "exp2", "log", "log2", "log10")),
    *(f"math.{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")),
)
# The position of the buffer among the operands, and that of the elements, if it takes any.
_ACCESSES: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("memref.load", "vector.load"), (0, None)),
    **dict.fromkeys(("memref.store", "vector.store"), (1, 0)),
    **dict.fromkeys(("vector.maskedload", "vector.expandload", "vector.gather"), (0, -1)),
    **dict.fromkeys(("vector.maskedstore", "vector.compressstore", "vector.scatter"), (0, -1)),
    "memref.generic_atomic_rmw": (0, None),
}


def _emulate(types: UnionType, op: ir.Operation) -> None:
    """Upstream's emulation lets neighbouring ops skip their rounding."""
    if any(isinstance(emit.element_type(v.type), types) for v in (op.operands[0], op.results[0])):
        compute_in_f32(op)


def _access_whole_bytes(buffer_at: int, elements_at: int | None, op: ir.Operation) -> None:
    """Move each integer with its padding, as a buffer holds it, and NumPy a bool.

    A vector packs its lanes into bits, and the pinned wheels pack a buffer of `i4` and abort on
    other widths below 8. Both buffer types lower to the same descriptor, so the cast goes away.
    """
    buffer = op.operands[buffer_at]
    of, element = buffer.type, buffer.type.element_type
    is_odd = isinstance(element, ir.IntegerType) and _padded(element.width) != element.width
    if not (is_odd or (op.regions and isinstance(element, ir.FloatType))):  # `cmpxchg` takes bits.
        return
    stored = emit.integer_type(_padded(element.width))
    wide = ir.MemRefType.get(of.shape, stored, of.layout, of.memory_space)
    op.operands[buffer_at] = _reinterpret(wide, buffer)
    if elements_at is not None:
        op.operands[elements_at] = _extend(stored, op.operands[elements_at])
    if op.regions:
        update = ops.body_of(op)
        with ir.InsertionPoint.at_block_begin(update):
            retype(update.arguments[0], stored, _truncate)
        with ir.InsertionPoint(end := ops.terminator_of(update)):
            end.operands[0] = _extend(stored, end.operands[0])
    for result in op.results:
        with ir.InsertionPoint.after(op):
            retype(result, stored, _truncate)


def _move_as_bytes(op: ir.Operation) -> None:
    """Upstream's lowering leaves a float8 type in the LLVM dialect, which has none."""
    if isinstance(emit.element_type(op.operands[0].type), _FLOAT8):
        op.operands[0] = arith.bitcast(_signless(op.operands[0].type), op.operands[0])
        for result in op.results:
            with ir.InsertionPoint.after(op):
                retype(result, emit.integer_type(8), arith.bitcast)


def _padded(bits: int) -> int:
    """LLVM aligns an integer to the next power of two, from 1 byte to 16."""
    alignment = min(max(1 << (bits - 1).bit_length(), 8), 128)
    return -(-bits // alignment) * alignment


def _reinterpret(to: ir.Type, value: ir.Value) -> ir.Value:
    return value if value.type == to else emit.op("builtin.unrealized_conversion_cast", to, value)


def _signless(of: ir.Type) -> ir.Type:
    return emit.with_element(of, emit.integer_type(emit.element_type(of).width))


def _extend(stored: ir.Type, value: ir.Value) -> ir.Value:
    to = emit.with_element(value.type, stored)
    if isinstance(value.type, ir.FloatType):
        return arith.bitcast(to, value)
    return arith.extui(to, _reinterpret(_signless(value.type), value))


def _truncate(to: ir.Type, value: ir.Value) -> ir.Value:
    if isinstance(to, ir.FloatType):
        return arith.bitcast(to, value)
    if emit.element_type(to).width == 1:  # Any byte but 0 is true.
        is_true = arith.cmpi(arith.CmpIPredicate.ne, value, emit.constant(value.type, 0))
        return _reinterpret(to, is_true)
    return _reinterpret(to, arith.trunci(_signless(to), value))


RULES: dict[str, Callable[[ir.Operation], None]] = {
    **dict.fromkeys(_FLOAT_OPS, partial(_emulate, ir.BF16Type | _FLOAT8)),
    **dict.fromkeys(("arith.negf", "math.absf", "math.copysign"), partial(_emulate, _FLOAT8)),
    "vector.deinterleave": _move_as_bytes,
    **{name: partial(_access_whole_bytes, *places) for name, places in _ACCESSES.items()},
}
