"""`linfuse run --check` tells a wrong element from rounding."""

import numpy as np
import pytest
from linfuse._cli import main
from linfuse._runtime import compare
from support.checks import file, library

RANDOM = np.random.default_rng(0)


def test_each_kind_of_difference():
    expected = np.array([1000, 1, np.nan, np.inf], np.float32)
    assert compare.difference(expected * np.float32(1.0001), expected) is None
    assert "the one at [1] is 2.0" in compare.difference(expected * [1, 2, 1, 1], expected)
    assert "1 of 4" in compare.difference(expected * [1, 1, 1, -1], expected)
    assert "1 of 4" in compare.difference(np.nan_to_num(expected, posinf=np.inf), expected)
    assert compare.difference(np.array([10**9 + 1]), np.array([10**9]))
    assert compare.difference(np.array(1e-9), np.array(0.0))


@pytest.mark.parametrize("masked", [1, 500, 999])
@pytest.mark.parametrize("can_repeat", [False, True])
def test_large_elements_hide_nothing(masked, can_repeat):
    expected = RANDOM.uniform(0.5, 1, 1000).astype(np.float32)
    expected[:masked] *= -1e9
    found = expected.copy()
    found[-1] += 0.01
    shaken = (lambda: [expected * np.float32(1.0001)]) if can_repeat else None
    assert "1 of 1000 elements differ, and the one at [999]" in compare.difference(
        found, expected, shaken
    )


SUMS = """func.func @main(%x: tensor<?x?xTYPE>, %zeros: tensor<?xf32>) -> tensor<?xf32> {
  %tenth = arith.constant 0.1 : f32
  %sums = linalg.reduce ins(%x : tensor<?x?xTYPE>) outs(%zeros : tensor<?xf32>) dimensions = [1]
    (%element: TYPE, %sum: f32) {
      %float = arith.CONVERT %element : TYPE to f32
      %term = arith.mulf %float, %tenth : f32
      %next = arith.addf %sum, %term : f32
      linalg.yield %next : f32
    }
  return %sums : tensor<?xf32>
}"""


@pytest.mark.parametrize(("of", "convert"), [("f32", "bitcast"), ("i32", "sitofp")])
def test_sums_that_cancel_agree(of, convert, capsys):
    half = RANDOM.uniform(-1, 1, (200, 500)) * np.logspace(1, 9, 200)[:, None]
    half = half.astype(np.float32 if of == "f32" else np.int32)
    np.save("x.npy", RANDOM.permuted(np.hstack([half, -half]), axis=1))
    np.save("zeros.npy", np.zeros(200, np.float32))
    program = file(SUMS.replace("TYPE", of).replace("CONVERT", convert).encode())
    assert main(["run", str(program), "x.npy", "zeros.npy", "--check"]) == 0, capsys.readouterr()


def test_a_library_that_answers_differently_is_seen(capsys):
    program = b"""func.func private @next() -> f32
    func.func @main() -> tensor<2xf32> {
      %mask = arith.constant -1.0e9 : f32
      %n = func.call @next() : () -> f32
      %y = tensor.from_elements %mask, %n : tensor<2xf32>
      return %y : tensor<2xf32>
    }"""
    counter = library("float next(void) { static float n = 100; return ++n; }")
    assert main(["run", str(file(program)), "--library", str(counter), "--check"]) == 1
    assert "the one at [1] is 101.0, not 102.0" in capsys.readouterr().err
