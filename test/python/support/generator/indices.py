"""The ways to write a size, an offset or a condition."""

import numpy as np

from support.generator.values import BOOL, INDEX, Type, listed
from support.generator.writer import Writer


class Indices(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        # How often a number that could be static is a value, and how often that is not a constant.
        self.dynamism = self.choose(0, 0, 0.1, 0.3, 0.3, 0.7)
        self.opacity = self.choose(0, 0.5, 0.5, 1)

    def mixed(self, numbers):
        """Each number as itself, or as a value."""
        return [self.index(n) if self.chance(self.dynamism) else n for n in numbers]

    def constant(self, number):
        text = self.choose(*[f"arith.constant {number} : index"] * 5, f"index.constant {number}")
        return self.op(text, INDEX, lambda: number)

    def index(self, number):
        """A value that always equals `number`."""
        return self.recall(("index", number), lambda: self._spell(number))

    def _spell(self, number):
        sized = [
            (array, dim)
            for array in self.noted("tensor") + self.noted("memref")
            for dim, size in enumerate(array.shape)
            if size == number
        ]
        if sized and self.chance(0.6):
            return self.dim(*self.random.choice(sized))
        ranked = [array for array in self.noted("tensor") if array.rank == number]
        if ranked and self.chance(0.1):
            return self.op(f"tensor.rank {ranked[0]} : {ranked[0].type}", INDEX, lambda: number)
        if self.chance(0.2):
            return self._compute(number)
        return self.argument(INDEX, number) if self.chance(self.opacity) else self.constant(number)

    def _compute(self, number):
        other, scale = self.choose(-2, 1, 1, 3), self.choose(2, 3, 4)
        less, more = number - other, number * scale
        text, *operands = self.choose(
            ("arith.addi {}, {} : index", less, other),
            ("arith.subi {}, {} : index", number + other, other),
            ("arith.divsi {}, {} : index", more, scale),
            ("arith.ceildivsi {}, {} : index", more - 1, scale),
            ("arith.floordivsi {}, {} : index", more + 1, scale),
            ("arith.minsi {}, {} : index", number + scale, number),
            ("arith.maxsi {}, {} : index", number, number - scale),
            ("index.add {}, {}", other, less),
            (f"affine.apply affine_map<()[s] -> (s + {other})>()[{{}}]", less),
            (f"affine.apply affine_map<(d) -> (d floordiv {scale})>({{}})", more + 1),
            (f"affine.apply affine_map<(d) -> (d ceildiv {scale})>({{}})", more - 1),
            ("affine.apply affine_map<(d)[s] -> (d * 2 - s)>({})[{}]", number, number),
            (f"affine.min affine_map<(d) -> (d, {number + 1})>({{}})", number),
            (f"affine.max affine_map<(d) -> (d - 1, {number})>({{}})", number),
        )
        return self.op(text.format(*map(self.index, operands)), INDEX, lambda: number)

    def dim(self, array, dim):
        text = f"{array.type.kind}.dim {array}, {self.constant(dim)} : {array.type}"
        return self.op(text, INDEX, lambda data: data.shape[dim], array)

    def dynamic_sizes(self, of):
        return listed(self.index(of.shape[dim]) for dim in sorted(of.dynamic))

    def position(self, size):
        """A value in `range(size)`, which may change as the loops around it run."""
        if size > 1 and (counters := self.noted("counter")) and self.chance(0.7):
            return self.wrapped(self.random.choice(counters), size)
        return self.index(self.random.randrange(size))

    def wrapped(self, index, size):
        """`index` modulo `size`."""
        if self.chance(0.3):
            text = f"affine.apply affine_map<(d) -> (d mod {size})>({index})"
            return self.op(text, INDEX, lambda data: data % size, index)
        text = f"arith.remui {index}, {self.constant(size)} : index"
        return self.op(text, INDEX, lambda data: data.astype(np.uint64) % np.uint64(size), index)

    def truth(self, holds):
        """A condition that is always `holds`."""
        if self.chance(0.25):
            return self.op(
                f"{self.choose('arith', 'arith', 'index.bool')}.constant {str(holds).lower()}",
                BOOL,
                lambda: holds,
            )
        if self.chance(0.5):
            return self.argument(BOOL, holds)
        left, right = self.random.sample(range(4), 2)
        predicate = self.choose(*["slt", "ule"] if holds == (left < right) else ["sge", "ugt"])
        text = f"arith.cmpi {predicate}, {self.index(left)}, {self.index(right)} : index"
        return self.op(text, BOOL, lambda: holds)

    def condition(self):
        test = self.recall("condition", self._new_condition)
        if self.chance(0.8):
            return test
        true = self.op("arith.constant true", BOOL, lambda: True)
        return self.op(f"arith.xori {test}, {true} : i1", BOOL, np.invert, test)

    def _new_condition(self):
        if self.noted("counter") and self.chance(0.6):
            bit = self.position(2)
            return self.op(f"arith.index_cast {bit} : index to i1", BOOL, np.asarray, bit)
        return self.truth(self.chance(0.5))

    def shaped(self, shape, element, kind="tensor"):
        """A type of this shape, some of whose sizes are dynamic."""
        dynamic = frozenset(dim for dim in range(len(shape)) if self.chance(self.dynamism))
        return Type(element, kind, tuple(shape), dynamic)
