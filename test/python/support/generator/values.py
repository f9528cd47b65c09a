"""The types and the values of a generated program, and how NumPy stands for them.

An integer of any width is held sign-extended in an int64, so `true` is -1. A float is held in a
float64, rounded to its own type.
"""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

# The elements that can cross the boundary of a function.
DTYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "i1": np.bool_,
    "index": np.int64,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}
WIDE = ["f32"] * 5 + ["f64", "i32", "i32", "i64"]  # These hold any sum exactly.
NARROW = ["f16", "bf16", "f8E4M3FN", "f8E5M2"]  # A reduction into these rounds once, at its end.
FLOATS = ["f16", "bf16", "f32", "f64"]
ODD_INTEGERS = ["i2", "i3", "i4", "i4", "i7", "i12", "i24", "i33", "i48"]
INTEGERS = ["i1", "i8", "i16", "i32", "i64", "index", *ODD_INTEGERS]


def is_integer(element):
    return element.startswith("i")


def is_complex(element):
    return element.startswith("complex")


def width(element):
    return 64 if element == "index" else int(element.lstrip("bfi").partition("E")[0])


def held(data, element):
    """`data`, wrapped or rounded to `element`."""
    if is_integer(element):
        spare = 64 - width(element)
        return np.asarray(np.asarray(data).astype(np.int64) << spare >> spare)
    wide = np.complex128 if is_complex(element) else np.float64
    return np.asarray(data).astype(DTYPES[element]).astype(wide)


def unsigned(data, element):
    return data.astype(np.uint64) & np.uint64(2 ** width(element) - 1)


def literal(data, element):
    """The text of a number, or of nested lists of them."""
    if np.ndim(data):
        return f"[{', '.join(literal(part, element) for part in data)}]"
    if is_complex(element):
        return f"({float(np.real(data))}, {float(np.imag(data))})"
    if is_integer(element):
        return str(bool(data)).lower() if element == "i1" else str(int(data))
    if np.isfinite(data):
        return f"{float(data):.17e}"
    return hex(np.asarray(data, DTYPES[element]).view(f"u{width(element) // 8}"))


def listed(entries):
    return ", ".join("?" if entry is None else str(entry) for entry in entries)


def types_of(values):
    return listed(value.type for value in values)


def typed(values):
    """`%a, %b : f32, i8`, or nothing."""
    return f"{listed(values)} : {types_of(values)}" if values else ""


def declared(values):
    return listed(f"{value}: {value.type}" for value in values)


@dataclass(frozen=True)
class Type:
    element: str
    kind: str = "scalar"  # Or tensor, memref or vector.
    shape: tuple[int, ...] = ()  # The sizes at run time.
    dynamic: frozenset[int] = frozenset()  # The dimensions whose size the type does not show.
    layout: tuple[int | None, ...] = ()  # The offset and the strides, unless they are the default.

    def __str__(self):
        if self.kind == "scalar":
            return self.element
        sizes = ("?" if size is None else str(size) for size in self.shown)
        offset, *strides = self.layout or [0]
        layout = f", strided<[{listed(strides)}], offset: {listed([offset])}>"
        return f"{self.kind}<{'x'.join([*sizes, self.element])}{layout * bool(self.layout)}>"

    @property
    def shown(self):
        return [None if dim in self.dynamic else size for dim, size in enumerate(self.shape)]

    def along(self, dims):
        """The type that has these of its dimensions, in this order."""
        dynamic = frozenset(n for n, dim in enumerate(dims) if dim in self.dynamic)
        return replace(self, shape=tuple(self.shape[dim] for dim in dims), dynamic=dynamic)

    def of(self, element):
        return replace(self, element=element)


INDEX, BOOL = Type("index"), Type("i1")


@dataclass(eq=False)
class Value:
    name: str
    type: Type
    data: np.ndarray | None = None  # While NumPy runs the program.

    def __str__(self):
        return self.name

    @property
    def shape(self):
        return self.type.shape

    @property
    def rank(self):
        return len(self.type.shape)

    @property
    def element(self):
        return self.type.element


def dynamic_among(entries):
    """The positions of the values in a list of values and numbers."""
    return frozenset(n for n, entry in enumerate(entries) if isinstance(entry, Value))
