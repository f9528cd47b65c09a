"""How generated code meets the runtime: records of 8-byte words, and the runtime's functions."""

from hashlib import sha256

from mlir import ir
from mlir.dialects import func, memref

from linfuse._errors import UNNAMED_SOURCE
from linfuse._ir import emit, ops
from linfuse._ir.types import element_bytes

RUNTIME_FUNCTIONS = {
    "linfuse_adopt": "(!llvm.ptr, !llvm.ptr) -> ()",
    "linfuse_allocate": "(i64, !llvm.ptr) -> !llvm.ptr",
    "linfuse_check_stack": "(!llvm.ptr) -> ()",
    "linfuse_fault": "(!llvm.ptr) -> ()",
    "linfuse_free": "(!llvm.ptr) -> ()",
    "linfuse_nanoseconds": "() -> i64",
    "linfuse_parallel": "((!llvm.ptr, i64, i64) -> (), !llvm.ptr, i64, i64) -> ()",
    "linfuse_poll": "() -> !llvm.ptr",
    "linfuse_result": "(i64, !llvm.ptr, !llvm.ptr) -> !llvm.ptr",
}
TEXT = "linfuse.text."  # Starts the name of each text.
# Stands for a line in what a task says, since the task may serve many.
SHARED_PLACE = UNNAMED_SOURCE.encode()
_CAST = "builtin.unrealized_conversion_cast"
_DESCRIPTOR = "!llvm.struct<(ptr, ptr, i64)>"  # Of a buffer of rank zero.


def fault_message(assertion: ir.OpView) -> bytes:
    return (
        f"{ops.place_of(assertion.location)}: ".encode() + assertion.attributes["msg"].value_bytes
    )


def name_of_text(text: bytes) -> str:
    return TEXT + sha256(text).hexdigest()[:16]


class Runtime:
    """Declares the runtime's functions, and the texts passed to them, as a module needs them."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.symbols = ir.SymbolTable(module.operation)
        self._results: dict[str, list[ir.Type]] = {}

    def add(self, op: ops.Op) -> str:
        """Put a detached op in the module, under a name that is free, and return that name."""
        self.module.body.append(op)  # The table would not take it from its Python owner.
        return str(self.symbols.insert(op).value)

    def call(self, name: str, *operands: ir.Value) -> list[ir.Value]:
        if name not in self._results:
            signature = ir.Type.parse(RUNTIME_FUNCTIONS[name])
            self._results[name] = signature.results
            if name not in self.symbols:
                self.add(func.FuncOp(name, signature, visibility="private", ip=False))
        callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
        return list(ir.Operation.create("func.call", self._results[name], operands, callee).results)

    def text(self, text: bytes) -> ir.Value:
        """A pointer to `text`, with a zero after it."""
        name = name_of_text(text)
        if name not in self.symbols:
            attributes = {
                "sym_name": ir.StringAttr.get(name),
                "global_type": ir.TypeAttr.get(ir.Type.parse(f"!llvm.array<{len(text) + 1} x i8>")),
                "linkage": ir.Attribute.parse("#llvm.linkage<private>"),
                "constant": ir.UnitAttr.get(),
                "value": ir.StringAttr.get(text + b"\0"),
            }
            self.add(
                ir.Operation.create("llvm.mlir.global", [], [], attributes, regions=1, ip=False)
            )
        symbol = ir.FlatSymbolRefAttr.get(name)
        return emit.op("llvm.mlir.addressof", emit.pointer_type(), global_name=symbol)


class Words:
    """Reads or writes a record, one field after the other."""

    def __init__(self, pointer: ir.Value, start: int = 0) -> None:
        self.pointer = pointer
        self.position = start

    @staticmethod
    def can_hold(of: ir.Type) -> bool:
        if isinstance(of, ir.ComplexType):
            of = of.element_type
        if isinstance(of, ir.IntegerType | ir.FloatType):
            return of.width <= 64
        return isinstance(of, ir.IndexType) or of == emit.pointer_type()

    def read(self, of: ir.Type) -> ir.Value:
        if _is_float8(of):
            return emit.op("arith.bitcast", of, self.read(emit.integer_type(of.width)))
        if _has_sign(of):
            return emit.op(_CAST, of, self.read(emit.integer_type(of.width)))
        address = self._next(of)
        if of == emit.integer_type(1):
            return emit.op("arith.trunci", of, emit.op("llvm.load", emit.integer_type(8), address))
        if isinstance(of, ir.IndexType):
            return emit.op("arith.index_cast", of, emit.op("llvm.load", _word_type(), address))
        if isinstance(of, ir.ComplexType):
            return emit.op("memref.load", of, _scalar_at(address, of))
        return emit.op("llvm.load", of, address)

    def write(self, value: ir.Value) -> None:
        if _is_float8(value.type):
            value = emit.op("arith.bitcast", emit.integer_type(value.type.width), value)
        if _has_sign(value.type):
            value = emit.op(_CAST, emit.integer_type(value.type.width), value)
        address = self._next(value.type)
        if value.type == emit.integer_type(1):
            value = emit.op("arith.extui", _word_type(), value)
        if isinstance(value.type, ir.ComplexType):
            emit.effect("memref.store", value, _scalar_at(address, value.type))
        else:
            emit.effect("llvm.store", as_word(value), address)

    def _next(self, of: ir.Type) -> ir.Value:
        address = advance(self.pointer, self.position, _word_type())
        self.position += 2 if element_bytes(of) > 8 else 1
        return address


def word(number: int) -> ir.Value:
    return emit.constant(_word_type(), number)


def as_word(value: ir.Value) -> ir.Value:
    """An index as the integer that it is in memory. Any other value is left as it is."""
    is_index = isinstance(value.type, ir.IndexType)
    return emit.op("arith.index_cast", _word_type(), value) if is_index else value


def advance(pointer: ir.Value, count: int, element: ir.Type) -> ir.Value:
    if count == 0:
        return pointer
    index = [] if abs(count) < emit.LARGEST_INLINE_INDEX else [word(count)]
    steps = {
        "rawConstantIndices": ir.DenseI32ArrayAttr.get([emit.OPERAND_INDEX if index else count]),
        "elem_type": ir.TypeAttr.get(element),
    }
    return emit.op("llvm.getelementptr", pointer.type, pointer, *index, **steps)


def stack_memory(function: ir.Operation | ir.OpView, size_bytes: int) -> ir.Value:
    """Memory in the frame of `function`, reserved once however often the code that uses it runs."""
    with ir.InsertionPoint.at_block_begin(ops.body_of(function)):
        return emit.op(
            "llvm.alloca",
            emit.pointer_type(),
            word(size_bytes),
            elem_type=ir.TypeAttr.get(emit.integer_type(8)),
            alignment=ir.IntegerAttr.get(_word_type(), 64),
        )


def base_address(buffer: ir.Value) -> ir.Value:
    """Where the allocation behind `buffer` starts."""
    address = emit.op("memref.extract_aligned_pointer_as_index", emit.index_type(), buffer)
    return emit.op("llvm.inttoptr", emit.pointer_type(), as_word(address))


def allocated_address(buffer: ir.Value) -> ir.Value:
    """What `malloc` gave for `buffer`, which a library may have aligned afterwards."""
    base = ir.MemRefType.get([], buffer.type.element_type, memory_space=buffer.type.memory_space)
    if isinstance(buffer.type, ir.UnrankedMemRefType):  # Every rank starts with the same fields.
        buffer = emit.op("memref.cast", base, buffer)
    types = [base, *[emit.index_type()] * (1 + 2 * buffer.type.rank)]
    scalar = ir.Operation.create("memref.extract_strided_metadata", types, [buffer]).results[0]
    descriptor = emit.op(_CAST, ir.Type.parse(_DESCRIPTOR), scalar)
    first = ir.DenseI64ArrayAttr.get([0])
    return emit.op("llvm.extractvalue", emit.pointer_type(), descriptor, position=first)


def static_fields(of: ir.MemRefType) -> list[int | None]:
    """The offset, the sizes and the strides of a buffer, with None for the dynamic ones."""
    strides, offset = of.get_strides_and_offset()
    dynamic = ir.ShapedType.get_dynamic_size()
    return [None if field == dynamic else field for field in (offset, *of.shape, *strides)]


def buffer_at(pointer: ir.Value, of: ir.MemRefType, dynamic: list[ir.Value]) -> ir.Value:
    """A buffer whose base is `pointer`. `dynamic` has what `static_fields` leaves open."""
    marker, remaining = ir.ShapedType.get_dynamic_size(), iter(dynamic)
    fields = static_fields(of)
    groups = fields[:1], fields[1 : 1 + of.rank], fields[1 + of.rank :]
    operands = [[next(remaining) for field in group if field is None] for group in groups]
    statics = [[marker if field is None else field for field in group] for group in groups]
    base = _scalar_at(pointer, of.element_type, of.memory_space)
    return memref.ReinterpretCastOp(of, base, *operands, *statics).result


def contiguous_buffer_at(pointer: ir.Value, of: ir.MemRefType, sizes: list[ir.Value]) -> ir.Value:
    """A buffer in row-major order, with the given dynamic `sizes`."""
    offset, *fields = static_fields(of)
    dynamic_strides: list[ir.Value] = []
    if None in fields[of.rank :]:
        remaining = iter(sizes)
        all_sizes = [
            next(remaining) if size is None else emit.index(size) for size in fields[: of.rank]
        ]
        stride = emit.index(1)
        for size, static_stride in reversed(list(zip(all_sizes, fields[of.rank :], strict=True))):
            if static_stride is None:
                dynamic_strides.insert(0, stride)
            else:
                stride = emit.index(static_stride)
            stride = emit.apply("arith.muli", stride, size)
    offsets = [emit.index(0)] if offset is None else []
    return buffer_at(pointer, of, [*offsets, *sizes, *dynamic_strides])


def _scalar_at(pointer: ir.Value, element: ir.Type, space: ir.Attribute | None = None) -> ir.Value:
    """A buffer of rank zero, made from the descriptor that it will be lowered to."""
    descriptor = emit.op("llvm.mlir.zero", ir.Type.parse(_DESCRIPTOR))
    for field in (0, 1):
        position = ir.DenseI64ArrayAttr.get([field])
        descriptor = emit.op(
            "llvm.insertvalue", descriptor.type, descriptor, pointer, position=position
        )
    of = ir.MemRefType.get([], element, memory_space=space)
    return emit.op(_CAST, of, descriptor)


def _has_sign(of: ir.Type) -> bool:
    return isinstance(of, ir.IntegerType) and not of.is_signless


def _is_float8(of: ir.Type) -> bool:
    """LLVM has no such type, so it travels as its bits."""
    return isinstance(of, ir.FloatType) and of.width <= 8


def _word_type() -> ir.Type:
    return emit.integer_type(64)
