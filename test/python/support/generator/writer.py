"""Writes each op twice: as text, and as a step that NumPy can run."""

import random
import re
from contextlib import contextmanager

import numpy as np

from support.generator.values import Value, held, listed, typed


class Block:
    def __init__(self, arguments):
        self.arguments, self.yielded = arguments, []
        self.lines, self.steps, self.defined = [], [], set()

    def __call__(self, *data):
        """Run the block on its arguments' data, and return that of what it yields."""
        for argument, own in zip(self.arguments, data, strict=True):
            argument.data = np.asarray(own)
        for step in self.steps:
            step()
        return [value.data for value in self.yielded]

    def __str__(self):
        return "\n".join(self.lines)

    def braced(self, terminator, header=""):
        body = "\n".join([*self.lines, f"{terminator} {typed(self.yielded)}"])
        return f"{{{header}\n  {body.replace(chr(10), chr(10) + '  ')}\n}}"


def _data_of(operand):
    if isinstance(operand, list | tuple):
        return [_data_of(part) for part in operand]
    return operand.data if isinstance(operand, Value) else operand


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.block = self.entry = Block([])
        self.inputs = []  # The data of the entry block's arguments.
        self.symbols, self.resources = [], []  # Text outside the entry function.
        self.numbered, self.count, self.depth = {}, 0, 0
        self._notes = []  # What later ops may use, as pairs of a key and anything.

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, *options):
        return self.random.choice(options)

    def shuffled(self, items, probability=1.0):
        items = list(items)
        return self.random.sample(items, len(items)) if self.chance(probability) else items

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def value(self, of):
        value = Value(self.fresh("%v"), of)
        self.numbered[self.count] = value
        return value

    def argument(self, of, data):
        """A new argument of the entry function."""
        self.entry.arguments.append(value := self.value(of))
        self.inputs.append(held(data, of.element))
        return value

    def ops(self, text, types, compute, *operands):
        """Add an op. `compute` takes the data of `operands`, and gives that of the results."""
        results = [self.value(of) for of in types]
        self.define(f"{listed(results)} = {text}" if results else text, results, compute, *operands)
        return results

    def define(self, text, results, compute, *operands):
        """As `ops`, for text that names its results itself."""

        def step():
            found = compute(*map(_data_of, operands))
            for result, data in zip(results, found if results else [], strict=True):
                is_view = result.type.kind == "memref"
                result.data = data if is_view else held(data, result.element)

        self.block.lines.append(text)
        self.block.steps.append(step)

    def op(self, text, of, compute, *operands):
        """Add an op of one result, whose type stands for each TYPE in `text`."""
        text = text.replace("TYPE", str(of))
        return self.ops(text, [of], lambda *data: [compute(*data)], *operands)[0]

    def effect(self, text, compute=lambda: None, *operands):
        self.ops(text, [], compute, *operands)

    @contextmanager
    def region(self, *types):
        """Write into a new block. What is noted meanwhile goes out of scope with it."""
        outer, count, first = self.block, len(self._notes), self.count + 1
        self.block = Block([self.value(of) for of in types])
        self.depth += 1
        yield self.block
        self.depth -= 1
        made = map(self.numbered.get, range(first, self.count + 1))
        self.block.defined = set(made) - set(self.entry.arguments)
        self.block = outer
        del self._notes[count:]

    def captured(self, block):
        """The values that `block` takes from outside."""
        names = re.findall(r"%v(\d+)", f"{block} {listed(block.yielded)}")
        used = (self.numbered[int(number)] for number in dict.fromkeys(names))
        return [value for value in used if value not in block.defined]

    def note(self, key, thing):
        self._notes.append((key, thing))
        return thing

    def noted(self, key):
        return [thing for own, thing in self._notes if own == key]

    def recall(self, key, make):
        """Mostly what was last made under `key`: many patterns want two ops to share an operand."""
        known = self.noted(key)
        return known[-1] if known and self.chance(0.6) else self.note(key, make())
