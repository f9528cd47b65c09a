"""Complex arithmetic runs in vectors, of the real parts and of the imaginary ones."""

import linfuse
import numpy as np
import pytest
from support.checks import build

OPS = {"mul %a, %b": np.multiply, "div %a, %b": np.divide, "sin %a": lambda a, _: np.sin(a)}


@pytest.mark.parametrize(("part", "dtype"), [("f32", np.complex64), ("f64", np.complex128)])
@pytest.mark.parametrize("op", OPS)
def test_arithmetic(op, part, dtype):
    of = f"complex<{part}>"
    source = f"""!t = tensor<203x{of}>
    func.func @main(%x: !t, %y: !t) -> !t {{
      %r = linalg.map ins(%x, %y : !t, !t) outs(%x : !t) (%a: {of}, %b: {of}, %old: {of}) {{
        %z = complex.{op} : {of}
        linalg.yield %z : {of}
      }}
      return %r : !t
    }}"""
    x, y = np.random.default_rng(0).standard_normal((2, 406)).view(np.complex128).astype(dtype)
    expected = OPS[op](x.astype(np.complex128), y)
    np.testing.assert_allclose(build(source)(x, y), expected, rtol=8 * np.finfo(dtype).eps)
    assert ", vectorized" in str(linfuse.explain(source))
