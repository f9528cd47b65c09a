"""Linalg's Winograd transforms."""

import numpy as np
import pytest
from mlir import ir
from mlir.dialects.transform import interpreter
from support.checks import build, data, raises

CONVOLUTION = """!x = tensor<2x11x14x5xf32>
!w = tensor<3x{h}x{w}x5xf32>
!y = tensor<2x{rows}x{columns}x3xf32>
module attributes {{transform.with_named_sequence}} {{
  func.func @main(%x: !x, %w: !w, %y: !y) -> !y {{
    %r = linalg.conv_2d_nhwc_fhwc ins(%x, %w : !x, !w) outs(%y : !y) -> !y
    return %r : !y
  }}
  transform.named_sequence @script(%root: !transform.any_op {{transform.readonly}}) {{
    %conv = transform.structured.match ops{{["linalg.conv_2d_nhwc_fhwc"]}} in %root
        : (!transform.any_op) -> !transform.any_op
    %new = transform.structured.winograd_conv2d %conv {{fmr = {fmr} : i32}}
        : (!transform.any_op) -> !transform.any_op
    transform.yield
  }}
}}"""


@pytest.mark.parametrize(("fmr", "h", "w"), [(0, 3, 3), (1, 3, 3), (1, 1, 3), (2, 5, 5)])
def test_the_transforms_give_the_convolution(fmr, h, w):
    text = CONVOLUTION.format(fmr=fmr, h=h, w=w, rows=12 - h, columns=15 - w)
    module = ir.Module.parse(text, ir.Context())
    interpreter.apply_named_sequence(module, module.body.operations[1], module)
    assert str(module).count("linalg.winograd") == 3
    x, filters, y = data(2, 11, 14, 5), data(3, h, w, 5), data(2, 12 - h, 15 - w, 3)
    windows = np.lib.stride_tricks.sliding_window_view(x, (h, w), (1, 2))
    expected = y + np.einsum("nyxchw,fhwc->nyxf", windows, filters)
    found = build(module)(x, filters, y)
    np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


def test_dynamic_sizes_are_refused_and_static_ones_run():
    text = """!wide = tensor<6x6x5x?xf32>
    func.func @main(%w: tensor<?x3x3x5xf32>, %out: !wide) -> !wide {
      %wide = linalg.winograd_filter_transform fmr(F_4_3) ins(%w : tensor<?x3x3x5xf32>)
          outs(%out : !wide) -> !wide
      return %wide : !wide
    }"""
    with raises("<source>:3:", "winograd_filter_transform", "static sizes"):
        build(text)
    found = build(text.replace("?", "2"))(w := data(2, 3, 3, 5), data(6, 6, 5, 2))
    np.testing.assert_array_equal(found[5, 5], w[:, 2, 2].T)
