"""Reduces overlapping windows in two steps, of which neighbours share the first.

    y[i] = max(x[i], ..., x[i + 19])    =>    t[j] = max(x[j], ..., x[j + 3])
                                              y[i] = max(t[i], t[i + 4], ..., t[i + 16])

A part that is a whole side of the window makes a pooling separable. No term is added twice, or
taken away again, so this is only another order for the same reduction.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt, prod

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.body import Body, identity_of
from linfuse._ir.generic import Generic, Operand


@dataclass(frozen=True)
class _Windows:
    """A reduction of `source`, in which each tap moves along one dimension."""

    source: Operand
    taps: dict[int, int]  # The size of each loop that is a reduction.
    step: Callable[[ir.Value, ir.Value], ir.Value]  # From an element and a total to the next total.


def separate_windows(module: ir.Module) -> None:
    for op in ops.find(module.operation, ["linalg.generic"]):
        generic = Generic.editable(op) if any(_native.reduction_flags(op)) else None
        if generic and (windows := _windows_of(generic)) and _best_part(generic, windows):
            with ir.InsertionPoint(op), op.location:
                ops.replace(op, _reduce(generic, windows, generic.inits[0].value))


def _windows_of(generic: Generic) -> _Windows | None:
    read = [operand for operand in generic.inputs if operand.is_read]
    if len(read) != 1 or len(generic.inits) != 1 or read[0].is_projection:
        return None
    (source,), (init,) = read, generic.inits
    taps = {loop: generic.extents[loop] or 0 for loop in generic.reductions}
    is_plain = init.is_projection and init.loops == {*generic.loops} - {*taps}
    is_forwards = all(
        s.is_linear and min([s.offset, *s.coefficients.values()]) >= 0 for s in source.subscripts
    )
    if not (is_plain and is_forwards and all(taps.values()) and generic.runs_anywhere):
        return None
    if marks.GROUP in generic.op.attributes or not Body(generic).combiner(0):
        return None

    def step(element: ir.Value, total: ir.Value) -> ir.Value:
        return generic.evaluate({source.argument: element, init.argument: total}, [])

    return _Windows(source, taps, step)


def _best_part(generic: Generic, windows: _Windows) -> tuple[int, int, int] | None:
    """The dimension, the tap and the steps of it that a part takes, if parts are cheaper."""
    source, total = windows.source, prod(windows.taps.values())
    elements = prod(size or tuning.TYPICAL_SIZE for size in source.shape)
    results, options = generic.points(generic.inits[0].loops), []
    for tap, size in windows.taps.items():
        dims = [dim for dim, s in enumerate(source.subscripts) if tap in s.coefficients]
        if len(dims) == 1 and (source.shape[dims[0]] or 0) > _reach(source, dims[0], tap, size):
            for steps in {size, *range(2, 2 * isqrt(size) + 1)} & {*range(2, size + 1)}:
                parts, rest = divmod(size, steps)
                reads = total // size * (parts + rest) + tuning.WINDOW_PASS * bool(rest)
                price = elements * (steps + tuning.WINDOW_PASS) + results * reads
                options.append((price, dims[0], tap, steps))
    return min(options)[1:] if options and min(options)[0] < results * total else None


def _reach(source: Operand, dim: int, tap: int, steps: int) -> int:
    return source.subscripts[dim].coefficients[tap] * (steps - 1)


def _reduce(generic: Generic, windows: _Windows, totals: ir.Value) -> ir.Value:
    if not (best := _best_part(generic, windows)):
        return _plainly(generic, windows, totals)
    (dim, tap, steps), source = best, windows.source
    parts, rest = divmod(windows.taps[tap], steps)
    combiner, of = str(Body(generic).combiner(0)), totals.type.element_type

    loops, sizes = range(len(source.shape)), emit.sizes_of(source.value)
    sizes[dim] -= _reach(source, dim, tap, steps)
    reads = [ir.AffineDimExpr.get(n) for n in loops]
    reads[dim] += ir.AffineDimExpr.get(len(loops)) * source.subscripts[dim].coefficients[tap]
    first = emit.fill(emit.blank(totals, sizes, of), emit.constant(of, identity_of(combiner, of)))
    shared = _fold((source.value, reads), (first, loops), {len(loops): steps}, windows.step)

    def moved(array: ir.Value, place: ir.AffineExpr) -> Operand:
        dims = [place if n == tap else ir.AffineDimExpr.get(n) for n in generic.loops]
        to = ir.AffineMap.get(len(dims), 0, dims)
        return Operand(array, [index.compose(to).maybe_downcast() for index in source.indices])

    position = ir.AffineDimExpr.get(tap)
    whole = moved(shared, position * steps), windows.taps | {tap: parts}
    totals = _reduce(generic, _Windows(*whole, partial(emit.apply, combiner)), totals)
    if not rest:
        return totals
    last = moved(source.value, position + parts * steps)
    return _reduce(generic, replace(windows, source=last, taps=windows.taps | {tap: rest}), totals)


def _plainly(generic: Generic, windows: _Windows, totals: ir.Value) -> ir.Value:
    source, output = windows.source, (totals, generic.inits[0].indices)
    return _fold((source.value, source.indices), output, windows.taps, windows.step)


def _fold(
    source: emit.Indexed,
    output: emit.Indexed,
    taps: dict[int, int],
    step: Callable[[ir.Value, ir.Value], ir.Value],
) -> ir.Value:
    """An input that nothing reads gives the taps their sizes."""
    sizer = emit.blank(output[0], list(taps.values()), emit.integer_type(8))
    reduces = [loop in taps for loop in range(len(output[1]) + len(taps))]
    inputs = [source, (sizer, list(taps))]
    return emit.generic(inputs, output, reduces, lambda element, _, total: step(element, total))
