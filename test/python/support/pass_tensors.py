"""Small straight-line programs on tensors, in the forms that the passes look for.

Integers wrap, and a sum of floats runs along one loop, so two lowerings have to agree exactly.
"""

import random
from dataclasses import dataclass
from math import prod

import numpy as np

DYNAMIC = 7  # Each dimension of this size is dynamic.


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]


def loops(numbers):
    return [f"d{n}" for n in numbers]


class Straight:
    lengths = (2, 3, 3, 4)

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.element = self.random.choice(["i32", "i32", "i32", "f32"])
        self.dtype = np.dtype(np.int32 if self.element == "i32" else np.float32)
        self.sizes = [1, 2, 3, 4, 4, 6, 8, *self.pick([], [], [], [DYNAMIC] * 3, [0])]
        self.count, self.lines, self.functions, self.values, self.used = 0, [], [], [], set()
        self.parameters, self.arrays, self.is_in_main = [], [], True
        self.values.append(self.argument(self.random.choices(self.sizes, k=self.pick(1, 2, 2, 3))))
        self.grow(self.pick(*self.lengths))
        returned = [v for v in self.values[1:] if v not in self.used or self.chance(0.15)]
        self.results = [(len(value.shape), self.dtype) for value in returned]
        # The numbers come from memory, so that nothing folds them.
        parameters = [
            *(f"{p.name}: {self.type(p)}" for p in self.parameters),
            "%k: memref<2xindex>",
        ]
        head = [f"func.func @main({', '.join(parameters)}) -> ({self.types(returned)}) {{"]
        head += ["%c0 = arith.constant 0 : index", "%c1 = arith.constant 1 : index"]
        head += ["%n = memref.load %k[%c0] : memref<2xindex>"]
        head += ["%two = memref.load %k[%c1] : memref<2xindex>"]
        ending = [f"return {self.listed(returned)}", "}"]
        self.text = "\n".join([*self.functions, *head, *self.lines, *ending])

    def arguments(self):
        return [*(array.copy() for array in self.arrays), np.array([DYNAMIC, 2])]

    def steps(self):
        steps = [self.map, self.broadcast, self.single] * 3 + [self.contract, self.slice] * 2
        return [*steps, self.reduce, self.insert, self.reshape, self.pad, self.concat, self.poke]

    def grow(self, length):
        while length:
            source = self.pick(*self.values[-1:] * 2 * len(self.values), *self.values)
            if made := self.random.choice(self.steps())(source):
                self.used.add(source)
                self.values += made
                length -= 1

    # Text.

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def type(self, tensor):
        sizes = ("?" if size == DYNAMIC else str(size) for size in tensor.shape)
        return f"tensor<{'x'.join([*sizes, self.element])}>"

    def types(self, tensors):
        return ", ".join(map(self.type, tensors))

    def listed(self, tensors):
        return f"{', '.join(tensor.name for tensor in tensors)} : {self.types(tensors)}"

    def spelled(self, shape):
        return ", ".join("%n" if size == DYNAMIC else str(size) for size in shape)

    def scalar(self, text):
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name

    def define(self, shape, text):
        tensor = Tensor(self.fresh(), tuple(shape))
        self.lines.append(f"{tensor.name} = {text.replace('TYPE', self.type(tensor))}")
        return tensor

    def number(self):
        value = self.dtype.type(self.random.randint(-3, 5))
        return self.scalar(f"arith.constant {value} : {self.element}")

    def combine(self, a, b, kind=None):
        kinds = {"i32": "addi subi muli maxsi minui", "f32": "addf subf mulf maximumf minimumf"}
        names = kinds[self.element].split()
        name = self.pick(*names[:3], *names) if kind is None else names[kind]
        return self.scalar(f"arith.{name} {a}, {b} : {self.element}")

    # Operands.

    def argument(self, shape):
        self.parameters.append(tensor := Tensor(self.fresh(), tuple(shape)))
        self.arrays.append(np.asarray(self.numbers.integers(-9, 10, shape), self.dtype))
        return tensor

    def empty(self, shape):
        return self.define(
            shape, f"tensor.empty({', '.join(['%n'] * shape.count(DYNAMIC))}) : TYPE"
        )

    def operand(self, shape):
        known = [value for value in self.values if value.shape == tuple(shape)]
        if known and self.chance(0.8):
            return self.random.choice(known)
        if DYNAMIC not in shape and prod(shape) and self.chance(0.3):
            data = np.asarray(self.numbers.integers(-9, 10, shape), self.dtype).tolist()
            return self.define(shape, f"arith.constant dense<{data}> : TYPE")
        return self.argument(shape) if self.is_in_main and self.chance(0.8) else self.fill(shape)

    def fill(self, shape):
        value, blank = self.number(), self.empty(shape)
        return self.named("fill", f"{value} : {self.element}", blank, "-> TYPE")

    def init(self, shape):
        """For an op that overwrites it all."""
        return self.operand(shape) if self.chance(0.3) else self.empty(shape)

    def named(self, op, inputs, init, rest):
        return self.define(
            init.shape, f"linalg.{op} ins({inputs}) outs({self.listed([init])}) {rest}"
        )

    def along(self, sizes, chance=0.8):
        """An operand and its subscripts, along some of the loops in some order."""
        kept = [n for n in self.shuffled(range(len(sizes))) if self.chance(chance)]
        return self.operand([sizes[n] for n in kept]), loops(kept)

    def shuffled(self, numbers):
        numbers = list(numbers)
        return self.random.sample(numbers, len(numbers)) if self.chance(0.3) else numbers

    def maps(self, count, subscripts):
        dims = ", ".join(loops(range(count)))
        return (
            f"[{', '.join(f'affine_map<({dims}) -> ({at})>' for at in map(', '.join, subscripts))}]"
        )

    def generic(self, inputs, inits, kinds, compute):
        """An operand is a tensor and its subscripts. `kinds` has P or R for each loop."""
        results = [Tensor(self.fresh(), tensor.shape) for tensor, _ in inits]
        scalars = [self.fresh() for _ in inputs + inits]
        iterators = ", ".join('"parallel"' if kind == "P" else '"reduction"' for kind in kinds)
        self.lines += [
            f"{', '.join(result.name for result in results)} = linalg.generic {{",
            f"indexing_maps = {self.maps(len(kinds), (at for _, at in inputs + inits))},",
            f"iterator_types = [{iterators}]}} ins({self.listed([t for t, _ in inputs])})",
            f"outs({self.listed([tensor for tensor, _ in inits])}) {{",
            f"^bb0({', '.join(f'{name}: {self.element}' for name in scalars)}):",
        ]
        yielded = compute(*scalars)
        self.lines += [
            f"linalg.yield {', '.join(yielded)} : {', '.join([self.element] * len(yielded))}",
            f"}} -> ({self.types(results)})",
        ]
        return results

    # Each step adds an op on `source` and returns its results, or returns None.

    def map(self, source):
        sizes, at = list(source.shape), loops(range(len(source.shape)))
        for dim, (size, loop) in enumerate(zip(source.shape, list(at), strict=True)):
            if size not in (0, DYNAMIC) and self.chance(0.25):
                at[dim], sizes[dim] = self.pick(
                    (f"{size - 1} - {loop}", size),
                    (f"{loop} floordiv 2", 2 * size),
                    (f"{loop} mod {size}", size + 2),
                    (f"{loop} * 2", (size + 1) // 2),
                    (f"{loop} + {size // 2}", size - size // 2),
                    (f"{size // 2}", 3),
                )
        if (DYNAMIC in sizes and DYNAMIC not in source.shape) or prod(sizes) > 600:
            return None
        inputs = [(source, at), *(self.along(sizes) for _ in range(self.pick(0, 1, 1, 2)))]
        inits, read = [], []
        for _ in range(self.pick(1, 1, 1, 2)):
            order = self.shuffled(range(len(sizes)))
            shape, written = [sizes[n] for n in order], loops(order)
            read.append(self.chance(0.25))
            if read[-1] and inits and shape and shape[0] not in (0, DYNAMIC) and self.chance(0.5):
                shape[0], written[0] = 2 * shape[0], f"{written[0]} * 2"
            inits.append((self.operand(shape) if read[-1] else self.init(shape), written))

        def compute(*scalars):
            value = self.combine(scalars[0], self.number())
            for other in scalars[1 : len(inputs)]:
                value = self.combine(value, other)
            if sizes and self.element == "i32" and self.chance(0.3):
                index = self.scalar(f"linalg.index {self.random.randrange(len(sizes))} : index")
                value = self.combine(value, self.scalar(f"arith.index_cast {index} : index to i32"))
            olds = zip(scalars[len(inputs) :], read, strict=True)
            return [self.combine(value, old if is_read else scalars[0]) for old, is_read in olds]

        return self.generic(inputs, inits, "P" * len(sizes), compute)

    def single(self, source):
        """A generic of one op, which is an elementwise op or only looks like one."""
        sizes = source.shape
        inputs = [(source, loops(range(len(sizes)))), self.along(sizes)][: self.pick(1, 2, 2, 2)]
        order = self.shuffled(range(len(sizes)))
        shape, reads_init = [sizes[n] for n in order], self.chance(0.15)

        def compute(*scalars):
            usable = scalars if reads_init else scalars[:-1]
            if len(usable) == 1 and self.element == "f32":
                op = self.pick("arith.negf", "math.absf", "math.floor")
                return [self.scalar(f"{op} {usable[0]} : f32")]
            return [self.combine(*self.random.sample(usable * self.pick(1, 1, 2) + usable[:1], 2))]

        init = self.operand(shape) if reads_init else self.init(shape)
        return self.generic(inputs, [(init, loops(order))], "P" * len(sizes), compute)

    def broadcast(self, source):
        """A chain of broadcasts and transposes, into an elementwise op."""
        value = source
        for _ in range(self.pick(1, 1, 2)):
            shape = list(value.shape)
            if len(shape) < 2 or (len(shape) < 3 and self.chance(0.6)):
                shape.insert(dim := self.random.randint(0, len(shape)), self.pick(*self.sizes))
                op, rest = "broadcast", f"dimensions = [{dim}]"
            else:
                order = self.random.sample(range(len(shape)), len(shape))
                shape, op, rest = [shape[n] for n in order], "transpose", f"permutation = {order}"
            value = self.named(op, self.listed([value]), self.init(shape), rest)
        rank = len(shape)
        inputs = self.shuffled([(value, loops(range(rank))), self.along(shape, 0.9)])
        maps = self.maps(rank, [*(at for _, at in inputs), loops(range(rank))])
        kind = self.pick("add", "sub", "mul", "max_signed")
        op = f"elementwise kind=#linalg.elementwise_kind<{kind}> indexing_maps = {maps}"
        result = self.named(op, self.listed([t for t, _ in inputs]), self.init(shape), "-> TYPE")
        return [value, result][self.pick(0, 1, 1, 1) :]

    def reduce(self, source):
        if not (sizes := source.shape):
            return None
        count = self.random.randint(1, len(sizes)) if self.element == "i32" else 1
        summed = self.random.sample(range(len(sizes)), count)
        kept = self.shuffled(n for n in range(len(sizes)) if n not in summed)
        init = self.pick(self.fill, self.operand)([sizes[n] for n in kept])
        kinds = ["R" if n in summed else "P" for n in range(len(sizes))]
        return self.generic(
            [(source, loops(range(len(sizes))))],
            [(init, loops(kept))],
            kinds,
            lambda x, total: [self.combine(total, x, self.pick(0, 0, 1, 3))],
        )

    def contract(self, source):
        if not source.shape:
            return None
        sizes, rank = [*source.shape, self.pick(*self.sizes)], len(source.shape)
        summed = self.random.randrange(rank)
        kept = self.shuffled(n for n in range(rank + 1) if n != summed)
        other = self.shuffled([summed, rank])
        inputs = [
            (source, loops(range(rank))),
            (self.operand([sizes[n] for n in other]), loops(other)),
        ]
        init = self.pick(self.fill, self.fill, self.operand)([sizes[n] for n in kept])
        if rank == 2 and (summed, kept, other) == (1, [0, 2], [1, 2]):
            return [self.named("matmul", self.listed([t for t, _ in inputs]), init, "-> TYPE")]

        def compute(a, b, total):
            if self.chance(0.15):
                a = self.scalar(f"math.abs{self.element[0]} {a} : {self.element}")
            product = self.combine(*self.shuffled([a, b]), self.pick(2, 2, 2, 2, 0))
            return [self.combine(*self.shuffled([total, product]), self.pick(0, 0, 0, 0, 1))]

        kinds = ["R" if n == summed else "P" for n in range(rank + 1)]
        return self.generic(self.shuffled(inputs), [(init, loops(kept))], kinds, compute)

    def part(self, source):
        """The shape of a random slice, and the text of its offsets, sizes and strides."""
        offsets, sizes, strides = [], [], []
        for size in source.shape:
            is_cut = size != DYNAMIC and self.chance(0.7)
            offsets.append(self.random.randrange(size) if is_cut else 0)
            strides.append(self.pick(1, 1, 1, 2) if is_cut else 1)
            most = (size - offsets[-1] - 1) // strides[-1] + 1
            sizes.append(self.random.randint(1, min(most, 6)) if is_cut else size)
        # Upstream's lowering aborts if it has to guess which of two unit dimensions went.
        shape = sizes if self.chance(0.6) else [size for size in sizes if size != 1]
        return shape, f"{offsets} [{self.spelled(sizes)}] {strides}"

    def slice(self, source):
        if not source.shape or 0 in source.shape:
            return None
        shape, ranges = self.part(source)
        op = f"tensor.extract_slice {source.name}{ranges} : {self.type(source)} to TYPE"
        return [self.define(shape, op)]

    def insert(self, source):
        """Overwrites a part, with another value or with a function of that part."""
        if not source.shape or 0 in source.shape:
            return None
        shape, ranges = self.part(source)
        if self.chance(0.5):
            part = self.operand(shape)
        else:
            op = f"tensor.extract_slice {source.name}{ranges} : {self.type(source)} to TYPE"
            old = self.define(shape, op)
            part = self.named("sub", self.listed([old, self.operand(shape)]), old, "-> TYPE")
        op = f"tensor.insert_slice {part.name} into {source.name}{ranges} : {self.type(part)}"
        return [self.define(source.shape, f"{op} into TYPE")]

    def poke(self, source):
        if 0 in source.shape:
            return None

        def somewhere():
            numbers = (self.random.randrange(size) for size in source.shape)
            return ", ".join([self.scalar(f"arith.constant {n} : index") for n in numbers])

        old = self.scalar(f"tensor.extract {source.name}[{somewhere()}] : {self.type(source)}")
        new = self.combine(old, self.number())
        return [
            self.define(
                source.shape, f"tensor.insert {new} into {source.name}[{somewhere()}] : TYPE"
            )
        ]

    def reshape(self, source):
        *rest, last = source.shape or (0,)
        if last in (0, DYNAMIC) or rest[-1:] in ([0], [DYNAMIC]):
            return None
        groups = [[n] for n in range(len(rest))]
        if rest and (len(rest) > 1 or self.chance(0.5)):
            groups[-1].append(len(rest))
            shape = [*rest[:-1], rest[-1] * last]
            op = f"collapse_shape {source.name} {groups}"
        else:
            groups.append([len(rest), len(rest) + 1])
            shape = [*rest, *self.shuffled([2, last // 2] if last % 2 == 0 else [1, last])]
            op = f"expand_shape {source.name} {groups} output_shape [{self.spelled(shape)}]"
        if shape.count(DYNAMIC) != source.shape.count(DYNAMIC):
            return None
        return [self.define(shape, f"tensor.{op} : {self.type(source)} into TYPE")]

    def pad(self, source):
        low = [0 if size in (DYNAMIC - 1, DYNAMIC) else self.pick(0, 1) for size in source.shape]
        if not any(low) or 0 in source.shape:
            return None
        indices = ", ".join(f"{self.fresh()}: index" for _ in low)
        region = f"{{ ^bb0({indices}): tensor.yield {self.number()} : {self.element} }}"
        op = f"tensor.pad {source.name} low{low} high{[0] * len(low)} {region}"
        shape = [size + more for size, more in zip(source.shape, low, strict=True)]
        return [self.define(shape, f"{op} : {self.type(source)} to TYPE")]

    def concat(self, source):
        if not source.shape or 0 in source.shape or source.shape[0] == DYNAMIC:
            return None
        parts = self.shuffled([source, self.operand(source.shape)])
        op = f"tensor.concat dim(0) {', '.join(part.name for part in parts)}"
        shape = [2 * source.shape[0], *source.shape[1:]]
        return [self.define(shape, f"{op} : ({self.types(parts)}) -> TYPE")]
