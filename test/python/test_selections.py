"""An argmax that is split into parts gives the sequential result."""

import linfuse
import numpy as np
import pytest
from linfuse._stages.reference import reference_pipeline
from support.checks import RANDOM, build

MAXIMUM = "arith.maximumf %x, %best : f32"
SELECT = "arith.select %wins, %x, %best : f32"


def search(test, update, size="?"):
    return f"""func.func @main(%xs: tensor<{size}xf32>, %least: tensor<f32>, %none: tensor<i64>)
        -> (tensor<f32>, tensor<i64>) {{
      %found:2 = linalg.generic {{iterator_types = ["reduction"], indexing_maps =
          [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>]}}
          ins(%xs : tensor<{size}xf32>) outs(%least, %none : tensor<f32>, tensor<i64>) {{
      ^bb0(%x: f32, %best: f32, %where: i64):
        %i = linalg.index 0 : index
        %here = arith.index_cast %i : index to i64
        %wins = arith.cmpf {test} : f32
        %next = {update}
        %chosen = arith.select %wins, %here, %where : i64
        linalg.yield %next, %chosen : f32, i64
      }} -> (tensor<f32>, tensor<i64>)
      return %found#0, %found#1 : tensor<f32>, tensor<i64>
    }}"""


@pytest.mark.parametrize(
    ("test", "update"),
    [
        ("ogt, %x, %best", MAXIMUM),
        ("olt, %best, %x", MAXIMUM),
        ("ogt, %x, %best", SELECT),
        ("ogt, %best, %x", SELECT),
        # These only look alike.
        ("oge, %x, %best", MAXIMUM),
        ("ugt, %x, %best", SELECT),
        ("olt, %x, %best", MAXIMUM),
        ("ogt, %x, %best", "arith.maxnumf %x, %best : f32"),
    ],
)
def test_ties_nans_and_inits(test, update):
    source = search(test, update)
    fast, plain = build(source), linfuse.compile(source, pipeline=reference_pipeline())
    for size in (0, 255, 256, 5000, 70_001):
        for nans in (0, 1, 3):
            xs = RANDOM.integers(-size // 4 - 1, size // 4 + 1, size).astype(np.float32)
            xs[RANDOM.integers(0, size, nans) if size else []] = np.nan
            for first in (-np.inf, 3, np.inf, np.nan):
                inits = np.array(first, np.float32), np.array(-1)
                np.testing.assert_equal(fast(xs, *inits), plain(xs, *inits))


def test_a_long_search_is_vectorized_and_threaded():
    report = linfuse.explain(search("ogt, %x, %best", MAXIMUM, 1 << 20), threads=2)
    assert report.kernels[0].vectorized and report.kernels[0].threaded
