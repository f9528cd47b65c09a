"""A long sum of floats is taken in parts, so its error is that of a short one."""

import linfuse
import numpy as np
import pytest
from support.checks import build, data, equal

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


@pytest.mark.parametrize("batch", [(), (3,)])
def test_rows_and_columns_of_one_array_share_a_pass(batch):
    x, rows, columns = (
        f"tensor<{'x'.join(map(str, (*batch, *own)))}xf32>" for own in ((1800, 700), [1800], [700])
    )
    source = f"""func.func @main(%x: {x}, %r: {rows}, %c: {columns}) -> ({rows}, {columns}) {{
      %squares = arith.mulf %x, %x : {x}
      %rows = linalg.reduce {{ arith.maximumf }} ins(%x : {x}) outs(%r : {rows})
          dimensions = [{len(batch) + 1}]
      %columns = linalg.reduce {{ arith.addf }} ins(%squares : {x}) outs(%c : {columns})
          dimensions = [{len(batch)}]
      return %rows, %columns : {rows}, {columns}
    }}"""
    values, r, c = data(*batch, 1800, 700), 2 * data(*batch, 1800), data(*batch, 700)
    found = build(source)(values, r, c)
    equal(found[0], np.maximum(r, values.max(-1)))
    equal(found[1], c + (values * values).sum(-2))
    kernels = str(linfuse.explain(source, threads=2)).split("\n\n")
    assert any("line 3: linalg.reduce" in k and "line 5: linalg.reduce" in k for k in kernels)
