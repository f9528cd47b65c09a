"""Random programs on tensors.

Every value is a small whole number, so the order of a sum cannot change it, and two lowerings have
to agree exactly. A longer program from the same seed starts with the shorter one.
"""

import random
from dataclasses import dataclass
from math import prod

import ml_dtypes
import numpy as np

DTYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "i1": np.bool_,
}
_WIDE = ["f32"] * 5 + ["f64", "i32", "i32", "i64"]  # These hold any sum exactly.
_SIZES = [1, 1, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 24, 31, 32, 48, 64, 67, 96, 130, 256, 1030]
_LIMIT = 7  # Of a value's magnitude, wherever it is multiplied or narrowed.


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    element: str


class Body:
    """Scalar ops. A scalar is its name and its type."""

    def __init__(self, program):
        self.lines, self.random, self.fresh = [], program.random, program.fresh

    def op(self, text, of):
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name, of

    def number(self, value, of):
        return self.op(f"arith.constant {float(value) if 'f' in of else value} : {of}", of)

    def binary(self, kind, a, b):
        of = a[1]
        signed = {"max": "maxsi", "min": "minsi"}.get(kind, f"{kind}i")
        floating = {"max": "maximumf", "min": "minimumf"}.get(kind, f"{kind}f")
        return self.op(f"arith.{floating if 'f' in of else signed} {a[0]}, {b[0]} : {of}", of)

    def greater(self, a, b):
        kind = "cmpf ogt" if "f" in a[1] else "cmpi sgt"
        return self.op(f"arith.{kind}, {a[0]}, {b[0]} : {a[1]}", "i1")

    def select(self, test, a, b):
        return self.op(f"arith.select {test[0]}, {a[0]}, {b[0]} : {a[1]}", a[1])

    def cast(self, value, to):
        name, of = value
        if of == to:
            return value
        if to == "i1":
            return self.greater(value, self.number(0, of))
        if of in ("i1", "index"):
            kind = "extui" if of == "i1" else "index_cast"
            return self.cast(self.op(f"arith.{kind} {name} : {of} to i32", "i32"), to)
        if {of, to} == {"f16", "bf16"}:
            return self.cast(self.cast(value, "f32"), to)
        is_wider = np.dtype(DTYPES[to]).itemsize > np.dtype(DTYPES[of]).itemsize
        kinds = {
            (True, True): "extf" if is_wider else "truncf",
            (False, False): "extsi" if is_wider else "trunci",
            (True, False): "fptosi",
            (False, True): "sitofp",
        }
        return self.op(f"arith.{kinds['f' in of, 'f' in to]} {name} : {of} to {to}", to)

    def small(self, value):
        """A function of `value` that is within the limit, and seldom constant."""
        name, of = value
        if "f" not in of:
            return self.op(f"arith.remsi {name}, {self.number(_LIMIT, of)[0]} : {of}", of)
        scaled = self.binary("mul", value, self.number(0.125, of))
        whole = self.op(f"math.floor {scaled[0]} : {of}", of)
        rest = self.binary("sub", value, self.binary("mul", whole, self.number(8, of)))
        return self.binary("sub", rest, self.number(3, of))

    def mix(self, values, of):
        """Some function of `values`, which are small, in a wide type."""
        total, *others = (self.cast(value, of) for value in values)
        for other in others:
            kind = self.random.choice(["add", "sub", "mul", "max", "min", "select"])
            if kind == "select":
                total = self.select(self.greater(other, self.number(0, of)), total, other)
            else:
                total = self.binary(kind, total, other)
        if "f" in of and self.random.random() < 0.2:
            # At a small whole number, none of these is near a step of the floor.
            function = self.random.choice(["exp", "tanh", "erf", "sin"])
            curved = self.op(f"math.{function} {self.small(total)[0]} : {of}", of)
            shifted = self.binary("add", curved, self.number(0.4, of))
            total = self.op(f"math.floor {shifted[0]} : {of}", of)
        return total


class Program:
    def __init__(self, seed, length):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.lines, self.arguments, self.arrays, self.values = [], [], [], []
        self.count, self.used = 0, set()
        self.budget = self.random.choice([300, 3_000, 3_000, 30_000, 200_000])
        # Every dimension of this size is dynamic. No other op changes such a dimension.
        self.dynamic = self.random.choice([None] * 12 + [0, 19, 19, 19, 101])
        if self.dynamic is not None:
            sizer = self.argument((self.dynamic,), "i8")
            self.lines += ["%c0 = arith.constant 0 : index"]
            self.lines += [f"%n = tensor.dim {sizer.name}, %c0 : {self.type(sizer)}"]
        self.values.append(self.argument(self.shape(self.random.randint(1, 4)), self.element()))
        kinds = [self.map] * 5 + [self.reduce, self.contract, self.convolve, self.reshape] * 2
        kinds += [self.argmax, self.gather, self.pad, self.slice, self.insert, self.concat]
        while length:
            source = self.random.choice([self.values[-1]] * 3 + self.values)
            if made := self.random.choice(kinds)(source):
                self.used.add(source)
                self.values += made
                length -= 1

    @property
    def text(self):
        results = [v for v in self.values if v not in self.used or self.count % 5 == 0]
        types = ", ".join(map(self.type, results))
        parameters = ", ".join(f"{a.name}: {self.type(a)}" for a in self.arguments)
        ending = f"return {', '.join(v.name for v in results)} : {types}"
        return "\n".join(
            [f"func.func @main({parameters}) -> ({types}) {{", *self.lines, ending, "}"]
        )

    # Parts of ops.

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def element(self):
        return self.random.choice(_WIDE * 2 + list(DTYPES))

    def size(self, room):
        fitting = [size for size in _SIZES if size <= max(room, 1)]
        if self.dynamic is not None and self.dynamic <= room and self.random.random() < 0.3:
            return self.dynamic
        return self.random.choice(fitting)

    def shape(self, rank):
        sizes = []
        for _ in range(rank):
            sizes.append(self.size(self.budget // max(prod(sizes), 1)))
        return tuple(self.random.sample(sizes, rank))

    def type(self, tensor):
        sizes = ("?" if size == self.dynamic else str(size) for size in tensor.shape)
        return f"tensor<{'x'.join([*sizes, tensor.element])}>"

    def sizes(self, shape):
        return ", ".join("%n" if size == self.dynamic else str(size) for size in shape)

    def argument(self, shape, element):
        self.arguments.append(tensor := Tensor(self.fresh(), tuple(shape), element))
        self.arrays.append(self.draw(shape, element))
        return tensor

    def draw(self, shape, element):
        values = self.numbers.integers(-3, 4, shape)
        return np.asarray(values > 0 if element == "i1" else values, DTYPES[element])

    def define(self, shape, element, text):
        tensor = Tensor(self.fresh(), tuple(shape), element)
        self.lines.append(f"{tensor.name} = {text.replace('TYPE', self.type(tensor))}")
        return tensor

    def operand(self, shape, element=None):
        """A tensor of this shape: an earlier value, a constant or a new argument."""
        known = [v for v in self.values if v.shape == tuple(shape) and element in (None, v.element)]
        if known and self.random.random() < 0.8:
            return self.random.choice(known)
        element = element or self.element()
        is_literal = self.dynamic not in shape and prod(shape) < 40_000 and element != "i1"
        if is_literal and self.random.random() < 0.4:
            data = self.draw(shape, element).tobytes().hex()
            return self.define(shape, element, f'arith.constant dense<"0x{data}"> : TYPE')
        return self.argument(shape, element)

    def empty(self, shape, element):
        dynamic = ", ".join("%n" for size in shape if size == self.dynamic)
        return self.define(shape, element, f"tensor.empty({dynamic}) : TYPE")

    def scalar(self, value, of):
        name, _ = (body := Body(self)).cast(body.number(value, "i32"), of)
        self.lines += body.lines
        return name

    def init(self, shape, element):
        if self.random.random() < 0.25:
            return self.operand(shape, element)
        value, blank = (
            self.scalar(self.random.choice([0, 0, 2, -5]), element),
            self.empty(shape, element),
        )
        fill = f"linalg.fill ins({value} : {element}) outs({blank.name} : TYPE) -> TYPE"
        return self.define(shape, element, fill)

    def generic(self, inputs, inits, kinds, compute):
        """An operand is a tensor and its subscripts. `kinds` has P or R for each loop."""
        loops = ", ".join(f"d{n}" for n in range(len(kinds)))
        maps = [f"affine_map<({loops}) -> ({', '.join(at)})>" for _, at in inputs + inits]
        iterators = ", ".join('"parallel"' if kind == "P" else '"reduction"' for kind in kinds)
        scalars = [(self.fresh(), tensor.element) for tensor, _ in inputs + inits]
        body = Body(self)
        yielded = compute(body, *scalars)
        results = [Tensor(self.fresh(), tensor.shape, tensor.element) for tensor, _ in inits]

        def listed(operands):
            tensors = [tensor for tensor, _ in operands]
            return f"{', '.join(t.name for t in tensors)} : {', '.join(map(self.type, tensors))}"

        self.lines += [
            f"{', '.join(r.name for r in results)} = linalg.generic {{indexing_maps = "
            f"[{', '.join(maps)}], iterator_types = [{iterators}]}}",
            f"    ins({listed(inputs)}) outs({listed(inits)}) {{",
            f"^bb0({', '.join(f'{name}: {of}' for name, of in scalars)}):",
            *(f"  {line}" for line in body.lines),
            f"  linalg.yield {' : '.join(map(', '.join, zip(*yielded, strict=True)))}",
            f"}} -> ({', '.join(map(self.type, results))})",
        ]
        return results

    def along(self, loops, sizes):
        """The shape and the subscripts of an operand that `loops` index."""
        return [sizes[n] for n in loops], [f"d{n}" for n in loops]

    def shuffled(self, loops, chance=0.3):
        loops = list(loops)
        return self.random.sample(loops, len(loops)) if self.random.random() < chance else loops

    def companion(self, sizes):
        """An input that is read along some of the loops."""
        loops = [n for n in self.shuffled(range(len(sizes))) if self.random.random() < 0.75]
        shape, at = self.along(loops, sizes)
        return self.operand(shape), at

    def shrunk(self, tensor):
        """`tensor`, which may hold sums, brought within the limit."""
        shape, at = self.along(range(len(tensor.shape)), tensor.shape)
        blank = self.empty(shape, tensor.element)
        return self.generic(
            [(tensor, at)], [(blank, at)], "P" * len(at), lambda b, x, _: [b.small(x)]
        )

    def static_dims(self, tensor):
        return [dim for dim, size in enumerate(tensor.shape) if size != self.dynamic]

    def fits(self, shape, before):
        """Whether a new shape is within the budget, and dynamic only where the old one was."""
        is_same = shape.count(self.dynamic) == before.count(self.dynamic)
        return is_same and prod(max(size, 1) for size in shape) <= 4 * self.budget

    # Each of these adds an op on `source` and returns its results, or returns None.

    def map(self, source):
        sizes, at = list(source.shape), [f"d{n}" for n in range(len(source.shape))]
        for dim in self.static_dims(source):
            if self.random.random() < 0.12:
                size, loop = sizes[dim], f"d{dim}"
                at[dim], sizes[dim] = self.random.choice(
                    [
                        (f"{size - 1} - {loop}", size),
                        (f"{loop} floordiv 2", 2 * size),
                        (f"{loop} mod {size}", size + 3),
                        (f"{loop} * 2", (size + 1) // 2),
                        (f"{loop} + {size // 3}", size - size // 3),
                        (f"{size // 2}", 3),
                    ]
                )
        if not self.fits(sizes, source.shape):
            return None
        if len(sizes) < 4 and self.random.random() < 0.15:
            sizes.append(self.size(self.budget // max(prod(sizes), 1)))
        inputs = [(source, at), *(self.companion(sizes) for _ in range(self.random.randint(0, 2)))]
        inits = []
        for _ in range(self.random.choice([1, 1, 1, 1, 2])):
            shape, written = self.along(self.shuffled(range(len(sizes))), sizes)
            make = self.operand if self.random.random() < 0.15 else self.empty
            inits.append((make(shape, self.element()), written))

        def compute(body, *scalars):
            values = list(scalars[: len(inputs)])
            if sizes and self.random.random() < 0.2:
                index = body.op(
                    f"linalg.index {self.random.randrange(len(sizes))} : index", "index"
                )
                values.append(body.small(body.cast(index, "i32")))
            yielded = []
            for (init, _), old in zip(inits, scalars[len(inputs) :], strict=True):
                own = [*values, old] if init in self.values + self.arguments else values
                mixed = body.mix(own, init.element if init.element in _WIDE else "f32")
                yielded.append(
                    body.cast(body.small(mixed) if len(own) > 1 else mixed, init.element)
                )
            return yielded

        return self.generic(inputs, inits, "P" * len(sizes), compute)

    def reduce(self, source):
        sizes, of = source.shape, self.random.choice(_WIDE)
        kinds = [self.random.choice("PR") for _ in sizes]
        if "R" not in kinds:
            return None
        inputs = [(source, self.along(range(len(sizes)), sizes)[1])]
        inputs += [self.companion(sizes)] if self.random.random() < 0.3 else []
        shape, at = self.along(self.shuffled(n for n, k in enumerate(kinds) if k == "P"), sizes)
        kind = self.random.choice(["add", "add", "add", "sub", "max", "min", "ordered"])

        def compute(body, *scalars):
            term, total = body.mix(scalars[:-1], of), scalars[-1]
            if kind == "ordered":
                return [body.small(body.binary("sub", term, body.binary("add", total, total)))]
            return [body.binary(kind, total, term)]

        return self.shrunk(*self.generic(inputs, [(self.init(shape, of), at)], kinds, compute))

    def argmax(self, source):
        if not source.shape:
            return None
        sizes, loop = source.shape, self.random.randrange(len(source.shape))
        shape, at = self.along([n for n in range(len(sizes)) if n != loop], sizes)
        of, index_type = self.random.choice(_WIDE), self.random.choice(["i32", "i64"])
        inits = [(self.init(shape, of), at), (self.init(shape, index_type), at)]
        uses_max = self.random.random() < 0.5

        def compute(body, value, best, where):
            value = body.cast(value, of)
            here = body.cast(body.op(f"linalg.index {loop} : index", "index"), index_type)
            wins = body.greater(value, best)
            most = body.binary("max", value, best) if uses_max else body.select(wins, value, best)
            return [most, body.select(wins, here, where)]

        kinds = ["R" if n == loop else "P" for n in range(len(sizes))]
        most, where = self.generic(
            [(source, self.along(range(len(sizes)), sizes)[1])], inits, kinds, compute
        )
        return [most, *self.shrunk(where)][: self.random.choice([1, 2, 2])]

    def multiply(self, inputs, shape, at, kinds):
        of = self.random.choice(_WIDE)

        def compute(body, a, b, total):
            return [
                body.binary("add", total, body.binary("mul", body.cast(a, of), body.cast(b, of)))
            ]

        inputs = self.random.sample(inputs, 2)
        return self.shrunk(*self.generic(inputs, [(self.init(shape, of), at)], kinds, compute))

    def contract(self, source):
        sizes, roles = list(source.shape), [self.random.choice("bmmkk") for _ in source.shape]
        if "k" not in roles:
            return None

        def loops(wanted):
            return [n for n, role in enumerate(roles) if role in wanted]

        for _ in range(self.random.choice([0, 1, 1, 1, 2])):
            held = max(prod(sizes[n] for n in loops(wanted)) for wanted in ("bmn", "bkn"))
            sizes.append(self.size(2 * self.budget // max(held, 1)))
            roles.append("n")
        shape, at = self.along(self.shuffled(loops("bkn"), 0.5), sizes)
        other = self.operand(shape, source.element if self.random.random() < 0.8 else None)
        inputs = [(source, self.along(loops("bmk"), sizes)[1]), (other, at)]
        kinds = ["R" if role == "k" else "P" for role in roles]
        return self.multiply(inputs, *self.along(self.shuffled(loops("bmn")), sizes), kinds)

    def convolve(self, source):
        sizes, kinds = list(source.shape), ["P"] * len(source.shape)
        at, filter_loops = [f"d{n}" for n in range(len(sizes))], []
        for dim in self.shuffled(self.static_dims(source), 1)[: self.random.choice([1, 2, 2])]:
            taps, stride, dilation = (
                self.random.choice(n) for n in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2])
            )
            if (reach := (taps - 1) * dilation + 1) <= sizes[dim]:
                at[dim] = f"d{dim} * {stride} + d{len(sizes)} * {dilation}"
                sizes[dim] = (sizes[dim] - reach) // stride + 1
                filter_loops.append(len(sizes))
                sizes.append(taps)
                kinds.append("R")
        if not filter_loops or not self.fits(sizes[: len(at)], source.shape):
            return None
        style = self.random.choice(["dense", "dense", "depthwise", "pool"])
        channels = self.shuffled([n for n, text in enumerate(at) if "+" not in text], 1)[:1]
        filter_loops += channels if style != "pool" else []
        if style == "dense":
            kinds = ["R" if n in channels else kind for n, kind in enumerate(kinds)]
            held = [
                prod(sizes[n] for n in part)
                for part in (filter_loops, [n for n, k in enumerate(kinds) if k == "P"])
            ]
            filter_loops.append(len(sizes))
            sizes.append(self.size(2 * self.budget // max(*held, 1)))
            kinds.append("P")
        shape, written = self.along(
            self.shuffled((n for n, k in enumerate(kinds) if k == "P"), 0.5), sizes
        )
        window, read = self.along(self.shuffled(filter_loops, 0.7), sizes)
        if style != "pool":
            inputs = [(source, at), (self.operand(window, source.element), read)]
            return self.multiply(inputs, shape, written, kinds)
        inputs = [(source, at), (self.empty(window, "f32"), read)]
        return self.generic(
            inputs,
            [(self.init(shape, "f32"), written)],
            kinds,
            lambda body, x, _, most: [body.binary("max", most, body.cast(x, "f32"))],
        )

    def gather(self, source):
        if not (dims := self.static_dims(source)):
            return None
        dim, sizes = self.random.choice(dims), list(source.shape)
        sizes[dim] = self.size(self.budget * sizes[dim] // max(prod(sizes), 1))
        shape, at = self.along(range(len(sizes)), sizes)

        def compute(body, chosen, _):
            position = [body.op(f"linalg.index {n} : index", "index") for n in range(len(sizes))]
            offset = body.binary("add", body.cast(chosen, "i32"), body.cast(position[dim], "i32"))
            offset = body.binary("mul", offset, offset)
            limit = body.number(source.shape[dim], "i32")
            inside = body.op(f"arith.remui {offset[0]}, {limit[0]} : i32", "i32")
            position[dim] = body.op(f"arith.index_cast {inside[0]} : i32 to index", "index")
            indices = ", ".join(name for name, _ in position)
            return [
                body.op(
                    f"tensor.extract {source.name}[{indices}] : {self.type(source)}", source.element
                )
            ]

        inits = [(self.empty(shape, source.element), at)]
        return self.generic([self.companion(sizes)], inits, "P" * len(sizes), compute)

    def reshape(self, source):
        shape, dims = list(source.shape), self.static_dims(source)
        if not dims:
            return None
        dim = self.random.choice(dims)
        merges = dim + 1 in dims and (len(shape) > 4 or self.random.random() < 0.5)
        if merges:
            shape[dim : dim + 2] = [shape[dim] * shape[dim + 1]]
        else:
            factor = self.random.choice([n for n in range(1, 70) if shape[dim] % n == 0])
            shape[dim : dim + 1] = self.shuffled([factor, shape[dim] // factor], 1)
        if len(shape) > 5 or not self.fits(shape, source.shape):
            return None
        groups = [[n] for n in range(max(len(shape), len(source.shape)))]
        groups[dim : dim + 2] = [[dim, dim + 1]]
        op = f"tensor.{'collapse' if merges else 'expand'}_shape {source.name} {groups}"
        op += "" if merges else f" output_shape [{self.sizes(shape)}]"
        return [self.define(shape, source.element, f"{op} : {self.type(source)} into TYPE")]

    def pad(self, source):
        dims, rank = self.static_dims(source), range(len(source.shape))
        low, high = ([self.random.choice([0, 0, 1, 3]) * (n in dims) for n in rank] for _ in "lh")
        shape = [sum(parts) for parts in zip(low, source.shape, high, strict=True)]
        if not dims or not self.fits(shape, source.shape):
            return None
        value = self.scalar(self.random.choice([0, -2]), source.element)
        indices = ", ".join(f"{self.fresh()}: index" for _ in rank)
        region = f"{{\n^bb0({indices}):\n  tensor.yield {value} : {source.element}\n}}"
        op = f"tensor.pad {source.name} low{low} high{high} {region} : {self.type(source)} to TYPE"
        return [self.define(shape, source.element, op)]

    def part(self, source):
        """The shape of a random slice, and the text of its offsets, sizes and strides."""
        offsets, shape, strides = (
            [0] * len(source.shape),
            list(source.shape),
            [1] * len(source.shape),
        )
        for dim in self.static_dims(source):
            if self.random.random() < 0.6:
                offsets[dim], strides[dim] = (
                    self.random.randrange(shape[dim]) // 2,
                    self.random.choice([1, 1, 1, 2, 3]),
                )
                most = (shape[dim] - offsets[dim] - 1) // strides[dim] + 1
                shape[dim] = self.random.choice([most, (most + 1) // 2])
        return shape, f"{offsets} [{self.sizes(shape)}] {strides}"

    def slice(self, source):
        shape, ranges = self.part(source)
        if not shape or not self.fits(shape, source.shape):
            return None
        op = f"tensor.extract_slice {source.name}{ranges} : {self.type(source)} to TYPE"
        return [self.define(shape, source.element, op)]

    def insert(self, source):
        shape, ranges = self.part(source)
        if not shape or not self.fits(shape, source.shape):
            return None
        part = self.operand(shape, source.element)
        op = f"tensor.insert_slice {part.name} into {source.name}{ranges}"
        op += f" : {self.type(part)} into TYPE"
        return [self.define(source.shape, source.element, op)]

    def concat(self, source):
        if not (dims := self.static_dims(source)):
            return None
        dim, shape = self.random.choice(dims), list(source.shape)
        shape[dim] *= 2
        if not self.fits(shape, source.shape):
            return None
        parts = self.shuffled([source, self.operand(source.shape, source.element)], 1)
        names, types = ", ".join(p.name for p in parts), ", ".join(map(self.type, parts))
        return [
            self.define(
                shape, source.element, f"tensor.concat dim({dim}) {names} : ({types}) -> TYPE"
            )
        ]
