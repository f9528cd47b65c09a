"""Time what is not a kernel: a call, a load from the cache, and a pass on a long program."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import linfuse
import numpy as np
from growth import CHAIN, DIAMOND, chain_on_buffers, program
from mlir import ir
from timing import by_turns

# So many kernels, of eight tiles that each take about a microsecond and touch little memory.
KERNELS = """func.func @main(%count: index, %x: memref<8x32xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %steps = arith.constant 1000 : index
  scf.for %kernel = %c0 to %count step %c1 {
    scf.forall (%tile) in (8) {
      %first = memref.load %x[%tile, %c0] : memref<8x32xf32>
      %last = scf.for %step = %c0 to %steps step %c1 iter_args(%now = %first) -> f32 {
        %next = arith.mulf %now, %first : f32
        scf.yield %next : f32
      }
      memref.store %last, %x[%tile, %c0] : memref<8x32xf32>
    }
  }
  return
}"""
RELOAD = """import linfuse, sys, time
start = time.perf_counter()
linfuse.compile(sys.argv[1])
print(time.perf_counter() - start)"""


def hand_over_seconds(count: int = 200) -> float:
    """What a kernel takes on two threads, beyond half its time on one."""
    x = np.ones((8, 32), np.float32)
    calls = [partial(linfuse.compile(KERNELS, threads=n, cache=False), count, x) for n in (1, 2)]
    alone, shared = by_turns(calls, rounds=10, seconds=0.05, pause=0)
    return (shared - alone / 2) / count


def main() -> None:
    x = np.ones(8, np.float32)
    both = linfuse.compile(program(CHAIN, 1, "8"), cache=False), np.add
    # They take turns, as the speed of a shared host drifts.
    rounds = [
        [timeit.timeit("f(x, x)", number=10_000, globals={"f": f, "x": x}) for f in both]
        for _ in range(50)
    ]
    ratio = statistics.median(ours / theirs for ours, theirs in rounds)
    print(f"a call on eight elements: {ratio:.1f} times np.add")
    print(f"handing a kernel to a second thread and back: {hand_over_seconds() * 1e6:.2f} us")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", RELOAD, program(DIAMOND, 1)]
        for kind in ("compiled", "loaded"):
            seconds = subprocess.check_output(
                command, env=os.environ | {"LINFUSE_CACHE_DIR": folder}
            )
            print(f"a kernel in a new process, {kind}: {float(seconds) * 1e3:.0f} ms")
    fusion = linfuse.Pipeline([linfuse.passes.linfuse_fuse_buffers(tile_sizes=[8])])
    for ops in (1_000, 10_000):
        module = ir.Module.parse(chain_on_buffers(ops), ir.Context())
        (timing,) = fusion.run(module, timed=True, verify=False)
        print(f"linfuse-fuse-buffers on a chain of {ops:,} ops: {timing.seconds:.2f} s")


if __name__ == "__main__":
    main()
