"""Ops that MLIR itself cannot bufferize or lower."""

import numpy as np
from support.checks import build, equal, raises


def test_scatter():
    exe = build("""!whole = tensor<4x2xi32>
    func.func @main(%rows: tensor<2x2xi32>, %whole: !whole, %at: tensor<2x1xi32>) -> !whole {
      %result = tensor.scatter %rows into %whole[%at] scatter_dims([0]) unique
          : (tensor<2x2xi32>, !whole, tensor<2x1xi32>) -> !whole
      return %result : !whole
    }""")
    rows, whole = np.int32([[1, 2], [3, 4]]), np.zeros((4, 2), np.int32)
    equal(exe(rows, whole, np.int32([[3], [0]])), [[3, 4], [0, 0], [0, 0], [1, 2]])
    assert not whole.any()
    with raises("out of range"):
        exe(rows, whole, np.int32([[4], [0]]))


def test_bitcast_clamp_and_isnormal():
    exe = build("""!f = tensor<6xf32>
    func.func @main(%x: !f) -> (tensor<6xi32>, !f, tensor<6xi1>) {
      %least = arith.constant dense<-1.0> : !f
      %most = arith.constant dense<2.0> : !f
      %bits = tensor.bitcast %x : !f to tensor<6xi32>
      %clamped = math.clampf %x to [%least, %most] : !f
      %normal = math.isnormal %x : !f
      return %bits, %clamped, %normal : tensor<6xi32>, !f, tensor<6xi1>
    }""")
    bits, clamped, normal = exe(x := np.float32([0, 1e-40, -3, 1.5, np.inf, np.nan]))
    equal(bits, x.view(np.int32))
    np.testing.assert_array_equal(clamped, x.clip(-1, 2))
    equal(normal, [False, False, True, True, False, False])


def test_winograd_is_refused_with_advice():
    with raises("decompose_winograd_op"):
        build("""!filter = tensor<2x3x3x5xf32>
        !wide = tensor<6x6x5x2xf32>
        func.func @main(%filter: !filter, %out: !wide) -> !wide {
          %wide = linalg.winograd_filter_transform fmr(F_4_3)
              ins(%filter : !filter) outs(%out : !wide) -> !wide
          return %wide : !wide
        }""")
