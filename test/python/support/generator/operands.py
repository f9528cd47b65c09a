"""The tensors that an op takes besides the one that it continues from."""

from math import prod

import numpy as np

from support.generator.scalars import Scalars
from support.generator.values import (
    DTYPES,
    NARROW,
    ODD_INTEGERS,
    WIDE,
    Type,
    held,
    is_complex,
    listed,
    literal,
)

_SIZES = [1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 12, 16, 17, 24, 31, 32, 48, 64, 67, 96, 130, 256]
_SIZES += [1030]
_MOST_LISTED = 200  # The elements of a constant that is not written as bytes.


class Operands(Scalars):
    def __init__(self, seed):
        super().__init__(seed)
        self.budget = self.choose(*[8, 40, 40, 300] * 6, 3_000, 3_000, 3_000, 30_000, 200_000)
        self.variety = self.choose(0, 0.2, 0.5, 0.9)  # How often a type or a scalar op is unusual.
        self._emptiness = self.choose(*[0] * 7, 0.25)

    def element(self):
        if self.chance(self.variety):
            return self.random.choice([*DTYPES, *DTYPES, *ODD_INTEGERS])
        return self.random.choice(WIDE)

    def accumulator(self):
        return self.random.choice(NARROW if self.chance(self.variety / 2) else WIDE)

    def size(self, room):
        if self.chance(self._emptiness):
            return 0
        return self.random.choice([size for size in _SIZES if size <= max(room, 1)])

    def shape(self, rank):
        sizes = []
        for _ in range(rank):
            sizes.append(self.size(self.budget // max(prod(sizes), 1)))
        return tuple(self.shuffled(sizes))

    def fits(self, shape):
        return len(shape) <= 6 and prod(max(size, 1) for size in shape) <= 4 * self.budget + 64

    def draw(self, shape, element):
        data = self.numbers.integers(-3, 4, shape)
        return held(data + 1j * self.draw(shape, "i8") if is_complex(element) else data, element)

    def scalar(self, element):
        """A small scalar: often one that has been used before."""

        def make():
            if element in DTYPES and self.chance(0.3):
                return self.argument(Type(element), self.draw((), element))
            return self.number(self.choose(0, 0, 1, 2, -5), Type(element))

        return self.recall(("scalar", element), make)

    def operand(self, shape, element=None):
        """A tensor of this shape: an earlier value, a constant, a fill or a new argument."""
        known = [
            v
            for v in self.noted("tensor")
            if v.shape == tuple(shape) and element in (None, v.element)
        ]
        if known and self.chance(0.7):
            return self.disguised(self.random.choice(known))
        element = element or self.element()
        if prod(shape) < 40_000 and self.chance(0.3):
            return self.disguised(self.dense(self.draw(shape, element), element))
        if self.chance(0.12):
            return self.uniform(shape, element)
        of = self.shaped(shape, element if element in DTYPES else "i8")
        return self.cast(self.argument(of, self.draw(shape, of.element)), element)

    def disguised(self, tensor):
        """`tensor`, now and then with more or fewer of its sizes in its type."""
        if not self.chance(self.dynamism / 2):
            return tensor
        return self.retype(tensor, self.shaped(tensor.shape, tensor.element))

    def dense(self, data, element, kind="tensor"):
        of = Type(element, kind, data.shape)
        elements = f"dense<{literal(data, element)}>" if kind == "vector" else None
        text = f"arith.constant {elements or self.elements(data, element)} : TYPE"
        return self.op(text, of, lambda: data)

    def elements(self, data, element):
        """The attribute for `data`, in any of its spellings."""
        if not data.size:
            return "dense<>"
        if (
            data.ndim
            and not is_complex(element)
            and data.size <= _MOST_LISTED
            and self.chance(0.05)
        ):
            places, numbers = np.argwhere(data), literal(data[data != 0], element)
            return f"sparse<{places.tolist()}, {numbers}>" if len(places) else "sparse<>"
        has_bytes = element in DTYPES and element != "i1"
        if not has_bytes or (data.size <= _MOST_LISTED and self.chance(0.6)):
            return f"dense<{literal(data, element)}>"
        digits = data.astype(DTYPES[element]).tobytes().hex()
        if self.chance(0.7):
            return f'dense<"0x{digits}">'
        name, alignment = self.fresh("blob"), self.choose("10", "40")
        self.resources.append(f'{name}: "0x{alignment}000000{digits}"')
        return f"dense_resource<{name}>"

    def empty(self, shape, element):
        of = self.shaped(shape, element)
        name = "bufferization.alloc_tensor" if self.chance(0.05) else "tensor.empty"
        return self.op(f"{name}({self.dynamic_sizes(of)}) : TYPE", of, lambda: np.zeros(shape))

    def uniform(self, shape, element):
        """A tensor with one number in every element."""
        of, how = self.shaped(shape, element), self.choose("fill", "fill", "fill", "splat", "dense")
        if how == "dense" or (how == "splat" and is_complex(element)):
            return self.number(self.choose(0, 1, -2), Type(element, "tensor", tuple(shape)))
        scalar = self.scalar(element)
        if how == "splat":
            sizes = f"[{self.dynamic_sizes(of)}]" if of.dynamic else ""
            text = f"tensor.splat {scalar}{sizes} : TYPE"
        else:
            of = (blank := self.empty(shape, element)).type
            text = f"linalg.fill ins({scalar} : {element}) outs({blank} : TYPE) -> TYPE"
        return self.op(text, of, lambda x: np.broadcast_to(x, shape), scalar)

    def init(self, shape, element):
        """What a reduction starts from."""
        return (self.operand if self.chance(0.25) else self.uniform)(shape, element)

    def destination(self, shape, element):
        """What an op overwrites."""
        return (self.operand if self.chance(0.15) else self.empty)(shape, element)

    def extract(self, array, indices, is_affine=False):
        name = "tensor.extract" if array.type.kind == "tensor" else "memref.load"
        name = "affine.load" if is_affine else name
        text = f"{name} {array}[{listed(indices)}] : {array.type}"
        return self.op(text, Type(array.element), lambda x, at: x[tuple(at)], array, indices)
