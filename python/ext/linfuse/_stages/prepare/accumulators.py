"""Has reductions of narrow floats accumulate in f32, and those of complex numbers in two parts.

    generic ins(%a, %b) outs(%c : bf16)         %start = generic ins(%c) { extf }
      { %sum + %a * %b }                  =>    %total = generic ins(%a, %b) outs(%start : f32)
                                                  { %sum + extf(%a) * extf(%b) }
                                                generic ins(%total) outs(%c) { truncf }

The inputs stay narrow. This runs before any fusion, so the source alone decides what is rounded.
The parts of a complex sum are two plain sums, which may then be reordered.
"""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith

from linfuse import _native
from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.types import is_narrow_float
from linfuse._stages.prepare.rounding import compute_in_f32, retype, widened

_VECTOR_REDUCTIONS = ("vector.contract", "vector.multi_reduction", "vector.reduction")
_EXTREMA = [f"arith.{end}{kind}f" for end in ("min", "max") for kind in ("imum", "num")]
# For each op that takes a step: the kind of reduction, and the operands that may be its total.
_STEPS = {
    "arith.addf": ("sum", (0, 1)),
    "arith.subf": ("sum", (0,)),
    "math.fma": ("sum", (2,)),
    **{name: (name, (0, 1)) for name in ("arith.mulf", *_EXTREMA)},
}


def convert_accumulators(module: ir.Module) -> None:
    for op in reversed(ops.find(module.operation, ("linalg.generic", *_VECTOR_REDUCTIONS))):
        if op.name in _VECTOR_REDUCTIONS:
            if is_narrow_float(op.results[0].type):
                with op.location:
                    compute_in_f32(op)
            continue
        types = (value.type for value in ops.terminator_of(ops.body_of(op)).operands)
        if any(is_narrow_float(of) or isinstance(of, ir.ComplexType) for of in types):
            with ir.InsertionPoint(op), op.location:
                _convert(Generic(op))


def _convert(generic: Generic) -> None:
    op, inits = generic.op, list(generic.inits)
    if not generic.reductions:
        return
    may_overlap = not op.results and _native.why_not_reorder(op) is not None
    # For each output that gets others in its place: their numbers, and what makes it of them.
    replaced: dict[int, tuple[list[int], str]] = {}
    for number, init in enumerate(inits):
        if init.is_projection and len(init.loops) == len(generic.loops):
            continue
        if isinstance(init.argument.type, ir.ComplexType) and not may_overlap:
            replaced[number] = [number, _split(generic, number)], "complex.create"
        elif values := _partial_results(generic, number):
            wide = _first_values(generic, init, "arith.extf", ir.F32Type.get())
            if may_overlap:
                _accumulate_beside(generic, number, wide, values)
            else:
                _retype(values)
                generic.inits[number], replaced[number] = wide, ([number], "arith.truncf")
    if generic.inits == inits:
        return
    totals = list(generic.rebuild().results) or [init.value for init in generic.inits]
    # What follows a group's anchor is no part of the group.
    group = None if marks.TILE_SIZES in op.attributes else marks.get(op, marks.GROUP)
    for number, (parts, name) in replaced.items():
        totals[number] = _map(name, [totals[n] for n in parts], inits[number].value, group)
    ops.replace(op, *totals[: len(op.results)])


def _first_values(generic: Generic, init: Operand, name: str, of: ir.Type) -> Operand:
    """What the op called `name` makes of an init, to take its place."""
    blank = emit.blank(init.value, emit.sizes_of(init.value), of)
    first = _map(name, [init.value], blank, marks.get(generic.op, marks.GROUP))
    return Operand(first, init.indices, init.argument)


def _add_output(generic: Generic, init: Operand, compute: Callable[[], ir.Value]) -> ir.Value:
    """Have the body yield one more value, and return the argument that it gets for it."""
    init.argument = generic.body.add_argument(init.value.type.element_type, generic.op.location)
    generic.inits.append(init)
    with ir.InsertionPoint(end := generic.terminator):
        emit.effect("linalg.yield", *end.operands, compute())
    end.erase()
    return init.argument


def _split(generic: Generic, number: int) -> int:
    """Keep the real part of an output in its place. Returns the number of the imaginary one."""
    init, total = generic.inits[number], generic.terminator.operands[number]
    part = total.type.element_type
    real, imaginary = (_first_values(generic, init, f"complex.{n}", part) for n in ("re", "im"))
    generic.inits[number] = real
    other = _add_output(generic, imaginary, lambda: emit.op("complex.im", part, total))
    with ir.InsertionPoint(generic.terminator):
        generic.terminator.operands[number] = emit.op("complex.re", part, total)
    with ir.InsertionPoint.at_block_begin(generic.body):
        retype(init.argument, part, lambda of, own: emit.op("complex.create", of, own, other))
    return len(generic.inits) - 1


def _partial_results(generic: Generic, number: int) -> list[ir.Value] | None:
    """An accumulator and all that the body makes of it, if that is one reduction and no more."""
    init = generic.inits[number]
    if not (isinstance(init.argument.type, ir.FloatType) and is_narrow_float(init.argument.type)):
        return None
    values, kinds, choices, pending = {init.argument: None}, set(), [], [init.argument]
    while pending:
        for use in pending.pop().uses:
            user, position = use.owner.operation, use.operand_number
            if user == generic.terminator and position == number:
                continue
            if user.name == "arith.select":
                result = user.result
                choices += list(user.operands)[1:]
            elif user.name == "scf.yield" and user.parent.name == "scf.if":
                result, sides = user.parent.results[position], user.parent.regions
                choices += [ops.terminator_of(s.blocks[0]).operands[position] for s in sides]
            elif position in _STEPS.get(user.name, ("", ()))[1] and user.result not in values:
                result = user.result
                kinds.add(_STEPS[user.name][0])
            else:
                return None
            if result not in values:
                values[result] = None
                pending.append(result)
    is_closed = all(value in values for value in (*choices, generic.terminator.operands[number]))
    return list(values) if is_closed and len(kinds) == 1 else None


def _retype(values: list[ir.Value]) -> None:
    """Compute the partial results in f32."""
    for value in values:
        value.set_type(ir.F32Type.get())
    for step in filter(None, (ops.producer(value, *_STEPS) for value in values)):
        with ir.InsertionPoint(step), step.location:
            for position, operand in enumerate(step.operands):
                if not is_narrow_float(operand.type):
                    continue
                product = ops.producer(operand, "arith.mulf")
                if product and step.name in ("arith.addf", "arith.subf"):
                    step.operands[position] = arith.mulf(*map(widened, product.operands))
                    if not ops.is_used(operand):
                        product.erase()
                else:
                    step.operands[position] = widened(operand)


def _accumulate_beside(
    generic: Generic, number: int, wide: Operand, values: list[ir.Value]
) -> None:
    """For an output that may overlap another operand, or itself, and so has to stay up to date.

    Each step writes both buffers. It goes on from `wide`, unless the output has changed since.
    """
    stored, of = values[0], values[0].type
    kept = _add_output(generic, wide, lambda: generic.terminator.operands[number])
    users = [(use.owner, use.operand_number) for use in stored.uses]
    with ir.InsertionPoint.at_block_begin(generic.body):
        bits = (
            arith.bitcast(emit.integer_type(of.width), x) for x in (stored, arith.truncf(of, kept))
        )
        start = arith.select(arith.cmpi(arith.CmpIPredicate.eq, *bits), kept, widened(stored))
    for user, position in users:
        user.operands[position] = start
    _retype([start, *values[1:]])
    with ir.InsertionPoint(end := generic.terminator):
        end.operands[number] = arith.truncf(of, end.operands[number])


def _map(name: str, sources: emit.Values, into: ir.Value, group: ir.Attribute | None) -> ir.Value:
    loops, of = range(into.type.rank), into.type.element_type
    inputs, attributes = (
        [(s, loops) for s in sources],
        {} if group is None else {marks.GROUP: group},
    )
    built = emit.bare_generic(inputs, [(into, loops)], [False] * len(loops), attributes)
    body = built.regions[0].blocks.append(*(value.type.element_type for value in built.operands))
    with ir.InsertionPoint(body):
        emit.effect("linalg.yield", emit.op(name, of, *list(body.arguments)[:-1]))
    return built.result if built.results else into
