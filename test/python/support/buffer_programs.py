"""Random programs on buffers: views that alias, reads and writes in between, and partial tiles.

They compute on i32, whose sums are the same in any order.
"""

import random
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class View:
    name: str
    type: str
    root: str


class Program:
    def __init__(self, seed, length):
        self.random = choose = random.Random(seed)
        self.rows, self.columns = (
            choose.choice([5, 8, 13, 16, 70, 300]),
            choose.choice([3, 8, 17, 64]),
        )
        # A whole buffer has room for two views that are disjoint, and for many that overlap.
        self.height = self.rows * choose.choice([1, 1, 2]) + choose.choice([0, 0, 0, 2])
        self.whole = f"memref<{self.height}x{self.columns}xi32>"
        self.lines, self.count = [], 0
        numbers = np.random.default_rng(seed)
        shapes = [(self.height, self.columns)] * 3 + [(self.columns, self.columns)]
        self.arrays = [numbers.integers(-9, 10, shape, np.int32) for shape in shapes]
        self.roots = [View(f"%a{n}", self.whole, f"%a{n}") for n in range(3)]
        self.temporaries = [self.allocate() for _ in range(3)]
        self.roots += self.temporaries
        self.last = self.view()
        steps = [self.untiled] * 5 + [self.tiled] * 4 + [self.store, self.flat_update, self.call]
        for _ in range(length):
            choose.choice(steps)()
        self.tiled(self.view(choose.choice(self.roots[:3])))

    @property
    def text(self):
        square = f"memref<{self.columns}x{self.columns}xi32>"
        arrays = [*(f"%a{n}: {self.whole}" for n in range(3)), f"%square: {square}"]
        parameters = ", ".join(f"{array} {{llvm.noalias}}" for array in arrays)
        frees = [f"memref.dealloc {each.name} : {self.whole}" for each in self.temporaries]
        bump = f"""func.func private @bump(%m: {self.whole}) {{
          %i = arith.constant 1 : index
          %x = memref.load %m[%i, %i] : {self.whole}
          %y = arith.addi %x, %x : i32
          memref.store %y, %m[%i, %i] : {self.whole}
          return
        }}"""
        return "\n".join(
            [bump, f"func.func @main({parameters}) {{", *self.lines, *frees, "return", "}"]
        )

    def define(self, text):
        self.count += 1
        self.lines.append(f"%v{self.count} = {text}")
        return f"%v{self.count}"

    def constant(self, value, of="index"):
        return self.define(f"arith.constant {value} : {of}")

    def allocate(self):
        name = self.define(f"memref.alloc() : {self.whole}")
        value = self.constant(self.random.randint(0, 3), "i32")
        self.lines.append(f"linalg.fill ins({value} : i32) outs({name} : {self.whole})")
        return View(name, self.whole, name)

    def view(self, root=None):
        """Some `rows` rows of a buffer."""
        root = root or self.random.choice(self.roots)
        if self.random.random() < 0.04:
            other, corner = self.random.choice(self.roots), self.constant(0)
            value = self.define(f"memref.load %a0[{corner}, {corner}] : {self.whole}")
            test = self.define(f"arith.cmpi sgt, {value}, {self.constant(0, 'i32')} : i32")
            root = View(
                self.define(f"arith.select {test}, {root.name}, {other.name} : {self.whole}"),
                self.whole,
                "any",
            )
        if self.height == self.rows:
            return root
        spare = self.height - self.rows
        start, stride = self.random.choice(
            [(0, 1), (0, 1), (spare, 1), (1, 1), (0, 1 + spare // self.rows)]
        )
        layout = f"strided<[{stride * self.columns}, 1], offset: {start * self.columns}>"
        of = f"memref<{self.rows}x{self.columns}xi32, {layout}>"
        ranges = f"[{start}, 0] [{self.rows}, {self.columns}] [{stride}, 1]"
        return View(
            self.define(f"memref.subview {root.name}{ranges} : {self.whole} to {of}"), of, root.root
        )

    def operands(self, output):
        """The inputs and the output of the next op, which mostly reads the last one's."""
        first = self.last if self.random.random() < 0.85 else self.view()
        inputs = [first, *(self.view() for _ in range(self.random.choice([0, 0, 1])))]
        fresh = self.random.choice(self.temporaries) if self.random.random() < 0.7 else None
        self.last = output or self.view(fresh)
        return inputs, self.last

    def compute(self, inputs, output):
        kind = self.random.choice(["map", "map", "map", "accumulate", "product"])
        if (
            kind == "product"
            and {inputs[0].root, output.root}.isdisjoint(["any"])
            and inputs[0].root != output.root
        ):
            square = f"memref<{self.columns}x{self.columns}xi32>"
            if self.random.random() < 0.7:
                self.lines.append(
                    f"linalg.fill ins({self.constant(0, 'i32')} : i32) "
                    f"outs({output.name} : {output.type})"
                )
            self.lines.append(
                f"linalg.matmul ins({inputs[0].name}, %square : {inputs[0].type}, {square}) "
                f"outs({output.name} : {output.type})"
            )
            return
        maps = ", ".join(["affine_map<(i, j) -> (i, j)>"] * (len(inputs) + 1))
        scalars = [f"%x{n}" for n in range(len(inputs))]
        other = "%old" if kind == "accumulate" else scalars[-1]
        self.lines += [
            f"linalg.generic {{indexing_maps = [{maps}],",
            '    iterator_types = ["parallel", "parallel"]}',
            f"    ins({', '.join(v.name for v in inputs)} : {', '.join(v.type for v in inputs)})",
            f"    outs({output.name} : {output.type}) {{",
            f"^bb0({', '.join(f'{name}: i32' for name in scalars)}, %old: i32):",
            f"  %k = arith.constant {self.random.randint(2, 9)} : i32",
            "  %scaled = arith.muli %x0, %k : i32",
            f"  %sum = arith.addi %scaled, {other} : i32",
            "  linalg.yield %sum : i32",
            "}",
        ]

    def untiled(self):
        self.compute(*self.operands(None))

    def tiled(self, output=None):
        inputs, output = self.operands(output)
        step = self.random.choice([1, 2, 4, 5, 32])
        # Mostly a partition. Otherwise the tiles overlap, leave gaps, stop early or never run.
        size = max(1, step + self.random.choice([0] * 8 + [1, -1]))
        end = self.random.choice([self.rows] * 10 + [self.rows // 2, 0])
        roots = [view.root for view in inputs]
        is_independent = (
            size <= step and output.root not in roots and "any" not in (*roots, output.root)
        )
        loop = self.random.choice(["for", "forall", "parallel"] if is_independent else ["for"])
        bounds = [self.constant(n) for n in (0, end, step)]
        if loop == "for":
            self.lines.append("scf.for %i = {} to {} step {} {{".format(*bounds))
        else:
            self.lines.append("scf.{} (%i) = ({}) to ({}) step ({}) {{".format(loop, *bounds))
        count = self.define(f"affine.min affine_map<(i) -> ({size}, {self.rows} - i)>(%i)")

        def tile(view):
            stride = view.type.partition("strided<[")[2].partition(",")[0] or self.columns
            of = f"memref<?x{self.columns}xi32, strided<[{stride}, 1], offset: ?>>"
            ranges = f"[%i, 0] [{count}, {self.columns}] [1, 1]"
            return View(
                self.define(f"memref.subview {view.name}{ranges} : {view.type} to {of}"),
                of,
                view.root,
            )

        self.compute([*map(tile, inputs)], tile(output))
        self.lines.append("}")

    def store(self):
        source, target = self.random.choices(self.roots, k=2)
        at = [self.constant(self.random.randrange(size)) for size in (self.height, self.columns)]
        value = self.define(f"memref.load {source.name}[{', '.join(at)}] : {self.whole}")
        self.lines.append(
            f"memref.store {value}, {target.name}[{at[0]}, {self.constant(0)}] : {self.whole}"
        )

    def flat_update(self):
        root, of = self.random.choice(self.roots), f"memref<{self.height * self.columns}xi32>"
        flat = self.define(f"memref.collapse_shape {root.name} [[0, 1]] : {self.whole} into {of}")
        self.lines.append(f"linalg.add ins({flat}, {flat} : {of}, {of}) outs({flat} : {of})")

    def call(self):
        self.lines.append(
            f"func.call @bump({self.random.choice(self.roots).name}) : ({self.whole}) -> ()"
        )
