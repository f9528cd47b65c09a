"""A reduction over overlapping windows gives the same results when neighbours share its parts."""

import linfuse
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.checks import build, data

STEPS = {
    "arith.addf %total, %e": lambda first, windows: first + windows.sum((-1, -2)),
    "arith.subf %total, %e": lambda first, windows: first - windows.sum((-1, -2)),
    "arith.maximumf %e, %total": lambda first, windows: np.maximum(first, windows.max((-1, -2))),
}


def pooling(step, batch, window, stride, dilation, shape):
    x, w = f"tensor<{batch}x60x90xf32>", f"tensor<{window[0]}x{window[1]}xi8>"
    y = f"tensor<{batch}x{shape[0]}x{shape[1]}xf32>"
    read = f"n, {stride} * i + a, j + {dilation} * b"
    maps = (f"affine_map<(n, i, j, a, b) -> ({at})>" for at in (read, "a, b", "n, i, j"))
    return f"""func.func @main(%x: {x}, %first: {y}) -> {y} {{
      %window = tensor.empty() : {w}
      %y = linalg.generic {{indexing_maps = [{", ".join(maps)}],
          iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]}}
          ins(%x, %window : {x}, {w}) outs(%first : {y}) {{
      ^bb0(%e: f32, %unused: i8, %total: f32):
        %next = {step} : f32
        linalg.yield %next : f32
      }} -> {y}
      return %y : {y}
    }}"""


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("batch", "window", "stride", "dilation"),
    [(2, (7, 7), 1, 1), ("?", (1, 31), 1, 1), (2, (9, 17), 2, 1), (2, (5, 13), 1, 3)],
)
def test_parts_of_windows(step, batch, window, stride, dilation):
    x = data(2, 60, 90)
    x[0, 20, 40], x[1, 30, 50] = np.nan, np.inf  # Each reaches its own windows alone.
    windows = sliding_window_view(x, (window[0], dilation * (window[1] - 1) + 1), (1, 2))
    windows = windows[:, ::stride, :, :, ::dilation]
    first = data(*windows.shape[:3])
    source = pooling(step, batch, window, stride, dilation, first.shape[1:])
    np.testing.assert_array_equal(build(source)(x, first), STEPS[step](first, windows))
    assert str(linfuse.explain(source)).count("microkernel") > 1
