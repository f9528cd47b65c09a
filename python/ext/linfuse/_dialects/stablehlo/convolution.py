"""StableHLO's convolution, which also spells the transposed one and both gradients."""

import math
import re
from dataclasses import dataclass, replace
from itertools import product

from mlir import ir

from linfuse._dialects import rules, scalars, sizes
from linfuse._dialects.stablehlo import reading
from linfuse._dialects.stablehlo.windows import Window, padded, paddings
from linfuse._ir import emit

# A transposed convolution is one plain convolution for each phase. Beyond this many phases, it
# multiplies the zeros between its inputs instead.
_MOST_PHASES = 64


@dataclass(frozen=True)
class _Layout:
    """The names of the dimensions of the input, the filter and the result, as StableHLO has them.

    `b` is the batch, `f` the features, `i` and `o` the filter's, and a number a spatial dimension.
    """

    x: list[str]
    w: list[str]
    y: list[str]
    grouped: str  # The dimension of the input that is split into groups.
    groups: int


def _multiply_add(x: ir.Value, w: ir.Value, total: ir.Value) -> ir.Value:
    if isinstance(x.type, ir.IntegerType):
        times, plus = (
            ("arith.muli", "arith.addi") if x.type.width > 1 else ("arith.andi", "arith.ori")
        )
    else:
        times, plus = (
            ("arith.mulf", "arith.addf")
            if isinstance(x.type, ir.FloatType)
            else ("complex.mul", "complex.add")
        )
    return emit.apply(plus, total, emit.apply(times, x, w))


def _result_sizes(
    x: ir.Value, w: ir.Value, layout: _Layout, windows: dict[str, Window]
) -> list[sizes.Size]:
    batch = emit.sizes_of(x)[layout.x.index("b")]
    extents = {name: window.outputs for name, window in windows.items()}
    extents["b"] = sizes.quotient(batch, layout.groups) if layout.grouped == "b" else batch
    extents["f"] = emit.sizes_of(w)[layout.w.index("o")]
    return [extents[name] for name in layout.y]


def _plain(x: ir.Value, w: ir.Value, layout: _Layout, windows: dict[str, Window]) -> ir.Value:
    zero, shape = sizes.zero(x.type.element_type), _result_sizes(x, w, layout, windows)
    if any(0 in each.type.shape for each in (x, w)) or any(sizes.equals(n, 0) for n in shape):
        return sizes.full(shape, zero)
    x = padded(x, {layout.x.index(name): window for name, window in windows.items()}, zero)

    def halves(size: sizes.Size) -> list[sizes.Size]:
        return [layout.groups, sizes.quotient(size, layout.groups)]

    def grouped(value: ir.Value, names: list[str], name: str) -> tuple[ir.Value, list[str]]:
        if layout.groups == 1:
            return value, names
        dim = names.index(name)
        return sizes.split(value, dim, halves(emit.sizes_of(value)[dim])), [
            *names[:dim],
            "g",
            *names[dim:],
        ]

    (x, x_names), (w, w_names) = grouped(x, layout.x, layout.grouped), grouped(w, layout.w, "o")
    y_names, features = list(layout.y), layout.y.index("f")
    if layout.groups > 1:
        y_names.insert(features, "g")
        shape[features : features + 1] = halves(shape[features])
    # The loops are the result's dimensions, and then the filter's others.
    outer = {name: n for n, name in enumerate(y_names)}
    inner = {name: n for n, name in enumerate((n for n in w_names if n not in "go"), len(outer))}
    of_x = (
        outer
        | {"f": inner["i"]}
        | {n: each.subscript(outer[n], inner[n]) for n, each in windows.items()}
    )
    of_w = outer | inner | {"o": outer["f"]}
    y = emit.generic(
        [(x, [of_x[name] for name in x_names]), (w, [of_w[name] for name in w_names])],
        (sizes.full(shape, zero), range(len(outer))),
        [False] * len(outer) + [True] * len(inner),
        _multiply_add,
    )
    return sizes.merge(y, [1 + (name == "f" and layout.groups > 1) for name in layout.y])


def _phase(window: Window, remainder: int) -> tuple[sizes.Range, Window] | None:
    """The taps that meet inputs, and their window, for the outputs `q * spread + remainder`."""
    assert isinstance(window.taps, int) and isinstance(window.low, int)
    first = remainder * window.stride - window.low
    taps = [k for k in range(window.taps) if (first + k * window.dilation) % window.spread == 0]
    count = sizes.ceiling(sizes.minus(window.outputs, remainder), window.spread)
    if not taps or sizes.equals(count, 0):
        return None
    common = math.gcd(window.spread, window.dilation)
    low, dilation = -(first + taps[0] * window.dilation) // window.spread, window.dilation // common
    end = sizes.plus(
        sizes.times(sizes.minus(count, 1), window.stride), (len(taps) - 1) * dilation + 1
    )
    own = replace(
        window,
        taps=len(taps),
        dilation=dilation,
        low=low,
        high=sizes.minus(end, low, window.size),
        spread=1,
    )
    return (taps[0], len(taps), window.spread // common), own


def _transposed(x: ir.Value, w: ir.Value, layout: _Layout, windows: dict[str, Window]) -> ir.Value:
    y = sizes.full(_result_sizes(x, w, layout, windows), sizes.zero(x.type.element_type))
    for remainders in product(*(range(window.spread) for window in windows.values())):
        starts = dict(zip(windows, remainders, strict=True))
        phases = {name: phase for name, r in starts.items() if (phase := _phase(windows[name], r))}
        if len(phases) == len(windows):
            taps = sizes.narrow(
                w, {layout.w.index(name): phase[0] for name, phase in phases.items()}
            )
            part = _plain(x, taps, layout, {name: phase[1] for name, phase in phases.items()})
            ranges = [
                (starts[name], size, windows[name].spread) if name in windows else (0, size, 1)
                for name, size in zip(layout.y, emit.sizes_of(part), strict=True)
            ]
            y = sizes.put(part, y, ranges)
    return y


def _convolution(op: ir.Operation) -> ir.Value:
    x, w, *amounts = op.operands
    lists = re.findall(r"\[([^]]*)\]", str(op.attributes["dimension_numbers"]))
    batches, features = (
        op.attributes[f"{each}_group_count"].value for each in ("batch", "feature")
    )
    x_names, w_names, y_names = (each.split(", ") for each in lists)
    layout = _Layout(x_names, w_names, y_names, "b" if batches > 1 else "f", batches * features)
    count = x.type.rank - 2
    names = list(map(str, range(count)))
    made = map(
        Window,
        (emit.sizes_of(x)[layout.x.index(name)] for name in names),
        (emit.sizes_of(w)[layout.w.index(name)] for name in names),
        *(reading.numbers(op, name, count) for name in ("window_strides", "rhs_dilation")),
        *paddings(
            scalars.sizes_in(*amounts) if amounts else reading.numbers(op, "padding", 2 * count, 0)
        ),
        reading.numbers(op, "lhs_dilation", count),
    )
    windows = dict(zip(names, made, strict=True))
    reversals = zip(names, reading.numbers(op, "window_reversal", count, 0), strict=True)
    w = sizes.reverse(w, [layout.w.index(name) for name, is_reversed in reversals if is_reversed])
    is_static = all(isinstance(n, int) for each in windows.values() for n in (each.taps, each.low))
    has_phases = (
        is_static and 1 < math.prod(each.spread for each in windows.values()) <= _MOST_PHASES
    )
    return (_transposed if has_phases else _plain)(x, w, layout, windows)


RULES: dict[str, rules.Rule] = {
    "stablehlo.convolution": _convolution,
    "stablehlo.dynamic_conv": _convolution,
}
