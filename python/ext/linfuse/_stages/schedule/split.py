"""Splits a long reduction with few results into partial ones, which threads can share."""

import functools
from math import prod

from mlir import ir
from mlir.dialects import arith, tensor

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.body import Body, identity_of
from linfuse._ir.generic import Generic, Operand, is_pinned
from linfuse._stages.schedule.guesses import Guesses
from linfuse._stages.schedule.selections import Selection


def split_reductions(module: ir.Module) -> None:
    for function in ops.functions(module):
        guesses, chosen = Guesses(function), []
        for op in ops.find(function, ["linalg.generic"]):
            if op.results and not is_pinned(op) and marks.GROUP not in op.attributes:
                generic = Generic(op)
                if generic.reductions and (steps := _steps_of_a_part(generic, guesses)):
                    chosen.append((op, steps))
        for op, steps in chosen:
            with ir.InsertionPoint(op), op.location:
                ops.replace(op, *_split(Generic(op), steps))


def _steps_of_a_part(generic: Generic, guesses: Guesses) -> int | None:
    """How many steps of the outermost reduction loop a part takes, if the op is to be split."""
    (loop, *inner), sizes = generic.reductions, guesses.loops(generic)
    parallel = [n for n in generic.loops if n not in generic.reductions]
    if any(sizes[n].most is None and not sizes[n].is_given for n in parallel):
        return None
    if generic.why_sequential():
        return None
    results = prod(sizes[n].typical for n in parallel)
    # Rows can be shared out as they are. Columns would be cut into short runs.
    terms = (o for o in generic.inputs if o.loops.intersection(generic.reductions))
    is_by_column = any(o.subscripts[-1].loop in parallel for o in terms)
    selects = Selection.of(generic) is not None
    if (
        not 0
        < results
        <= (tuning.MOST_SPLIT_COLUMNS if is_by_column and not selects else tuning.MOST_SPLIT_ROWS)
    ):
        return None
    each = results * prod(sizes[n].typical for n in inner)
    iterations = tuning.SELECTION_ITERATIONS if selects else tuning.PART_ITERATIONS
    steps = max(iterations // max(each, 1), 1 if inner else tuning.LEAST_PART_STEPS)
    extent, body = sizes[loop].most, Body(generic)
    if extent is not None and extent < tuning.LEAST_PARTS * steps:
        return None
    if any(loop in s.coefficients and s.loop is None for o in generic.inputs for s in o.subscripts):
        return None
    stored = [init for init in generic.inits if _is_stored(generic, init)]
    if len(stored) == len(generic.inits) or not all(
        init in stored
        or (loop not in init.loops and init.is_projection and (selects or body.combiner(number)))
        for number, init in enumerate(generic.inits)
    ):
        return None
    if body.why_scalar() is not None and not body.reads:
        return None
    if not stored:
        return steps
    # Those results are reshaped to have a dimension of parts, which leaves no room for a remainder.
    if selects or any(None in init.shape for init in stored):
        return None
    nearby = sorted(range(-(-steps // 4), 2 * steps), key=lambda size: abs(size - steps))
    return next((size for size in nearby if (generic.extents[loop] or 0) % size == 0), None)


def _is_stored(generic: Generic, init: Operand) -> bool:
    """Whether it gets an element in each iteration, as a fused producer's result does."""
    return init.is_projection and not init.is_read and len(init.loops) == len(generic.loops)


def _split(generic: Generic, steps: int) -> list[ir.Value]:
    """Index the loop as `part * steps + loop`, with `part` a new, first loop."""
    loop, body = generic.reductions[0], Body(generic)
    extent = next(
        emit.sizes_of(operand.value)[dim]
        for operand in generic.inputs
        for dim, subscript in enumerate(operand.subscripts)
        if subscript.loop == loop
        and (operand.shape[dim] is None) == (generic.extents[loop] is None)
    )
    if isinstance(extent, int):
        parts, rest = divmod(extent, steps)
    else:
        parts, rest = (op(extent, emit.index(steps)) for op in (arith.divui, arith.remui))

    dims = [ir.AffineDimExpr.get(n + 1) for n in generic.loops]
    dims[loop] += ir.AffineDimExpr.get(0) * steps
    renumbering = ir.AffineMap.get(len(dims) + 1, 0, dims)

    def renumbered(operand: Operand) -> list[ir.AffineExpr]:
        return [result.compose(renumbering) for result in operand.indices]

    def first_values(number: int) -> emit.Indexed:
        init = generic.inits[number]
        of, loops = init.argument.type, range(len(init.shape) + 1)
        if loop in init.loops:
            at = init.dim_loops.index(loop)
            indices, shape = [(n or 0) + 1 for n in init.dim_loops], list(init.shape)
            indices.insert(at, 0)
            shape[at : at + 1] = parts, steps
            return emit.blank(init.value, shape, of), indices
        blank = emit.blank(init.value, [parts, *emit.sizes_of(init.value)], of)
        if selection:
            spread = [(init.value, loops[1:])], (blank, loops), [False] * len(loops)
            first = emit.generic(*spread, lambda value, _: value)
        else:
            first = emit.fill(blank, emit.constant(of, identity_of(str(body.combiner(number)), of)))
        return first, [0, *renumbered(init)]

    selection = Selection.of(generic)
    numbers = [*range(len(generic.inits)), *([selection.best] if selection else [])]
    sizer = emit.blank(generic.inits[0].value, [steps], emit.integer_type(8))
    inputs = [(operand.value, renumbered(operand)) for operand in generic.inputs]
    partial = emit.bare_generic(
        [*inputs, (sizer, [loop + 1])], list(map(first_values, numbers)), [False, *generic.reduces]
    )
    _copy_body(generic, partial, dims)

    totals = [init.value for init in generic.inits]
    if selection:
        selection.track_key(ops.body_of(partial), ops.body_of(partial).arguments[-1])
        totals = selection.merge(list(partial.results), totals)
    else:
        for number, values in enumerate(partial.results):
            init = generic.inits[number]
            totals[number] = (
                _joined(values, init, loop)
                if loop in init.loops
                else merge_parts(values, init.value, str(body.combiner(number)))
            )
    if isinstance(rest, int):
        return _finish(generic, totals, extent - rest, rest) if rest else totals
    return _finish(generic, totals, arith.subi(extent, rest), rest)


def merge_parts(partials: ir.Value, init: ir.Value, combiner: str) -> ir.Value:
    loops = range(partials.type.rank)
    fold = functools.partial(emit.apply, combiner)
    return emit.generic([(partials, loops)], (init, loops[1:]), [n == 0 for n in loops], fold)


def _joined(parts: ir.Value, init: Operand, loop: int) -> ir.Value:
    at = init.dim_loops.index(loop)
    runs = [[n, n + 1] if n == at else [n + (n > at)] for n in range(len(init.shape))]
    return tensor.collapse_shape(init.value.type, parts, runs)


def _copy_body(generic: Generic, into: ir.Operation, dims: list[ir.AffineExpr]) -> None:
    donor = generic.op.clone()
    block, count = ops.body_of(donor), len(generic.inputs)
    new = into.regions[0].blocks.append(
        *(
            v.type.element_type if isinstance(v.type, ir.ShapedType) else v.type
            for v in into.operands
        )
    )
    arguments = list(new.arguments)
    for old, argument in zip(
        block.arguments, arguments[:count] + arguments[count + 1 :], strict=False
    ):
        old.replace_all_uses_with(argument)
    for inner in list(block.operations):
        new.append(inner)
    donor.erase()
    for index in ops.find(into, ["linalg.index"]):
        with ir.InsertionPoint(index):
            loops = [emit.loop_index(n) for n in range(len(dims) + 1)]
            ops.replace(index, emit.affine(dims[index.attributes["dim"].value], loops))


def _finish(
    generic: Generic, totals: list[ir.Value], start: int | ir.Value, count: int | ir.Value
) -> list[ir.Value]:
    """Add the steps that fill no part, with the original op on slices."""
    loop, operands = generic.reductions[0], []
    for operand in generic.inputs:
        value = operand.value
        if loop in operand.loops:
            cut = [subscript.loop == loop for subscript in operand.subscripts]
            offsets, static_offsets = ops.unmixed([start if is_cut else 0 for is_cut in cut])
            wanted = [count if c else n for c, n in zip(cut, emit.sizes_of(value), strict=True)]
            sizes, shape = ops.unmixed(wanted)
            of = ir.RankedTensorType.get(shape, operand.argument.type)
            value = tensor.extract_slice(
                of, value, offsets, sizes, [], static_offsets, shape, [1] * len(cut)
            )
        operands.append(value)
    offset = emit.index(start)
    last = generic.op.clone()
    for position, value in enumerate(operands + totals):
        last.operands[position] = value
    for index in ops.find(last, ["linalg.index"]):
        if index.attributes["dim"].value == loop:
            with ir.InsertionPoint(index):
                ops.replace(index, arith.addi(emit.loop_index(loop), offset))
    return list(last.results)
