"""What the body of a generic computes, read once and consulted for every plan."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from mlir import ir

from linfuse._ir import marks, ops
from linfuse._ir.generic import Generic
from linfuse._ir.subscripts import subscripts
from linfuse._ir.types import element_bytes
from linfuse._lazy import cached_property

_OTHER_VECTOR_OPS = {
    *("affine.apply", "cf.assert", "linalg.index", "linalg.yield"),
    *("complex.constant", "complex.create", "complex.im", "complex.re"),
    *("memref.dim", "memref.load", "scf.for", "scf.if", "scf.yield"),
    *("tensor.dim", "tensor.extract"),  # Until they are bufferized.
}
_ELEMENT_TYPES = {"i1", "i8", "i16", "i32", "i64", "index", "f16", "bf16", "f32", "f64"}
_ELEMENT_TYPES |= {"f8E4M3FN", "f8E5M2", "complex<f32>", "complex<f64>"}

# Associative and commutative ops, by the value that leaves the other operand as it is. "min" and
# "max" stand for the limits of a signed integer.
IDENTITIES: dict[str, float | str] = {
    "arith.addf": -0.0,
    "arith.mulf": 1.0,
    "arith.maximumf": float("-inf"),
    "arith.minimumf": float("inf"),
    "arith.maxnumf": float("nan"),
    "arith.minnumf": float("nan"),
    "arith.addi": 0,
    "arith.muli": 1,
    "arith.andi": -1,
    "arith.ori": 0,
    "arith.xori": 0,
    "arith.maxsi": "min",
    "arith.minsi": "max",
    "arith.maxui": 0,
    "arith.minui": -1,
}
_SUBTRACTIONS = {"arith.subf": "arith.addf", "arith.subi": "arith.addi"}


@dataclass(eq=False)
class Instruction:
    op: ir.OpView
    name: str
    operands: list[ir.Value]
    results: list[ir.Value]
    regions: list["Region"]

    @property
    def asserts(self) -> bool:
        inner = (step for region in self.regions for step in region.walk())
        return any(step.name == "cf.assert" for step in (self, *inner))

    @cached_property
    def attributes(self) -> dict[str, ir.Attribute]:
        """Less the flags that let LLVM assume things of lanes that hold no element."""
        named = {name: self.op.attributes[name] for name in self.op.attributes}
        return {n: a for n, a in named.items() if n not in ("fastmath", "overflowFlags", "isExact")}


@dataclass(eq=False)
class Region:
    arguments: list[ir.Value]
    instructions: list[Instruction]
    yielded: list[ir.Value]

    @classmethod
    def of(cls, block: ir.Block) -> "Region":
        *instructions, last = (
            Instruction(
                op,
                op.name,
                list(op.operands),
                list(op.results),
                [cls.of(inner) for region in op.regions for inner in region.blocks],
            )
            for op in block.operations
        )
        return cls(list(block.arguments), instructions, last.operands)

    def walk(self) -> Iterator[Instruction]:
        for instruction in self.instructions:
            yield instruction
            for region in instruction.regions:
                yield from region.walk()


# How a value changes from one lane to the next: by a known integer, zero included, or else None.
# One that is absent is defined outside the body, and so is the same in every lane.
Steps = dict[ir.Value, int | None]


class Body:
    def __init__(self, generic: Generic) -> None:
        self.region = Region.of(generic.body)
        self.inputs = self.region.arguments[: len(generic.inputs)]
        self.accumulators = self.region.arguments[len(generic.inputs) :]
        if generic.reductions:
            self._contract_dot_products()
            self._contract_products()

    @cached_property
    def instructions(self) -> list[Instruction]:
        return list(self.region.walk())

    @cached_property
    def definitions(self) -> dict[ir.Value, Instruction]:
        return {r: i for i in self.instructions for r in i.results}

    def part(
        self, inputs: list[ir.Value], among: Container[ir.Operation], result: ir.Value = None
    ) -> "Body":
        """What computes `result`, or else the outputs, from `inputs`, and the asserts `among`."""
        accumulators = self.accumulators if result is None else []
        yielded = self.region.yielded if result is None else [result]
        kept, needed = [], set(yielded)
        for step in reversed(self.region.instructions):
            asserts = step.op.operation in among and step.asserts
            if asserts or needed.intersection(step.results).difference(inputs):
                kept.append(step)
                needed.update(step.operands, ops.outside_values(step.op) if step.regions else ())
        return self._with(Region([*inputs, *accumulators], kept[::-1], yielded), len(inputs))

    def independent_of(self, inputs: Iterable[ir.Value], loops: Container[int]) -> "Body":
        """The steps that none of `inputs` reaches, nor the position in any of `loops`.

        It yields the floats that the other steps take from those.
        """
        kept, reached, taken = [], set(inputs), dict[ir.Value, None]()
        for step in self.region.instructions:
            moves = step.name == "linalg.index" and step.attributes["dim"].value in loops
            # These may be safe only after an assert.
            may_trap = step.name == "memref.load" or ops.divides_integers(step.name)
            if moves or may_trap or step.regions or step.asserts or reached & {*step.operands}:
                reached.update(step.results)
                taken |= dict.fromkeys(v for v in step.operands if v not in reached)
            else:
                kept.append(step)
        own = {*self.inputs, *self.definitions}
        yielded = [v for v in taken if v in own and isinstance(v.type, ir.FloatType)]
        return self._with(Region(self.region.arguments, kept, yielded), len(self.inputs))

    @cached_property
    def behind_first_input(self) -> "Body":
        """The steps that depend on it, less those that only choose between its fields."""
        kept, reached = [], {self.inputs[0]}
        for step in self.region.instructions:
            if reached.intersection(step.operands):
                if step.name != "arith.select" or step.operands[0] in reached:
                    kept.append(step)
                reached.update(step.results)
        region = Region(self.region.arguments, kept, self.region.yielded)
        return self._with(region, len(self.inputs))

    @classmethod
    def _with(cls, region: Region, inputs: int) -> "Body":
        body = cls.__new__(cls)
        body.region = region
        body.inputs, body.accumulators = region.arguments[:inputs], region.arguments[inputs:]
        return body

    def _contract_products(self) -> None:
        """Make `accumulator + x * y` one step.

        Nothing else is contracted: a product that fusion has repeated in two ops has to round alike
        in both, or `x * c - max(x * c)` would not be zero at the maximum.
        """
        products = {
            i.results[0]: i
            for i in self.region.instructions
            if i.name == "arith.mulf"
            and isinstance(i.results[0].type, ir.F32Type | ir.F64Type)
            and len(list(i.results[0].uses)) == 1
        }
        for addition in [i for i in self.region.instructions if i.name == "arith.addf"]:
            for total, term in (addition.operands, addition.operands[::-1]):
                if total in self.accumulators and term in products:
                    addition.name = "llvm.intr.fmuladd"
                    addition.operands = [*products[term].operands, total]
                    self.region.instructions.remove(products[term])

    def _contract_dot_products(self) -> None:
        """Make one step of a marked sum, and of the shifts and products that lead to it."""
        made = {result: i for i in self.region.instructions for result in i.results}
        for total in [i for i in self.region.instructions if marks.DOT_PRODUCT in i.op.attributes]:
            steps, operands, pending = set(), [], total.operands[::-1]
            while pending:
                if step := made.get(value := pending.pop()):
                    steps.add(step)
                    pending += step.operands[::-1]
                elif value in self.region.arguments and value not in operands:
                    operands.append(value)
            if sum(value in self.inputs for value in operands) == 2:
                total.name, total.operands = marks.DOT_PRODUCT, operands
                self.region.instructions = [i for i in self.region.instructions if i not in steps]

    @cached_property
    def indexed_loops(self) -> set[int]:
        return {i.attributes["dim"].value for i in self.instructions if i.name == "linalg.index"}

    @cached_property
    def reads(self) -> list[Instruction]:
        """The loads at positions that the body computes."""
        return [i for i in self.instructions if i.name in ("memref.load", "tensor.extract")]

    @cached_property
    def types(self) -> set[ir.Type]:
        return {value.type for value in (*self.region.arguments, *self.definitions)}

    @cached_property
    def lane_bytes(self) -> int:
        """The size of the type that fills one register. Wider ones take several."""
        parts = (of.element_type if isinstance(of, ir.ComplexType) else of for of in self.types)
        sizes = {
            4 if isinstance(of, ir.FloatType) and of.width < 32 else element_bytes(of)
            for of in parts
            if str(of) not in ("index", "i1")
        }
        if self.indexed_loops or self.reads:
            sizes.add(8 if sizes == {8} else 4)
        return min((size for size in sizes if size >= 4), default=max(sizes, default=1))

    @property
    def copied(self) -> ir.Value | None:
        """The one value that the body yields, if it does nothing else."""
        is_copy = not self.instructions and len(self.region.yielded) == 1
        return self.region.yielded[0] if is_copy else None

    @property
    def copies_an_input(self) -> bool:
        return self.copied is not None and self.copied in self.inputs

    def why_scalar(self) -> str | None:
        """What in the body has no vector form, if anything."""
        if odd := sorted({str(of) for of in self.types} - _ELEMENT_TYPES):
            return f"it computes on {odd[0]}, which has no vector form"
        for instruction in self.instructions:
            name = instruction.op.name
            if not name.startswith(("arith.", "math.")) and name not in _OTHER_VECTOR_OPS:
                return f"its body holds {name}, which has no vector form"
            if name == "memref.load" and not is_strided(instruction.operands[0].type):
                return "its body reads a buffer whose layout has no strides"
            if name in ("scf.for", "memref.dim") and not self._has_fixed_bounds(instruction):
                return f"its body holds {name} with operands that vary"
        return None

    def _has_fixed_bounds(self, instruction: Instruction) -> bool:
        return "unsignedCmp" not in instruction.attributes and all(
            ops.integer(value) is not None or not self._defines(value)
            for value in instruction.operands[:3]
        )

    def _defines(self, value: ir.Value) -> bool:
        regions = [self.region, *(r for i in self.instructions for r in i.regions)]
        return value in self.definitions or any(value in r.arguments for r in regions)

    def combiner(self, position: int) -> str | None:
        """The op that merges partial results of an output, if the body only folds terms into it."""
        value: ir.Value = self.accumulators[position]
        kinds: set[str] = set()
        while len(uses := list(value.uses)) == 1:
            user, operand = uses[0].owner, uses[0].operand_number
            if user.name == "linalg.yield" and operand == position and len(kinds) == 1:
                return kinds.pop()
            kind = _SUBTRACTIONS.get(user.name, user.name) if operand == 0 else user.name
            if kind not in IDENTITIES:
                break
            kinds.add(kind)
            value = user.result
        return None

    def count_unchanged(self, loop: int, varying: list[bool]) -> int:
        """How many instructions give the same in each step of `loop`."""
        steps = self.steps(loop, varying)
        values = ((*i.operands, *i.results) for i in self.instructions)
        return sum(all(steps.get(value, 0) == 0 for value in own) for own in values)

    def steps(self, loop: int, varying: list[bool]) -> Steps:
        """Each value's step if the lanes run along `loop` and the inputs vary as given."""
        steps: Steps = dict.fromkeys(self.accumulators)
        steps |= {value: None for value, varies in zip(self.inputs, varying, strict=True) if varies}
        for instruction in self.instructions:
            for region in instruction.regions:
                steps |= dict.fromkeys(region.arguments[1:])
            operands = [steps.get(value, 0) for value in instruction.operands]
            steps |= dict.fromkeys(instruction.results, _step(instruction, operands, loop))
        return steps


def _step(instruction: Instruction, operands: list[int | None], loop: int) -> int | None:
    name = instruction.name
    if name == "linalg.index":
        return int(instruction.attributes["dim"].value == loop)
    steps = [step for step in operands if step is not None]
    if instruction.regions or len(steps) < len(operands):
        return None
    if not any(steps):
        return 0
    # Only 64-bit arithmetic wraps as addresses do.
    if not instruction.results or element_bytes(instruction.results[0].type) != 8:
        return None
    if name in ("arith.index_cast", "arith.addi"):
        return sum(steps)
    if name == "arith.subi":
        return steps[0] - steps[1]
    if name == "arith.muli":
        for step, factor in zip(steps, reversed(instruction.operands), strict=True):
            if (number := ops.integer(factor)) is not None and abs(step * number) < 2**31:
                return step * number
    if name == "affine.apply":
        (result,) = subscripts(instruction.attributes["map"].value)
        if result.is_linear:
            return sum(c * steps[operand] for operand, c in result.coefficients.items())
    return None


def is_strided(memref: ir.MemRefType) -> bool:
    return isinstance(memref.layout, ir.StridedLayoutAttr) or memref.affine_map == (
        ir.AffineMap.get_identity(memref.rank)
    )


def identity_of(combiner: str, element: ir.Type) -> float:
    """The number that `combiner` leaves other values of type `element` unchanged by."""
    identity = IDENTITIES[combiner]
    if not isinstance(identity, str):
        return identity
    half = 1 << (element.width - 1 if isinstance(element, ir.IntegerType) else 63)
    return -half if identity == "min" else half - 1
