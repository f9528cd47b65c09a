"""Each math function is within 4 units in the last place, and has C's special cases."""

import pytest
from support.ulp import FUNCTIONS, worst_error


@pytest.mark.parametrize("vector_bits", [256, 512])
@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error(name, element, vector_bits, monkeypatch):
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", str(vector_bits))
    error, at = worst_error(name, element, count=20_000)
    assert error <= 4, f"at {at}"
