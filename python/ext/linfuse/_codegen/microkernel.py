"""Which ops get a microkernel, and the nests that it consists of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index
from linfuse._codegen.nest import Nest, Source, access_of, with_item
from linfuse._codegen.panels import for_each_panel
from linfuse._ir import emit, marks
from linfuse._ir.body import Body, is_strided
from linfuse._ir.contraction import Contraction, Multiplicand, reused_inputs
from linfuse._ir.generic import Generic, Operand
from linfuse._target import cost

_VIEWS = {"memref.alloc", "memref.alloca", "memref.subview", "memref.cast", "memref.dim"}


@dataclass
class Microkernel:
    """A generic on memrefs that can run as vector loops."""

    generic: Generic
    body: Body
    before: list[ir.OpView]  # The ops of its block that are still to be visited.

    def for_each_nest(self, b: Builder, visit: Callable[[Nest, bool], None]) -> list[ir.OpView]:
        """Call `visit(nest, has_strided_rows)` wherever `b` is to build a nest's loops.

        Returns the ops that those loops stand for. Ops just before the generic that only set its
        accumulators are among them, since their values go straight into registers.
        """
        generic = self.generic

        sides = decoded_sides(generic)

        def version(nest: Nest, has_strided_rows: bool) -> emit.Values:
            def visit_panel(panel: Nest) -> None:
                visit(reduce(Nest.decoding, sides, panel), has_strided_rows)

            for_each_panel(b, generic, nest, visit_panel)
            return []

        rows = [memory.describe(b, o.value)[0].strides[-1] for o in generic.operands if o.shape]
        nest = Nest.of(b, generic, self.body, dense_rows=True)
        if not any(nest.may_reorder or not nest.reduces[loop] for loop in nest.loops):
            return []
        if dense := [b.compare("eq", n, 1) for n in rows if not isinstance(n, int)]:
            # Rows that may be strided seldom are, so that case gets code of its own.
            b.branch(
                reduce(lambda *both: b.apply("arith.andi", *both), dense),
                [],
                lambda: version(nest, False),
                lambda: version(Nest.of(b, generic, self.body, dense_rows=False), True),
            )
            return [generic.op]
        nest, setters = self._with_first_values(b, nest)
        version(nest, False)
        return [generic.op, *setters]

    def _with_first_values(self, b: Builder, nest: Nest) -> tuple[Nest, list[ir.OpView]]:
        setters = []
        for position in reversed(range(len(self.before) if nest.combiners else 0)):
            op = self.before[position]
            name = op.operation.name
            if name in _VIEWS or name.startswith(("arith.", "affine.apply", "affine.min")):
                continue
            if name != "linalg.generic" or marks.PLAN in op.attributes:
                break
            if (found := _first_value(b, Generic(op), self.generic, nest)) is None:
                break
            nest = replace(nest, inits=with_item(nest.inits, *found))
            setters.append(self.before.pop(position))
        return nest, setters


def microkernels(module: ir.Module) -> Iterator[Microkernel]:
    """The last of each block first, since a reduction may take in the ops before it."""
    blocks: dict[ir.Block, None] = {}

    def note(op: ir.Operation) -> ir.WalkResult:
        if op.name != "linalg.generic":
            return ir.WalkResult.ADVANCE
        blocks[op.block] = None
        return ir.WalkResult.SKIP

    module.operation.walk(note, ir.WalkOrder.PRE_ORDER)
    for block in blocks:
        before = list(block.operations)
        while before:
            if (op := before.pop()).operation.name == "linalg.generic":
                body = Body(generic := Generic(op))
                if why_scalar_loops(generic, body) is None:
                    is_changed = load_awkward_inputs(generic)
                    yield Microkernel(generic, Body(generic) if is_changed else body, before)


def why_scalar_loops(generic: Generic, body: Body) -> str | None:
    """Why the op has to run as scalar loops, if it does."""
    if marks.SEQUENTIAL in generic.op.attributes:
        return str(generic.op.attributes[marks.SEQUENTIAL].value)
    for operand in generic.operands:
        if isinstance(operand.value.type, ir.MemRefType) and not is_strided(operand.value.type):
            return "a buffer's layout has no strides"
    has_one_result = generic.reductions and all(generic.reduces)
    totals = (n for n, init in enumerate(generic.inits) if init.loops != set(generic.loops))
    if has_one_result and not all(map(body.combiner, totals)):
        return "it is one reduction whose steps have to be taken in order"
    return generic.why_sequential() or body.why_scalar()


def decoded_sides(generic: Generic) -> list[Multiplicand]:
    """The multiplicands of a matrix product that cheap ops of the body decode."""
    is_plain = len(generic.body.operations) <= 3 or not reused_inputs(generic)
    if is_plain or not (contraction := Contraction.of(generic)):
        return []
    return [
        side
        for side in (contraction.lhs, contraction.rhs)
        if side.is_decoded and not any(cost.is_function(op.name) for op in side.decode)
    ]


def load_awkward_inputs(generic: Generic) -> bool:
    """Have the body load each input that does not move steadily forwards, but for packed ones.

    Returns whether there was one.
    """
    panel, awkward = None, []
    for operand in generic.inputs:
        kinds = {(s.panel, *s.coefficients) for s in operand.subscripts if not s.is_linear}
        if any(min([s.offset, *s.coefficients.values()]) < 0 for s in operand.subscripts):
            awkward.append(operand)
        elif len(kinds) == 1 and _is_packed(generic, operand) and panel in (None, kinds):
            panel = kinds
        elif kinds:
            awkward.append(operand)
    for operand in awkward:
        generic.load_in_body(operand)
    return bool(awkward)


def _is_packed(generic: Generic, operand: Operand) -> bool:
    """Panels are visited outside all other loops, so they must not cut a reduction."""
    if any(generic.reduces[n] for s in operand.subscripts if s.panel for n in s.coefficients):
        return False
    *outer, last = operand.subscripts
    if last.is_linear:
        return sum(subscript.panel > 0 for subscript in outer) == 2
    return last.panel >= tuning.NARROWEST_PANEL


def _first_value(
    b: Builder, setter: Generic, user: Generic, nest: Nest
) -> tuple[int, Source] | None:
    """Which accumulator of `user` is filled or broadcast into by `setter`, and from where."""
    body, written = Body(setter), setter.inits[0]
    targets = [n for n in nest.combiners if user.inits[n].value == written.value]
    if body.copied is None or not targets or nest.inits[targets[0]] != nest.outputs[targets[0]]:
        return None
    total = user.inits[targets[0]]
    if (
        setter.reductions
        or why_scalar_loops(setter, body)
        or not (written.is_projection and total.is_projection)
    ):
        return None
    if any(operand.value == written.value for operand in (*user.inputs, *setter.inputs)):
        return None
    sources = [operand for operand in setter.operands if operand.argument == body.copied]
    if not sources:
        return targets[0], b.from_index_type(body.copied)
    (source,) = sources
    if not isinstance(source.value.type, ir.MemRefType):
        return targets[0], b.from_index_type(source.value)
    if source is written or len(user.inits) > 1 or not source.is_projection:
        return None
    access = access_of(b, source, setter, dense_rows=False)
    strides: list[Index] = [0] * len(user.loops)
    for theirs, ours in zip(written.subscripts, total.subscripts, strict=True):
        assert theirs.loop is not None and ours.loop is not None
        strides[ours.loop] = access.strides[theirs.loop]
    return targets[0], replace(access, strides=tuple(strides))
