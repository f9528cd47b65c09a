"""Reads neighbouring elements by permuting registers, where a gather would load each lane."""

from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from linfuse._codegen import memory
from linfuse._codegen.builder import Builder
from linfuse._codegen.memory import Access, Lanes
from linfuse._ir import emit
from linfuse._ir.emit import Values
from linfuse._ir.types import element_bytes

_PERMUTES = {32: "llvm.x86.avx2.permd", 64: "llvm.x86.avx512.permvar.si.512"}  # By their bytes.


def look_up(b: Builder, table: Access, entries: int, indices: ir.Value) -> ir.Value:
    """The entries of a table at a vector of `indices`. One that is out of bounds reads nothing."""
    i32, width, count = emit.integer_type(32), b.target.vector_bytes // 4, indices.type.shape[0]
    bits = replace(table, element=emit.integer_type(8 * element_bytes(table.element)))
    registers = [
        _resized(b, memory.load(b, bits.along(b, 0, start), table.strides[0], lanes), i32)
        for start in range(0, entries, width)
        for lanes in [Lanes.first(b, entries - start, width)]
    ]
    indices, parts = _resized(b, indices, i32), count // width
    found = b.join([_permute(b, registers, b.part(indices, n, parts)) for n in range(parts)])
    return memory.from_stored(b, _resized(b, found, bits.element), table.element)


def look_nearby(
    b: Builder, row: Access, length: int, indices: ir.Value, gather: Callable[[], ir.Value]
) -> ir.Value:
    """Elements of a long row: from one vector at the first of `indices`, if it has them all."""
    i32, width = emit.integer_type(32), b.target.vector_bytes // 4
    start = b.minimum(b.lane(indices, 0), length - width)
    first = b.broadcast(b.op("arith.trunci", i32, b.value(start)), width)
    places = b.apply("arith.subi", _resized(b, indices, i32), first)
    beyond = b.apply("arith.andi", places, b.constant(places.type, -width))
    is_far = b.compare("ne", beyond, b.constant(places.type, 0))

    def permute() -> Values:
        return [look_up(b, replace(row.moved(b, start), strides=(1,)), width, places)]

    of = ir.VectorType.get([width], row.element)
    return b.branch(b.any_lane(is_far), [of], lambda: [gather()], permute)[0]


def _permute(b: Builder, registers: Values, indices: ir.Value) -> ir.Value:
    of, width = indices.type, indices.type.shape[0]
    if b.target.has("neon"):
        name = f"llvm.aarch64.neon.tbl{len(registers)}"
        return _by_bytes(b, name, registers, indices)
    if len(registers) > 1:
        half = 1 << (len(registers) - 1).bit_length() - 1
        low, high = (_permute(b, part, indices) for part in (registers[:half], registers[half:]))
        # A blend goes by the sign of each lane.
        sign = b.apply("arith.shli", indices, b.constant(of, 32 - (half * width).bit_length()))
        return b.apply("arith.select", b.compare("slt", sign, b.constant(of, 0)), high, low)
    if name := _PERMUTES.get(b.target.vector_bytes, ""):
        return b.intrinsic(name, of, *registers, indices)
    within = b.apply("arith.andi", indices, b.constant(of, width - 1))
    return _by_bytes(b, "llvm.x86.ssse3.pshuf.b.128", registers, within)


def _by_bytes(b: Builder, name: str, registers: Values, indices: ir.Value) -> ir.Value:
    """With an instruction that picks bytes, for which index `n` becomes `4n` to `4n + 3`."""
    of, as_bytes = indices.type, ir.VectorType.get([16], emit.integer_type(8))
    picks = b.apply("arith.muli", indices, b.constant(of, 0x04040404))
    picks = b.apply("arith.addi", picks, b.constant(of, 0x03020100))
    operands = (b.op("vector.bitcast", as_bytes, each) for each in (*registers, picks))
    return b.op("vector.bitcast", of, b.intrinsic(name, as_bytes, *operands))


def _resized(b: Builder, vector: ir.Value, element: ir.Type) -> ir.Value:
    own, of = vector.type.element_type, emit.with_element(vector.type, element)
    if own == element:
        return vector
    return b.op("arith.extui" if own.width < element.width else "arith.trunci", of, vector)
