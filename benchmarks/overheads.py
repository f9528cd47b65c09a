"""Time what is not a kernel: a call, a load from the cache, and the compiles of long programs."""

import os
import subprocess
import sys
import tempfile
import time
import timeit

import linfuse
import numpy as np

CHAIN = [("mul", "%next", "%v, %y")]
DIAMOND = [
    ("add", "%left", "%v, %x"),
    ("mul", "%right", "%v, %y"),
    ("max", "%next", "%left, %right"),
]
RELOAD = """import linfuse, sys, time
start = time.perf_counter()
linfuse.compile(sys.argv[1])
print(time.perf_counter() - start)"""


def program(step: list[tuple[str, str, str]], count: int, shape: str = "37x67") -> str:
    """`count` rounds of `step`, each of which computes %next from the %v before."""
    lines = [f"!t = tensor<{shape}xf32>", "func.func @main(%x: !t, %y: !t) -> !t {"]
    for number in range(count):
        for op, result, operands in step:
            line = f"{result} = linalg.{op} ins({operands} : !t, !t) outs(%x : !t) -> !t"
            for name in ("%left", "%right", "%next"):
                line = line.replace(name, f"{name}{number}")
            lines.append(line.replace("%v", f"%next{number - 1}" if number else "%x"))
    return "\n".join([*lines, f"return %next{count - 1} : !t", "}"])


def main() -> None:
    x = np.ones(8, np.float32)
    ours, theirs = (
        min(timeit.repeat("f(x, x)", number=100_000, globals={"f": f, "x": x}))
        for f in (linfuse.compile(program(CHAIN, 1, "8"), cache=False), np.add)
    )
    print(f"a call on eight elements: {ours / theirs:.1f} times np.add")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", RELOAD, program(DIAMOND, 1)]
        for kind in ("compiled", "loaded"):
            seconds = subprocess.check_output(
                command, env=os.environ | {"LINFUSE_CACHE_DIR": folder}
            )
            print(f"a kernel in a new process, {kind}: {float(seconds) * 1e3:.0f} ms")
    for name, step in (("chain", CHAIN), ("ladder of diamonds", DIAMOND)):
        for ops in (1_000, 10_000):
            text, start = program(step, ops // len(step)), time.perf_counter()
            linfuse.compile(text, cache=False)
            print(f"a {name} of {ops:,} ops: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
