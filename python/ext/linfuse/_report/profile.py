"""Measures how fast this machine computes, and reads memory."""

import time
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from linfuse._driver.compile import compile
from linfuse._report.records import Limits
from linfuse._stages.lower.stopwatch import repeat
from linfuse._target.target import Target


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


def _best(function: Callable[..., object], arguments: Sequence[np.ndarray]) -> float:
    def sample() -> float:
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    return float(min(repeat(sample)))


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
