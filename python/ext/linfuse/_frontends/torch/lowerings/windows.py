"""The sliding windows of convolutions and pooling: reading them, and the transpose of that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from mlir import ir

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.sizes import Size, floor_div, plain, static
from linfuse._frontends.torch.tensors import Tensor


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
    """Neighbouring remainders of an input's padded position by the stride, which work alike.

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
    def of(first: int, count: int = 1) -> Phases:
        taps = [
            k for k in reversed(range(window.taps)) if k * window.dilation % window.stride == first
        ]
        return Phases(
            first, count, tuple(taps), tuple(k * window.dilation // window.stride for k in taps)
        )

    singles = list(map(of, range(window.stride)))
    if window.dilation != 1:
        return singles
    runs = (list(run) for _, run in groupby(singles, lambda phases: phases.lags))
    return [of(run[0].first, len(run)) for run in runs]


class Transposed:
    """Goes from the outputs of windows back to their inputs, with no zeros put between them.

    Each input position is split into `q`, its quotient by the stride, and a remainder. For each
    combination of `Phases` that leaves windows of stride 1.
    """

    def __init__(self, windows: Sequence[Window]) -> None:
        self.windows = windows
        self.firsts = [w.padding // w.stride for w in windows]  # The least `q` that is needed.
        self.counts = [
            floor_div(w.padding + w.inputs - 1, w.stride) - first + 1
            for w, first in zip(windows, self.firsts, strict=True)
        ]
        self._leads = [(w.taps - 1) * w.dilation // w.stride for w in windows]

    def padded(self, x: Tensor, number: Any = 0) -> Tensor:
        """Outputs, with room around them for every lag."""
        amounts = {}
        columns = zip(self.windows, self.firsts, self.counts, self._leads, strict=True)
        for dim, (window, first, count, lead) in enumerate(columns, x.rank - len(self.windows)):
            amounts[dim] = lead - first, first + count - window.outputs
        return shaping.pad(x, amounts, number)

    def subscripts(
        self, phases: Sequence[Phases], qs: Sequence[Any], ts: Sequence[Any]
    ) -> list[Any]:
        """Into what `padded` gives, where `qs` count from the least that is needed."""
        columns = zip(phases, qs, ts, self._leads, strict=True)
        return [q + t * p.step + (lead - p.lags[0]) for p, q, t, lead in columns]

    def assemble(self, part: Callable[[list[Phases]], Tensor]) -> Tensor:
        """The inputs. Each `part` ends in a dimension for `q` and one for `r`, for each window."""
        count = len(self.windows)

        def joined(chosen: list[Phases]) -> Tensor:
            if len(chosen) == count:
                return part(chosen)
            parts = [joined([*chosen, phases]) for phases in _phases(self.windows[len(chosen)])]
            dim = parts[0].rank - 2 * (count - len(chosen)) + 1
            return shaping.concatenate(parts, dim) if len(parts) > 1 else parts[0]

        whole = joined([])
        sizes = [n * window.stride for n, window in zip(self.counts, self.windows, strict=True)]
        whole = shaping.reshape(whole, [*whole.shape[: -2 * count], *sizes])
        for dim, window in enumerate(self.windows, whole.rank - count):
            whole = shaping.narrow(whole, dim, window.padding % window.stride, window.inputs)
        return whole

    def sizes(self, phases: Sequence[Phases]) -> list[Size]:
        """The last dimensions of a part."""
        return [n for q, p in zip(self.counts, phases, strict=True) for n in (q, p.count)]
