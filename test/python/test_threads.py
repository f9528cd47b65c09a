"""Calls and compiles from several threads, and after a fork."""

import time
from concurrent.futures import ThreadPoolExecutor
from math import prod

import linfuse
import pytest
from support.checks import (
    adds,
    build,
    data,
    equal,
    in_child,
    multiplies,
    raises,
)
from support.programs import MATMULS, SPIN, add, constant


def test_calls_from_four_threads():
    exe = build(MATMULS)
    jobs = [(data(size, size), data(size, size)) for size in (37, 131, 67, 263) * 10]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda job: exe(*job), jobs))
    for (a, b), got in zip(jobs, results, strict=True):
        equal(got, a @ b @ b)


def test_compiles_from_four_threads():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda value: build(constant("@main", value))(), range(12)))
    equal(results, [[value] * 3 for value in range(12)])


def test_call_after_fork():
    exe = build(MATMULS)
    multiplies(exe, 389)
    in_child(multiplies, exe, 389)
    multiplies(exe, 389)


def test_gil_is_released():
    exe = build(SPIN)

    def spin(rounds: int) -> tuple[float, float]:
        start = time.monotonic()
        exe(rounds)
        return start, time.monotonic()

    rounds, start, end, ticks = 1 << 24, 0.0, 0.0, []
    with ThreadPoolExecutor(1) as pool:
        while end - start < 1:
            rounds *= 2
            call = pool.submit(spin, rounds)
            while not call.done():
                ticks.append(time.monotonic())
                time.sleep(0.002)
            start, end = call.result()
    assert any(start + 0.25 < t < end - 0.25 for t in ticks), "no other thread ran during the call"


def test_bad_thread_count():
    for threads in (0, -1, 1.5, "many"):
        with raises("thread"):
            linfuse.compile(add(), threads=threads)
    for threads in (None, 1, 7):
        adds(linfuse.compile(add(), threads=threads))


@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_vector_times_a_matrix_has_tiles_for_many_threads(cpu, is_bound):
    source = """!v = tensor<768xf32>
    !m = tensor<768x768xf32>
    func.func @main(%x: !v, %w: !m, %sum: !v) -> !v {
      %y = linalg.vecmat ins(%x, %w : !v, !m) outs(%sum : !v) -> !v
      return %y : !v
    }"""
    x, w = data(768), data(768, 768)
    options = {"threads": 32, "target": cpu, "constants": {1: w} if is_bound else None}
    kernel = max(linfuse.explain(source, **options).kernels, key=lambda kernel: kernel.flops)
    assert kernel.threaded
    assert prod(kernel.loop_sizes) >= 24 * prod(kernel.tile_sizes)
    executable = linfuse.compile(source, **options | {"target": None})
    equal(executable(x, x) if is_bound else executable(x, w, x), x @ w + x)
