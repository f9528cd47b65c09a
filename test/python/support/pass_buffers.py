"""Programs on buffers that overlap, that manage their own memory, and that move vectors."""

import random
import re

import numpy as np

from support import buffer_programs
from support.buffer_programs import View


def _overlapping(arrays, shift):
    """Views of one array, each `shift` elements after the one before."""
    pool = np.concatenate([array.ravel() for array in arrays])
    return [pool[n * shift :][: array.size].reshape(array.shape) for n, array in enumerate(arrays)]


class Buffers(buffer_programs.Program):
    """Half of them say that their arguments are apart. In the others they overlap."""

    results = ()

    def __init__(self, seed):
        self.functions = []
        super().__init__(seed, 1 + seed % 4)
        self.shift = self.random.choice([None, None, None, 0, self.columns, 1])

    @property
    def text(self):
        text = "\n".join([*self.functions, super().text])
        if self.shift is None:
            return text
        text = text.replace(" {llvm.noalias}", "")
        # Their iterations now depend on each other.
        parallel = r"scf\.(?:forall|parallel) \(%i\) = \((\S+)\) to \((\S+)\) step \((\S+)\)"
        return re.sub(parallel, r"scf.for %i = \1 to \2 step \3", text)

    def arguments(self):
        arrays = [array.copy() for array in self.arrays]
        return arrays if self.shift is None else [*_overlapping(arrays[:3], self.shift), arrays[3]]

    def untiled(self):
        self.random.choice([super().untiled, super().untiled, self.staged])()

    def tiled(self, output=None):
        if output and self.random.random() < 0.7:  # Before the last op.
            self.staged()
        super().tiled(output)

    def store(self):
        self.random.choice([super().store, self.in_table, self.in_branch, self.grown])()

    def call(self):
        self.random.choice([super().call, self.through_callee, self.from_callee])()

    def scratch(self, op="alloc"):
        """A new buffer for a view's worth of rows, computed from the last one."""
        of = f"memref<{self.rows}x{self.columns}xi32>"
        name = self.define(f"memref.{op}() : {of}")
        self.lines.append(
            f"linalg.copy ins({self.last.name} : {self.last.type}) outs({name} : {of})"
        )
        self.compute([self.view()], scratch := View(name, of, name))
        return scratch

    def consume(self, name, of):
        self.last = self.view(self.random.choice(self.roots[:3]))
        operands = f"{name}, {self.last.name} : {of}, {self.last.type}"
        maps = ", ".join(["affine_map<(i, j) -> (i, j)>"] * 3)
        self.lines += [
            f"linalg.generic {{indexing_maps = [{maps}],",
            '    iterator_types = ["parallel", "parallel"]}',
            f"    ins({operands}) outs({self.last.name} : {self.last.type}) {{",
            "^bb0(%x: i32, %y: i32, %old: i32):",
            f"  %difference = arith.subi {self.random.choice(['%x, %y', '%y, %x'])} : i32",
            "  linalg.yield %difference : i32",
            "}",
        ]

    def staged(self):
        """A copy that may be needless, or not."""
        start = len(self.lines)
        scratch = self.scratch(self.random.choice(["alloc"] * 7 + ["alloca"]))
        if self.random.random() < 0.3:
            super().store()
        if self.random.random() < 0.8:
            self.temporaries.append(root := self.allocate())
            self.lines[start:start] = [self.lines.pop() for _ in range(3)][::-1]
            self.roots.append(root)
        target = self.last = self.view(self.temporaries[-1])
        self.lines.append(
            f"memref.copy {scratch.name}, {target.name} : {scratch.type} to {target.type}"
        )
        if self.random.random() < 0.6:
            read = self.random.choice([scratch, target, target, target])
            self.consume(read.name, read.type)

    def in_table(self):
        scratch = self.scratch(op := self.random.choice(["alloc", "alloca"]))
        of = f"memref<{scratch.type}>"
        table = self.define(f"memref.alloca() : {of}")
        self.lines.append(f"memref.store {scratch.name}, {table}[] : {of}")
        self.consume(loaded := self.define(f"memref.load {table}[] : {of}"), scratch.type)
        if op == "alloc":
            self.lines.append(
                f"memref.dealloc {self.random.choice([loaded, scratch.name])} : {scratch.type}"
            )

    def in_branch(self):
        outer, corner = self.scratch(), self.constant(0)
        value = self.define(f"memref.load %a1[{corner}, {corner}] : {self.whole}")
        test = self.define(f"arith.cmpi sgt, {value}, {self.constant(0, 'i32')} : i32")
        chosen = self.define(f"scf.if {test} -> {outer.type} {{")
        inner = self.scratch(self.random.choice(["alloc", "alloca"]))
        self.lines += [f"scf.yield {inner.name} : {outer.type}", "} else {"]
        self.lines += [f"scf.yield {outer.name} : {outer.type}", "}"]
        self.consume(chosen, outer.type)

    def grown(self):
        scratch, size = self.scratch(), self.rows * self.columns
        small, large = (f"memref<{n}xi32>" for n in (size, size + 5))
        flat = self.define(
            f"memref.collapse_shape {scratch.name} [[0, 1]] : {scratch.type} into {small}"
        )
        grown = self.define(f"memref.realloc {flat} : {small} to {large}")
        view = f"offset: [0], sizes: [{self.rows}, {self.columns}], strides: [{self.columns}, 1]"
        cast = self.define(f"memref.reinterpret_cast {grown} to {view} : {large} to {scratch.type}")
        self.consume(cast, scratch.type)
        self.lines.append(f"memref.dealloc {grown} : {large}")

    def callee(self, operand, result, *body):
        name, visibility = f"@f{self.count}", self.random.choice(["private", ""])
        self.functions += [
            f"func.func {visibility} {name}(%m: {operand.type}) -> {result} {{",
            *body,
            "}",
        ]
        return self.define(f"func.call {name}({operand.name}) : ({operand.type}) -> {result}")

    def through_callee(self):
        """Writes through the view that a callee returns."""
        root, of = self.random.choice(self.roots), f"memref<{self.height * self.columns}xi32>"
        flat = self.callee(
            root,
            of,
            f"%flat = memref.collapse_shape %m [[0, 1]] : {self.whole} into {of}",
            f"return %flat : {of}",
        )
        self.lines.append(f"linalg.mul ins({flat}, {flat} : {of}, {of}) outs({flat} : {of})")

    def from_callee(self):
        of = f"memref<{self.rows}x{self.columns}xi32>"
        new = self.callee(
            self.last,
            of,
            f"%new = memref.alloc() : {of}",
            f"memref.copy %m, %new : {self.last.type} to {of}",
            f"return %new : {of}",
        )
        self.consume(new, of)
        self.lines += [f"memref.dealloc {new} : {of}"] * self.random.randint(0, 1)


class Transfers:
    """Reads vectors from one buffer and writes them to another, which may overlap it."""

    results = ()

    def __init__(self, seed):
        self.random = choose = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.element, dtype = choose.choice(
            [("i32", np.int32), ("f32", np.float32), ("i8", np.int8), ("index", np.int64)]
        )
        self.shape = [choose.randint(2, 6) for _ in range(choose.choice([0, 1, 1, 2, 2, 2, 3, 3]))]
        self.arrays = [np.asarray(self.numbers.integers(0, 99, self.shape), dtype) for _ in "ab"]
        self.shift = choose.choice([None, None, 0, 1])
        # The memory is in column-major order, as far as the types tell.
        self.is_strided = bool(self.shape) and choose.random() < 0.25
        sizes = [choose.choice(["?", str(size)]) for size in self.shape]
        layout = f", strided<[{', '.join('?' * len(sizes))}]>" * self.is_strided
        self.memory = f"memref<{'x'.join([*sizes, self.element])}{layout}>"
        parameters = f"%a: {self.memory}, %b: {self.memory}"
        prologue = [f"%c{n} = arith.constant {n} : index" for n in range(6)]
        self.lines = [*prologue, f"%pad = arith.constant {dtype(-9)} : {self.element}"]
        form = choose.choice(["plain", "plain", "for", "if", "forall", "call"])
        self.lines += {
            "for": ["scf.for %i = %c0 to %c2 step %c1 {"],
            "if": ["%true = arith.constant true", "scf.if %true {"],
            "forall": ["scf.forall (%i) in (1) {"],
        }.get(form, [])
        self.move("%a", "%b", "%i" if form == "for" else "%c0")
        self.lines += ["}"] * (form in ("for", "if", "forall"))
        name = "private @move" if form == "call" else "@main"
        self.lines = [f"func.func {name}({parameters}) {{", *self.lines, "return", "}"]
        if form == "call":
            call = f"call @move(%b, %a) : ({self.memory}, {self.memory}) -> ()"
            self.lines += [f"func.func @main({parameters}) {{", call, call, "return", "}"]
        self.text = "\n".join(self.lines)

    def arguments(self):
        arrays = [array.T.copy() if self.is_strided else array.copy() for array in self.arrays]
        arrays = arrays if self.shift is None else _overlapping(arrays, self.shift)
        return [array.T if self.is_strided else array for array in arrays]

    def move(self, source, target, start):
        choose, rank = self.random, len(self.shape)
        lanes = [choose.choice([1, 2, 3, 5]) for _ in range(choose.randint(min(rank, 1), rank))]
        vector = f"vector<{'x'.join([*map(str, lanes), self.element])}>"
        at, how = self.access(lanes, start, "%read_mask")
        self.lines.append(
            f"%v = vector.transfer_read {source}[{at}], %pad{how} : {self.memory}, {vector}"
        )
        at, how = self.access(lanes, start, "%write_mask")
        self.lines.append(
            f"vector.transfer_write %v, {target}[{at}]{how} : {vector}, {self.memory}"
        )

    def access(self, lanes, start, mask):
        """The indices of a transfer, and its mask and attributes."""
        choose, rank = self.random, len(self.shape)
        dims = list(range(rank - len(lanes), rank))
        if choose.random() < 0.5:
            dims = choose.sample(range(rank), len(lanes))
        if "read" in mask and len(dims) > 1 and choose.random() < 0.25:
            dims[choose.randrange(len(dims))] = None  # A broadcast.
        firsts = [choose.randrange(size) for size in self.shape]
        at = ", ".join(start if first == 1 else f"%c{first}" for first in firsts)
        in_bounds = [
            dim is None or (firsts[dim] + count <= self.shape[dim] and choose.random() < 0.7)
            for dim, count in zip(dims, lanes, strict=True)
        ]
        how = ""
        # Upstream misplaces the mask of a write, or of a transposing read, that skips a dimension.
        used = [dim for dim in dims if dim is not None]
        skips = min(used, default=rank) != rank - len(used)
        can_mask = not skips or ("read" in mask and used == sorted(used))
        if lanes and can_mask and choose.random() < 0.4:
            # A mask follows the order of the memory's dimensions.
            pairs = sorted((d, n) for d, n in zip(dims, lanes, strict=True) if d is not None)
            bits = self.numbers.random([count for _, count in pairs]) < 0.7
            of = f"vector<{'x'.join(map(str, bits.shape))}xi1>"
            self.lines.append(f"{mask} = arith.constant dense<{str(bits.tolist()).lower()}> : {of}")
            how = f", {mask}"
        loops = ", ".join(f"d{n}" for n in range(rank))
        results = ", ".join("0" if dim is None else f"d{dim}" for dim in dims)
        how += f" {{permutation_map = affine_map<({loops}) -> ({results})>"
        return at, f"{how}, in_bounds = {str(in_bounds).lower()}}}"
