"""Has reductions of narrow floats accumulate in f32, and round once.

    generic ins(%a, %b) outs(%c : bf16)         %start = generic ins(%c) { extf }
      { %sum + %a * %b }                  =>    %total = generic ins(%a, %b) outs(%start : f32)
                                                  { %sum + extf(%a) * extf(%b) }
                                                generic ins(%total) outs(%c) { truncf }

The inputs stay narrow. This runs before any fusion, so the source alone decides what is rounded.
"""

from mlir import ir
from mlir.dialects import arith

from linfuse import _native
from linfuse._ir import emit, marks, ops
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.types import is_narrow_float
from linfuse._stages.prepare.rounding import compute_in_f32, widened

_VECTOR_REDUCTIONS = ("vector.contract", "vector.multi_reduction", "vector.reduction")
_EXTREMA = [f"arith.{end}{kind}f" for end in ("min", "max") for kind in ("imum", "num")]
# For each op that takes a step: the kind of reduction, and the operands that may be its total.
_STEPS = {
    "arith.addf": ("sum", (0, 1)),
    "arith.subf": ("sum", (0,)),
    "math.fma": ("sum", (2,)),
    **{name: (name, (0, 1)) for name in ("arith.mulf", *_EXTREMA)},
}


def widen_accumulators(module: ir.Module) -> None:
    for op in reversed(ops.find(module.operation, ("linalg.generic", *_VECTOR_REDUCTIONS))):
        if op.name in _VECTOR_REDUCTIONS:
            if is_narrow_float(op.results[0].type):
                with op.location:
                    compute_in_f32(op)
        elif any(is_narrow_float(v.type) for v in ops.terminator_of(ops.body_of(op)).operands):
            with ir.InsertionPoint(op), op.location:
                _widen(Generic(op))


def _widen(generic: Generic) -> None:
    op, single = generic.op, ir.F32Type.get()
    found = {n: _partial_results(generic, n) for n in range(len(generic.inits))}
    if not (chains := {n: values for n, values in found.items() if values}):
        return
    may_overlap = not op.results and _native.why_not_reorder(op) is not None
    for number, values in chains.items():
        init = generic.inits[number]
        blank = emit.blank(init.value, emit.sizes_of(init.value), single)
        wide = _converted(init.value, blank, "arith.extf", marks.get(op, marks.GROUP))
        if may_overlap:
            _accumulate_beside(generic, number, wide, values)
        else:
            _retype(values)
            generic.inits[number] = Operand(wide, init.indices, init.argument)

    narrow = list(op.operands)[len(generic.inputs) :]
    results = list(generic.rebuild().results)
    # What follows a group's anchor is no part of the group.
    group = None if marks.TILE_SIZES in op.attributes else marks.get(op, marks.GROUP)
    for number in () if may_overlap else chains:
        total = results[number] if results else generic.inits[number].value
        rounded = _converted(total, narrow[number], "arith.truncf", group)
        if results:
            results[number] = rounded
    ops.replace(op, *results)


def _partial_results(generic: Generic, number: int) -> list[ir.Value] | None:
    """An accumulator and all that the body makes of it, if that is one reduction and no more."""
    init = generic.inits[number]
    is_written_once = init.is_projection and len(init.loops) == len(generic.loops)
    of = init.argument.type
    is_narrow = isinstance(of, ir.FloatType) and is_narrow_float(of)
    if is_written_once or not generic.reductions or not is_narrow:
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
    generic: Generic, number: int, wide: ir.Value, values: list[ir.Value]
) -> None:
    """For an output that may overlap another operand, or itself, and so has to stay up to date.

    Each step writes both buffers. It goes on from `wide`, unless the output has changed since.
    """
    init, end = generic.inits[number], generic.terminator
    of, users = init.argument.type, [(use.owner, use.operand_number) for use in init.argument.uses]
    kept = generic.body.add_argument(wide.type.element_type, generic.op.location)
    generic.inits.append(Operand(wide, init.indices, kept))
    with ir.InsertionPoint.at_block_begin(generic.body):
        both = init.argument, arith.truncf(of, kept)
        bits = (arith.bitcast(emit.integer_type(of.width), value) for value in both)
        is_current = arith.cmpi(arith.CmpIPredicate.eq, *bits)
        start = arith.select(is_current, kept, widened(init.argument))
    for user, position in users:
        user.operands[position] = start
    _retype([start, *values[1:]])
    with ir.InsertionPoint(end):
        yielded = [*end.operands, end.operands[number]]
        yielded[number] = arith.truncf(of, yielded[number])
        emit.effect("linalg.yield", *yielded)
    end.erase()


def _converted(source: ir.Value, into: ir.Value, name: str, group: ir.Attribute | None) -> ir.Value:
    loops = range(source.type.rank)
    attributes = {} if group is None else {marks.GROUP: group}
    built = emit.bare_generic([(source, loops)], [(into, loops)], [False] * len(loops), attributes)
    body = built.regions[0].blocks.append(source.type.element_type, into.type.element_type)
    with ir.InsertionPoint(body):
        emit.effect("linalg.yield", emit.op(name, into.type.element_type, body.arguments[0]))
    return built.result if built.results else into
