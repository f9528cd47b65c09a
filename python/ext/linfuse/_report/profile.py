"""Times each kernel of a program, and the machine that it runs on."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from mlir import ir

from linfuse._driver.compile import compile
from linfuse._ir import emit
from linfuse._report.kernels import kernels_of
from linfuse._report.records import Limits
from linfuse._stages.lower import abi
from linfuse._target.target import Target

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

    def measure(self, call: Callable[[], object]) -> list[float]:
        """The median seconds that each kernel takes in one call."""

        def sample() -> np.ndarray:
            self._nanoseconds[:] = 0
            call()
            return self._nanoseconds / 1e9

        return list(map(float, np.median(_repeat(sample), axis=0)))


@cache
def measure_limits(target: Target) -> Limits:
    """Run independent multiply-adds in registers, and sum an array larger than the caches."""
    chains, rounds = target.vector_registers * 3 // 4, 100_000
    lanes, tiles = target.vector_bytes // 4, 4 * target.threads
    peak = compile(_multiply_adds(chains, lanes, rounds, tiles), threads=target.threads)
    factors = np.random.default_rng(0).random((tiles, lanes), np.float32)
    seconds = _best(peak, [factors, factors.copy()])
    values = np.ones(max(4 * target.l3_bytes, 128 << 20) // 4, np.float32)
    total = compile(_SUM.replace("SIZE", str(values.size)), threads=target.threads)
    return Limits(
        2 * chains * lanes * rounds * tiles / seconds, values.nbytes / _best(total, [values])
    )


def _repeat(sample: Callable[[], Any]) -> list[Any]:
    samples: list[Any] = []
    deadline = time.perf_counter() + _SECONDS
    while len(samples) < _FEWEST_CALLS or time.perf_counter() < deadline:
        samples.append(sample())
    return samples


def _best(function: Callable[..., object], arguments: Sequence[np.ndarray]) -> float:
    def sample() -> float:
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    return float(min(_repeat(sample)))


def _multiply_adds(chains: int, lanes: int, rounds: int, tiles: int) -> str:
    def each(template: str, between: str = "\n") -> str:
        return between.join(template.format(n=n, next=n + 1) for n in range(chains))

    return f"""
    !v = vector<{lanes}xf32>
    !m = memref<{tiles}x{lanes}xf32>
    func.func @main(%m: !m, %out: !m) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rounds = arith.constant {rounds} : index
      {each("%first{n} = arith.constant dense<{n}.0> : !v")}
      scf.forall (%tile) in ({tiles}) {{
        %sum0 = vector.load %m[%tile, %c0] : !m, !v
        %last:{chains} = scf.for %i = %c0 to %rounds step %c1
            iter_args({each("%now{n} = %first{n}", ", ")}) -> ({each("!v", ", ")}) {{
          {each("%next{n} = vector.fma %sum0, %sum0, %now{n} : !v")}
          scf.yield {each("%next{n}", ", ")} : {each("!v", ", ")}
        }}
        {each("%sum{next} = arith.mulf %sum{n}, %last#{n} : !v")}
        vector.store %sum{chains}, %out[%tile, %c0] : !m, !v
      }}
      return
    }}"""


_SUM = """
func.func @main(%x: tensor<SIZExf32>) -> tensor<f32> {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<SIZExf32>) outs(%zero : tensor<f32>)
      dimensions = [0]
  return %sum : tensor<f32>
}"""
