"""NEON's kernels give the right values, under emulation. Each array ends at a guard page."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.assembly import assembly
from support.checks import data, equal
from support.exports import NEOVERSE_N1, CalledFromC, Machine
from support.quantized import CASES, halves
from support.ulp import worst_error

NEOVERSE_V2 = Machine("neoverse-v2", "aarch64", "max")
LAYER = """!t = tensor<{0}x{0}xf32>
func.func @main(%a: !t, %b: !t, %c: !t) -> !t {{
  %p = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  %r = arith.maximumf %p, %a : !t
  return %r : !t
}}"""


def on(machine):
    machine.require()
    return partial(CalledFromC, folder=Path.cwd(), machine=machine)


@pytest.mark.parametrize(("size", "sizes"), [(23, [23]), ("?", [1, 6, 39])])
def test_a_gemm_with_remainders(size, sizes):
    exe = on(NEOVERSE_N1)(LAYER.format(size))
    for n in sizes:
        a, b, c = data(n, n), data(n, n), data(n, n)
        equal(exe(a, b, c), np.maximum(a @ b + c, a))


def test_a_remainder_takes_narrower_loads_and_stores():
    """LLVM would make a masked one of a test and a branch for each lane."""
    source = """func.func @main(%a: tensor<?xi8>) -> tensor<?xi8> {
      %r = arith.muli %a, %a : tensor<?xi8>
      return %r : tensor<?xi8>
    }"""
    text = assembly(source, "neoverse-n1")
    assert re.search(r"ldr\td\d+", text) and re.search(r"str\td\d+", text)
    assert not re.search(r"(ld1|st1)\t.*\.b }\[13\]", text)
    x = data(47, dtype=np.int8)
    equal(on(NEOVERSE_N1)(source)(x), x * x)


@pytest.mark.parametrize(
    ("machine", "make"),
    [
        (NEOVERSE_N1, CASES["zero points by row and column"]),
        (NEOVERSE_N1, CASES["convolution"]),
        (NEOVERSE_V2, CASES["unsigned by signed"]),
        (NEOVERSE_V2, halves),
    ],
)
def test_dot_products_are_exact(machine, make):
    case = make()
    equal(on(machine)(case.source, flush_subnormals=True)(*case.arguments), case.expected)


@pytest.mark.parametrize(
    ("name", "element"), [("exp", "f32"), ("tanh", "f32"), ("sin", "f32"), ("powf", "f64")]
)
def test_math_functions_keep_their_digits(name, element):
    error, at = worst_error(name, element, 20_000, on(NEOVERSE_N1))
    assert error <= 4, f"at {at}"
