"""Each math function is within 4 units in the last place, and has C's special cases."""

import linfuse
import numpy as np
import pytest
from support.ulp import FUNCTIONS, worst_error


@pytest.mark.parametrize("vector_bits", [256, 512])
@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error(name, element, vector_bits, monkeypatch):
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", str(vector_bits))
    error, at = worst_error(name, element, count=20_000)
    assert error <= 4, f"at {at}"


@pytest.mark.parametrize("name", ["expm1", "log1p", "exp", "rsqrt"])
def test_without_a_fused_multiply_add(name, monkeypatch):
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", "128")
    error, at = worst_error(name, "f32", count=20_000)
    assert error <= 4, f"at {at}"


def test_integer_power():
    exe = linfuse.compile("""
    func.func @main(%x: tensor<4xf32>, %n: tensor<4xi32>) -> tensor<4xf32> {
      %power = math.fpowi %x, %n : tensor<4xf32>, tensor<4xi32>
      return %power : tensor<4xf32>
    }""")
    x, n = np.float32([1.0001, -1, -2, 0]), np.int32([100_001, 2**30 + 1, -3, 0])
    np.testing.assert_array_max_ulp(exe(x, n), (x.astype(np.float64) ** n).astype(np.float32), 1)
