"""Calls and compiles from several threads, and after a fork."""

import time
from concurrent.futures import ThreadPoolExecutor

import linfuse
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
