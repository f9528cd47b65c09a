"""A maximum or minimum of `cmpf` and `select` gives the sequential result, bit for bit."""

import itertools
import operator

import numpy as np
import pytest
from support.checks import RANDOM, build

ORDERS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}


def search(test: str, choice: str, element: str):
    return build(f"""func.func @main(%x: tensor<?x{element}>, %s: tensor<{element}>)
        -> tensor<{element}> {{
      %r = linalg.reduce ins(%x : tensor<?x{element}>) outs(%s : tensor<{element}>) dimensions = [0]
          (%key: {element}, %best: {element}) {{
        %c = {test} : {element}
        %n = arith.select %c, {choice} : {element}
        linalg.yield %n : {element}
      }}
      return %r : tensor<{element}>
    }}""")


@pytest.mark.parametrize("takes_key", [True, False])
@pytest.mark.parametrize("predicate", ["ogt", "ole", "uge", "ult"])
def test_zeros_and_nans(predicate, takes_key):
    choice = "%key, %best" if takes_key else "%best, %key"
    exe = search(f"arith.cmpf {predicate}, %key, %best", choice, "f32")
    odd = np.array([0.0, -0.0, np.nan, 1e-40, -1e-40, 2.0**-126, -(2.0**-126), 3, -3], np.float32)
    for filler, first, second, start in itertools.product([-1, 1], odd, odd, odd[[0, 1, 2, 7, 8]]):
        x = np.full(45, filler, np.float32)
        x[[7, 38]], best = (first, second), start
        for key in x:
            is_unordered = np.isnan(key) or np.isnan(best)
            holds = predicate[0] == "u" if is_unordered else ORDERS[predicate[1:]](key, best)
            best = key if holds == takes_key else best
        assert exe(x, start).tobytes() == best.tobytes(), (filler, first, second, start)


@pytest.mark.parametrize(
    ("test", "dtype", "expected"),
    [("sgt, %key, %best", np.int8, np.max), ("uge, %best, %key", np.uint8, np.min)],
)
def test_integers(test, dtype, expected):
    x = RANDOM.integers(3, 250, 300_000).astype(dtype)
    found = search(f"arith.cmpi {test}", "%key, %best", "i8")(x, x[:1].reshape(()))
    assert found.view(dtype) == expected(x)
