"""Ops that MLIR itself cannot bufferize or lower."""

import numpy as np
import pytest
from support.checks import build, data, equal, raises
from support.functions import function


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


def test_casts_of_bits_and_powers_of_indices():
    exe = function(
        "(%x: tensor<2xui8>, %z: complex<f32>) -> (tensor<2xi8>, i64, complex<f32>, index)",
        """%signless = tensor.bitcast %x : tensor<2xui8> to tensor<2xi8>
        %bits = complex.bitcast %z : complex<f32> to i64
        %back = complex.bitcast %bits : i64 to complex<f32>
        %power = math.ipowi %c3, %c4 : index
        %again = math.ipowi %power, %c2 : index
        return %signless, %bits, %back, %again : tensor<2xi8>, i64, complex<f32>, index""",
    )
    signless, *scalars = exe(np.uint8([1, 200]), z := np.complex64(1 + 2j))
    equal(signless, [1, -56])
    assert scalars == [z.view(np.int64), z, 3**8]


@pytest.mark.parametrize("inclusive", ["true", "false"])
def test_scan_of_rows_loaded_at_once(inclusive):
    exe = function(
        "(%m: !m)",
        f"""%rows = vector.load %m[%c0, %c0] : !m, !v
        %start = arith.constant dense<10.0> : vector<2xf32>
        %sums:2 = vector.scan <add>, %rows, %start
            {{inclusive = {inclusive}, reduction_dim = 1 : i64}} : !v, vector<2xf32>
        vector.store %sums#0, %m[%c2, %c4] : !m, !v
        return""",
        "!m = memref<4x8xf32>\n!v = vector<2x4xf32>",
    )
    exe(m := data(4, 8))
    rows = m[:2, :4]
    equal(m[2:, 4:], rows.cumsum(1) + (0 if inclusive == "true" else 10 - rows))


def test_the_bound_of_a_mask_has_64_bits():
    exe = function(
        "(%n: index) -> i1",
        """%mask = vector.create_mask %n : vector<8xi1>
        %all = vector.reduction <and>, %mask : vector<8xi1> into i1
        return %all : i1""",
    )
    assert [exe(n) for n in (7, 8, 2**32, 8 - 2**32)] == [False, True, True, False]


def test_scalable_vectors_are_refused():
    with raises("scalable"):
        function("() -> index", "%n = vector.vscale\nreturn %n : index")


def test_dynamic_rows_of_a_vector_and_the_ops_that_need_it_flat():
    exe = function(
        "(%m: !m, %i: index, %j: index) -> i32",
        """%all = vector.load %m[%c0, %c0] : !m, !v
        %low, %high = arith.mului_extended %all, %all : !v
        %zeros = math.cttz %low : !v
        %row = vector.extract %zeros[%i] : vector<4xi32> from !v
        %changed = vector.insert %row, %all[%j] : vector<4xi32> into !v
        vector.store %changed, %m[%c0, %c0] : !m, !v
        %one = vector.extract %all[%i, 3] : i32 from !v
        return %one : i32""",
        "!m = memref<3x4xi32>\n!v = vector<3x4xi32>",
    )
    m = np.arange(12, dtype=np.int32).reshape(3, 4)
    assert exe(m, 2, 0) == 11
    equal(m, [[6, 0, 2, 0], [4, 5, 6, 7], [8, 9, 10, 11]])


def test_classes_of_floats():
    exe = function(
        "(%x: tensor<4xf16>) -> (!b, !b, !b)",
        """%finite = math.isfinite %x : tensor<4xf16>
        %infinite = math.isinf %x : tensor<4xf16>
        %nan = math.isnan %x : tensor<4xf16>
        return %finite, %infinite, %nan : !b, !b, !b""",
        "!b = tensor<4xi1>",
    )
    x = np.float16([65504, -np.inf, np.nan, 0])
    equal(exe(x), [np.isfinite(x), np.isinf(x), np.isnan(x)])


def test_a_transpose_of_rank_zero():
    exe = function(
        "(%x: !t, %y: !t) -> !t",
        "%r = linalg.transpose ins(%x : !t) outs(%y : !t) permutation = []\nreturn %r : !t",
        "!t = tensor<f32>",
    )
    assert exe(np.array(3, np.float32), np.array(4, np.float32)) == 3


def test_an_atomic_product_of_floats():
    exe = function(
        "(%m: memref<f32>, %x: f32) -> f32",
        "%old = memref.atomic_rmw mulf %x, %m[] : (f32, memref<f32>) -> f32\nreturn %old : f32",
    )
    m = np.array(3, np.float32)
    assert (exe(m, 2.5), m) == (3, 7.5)


def test_a_carry_of_indices_and_a_masked_write_to_a_cast():
    exe = function(
        "(%x: tensor<8xf32>, %n: index) -> (tensor<?xf32>, index, i1)",
        """%sum, %carries = arith.addui_extended %n, %c4 : index, i1
        %any = tensor.cast %x : tensor<8xf32> to tensor<?xf32>
        %mask = vector.create_mask %sum : vector<4xi1>
        %nines = arith.constant dense<9.0> : vector<4xf32>
        %y = vector.mask %mask {
          vector.transfer_write %nines, %any[%c1] : vector<4xf32>, tensor<?xf32>
        } : vector<4xi1> -> tensor<?xf32>
        return %y, %sum, %carries : tensor<?xf32>, index, i1""",
    )
    y, *scalars = exe(x := data(8), -2)
    equal(y, [x[0], 9, 9, *x[3:]])
    assert scalars == [2, True]
