"""The sliding windows of convolutions and pooling: reading them, and the transpose of that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mlir import ir

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.sizes import Size, ceil_div, plain, static
from linfuse._frontends.torch.tensors import Order, Tensor


@dataclass(frozen=True)
class Window:
    """Tap `k` of output `o` reads input `o * stride + k * dilation - padding`."""

    taps: int
    stride: int
    padding: int
    dilation: int
    inputs: Size
    outputs: Size

    def subscript(self, output: ir.AffineExpr, tap: ir.AffineExpr) -> ir.AffineExpr:
        """Into what `padded` gives."""
        return output * self.stride + tap * self.dilation

    @property
    def overhang(self) -> Size:
        """How far the last window reaches beyond the input. It is negative if it stops short."""
        span = (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return plain(span - self.padding - self.inputs)


def windows_of(inputs: Sequence[Size], outputs: Sequence[Size], *options: Any) -> list[Window]:
    """`options` are the taps, stride, padding and dilation, each for all dimensions or for each."""
    count = len(inputs)
    lists = [[each] if isinstance(each, int) else list(each) for each in options]
    lists = [each * count if len(each) == 1 else each for each in lists]
    static(*(number for each in lists for number in each))
    return list(map(Window, *lists, inputs, outputs))


def padded(
    x: Tensor, windows: Sequence[Window], number: Any = 0, may_overhang: bool = False
) -> Tensor:
    """With all that the windows read of its last dimensions."""
    amounts = {}
    for dim, window in enumerate(windows, x.rank - len(windows)):
        most = window.padding + (window.stride - 1) * may_overhang
        high = window.overhang
        amounts[dim] = window.padding, max(high, 0) if isinstance(high, int) else most
    return shaping.pad(x, amounts, number)


@dataclass(frozen=True)
class Phases:
    """Neighbouring remainders of an input's position by the stride, which work alike.

    Input `q * stride + first + r`, for `r < count`, was read by tap `taps[t] + r` of output
    `q - lags[t]`.
    """

    first: int
    count: int
    taps: tuple[int, ...]
    lags: tuple[int, ...]  # Evenly spaced, and falling.

    @property
    def step(self) -> int:
        return self.lags[0] - self.lags[1] if len(self.lags) > 1 else 1


def _phases(window: Window) -> list[Phases]:
    """The remainders start at the first input, or in the padding if that makes fewer runs."""

    def of(first: int, count: int = 1) -> Phases:
        reach = {k: k * window.dilation - window.padding - first for k in range(window.taps)}
        taps = [k for k in reversed(reach) if reach[k] % window.stride == 0]
        return Phases(first, count, tuple(taps), tuple(reach[k] // window.stride for k in taps))

    def starting_at(origin: int) -> list[Phases]:
        singles = [of(origin + remainder) for remainder in range(window.stride)]
        if window.dilation != 1:
            return singles
        runs = (list(run) for _, run in groupby(singles, lambda phases: phases.lags))
        return [of(run[0].first, len(run)) for run in runs]

    return min(map(starting_at, (0, -(window.padding % window.stride))), key=len)


class Transposed:
    """Goes from the outputs of windows back to their inputs, with no zeros put between them.

    Each input position is split into `q`, its quotient by the stride, and a remainder. For each
    combination of `Phases` that leaves windows of stride 1.
    """

    def __init__(self, windows: Sequence[Window]) -> None:
        self.windows, self._phases = windows, list(map(_phases, windows))
        self._counts = [
            ceil_div(w.inputs - own[0].first, w.stride)
            for w, own in zip(windows, self._phases, strict=True)
        ]
        self._lags = [sorted(lag for p in own for lag in p.lags) for own in self._phases]

    def padded(self, x: Tensor, number: Any = 0) -> Tensor:
        """Outputs, with room around them for every lag."""
        amounts = {}
        columns = zip(self.windows, self._counts, self._lags, strict=True)
        for dim, (window, count, lags) in enumerate(columns, x.rank - len(self.windows)):
            amounts[dim] = lags[-1], count - lags[0] - window.outputs
        return shaping.pad(x, amounts, number)

    def subscripts(
        self, phases: Sequence[Phases], qs: Sequence[Any], ts: Sequence[Any]
    ) -> list[Any]:
        """Into what `padded` gives."""
        columns = zip(phases, qs, ts, self._lags, strict=True)
        return [q + t * p.step + (lags[-1] - p.lags[0]) for p, q, t, lags in columns]

    def assemble(self, part: Callable[[list[Phases]], Tensor], order: Order) -> Tensor:
        """The inputs. Each `part` ends in a dimension for `q` and one for `r`, for each window.

        `order` is that of those dimensions in memory, with each `r` just after its `q`.
        """
        count = len(self.windows)

        def joined(chosen: list[Phases]) -> Tensor:
            if len(chosen) == count:
                return part(chosen)
            parts = [joined([*chosen, phases]) for phases in self._phases[len(chosen)]]
            dim = parts[0].rank - 2 * (count - len(chosen)) + 1
            return shaping.concatenate(parts, dim, order) if len(parts) > 1 else parts[0]

        whole = joined([])
        sizes = [n * window.stride for n, window in zip(self._counts, self.windows, strict=True)]
        whole = shaping.reshape(whole, [*whole.shape[: -2 * count], *sizes])
        columns = zip(self.windows, self._phases, strict=True)
        for dim, (window, own) in enumerate(columns, whole.rank - count):
            whole = shaping.narrow(whole, dim, -own[0].first, window.inputs)
        return whole

    def sizes(self, phases: Sequence[Phases]) -> list[Size]:
        """The last dimensions of a part."""
        return [n for q, p in zip(self._counts, phases, strict=True) for n in (q, p.count)]
