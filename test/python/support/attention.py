"""Attention as front ends spell it, built from generics over named loops."""

from dataclasses import dataclass

LOWEST = "-3.40282347E+38"


@dataclass(frozen=True)
class Tensor:
    name: str
    loops: str  # A letter for each dimension.
    element: str


class Program:
    """`sizes` has a size for each letter. Those in `dynamic` are left out of the types."""

    def __init__(self, dynamic="", **sizes):
        self.sizes, self.dynamic, self.arguments, self.lines = sizes, dynamic, [], []

    def type(self, x):
        sizes = ("?" if loop in self.dynamic else str(self.sizes[loop]) for loop in x.loops)
        return f"tensor<{'x'.join([*sizes, x.element])}>"

    def argument(self, loops, element="f32"):
        x = Tensor(f"%a{len(self.arguments)}", loops, element)
        for dim, loop in enumerate(loops):
            if loop in self.dynamic and not any(loop in other.loops for other in self.arguments):
                self.lines.append(f"%dim_{loop} = arith.constant {dim} : index")
                self.lines.append(
                    f"%size_{loop} = tensor.dim {x.name}, %dim_{loop} : {self.type(x)}"
                )
        self.arguments.append(x)
        return x

    def _new(self, loops, element, text):
        x = Tensor(f"%t{len(self.lines)}", loops, element)
        self.lines.append(f"{x.name} = {text} {self.type(x)}")
        return x

    def empty(self, loops, element="f32"):
        sizes = ", ".join(f"%size_{loop}" for loop in loops if loop in self.dynamic)
        return self._new(loops, element, f"tensor.empty({sizes}) :")

    def full(self, loops, scalar, element="f32"):
        return self.map(loops, [], f"linalg.yield {scalar} : {element}", element)

    def generic(self, inputs, inits, body):
        """The body reads %x0, %x1, ..., the inits %o0, ..., and the loops as %i, %j and so on."""
        operands = [*inputs, *inits]
        loops = list(dict.fromkeys("".join(x.loops for x in (*inits, *inputs))))
        maps = (f"affine_map<({', '.join(loops)}) -> ({', '.join(x.loops)})>" for x in operands)
        kinds = ('"parallel"' if n in inits[0].loops else '"reduction"' for n in loops)
        names = [*(f"%x{n}" for n in range(len(inputs))), *(f"%o{n}" for n in range(len(inits)))]

        def listed(word, xs):
            types = ", ".join(map(self.type, xs))
            return f"{word}({', '.join(x.name for x in xs)} : {types})" if xs else ""

        results = [
            Tensor(f"%t{len(self.lines)}_{n}", x.loops, x.element) for n, x in enumerate(inits)
        ]
        arguments = (f"{name}: {x.element}" for name, x in zip(names, operands, strict=True))
        self.lines.append(
            f"{', '.join(x.name for x in results)} = linalg.generic "
            f"{{indexing_maps = [{', '.join(maps)}], iterator_types = [{', '.join(kinds)}]}} "
            f"{listed('ins', inputs)} {listed('outs', inits)} {{\n"
            f"^bb0({', '.join(arguments)}):\n"
            + "".join(f"%{n} = linalg.index {loops.index(n)} : index\n" for n in loops)
            + f"{body}\n}} -> ({', '.join(map(self.type, inits))})"
        )
        return results

    def map(self, loops, inputs, body, element="f32"):
        """A body that ends without a yield gives its %r."""
        return self.fold(self.empty(loops, element), inputs, body)

    def fold(self, init, inputs, body):
        ending = "" if "linalg.yield" in body else f"\nlinalg.yield %r : {init.element}"
        return self.generic(inputs, [init], body + ending)[0]

    def binary(self, name, x, y):
        return self.map(x.loops, [x, y], f"%r = arith.{name} %x0, %x1 : f32")

    def reduce(self, name, x, start):
        body = f"%r = arith.{name} %x0, %o0 : {x.element}"
        return self.fold(self.full(x.loops.replace("j", ""), start, x.element), [x], body)

    def contract(self, loops, x, y):
        body = "%p = arith.mulf %x0, %x1 : f32\n%r = arith.addf %o0, %p : f32"
        return self.fold(self.full(loops, "%zero"), [x, y], body)

    def softmax(self, x):
        operands = (
            f"ins({x.name} : {self.type(x)}) outs({self.empty(x.loops).name} : {self.type(x)})"
        )
        return self._new(
            x.loops, "f32", f"linalg.softmax dimension({x.loops.index('j')}) {operands} ->"
        )

    def text(self, *results):
        types = ", ".join(map(self.type, results))
        lines = "\n".join(self.lines)
        return f"""
func.func @main({", ".join(f"{x.name}: {self.type(x)}" for x in self.arguments)}) -> ({types}) {{
%zero = arith.constant 0.0 : f32
%hidden = arith.constant 0xFF800000 : f32
%lowest = arith.constant {LOWEST} : f32
%false = arith.constant false
%true = arith.constant true
%first = arith.constant 0 : index
{lines}
return {", ".join(x.name for x in results)} : {types}
}}"""


def weights(program, scores, shift):
    return program.map(
        scores.loops, [program.binary("subf", scores, shift)], "%r = math.exp %x0 : f32"
    )


def normalized(program, scores, shift):
    powers = weights(program, scores, shift)
    return program.binary("divf", powers, program.reduce("addf", powers, "%zero"))


def softmax_of_jax(program, scores):
    """Its maximum meets minus infinity once more, and is broadcast by an op of its own."""
    peak = program.reduce("maximumf", scores, "%hidden")
    peak = program.binary("maximumf", program.full(peak.loops, "%hidden"), peak)
    return normalized(program, scores, program.map(scores.loops, [peak], "linalg.yield %x0 : f32"))


def softmax_by_select(program, scores):
    body = "%c = arith.cmpf ogt, %x0, %o0 : f32\n%r = arith.select %c, %x0, %o0 : f32"
    start = program.full(scores.loops.replace("j", ""), "%hidden")
    return normalized(program, scores, program.fold(start, [scores], body))


def softmax_of_torch(program, scores):
    """With an argmax that nothing reads, and zeros for a row of minus infinity."""
    rows = scores.loops.replace("j", "")
    inits = [program.full(rows, "%hidden"), program.full(rows, "%first", "index")]
    body = """%m = arith.maximumf %x0, %o0 : f32
              %c = arith.cmpf ogt, %x0, %o0 : f32
              %w = arith.select %c, %j, %o1 : index
              linalg.yield %m, %w : f32, index"""
    shares = normalized(program, scores, program.generic([scores], inits, body)[0])
    body = "%c = arith.cmpf oeq, %x0, %hidden : f32\n%r = arith.cmpi eq, %c, %false : i1"
    is_seen = program.reduce("ori", program.map(scores.loops, [scores], body, "i1"), "%false")
    return program.map(scores.loops, [shares, is_seen], "%r = arith.select %x1, %x0, %zero : f32")


def softmax_of_tosa(program, scores):
    """Its maximum starts finite, it multiplies by a reciprocal, and it compares in f64."""
    powers = weights(program, scores, program.reduce("maximumf", scores, "%lowest"))
    total = program.reduce("addf", powers, "%zero")
    body = "%one = arith.constant 1.0 : f32\n%r = arith.divf %one, %x0 : f32"
    shares = program.binary("mulf", powers, program.map(total.loops, [total], body))
    body = """%wide = arith.extf %x0 : f32 to f64
              %least = arith.constant 0xFFF0000000000000 : f64
              %r = arith.cmpf oeq, %wide, %least : f64"""
    is_blind = program.reduce("andi", program.map(scores.loops, [scores], body, "i1"), "%true")
    return program.map(scores.loops, [shares, is_blind], "%r = arith.select %x1, %zero, %x0 : f32")
