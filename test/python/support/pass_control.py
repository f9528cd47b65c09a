"""Programs on tensors with calls and control flow, whose regions yield any value in sight."""

from contextlib import contextmanager

from support.pass_tensors import DYNAMIC, Straight, Tensor


class Structured(Straight):
    lengths, depth = (1, 2, 2), 0

    def steps(self):
        plain = [*super().steps(), *[self.poke, self.insert] * 2]
        nested = [self.loop, self.repeat, self.branch, self.call] * 2
        nested += [self.switch, self.region, self.select, self.tiles, self.blocks, self.updates]
        return plain + nested * [3, 1, 0][self.depth]

    def carried(self, source):
        """Tensors for a region to take or to give, mostly of one shape."""
        shapes = [self.pick(*[source] * 3, self.pick(*self.values)).shape for _ in range(2)]
        return [source, *map(self.operand, shapes[: self.pick(0, 1, 1, 2)])]

    def like(self, tensors):
        return [Tensor(self.fresh(), tensor.shape) for tensor in tensors]

    def names(self, tensors):
        return ", ".join(tensor.name for tensor in tensors)

    def declared(self, tensors):
        return ", ".join(f"{tensor.name}: {self.type(tensor)}" for tensor in tensors)

    def bound(self, tensors, inits):
        return ", ".join(f"{a.name} = {b.name}" for a, b in zip(tensors, inits, strict=True))

    def count_up_to(self, most):
        less = self.scalar(f"arith.constant {self.random.randint(0, most) - 2} : index")
        return self.scalar(f"arith.addi %two, {less} : index")

    def condition(self):
        return self.scalar(f"arith.cmpi ne, {self.count_up_to(1)}, %c0 : index")

    def body(self, arguments, wanted):
        """Adds a few ops, and returns tensors with the shapes of `wanted`."""
        outer, self.values = self.values, [*self.values, *arguments]
        self.depth += 1
        self.grow(self.pick(0, 1, 1, 2))
        yielded = []
        for tensor in wanted:
            fitting = [value for value in self.values if value.shape == tensor.shape]
            value = self.pick(*fitting, *fitting[-2:] * 3) if fitting else self.fill(tensor.shape)
            if self.chance(0.3):
                other = self.operand(tensor.shape)
                value = self.named(
                    "add", self.listed([value, other]), self.init(tensor.shape), "-> TYPE"
                )
                self.values.append(value)
            yielded.append(value)
        self.values, self.depth = outer, self.depth - 1
        return yielded

    def yielding(self, arguments, wanted, after="}"):
        self.lines += [f"scf.yield {self.listed(self.body(arguments, wanted))}", after]

    def updated(self, results):
        """An update of one result shows whether another shares its buffer."""
        return results + ((self.chance(0.5) and self.poke(self.pick(*results))) or [])

    def loop(self, source):
        inits, end = self.carried(source), self.count_up_to(3)
        own, results = self.like(inits), self.like(inits)
        self.lines.append(
            f"{self.names(results)} = scf.for {self.fresh()} = %c0 to {end} step %c1 "
            f"iter_args({self.bound(own, inits)}) -> ({self.types(inits)}) {{"
        )
        self.yielding(own, inits)
        return self.updated(results)

    def repeat(self, source):
        inits, end = self.carried(source), self.count_up_to(3)
        before, after, results = (self.like(inits) for _ in range(3))
        i, j, types = self.fresh(), self.fresh(), f"({self.types(inits)}, index)"
        self.lines.append(
            f"{self.names(results)}, {self.fresh()} = scf.while "
            f"({self.bound(before, inits)}, {i} = %c0) : {types} -> {types} {{"
        )
        passed = self.body(before, inits) if self.chance(0.5) else before
        more = self.scalar(f"arith.cmpi slt, {i}, {end} : index")
        self.lines += [
            f"scf.condition({more}) {self.names(passed)}, {i} : {types[1:-1]}",
            f"}} do {{ ^bb0({self.declared(after)}, {j}: index):",
        ]
        yielded, step = self.body(after, inits), self.scalar(f"arith.addi {j}, %c1 : index")
        self.lines += [f"scf.yield {self.names(yielded)}, {step} : {types[1:-1]}", "}"]
        return self.updated(results)

    def branch(self, source):
        results, test = self.like(self.carried(source)), self.condition()
        self.lines.append(f"{self.names(results)} = scf.if {test} -> ({self.types(results)}) {{")
        self.yielding([], results, "} else {")
        self.yielding([], results)
        return self.updated(results)

    def switch(self, source):
        results, case = self.like(self.carried(source)), self.count_up_to(1)
        self.lines.append(
            f"{self.names(results)} = scf.index_switch {case} -> {self.types(results)} case 0 {{"
        )
        self.yielding([], results, "} default {")
        self.yielding([], results)
        return self.updated(results)

    def region(self, source):
        results = self.like(self.carried(source))
        self.lines.append(
            f"{self.names(results)} = scf.execute_region -> ({self.types(results)}) {{"
        )
        self.yielding([], results)
        return self.updated(results)

    def select(self, source):
        test, other = self.condition(), self.operand(source.shape)
        op = f"arith.select {test}, {self.names([source, other])} : TYPE"
        return self.updated([self.define(source.shape, op)])

    def tiles(self, source):
        """An `scf.forall` that computes each row of its results."""
        if not source.shape or 0 in source.shape or source.shape[0] == DYNAMIC:
            return None
        inits = [source, self.operand(source.shape)][: self.pick(1, 2)]
        own, results, i = self.like(inits), self.like(inits), self.fresh()
        shape, rank = [1, *source.shape[1:]], len(source.shape)
        ranges = f"[{', '.join([i, *['0'] * (rank - 1)])}] [{self.spelled(shape)}] {[1] * rank}"
        read = [*own, self.operand(source.shape)]
        self.lines.append(
            f"{self.names(results)} = scf.forall ({i}) in ({source.shape[0]}) "
            f"shared_outs({self.bound(own, inits)}) -> ({self.types(inits)}) {{"
        )
        rows = [
            self.define(shape, f"tensor.extract_slice {t.name}{ranges} : {self.type(t)} to TYPE")
            for t in read
        ]
        yielded = self.body(rows, rows[:-1])
        self.lines.append("scf.forall.in_parallel {")
        for row, whole in zip(yielded, own, strict=True):
            self.lines.append(
                f"tensor.parallel_insert_slice {row.name} into {whole.name}{ranges} "
                f": {self.type(row)} into {self.type(whole)}"
            )
        self.lines.append("} }")
        return self.updated(results)

    def maybe_poke(self, source):
        result = self.define(source.shape, f"scf.if {self.condition()} -> TYPE {{")
        self.lines += [f"scf.yield {self.listed(self.poke(source))}", "} else {"]
        self.lines += [f"scf.yield {self.listed([source])}", "}"]
        return [result]

    def updates(self, source):
        """A chain that is long enough to be analysed in pieces, with branches off it."""
        if not source.shape or 0 in source.shape or not self.chance(0.15):
            return None
        chain, kinds = [source], self.pick([self.poke] * 7, [self.poke, *[self.maybe_poke] * 4])
        for _ in range(self.random.randint(30, 55)):
            chain += self.pick(*kinds, self.insert)(chain[-1])
        return [*self.random.sample(chain[1:-1], self.pick(0, 0, 1)), chain[-1]]

    @contextmanager
    def function(self, operands, results):
        """Writes a function and a call of it. Gives its name and type, parameters and count."""
        name, count, own = f"@f{self.fresh()[2:]}", self.fresh(), self.like(operands)
        of = f"({self.types(operands)}, index, index, index) -> ({self.types(results)})"
        self.lines.append(
            f"{self.names(results)} = func.call "
            f"{name}({self.names(operands)}, %n, %two, {self.count_up_to(2)}) : {of}"
        )
        outer = self.lines, self.values, self.is_in_main
        self.values, self.is_in_main = list(own), False
        self.lines = [
            f"func.func {self.pick('private', 'private', '')} {name}({self.declared(own)}, "
            f"%n: index, %two: index, {count}: index) -> ({self.types(results)}) {{",
            "%c0 = arith.constant 0 : index",
            "%c1 = arith.constant 1 : index",
        ]
        yield (name, of), own, count
        self.functions += [*self.lines, "}"]
        self.lines, self.values, self.is_in_main = outer

    def call(self, source):
        operands = self.carried(source)
        results = self.like(self.random.choices(operands, k=self.pick(1, 2, 3)))
        with self.function(operands, results) as ((name, of), own, count):
            returned = self.body([], results)
            if self.chance(0.25):
                more = self.scalar(f"arith.cmpi sgt, {count}, %c0 : index")
                less = self.scalar(f"arith.subi {count}, %c1 : index")
                chosen, inner = self.like(results), self.like(results)
                self.lines.append(
                    f"{self.names(chosen)} = scf.if {more} -> ({self.types(results)}) {{"
                )
                passed = self.names(self.body(returned, own))
                self.lines.append(
                    f"{self.names(inner)} = func.call {name}({passed}, %n, %two, {less}) : {of}"
                )
                self.yielding(inner, results, "} else {")
                self.lines += [f"scf.yield {self.listed(returned)}", "}"]
                returned = chosen
            self.lines.append(f"return {self.listed(returned)}")
        return self.updated(results)

    def blocks(self, source):
        """A callee whose branches form a loop, or a triangle."""
        operands = self.carried(source)
        results = self.like(operands)
        with self.function(operands, results) as (_, own, count):
            head, last, i = self.like(own), self.like(own), self.fresh()
            types = f"{self.types(own)}, index"
            self.lines += [
                f"cf.br ^head({self.names(own)}, %c0 : {types})",
                f"^head({self.declared(head)}, {i}: index):",
            ]
            more = self.scalar(f"arith.cmpi slt, {i}, {count} : index")
            self.lines += [f"cf.cond_br {more}, ^body, ^exit({self.listed(head)})", "^body:"]
            yielded, step = self.body(head, own), self.scalar(f"arith.addi {i}, %c1 : index")
            back = f"^head({self.names(yielded)}, {step} : {types})"
            self.lines += [
                f"cf.br {self.pick(back, back, f'^exit({self.listed(yielded)})')}",
                f"^exit({self.declared(last)}):",
            ]
            self.lines.append(f"return {self.listed(self.body(last, results))}")
        return self.updated(results)
