"""Writes the text of a random program on tensors: its values, and the parts of its ops."""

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
WIDE = ["f32"] * 5 + ["f64", "i32", "i32", "i64"]  # These hold any sum exactly.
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


class Writer:
    def __init__(self, seed):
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

    @property
    def text(self):
        results = [v for v in self.values if v not in self.used or self.count % 5 == 0]
        types = ", ".join(map(self.type, results))
        parameters = ", ".join(f"{a.name}: {self.type(a)}" for a in self.arguments)
        ending = f"return {', '.join(v.name for v in results)} : {types}"
        return "\n".join(
            [f"func.func @main({parameters}) -> ({types}) {{", *self.lines, ending, "}"]
        )

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def element(self):
        return self.random.choice(WIDE * 2 + list(DTYPES))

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
