"""Time what is not a kernel: a call, a load from the cache, and a pass on a long program."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit

import linfuse
import numpy as np
from growth import CHAIN, DIAMOND, chain_on_buffers, program
from mlir import ir

RELOAD = """import linfuse, sys, time
start = time.perf_counter()
linfuse.compile(sys.argv[1])
print(time.perf_counter() - start)"""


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
