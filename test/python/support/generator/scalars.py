"""Elementwise arithmetic, on scalars, vectors or tensors alike.

Between ops every number is *small*: whole, and at most 7 in magnitude. So no order of a sum and no
fused multiply-add can change a result.
"""

import numpy as np

from support.generator.indices import Indices
from support.generator.values import (
    Type,
    Value,
    held,
    is_complex,
    is_integer,
    literal,
    unsigned,
    width,
)

_LIMIT = 7
# What NumPy does, and the op on integers, on floats and on complex numbers.
BINARY = {
    "add": (np.add, "arith.addi", "arith.addf", "complex.add"),
    "sub": (np.subtract, "arith.subi", "arith.subf", "complex.sub"),
    "mul": (np.multiply, "arith.muli", "arith.mulf", "complex.mul"),
    "max": (np.maximum, "arith.maxsi", "arith.maximumf"),
    "min": (np.minimum, "arith.minsi", "arith.minimumf"),
}


def binary_op(kind, element):
    return BINARY[kind][1 if is_integer(element) else 3 if is_complex(element) else 2]


def part_of(element):
    return element.removeprefix("complex<").removesuffix(">")


class Scalars(Indices):
    def number(self, number, of):
        """`number` in every element of a value of type `of`."""
        data = held(number, of.element)
        text = literal(data, of.element)
        if of.dynamic:
            scalar = self.number(number, Type(of.element))
            text = f"tensor.splat {scalar}[{self.dynamic_sizes(of)}] : TYPE"
        elif of.kind != "scalar":
            text = f"arith.constant dense<{text}> : TYPE"
        elif is_complex(of.element):
            parts = (f"{part} : {part_of(of.element)}" for part in (data.real, data.imag))
            text = f"complex.constant [{', '.join(parts)}] : TYPE"
        else:
            text = f"arith.constant {text}" + " : TYPE" * (of.element != "i1")
        return self.op(text, of, lambda: np.broadcast_to(data, of.shape))

    def apply(self, name, compute, *operands, to=None):
        """An op whose operands have one type. Numbers among them become constants."""
        of = next(operand.type for operand in operands if isinstance(operand, Value))
        values = [x if isinstance(x, Value) else self.number(x, of) for x in operands]
        text = f"{name} {', '.join(map(str, values))}" + f" : {of}" * (name[:6] != "index.")
        return self.op(text, of.of(to or of.element), compute, *values)

    def binary(self, kind, a, b):
        return self.apply(binary_op(kind, a.element), BINARY[kind][0], a, b)

    def greater(self, a, b):
        name = "arith.cmpi sgt," if is_integer(a.element) else "arith.cmpf ogt,"
        return self.apply(name, np.greater, a, b, to="i1")

    def select(self, test, a, b):
        types = f"{test.type}, TYPE" if test.type.kind != "scalar" else "TYPE"
        return self.op(f"arith.select {test}, {a}, {b} : {types}", a.type, np.where, test, a, b)

    def convert(self, name, value, to, is_unsigned=False):
        def compute(data):
            return unsigned(data, value.element) if is_unsigned else data

        return self.op(f"{name} {value} : {value.type} to TYPE", value.type.of(to), compute, value)

    def resize(self, value, to, is_unsigned=False):
        """An integer as one of another type."""
        of = value.element
        if of == to:
            return value
        if "index" not in (of, to):
            extension = "arith.extui" if is_unsigned else "arith.extsi"
            name = "arith.trunci" if width(to) < width(of) else extension
        elif value.type.kind == "scalar" and self.chance(0.3):
            name = "index.castu" if is_unsigned else "index.casts"
        else:
            name = "arith.index_castui" if is_unsigned else "arith.index_cast"
        return self.convert(name, value, to, is_unsigned)

    def cast(self, value, to):
        """A whole number as one of another type. It stays small if it was."""
        of = value.element
        if of == to:
            return value
        if is_complex(of):
            real = self.apply("complex.re", np.real, value, to=part_of(of))
            imaginary = self.apply("complex.im", np.imag, value, to=part_of(of))
            return self.cast(self.small(self.binary("sub", real, imaginary)), to)
        if is_complex(to):
            real = self.cast(value, part_of(to))
            parts = self.shuffled([real, self.binary("min", real, 1)])
            text = f"complex.create {parts[0]}, {parts[1]} : TYPE"
            return self.op(text, value.type.of(to), lambda a, b: a + 1j * b, *parts)
        if is_integer(of) and is_integer(to):
            return self.resize(value, to, is_unsigned=of == "i1" and self.chance(0.7))
        if to == "i1":
            return self.greater(value, 0)
        if "index" in (of, to) or (is_integer(to) and width(to) < 8):
            return self.cast(self.cast(value, "i32"), to)
        if is_integer(of) or is_integer(to):
            return self.convert("arith.sitofp" if is_integer(of) else "arith.fptosi", value, to)
        if width(of) == width(to):
            return self.cast(self.cast(value, "f32"), to)
        return self.convert("arith.extf" if width(to) > width(of) else "arith.truncf", value, to)

    def small(self, value):
        """A function of a whole number that is small, and seldom constant."""
        if is_complex(value.element):
            return self.cast(self.cast(value, part_of(value.element)), value.element)
        if is_integer(value.element):
            is_narrow = width(value.element) < 4
            return value if is_narrow else self.apply("arith.remsi", np.fmod, value, _LIMIT)
        whole = self.apply("math.floor", np.floor, self.binary("mul", value, 0.125))
        return self.binary("sub", self.binary("sub", value, self.binary("mul", whole, 8)), 3)

    def retype(self, value, of):
        """An array with another choice of dynamic sizes."""
        if value.type == of:
            return value
        text = f"{of.kind}.cast {value} : {value.type} to TYPE"
        return self.op(text, of, lambda data: data, value)
