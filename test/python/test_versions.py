"""One executable is right on both sides of each choice between the versions of a kernel."""

import itertools

import linfuse
import numpy as np
import pytest
from support.checks import build, data, equal
from support.targets import with_caches

SIZES = [0, 1, 3, 4, 5, 16, 17, 70]
MATMUL = """!t = tensor<?x?xf32>
func.func @main(%a: !t, %b: !t, %c: !t) -> !t {
  %p = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  %r = arith.negf %p : !t
  return %r : !t
}"""
CENTRED = """!t = tensor<?x?xf32>
func.func @main(%a: !t, %b: tensor<?xf32>) -> (!t, tensor<?xf32>) {
  %wide = linalg.broadcast ins(%b : tensor<?xf32>) outs(%a : !t) dimensions = [0]
  %d = arith.subf %a, %wide : !t
  %s = linalg.reduce { arith.addf } ins(%d : !t) outs(%b : tensor<?xf32>) dimensions = [0]
  return %d, %s : !t, tensor<?xf32>
}"""
LAYER = """!x = tensor<?x?x96xf32>
func.func @main(%x: !x, %w: tensor<96x96xf32>) -> !x {
  %y = linalg.contract indexing_maps = [affine_map<(b, s, n, k) -> (b, s, k)>,
      affine_map<(b, s, n, k) -> (k, n)>, affine_map<(b, s, n, k) -> (b, s, n)>]
      ins(%x, %w : !x, tensor<96x96xf32>) outs(%x : !x) -> !x
  return %y : !x
}"""
ADD = """!t = tensor<?x?x?xi8>
func.func @main(%a: !t, %b: !t) -> !t {
  %r = arith.addi %a, %b : !t
  return %r : !t
}"""


def test_a_product_of_any_sizes():
    exe = build(MATMUL)
    for m, n, k in [*itertools.product(SIZES, repeat=3), (3, 2, 100_003), (16, 4, 70_000)]:
        a, b, c = data(m, k), data(k, n), data(m, n)
        equal(exe(a, b, c), -(a @ b + c), f"{m} by {n} by {k}")


@pytest.mark.parametrize("example", [None, [(50_000, 3), (3,)], [(2, 900), None]])
def test_short_rows_and_long_ones_whatever_the_example(example):
    exe = build(CENTRED, example=example, target=with_caches(32, 64, 128))
    for shape in [*itertools.product(SIZES, repeat=2), (70_001, 1), (70_001, 3), (41, 1000)]:
        a, b = data(*shape), data(shape[1])
        centred, sums = exe(a, b)
        equal(centred, a - b, str(shape))
        equal(sums, (a - b).sum(0) + b, str(shape))


def test_contiguous_loops_become_one():
    (kernel,) = linfuse.explain(ADD).kernels
    assert (kernel.loop_sizes, kernel.versions) == ((None,), ())
    exe = build(ADD, target=with_caches(32, 64, 128))
    for shape in [(0, 3, 2), (5, 0, 1), (1, 1, 1), (33, 5, 3), (1001, 70, 3)]:
        a, b = data(*shape, dtype=np.int8), data(*shape, dtype=np.int8)
        equal(exe(a, b), a + b)


def test_a_batch_of_sequences_is_one_loop_of_rows():
    report = linfuse.explain(LAYER)
    kernel = report.kernels[-1]
    assert kernel.loop_sizes == (None, 96, 96)
    assert [version.condition for version in kernel.versions] == ["loop 0 has a size of at most 16"]
    assert "if loop 0 has a size of at most 16: " in str(report)
    exe, w = build(LAYER), data(96, 96)
    for shape in [(1, 1), (16, 1), (1, 17), (3, 50)]:
        x = data(*shape, 96)
        equal(exe(x, w), x @ w + x)


def test_an_example_chooses_the_tiles():
    def tiles(rows):
        example = [(rows, 2048), (2048, 2048), (rows, 2048)]
        report = linfuse.explain(MATMUL, threads=8, example=example, target="znver3")
        return report.kernels[-1].tile_sizes

    assert tiles(24)[1] < 2048, "so few rows are no work for eight threads"
    assert tiles(24) != tiles(50_000)
