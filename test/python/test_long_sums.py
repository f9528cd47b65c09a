"""A long sum of floats is taken in parts, so its error is that of a short one."""

import numpy as np
import pytest
from support.checks import build

K = 6000
# One chain of K steps is wrong by about 12 times the epsilon, and parts of 128 by 2 times.
BOUND = 4 * np.finfo(np.float32).eps


def relative_error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def factors(rows, columns):
    random = np.random.default_rng(0)
    return (random.standard_normal(shape, np.float32) for shape in ((rows, K), (K, columns)))


@pytest.mark.parametrize("k", [K, "?"])
def test_matmul(k):
    left, right, out = (f"tensor<{shape}xf32>" for shape in (f"12x{k}", f"{k}x112", "12x112"))
    product = build(f"""func.func @main(%a: {left}, %b: {right}) -> {out} {{
      %zeros = arith.constant dense<0.0> : {out}
      %r = linalg.matmul ins(%a, %b : {left}, {right}) outs(%zeros : {out}) -> {out}
      return %r : {out}
    }}""")
    a, b = factors(12, 112)
    assert relative_error(product(a, b), a.astype(float) @ b) < BOUND


def test_a_loop_over_blocks_of_k():
    product = build(f"""!a = tensor<12x{K}xf32>
    !b = tensor<{K}x32xf32>
    !c = tensor<12x32xf32>
    func.func @main(%a: !a, %b: !b) -> !c {{
      %zeros = arith.constant dense<0.0> : !c
      %r = affine.for %k = 0 to {K} step 100 iter_args(%c = %zeros) -> !c {{
        %x = tensor.extract_slice %a[0, %k] [12, 100] [1, 1] : !a to tensor<12x100xf32>
        %y = tensor.extract_slice %b[%k, 0] [100, 32] [1, 1] : !b to tensor<100x32xf32>
        %s = linalg.matmul ins(%x, %y : tensor<12x100xf32>, tensor<100x32xf32>) outs(%c : !c) -> !c
        affine.yield %s : !c
      }}
      return %r : !c
    }}""")
    a, b = factors(12, 32)
    assert relative_error(product(a, b), a.astype(float) @ b) < BOUND


def test_long_rows_of_equal_terms():
    """Each lane of a vector has a long chain of its own here, and every step rounds one way."""
    sums = build("""!in = tensor<6x400000xf32>
    !out = tensor<6xf32>
    func.func @main(%x: !in) -> !out {
      %zeros = arith.constant dense<0.0> : !out
      %r = linalg.reduce { arith.addf } ins(%x : !in) outs(%zeros : !out) dimensions = [1]
      return %r : !out
    }""")
    x = np.full((6, 400_000), 0.1, np.float32)
    assert relative_error(sums(x), x.sum(1, dtype=float)) < 8 * BOUND
