"""Times each kernel of a program."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from linfuse._ir import emit
from linfuse._stages.lower import abi
from linfuse._stages.lower.outline import kernels_of

_SECONDS = 0.5  # For each measurement, unless its fewest calls take longer.
_FEWEST_CALLS = 5


class Stopwatch:
    """A step that makes each kernel add its time to a counter here."""

    def __init__(self) -> None:
        self._nanoseconds = np.zeros(0, np.int64)

    def time_kernels(self, module: ir.Module) -> None:
        runtime, kernels = abi.Runtime(module), kernels_of(module)
        self._nanoseconds = np.zeros(len(kernels), np.int64)
        for number, kernel in enumerate(kernels):
            with ir.InsertionPoint(kernel):
                (start,) = runtime.call("linfuse_nanoseconds")
            with ir.InsertionPoint.after(kernel):
                (end,) = runtime.call("linfuse_nanoseconds")
                address = abi.word(self._nanoseconds[number:].ctypes.data)
                counter = emit.op("llvm.inttoptr", emit.pointer_type(), address)
                total = emit.apply("arith.addi", emit.op("llvm.load", end.type, counter), end)
                emit.effect("llvm.store", emit.apply("arith.subi", total, start), counter)

    def lap(self, call: Callable[[], object]) -> np.ndarray:
        """The seconds that each kernel takes in one call."""
        self._nanoseconds[:] = 0
        call()
        return self._nanoseconds / 1e9

    def measure(self, call: Callable[[], object]) -> list[float]:
        """The medians of many laps."""
        return list(map(float, np.median(repeat(lambda: self.lap(call)), axis=0)))


def repeat(sample: Callable[[], Any]) -> list[Any]:
    samples: list[Any] = []
    deadline = time.perf_counter() + _SECONDS
    while len(samples) < _FEWEST_CALLS or time.perf_counter() < deadline:
        samples.append(sample())
    return samples
