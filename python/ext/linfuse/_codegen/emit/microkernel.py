"""Replaces a generic on memrefs by explicit vector loops."""

from dataclasses import replace
from functools import reduce

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._codegen import memory
from linfuse._codegen.builder import Builder, Index, equals
from linfuse._codegen.emit.blocks import BlockEmitter
from linfuse._codegen.emit.packing import copy, for_each_cache_block
from linfuse._codegen.emit.prefetch import with_lead, with_next_tile
from linfuse._codegen.nest import Nest, Source, access_of, for_each_panel, with_item
from linfuse._codegen.plan import writes_whole_lines
from linfuse._codegen.planning.registers import choose_plan, has_plan
from linfuse._ir import emit, marks
from linfuse._ir.body import Body, is_strided
from linfuse._ir.generic import Generic, Operand
from linfuse._target.target import Target

_VIEWS = {"memref.alloc", "memref.alloca", "memref.subview", "memref.cast", "memref.dim"}


def why_scalar_loops(generic: Generic, body: Body) -> str | None:
    """Why the op has to run as scalar loops, if it does."""
    if marks.SEQUENTIAL in generic.op.attributes:
        return str(generic.op.attributes[marks.SEQUENTIAL].value)
    for operand in generic.operands:
        if isinstance(operand.value.type, ir.MemRefType) and not is_strided(operand.value.type):
            return "a buffer's layout has no strides"
    has_one_result = generic.reductions and all(generic.reduces)
    if has_one_result and not all(map(body.combiner, range(len(generic.inits)))):
        return "it is one reduction whose terms have to be taken in order"
    return generic.why_sequential() or body.why_scalar()


def generate_leaf(generic: Generic, before: list[ir.OpView], target: Target) -> None:
    """Replace an op for which `why_scalar_loops` has no reason.

    The ops `before` it are those of its block that have not been replaced. If the last ones only
    set its accumulators, they go too: the first values are put straight into registers.
    """
    load_awkward_inputs(generic)
    body, b = Body(generic), Builder()
    with ir.InsertionPoint(generic.op), generic.op.location:
        unknown = [
            stride
            for operand in generic.operands
            if operand.shape
            and not isinstance(stride := memory.describe(b, operand.value)[0].strides[-1], int)
        ]
        nest = Nest.of(b, generic, body, dense_rows=True)
        if not has_plan(nest):
            return
        if unknown:
            # Rows that may be strided seldom are, so that case gets code of its own.
            dense = [b.compare("eq", stride, 1) for stride in unknown]
            b.branch(
                reduce(lambda *both: b.apply("arith.andi", *both), dense),
                [],
                lambda: _emit(b, generic, nest, target),
                lambda: _emit(b, generic, Nest.of(b, generic, body, dense_rows=False), target),
            )
        else:
            _emit(b, generic, _absorb_inits(b, generic, nest, before), target)
    generic.op.erase()


def _emit(b: Builder, generic: Generic, whole: Nest, target: Target) -> emit.Values:
    has_first_values = any(whole.inits[n] is not whole.outputs[n] for n in whole.combiners)

    def emit_panel(panel: Nest) -> None:
        nest = panel.coalesced(b)
        plan = choose_plan(nest, target)
        streams = marks.STREAM in generic.op.attributes and writes_whole_lines(nest, plan)
        if marks.UNCACHED in generic.op.attributes:
            uncached = generic.op.attributes[marks.UNCACHED]
            fetched = [n for n in uncached if n < len(nest.inputs) or not streams]
            nest = with_lead(b, nest, plan, fetched)
        if plan.packed and not any(nest.reduces) and nest.body.copies_an_input:
            (output,) = nest.outputs
            if equals(output.strides[plan.vector_loop], 1):
                return copy(b, nest, plan, plan.packed[0], output)
        if marks.READ_AHEAD in generic.op.attributes and not plan.cache_block:
            nest = with_next_tile(b, nest, plan, list(generic.op.attributes[marks.READ_AHEAD]))
        blocks = BlockEmitter(b, plan, streams)
        if has_first_values and plan.cuts_a_reduction(nest):
            # The accumulators pass through memory, so that is where they have to start.
            with b.scope():  # Or later blocks would share its loads.
                blocks.emit(nest.without_reductions())
            nest = nest.from_outputs()
        return for_each_cache_block(b, nest, plan, blocks.emit)

    for_each_panel(b, generic, whole, emit_panel)
    return []


def load_awkward_inputs(generic: Generic) -> None:
    """Have the body load each input that does not move steadily forwards, but for packed ones."""
    panel = None
    for operand in generic.inputs:
        kinds = {(s.panel, *s.coefficients) for s in operand.subscripts if not s.is_linear}
        if any(min([s.offset, *s.coefficients.values()]) < 0 for s in operand.subscripts):
            generic.load_in_body(operand)
        elif len(kinds) == 1 and _is_packed(generic, operand) and panel in (None, kinds):
            panel = kinds
        elif kinds:
            generic.load_in_body(operand)


def _is_packed(generic: Generic, operand: Operand) -> bool:
    """Panels are visited outside all other loops, so they must not cut a reduction."""
    if any(generic.reduces[n] for s in operand.subscripts if s.panel for n in s.coefficients):
        return False
    *outer, last = operand.subscripts
    if last.is_linear:
        return sum(subscript.panel > 0 for subscript in outer) == 2
    return last.panel >= tuning.NARROWEST_PANEL


def _absorb_inits(b: Builder, generic: Generic, nest: Nest, before: list[ir.OpView]) -> Nest:
    if not nest.combiners:
        return nest
    for position in reversed(range(len(before))):
        op = before[position]
        if op.operation.name in _VIEWS or op.operation.name.startswith(
            ("arith.", "affine.apply", "affine.min")
        ):
            continue
        found = (
            _first_value(b, Generic(op), generic, nest)
            if op.operation.name == "linalg.generic"
            else None
        )
        if found is None:
            break
        nest = replace(nest, inits=with_item(nest.inits, *found))
        before.pop(position).erase()
    return nest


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
    access = access_of(b, source, len(setter.loops), dense_rows=False)
    strides: list[Index] = [0] * len(user.loops)
    for theirs, ours in zip(written.subscripts, total.subscripts, strict=True):
        assert theirs.loop is not None and ours.loop is not None
        strides[ours.loop] = access.strides[theirs.loop]
    return targets[0], replace(access, strides=tuple(strides))
