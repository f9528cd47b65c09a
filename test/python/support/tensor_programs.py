"""Random programs on tensors.

Every value is a small whole number, so the order of a sum cannot change it, and two lowerings have
to agree exactly. A longer program from the same seed starts with the shorter one.
"""

from math import prod

from support.tensor_text import WIDE, Writer


class Program(Writer):
    def __init__(self, seed, length):
        super().__init__(seed)
        kinds = [self.map] * 5 + [self.reduce, self.contract, self.convolve, self.reshape] * 2
        kinds += [self.argmax, self.gather, self.pad, self.slice, self.insert, self.concat]
        kinds += [self.stencil, self.narrow_product]
        while length:
            source = self.random.choice([self.values[-1]] * 3 + self.values)
            if made := self.random.choice(kinds)(source):
                self.used.add(source)
                self.values += made
                length -= 1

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
                mixed = body.mix(own, init.element if init.element in WIDE else "f32")
                yielded.append(
                    body.cast(body.small(mixed) if len(own) > 1 else mixed, init.element)
                )
            return yielded

        return self.generic(inputs, inits, "P" * len(sizes), compute)

    def reduce(self, source):
        sizes, of = source.shape, self.random.choice(WIDE)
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
        of, index_type = self.random.choice(WIDE), self.random.choice(["i32", "i64"])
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
        is_narrow = all(tensor.element in ("i8", "i16") for tensor, _ in inputs)
        of = "i32" if is_narrow and self.random.random() < 0.8 else self.random.choice(WIDE)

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

    def narrow_product(self, source):
        shape, at = self.along(range(len(source.shape)), source.shape)
        of = self.random.choice(["i8", "i8", "i16"])
        inits = [(self.empty(shape, of), at)]
        (narrow,) = self.generic(
            [(source, at)], inits, "P" * len(at), lambda b, x, _: [b.cast(x, of)]
        )
        return self.random.choice([self.contract, self.contract, self.convolve])(narrow)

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

    def stencil(self, source):
        """A map of several slices that are shifted against each other."""
        dims = self.static_dims(source)
        slack = [
            self.random.choice([0, 1, 2, n // 2]) % n if d in dims else 0
            for d, n in enumerate(source.shape)
        ]
        sizes = [size - spare for size, spare in zip(source.shape, slack, strict=True)]
        if not any(slack) or not self.fits(sizes, source.shape):
            return None
        shape, at = self.along(range(len(sizes)), sizes)
        inputs, of = [], self.random.choice(WIDE)
        for _ in range(self.random.randint(1, 3)):
            offsets = [self.random.randint(0, spare) for spare in slack]
            op = (
                f"tensor.extract_slice {source.name}{offsets} [{self.sizes(shape)}] {[1] * len(at)}"
            )
            inputs.append(
                (self.define(shape, source.element, f"{op} : {self.type(source)} to TYPE"), at)
            )
        inits = [(self.empty(shape, of), at)]
        return self.generic(
            inputs, inits, "P" * len(at), lambda b, *x: [b.small(b.mix(x[:-1], of))]
        )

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
        other = [*shape[:dim], self.random.choice([shape[dim], 1, 5]), *shape[dim + 1 :]]
        count = self.random.choice([1, 1, 2])
        shape[dim] += count * other[dim]
        if not self.fits(shape, source.shape):
            return None
        parts = self.shuffled(
            [source, *(self.operand(other, source.element) for _ in range(count))], 1
        )
        names, types = ", ".join(p.name for p in parts), ", ".join(map(self.type, parts))
        return [
            self.define(
                shape, source.element, f"tensor.concat dim({dim}) {names} : ({types}) -> TYPE"
            )
        ]
