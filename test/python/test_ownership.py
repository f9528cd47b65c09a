"""Results belong to the caller, and nothing leaks."""

import gc

import numpy as np
from support.checks import (
    adds,
    build,
    data,
    equal,
    resident,
)
from support.programs import (
    FULL,
    MATMULS,
    add,
    constant,
)


def test_results_are_fresh():
    exe = build("""!t = tensor<4x6xf32>
    func.func @main(%a: !t) -> (!t, !t, !t, tensor<2x3xf32>) {
      %ones = arith.constant dense<1.0> : !t
      %part = tensor.extract_slice %a[0, 1] [2, 3] [2, 2] : !t to tensor<2x3xf32>
      return %a, %a, %ones, %part : !t, !t, !t, tensor<2x3xf32>
    }""")
    a = data(4, 6)
    for _ in range(2):
        expected = [a.copy(), a.copy(), np.ones((4, 6)), a[::2, 1::2].copy()]
        for got, want in zip(exe(a), expected, strict=True):
            equal(got, want)
            assert got.flags.c_contiguous, "a result is not C-contiguous"
            got[...] = 99
        equal(a, expected[0], "the input, after a result was overwritten,")


def test_results_outlive_calls_and_executable():
    exe, three = build(FULL), build(constant("@main", 3))
    kept, threes = [exe(131, 67, value)[1:] for value in range(20)], three()
    del exe, three
    gc.collect()
    other = build(FULL)
    for _ in range(20):
        other(131, 67, -1)
    for value, got in enumerate(kept):
        equal(got, np.full((130, 67), value), "an earlier result")
    equal(threes, [3, 3, 3], "an earlier constant result")


def test_no_leak_over_calls():
    exe, a, b = build(MATMULS), data(256, 4), data(4, 4)  # The temporary and result are 4 kB each.
    for _ in range(1_000):
        exe(a, b)
    before = resident()
    for _ in range(20_000):
        exe(a, b)
    growth = (resident() - before) / 2**20
    assert growth < 8, f"20,000 calls took {growth:.0f} MiB"


def test_no_leak_over_compiles():
    for size in range(1, 21):
        adds(build(add(f"tensor<{size}xf32>")), data(size))
    before, count = resident(), 0
    while count < 200:
        count += 1
        adds(build(add(f"tensor<{20 + count}xf32>")), data(20 + count))
        if count % 10 == 0:
            gc.collect()
    growth = (resident() - before) / 2**20
    assert growth < 32, f"{count} compiles took {growth:.0f} MiB"
