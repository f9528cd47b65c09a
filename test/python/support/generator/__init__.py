"""Random programs, with the results that NumPy gives for them.

A *form* takes the program and one of its tensors, adds a few ops, and returns the new tensors, or
None if it does not apply. Each op is written with the NumPy code that says what it means, so the
expected results owe nothing to MLIR. They are exact: see `scalars.py`.
"""

import numpy as np

from support.generator import (
    buffers,
    calls,
    control,
    generics,
    named,
    reshapes,
    slices,
    tiles,
    vectors,
)
from support.generator.operands import Operands
from support.generator.values import DTYPES, declared, listed, types_of

FAMILIES = [generics] * 5 + [slices] * 4 + [named, reshapes] * 3 + [buffers, control] * 2
FAMILIES += [calls, tiles, vectors]
_DEEPEST = 2  # Of regions that hold any form.


class Program(Operands):
    """`length` forms. A longer program from the same seed starts with the shorter one."""

    def __init__(self, seed, length, families=FAMILIES, **traits):
        """`traits` set what the seed would choose, such as the `budget` or the `dynamism`."""
        super().__init__(seed)
        vars(self).update(traits)
        self._families, self._family = families, None
        first = self.operand(self.shape(self.choose(0, *[1, 2, 2, 3, 3, 4] * 3)))
        made, unused = [self.note("tensor", first)], [first]
        for _ in range(length):
            source = self.choose(*[made[-1]] * 3 * len(made), *made)
            new = self._continue(source)
            made, unused = made + new, [value for value in unused if value is not source] + new
        returned = made[1:] if self.chance(0.1) else unused
        self.entry.yielded = [
            value if value.element in DTYPES else generics.converted(self, value, "i8")
            for value in returned
        ]
        if self.chance(0.1):
            self._return_others()

    def _return_others(self):
        """Scalars and buffers too."""
        first = self.entry.yielded[0]
        if all(first.shape):
            self.entry.yielded.append(self.extract(first, [*map(self.position, first.shape)]))
        self.entry.yielded += [b for b in self.noted("memref") if b.element in DTYPES][:1]

    def _continue(self, source):
        """Add a form. It is often of the last one's family, since patterns match such pairs."""
        source = self.disguised(source)
        while True:
            if self._family is None or self.chance(0.7):
                self._family = self.random.choice(self._families)
            if self.depth >= _DEEPEST and self._family in (calls, control, tiles):
                continue
            if made := self.random.choice(self._family.FORMS)(self, source):
                return [self.note("tensor", value) for value in made]

    def evolved(self, tensor):
        """A function of `tensor` that has its type."""
        if self.chance(0.5):
            return self.fitted(self._continue(tensor)[0], tensor.type)
        inputs = [tensor, self.operand(tensor.shape)][: self.choose(1, 2)]
        into = self.choose(tensor, self.empty(tensor.shape, tensor.element))
        result = generics.each(
            self, lambda *x: generics.combined(self, x, into.element), into, *inputs
        )
        return self.retype(result, tensor.type)

    def fitted(self, tensor, of):
        """Something of type `of` that depends on `tensor`."""
        if tensor.shape != of.shape:
            return slices.resampled(self, tensor, of)
        return self.retype(generics.converted(self, tensor, of.element), of)

    @property
    def text(self):
        head = (
            f"func.func @main({declared(self.entry.arguments)}) -> ({types_of(self.entry.yielded)})"
        )
        resources = f"{{-# dialect_resources: {{builtin: {{{listed(self.resources)}}}}} #-}}"
        parts = [*self.symbols, f"{head} {self.entry.braced('return')}"]
        return "\n".join(parts + [resources] * bool(self.resources))

    def arguments(self):
        """New arrays and numbers to call the program with."""
        arrays = zip(
            _external(self.entry.arguments, self.inputs), self.entry.arguments, strict=True
        )
        return [data.item() if value.type.kind == "scalar" else data for data, value in arrays]

    def expected(self):
        """The results, and then the arguments as the call leaves them."""
        arguments = [data.copy() for data in self.inputs]
        with np.errstate(all="ignore"):
            results = self.entry(*arguments)
        return _external(self.entry.yielded + self.entry.arguments, results + arguments)


def _external(values, data):
    return [own.astype(DTYPES[v.element], order="C") for v, own in zip(values, data, strict=True)]
