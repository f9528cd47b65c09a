"""Time each program as an exported library, through its C function, beside `linfuse.compile`.

Give it a folder that `benchmarks/run` has exported, such as build/benchmarks/workloads.
"""

import argparse
import ctypes
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import linfuse
import manifest
import numpy as np
from linfuse import _native
from linfuse._export.wrapper import WEIGHTS_SECTION
from timing import by_turns


def exported(library: Path, threads: int, arrays: list[np.ndarray]) -> Callable[[], int]:
    functions, model = ctypes.CDLL(str(library)), ctypes.c_void_p()
    if status := functions.model_create(ctypes.byref(model), threads):
        sys.exit(f"model_create returned {status}")
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
    return lambda: functions.model_run(model, *pointers)


def race(source: Path, workload: manifest.Workload, threads: int, turns: int) -> float:
    """Both forms read and write the same arrays."""
    compiled, inputs = linfuse.compile(source, threads=threads), manifest.make_inputs(workload)
    out = tuple(manifest.aligned_empty(r.shape, r.dtype) for r in compiled.signature.results)
    with tempfile.TemporaryDirectory() as folder:
        linfuse.export(source, library := Path(folder, "libmodel.so"), threads=threads)
        size = library.stat().st_size - len(_native.read_section(bytes(library), WEIGHTS_SECTION))
        from_c = exported(library, threads, [*inputs, *out])
    expected = compiled(*inputs)
    if from_c() or any(map(manifest.error, out, expected if len(out) > 1 else [expected])):
        sys.exit(f"{workload.name}: the export's results differ")
    # Many short turns, since the two differ by less than a shared host drifts in a second.
    calls = [lambda: compiled(*inputs, out=out), from_c]
    jit, own = (seconds * 1e3 for seconds in by_turns(calls, turns, seconds=0.04, pause=0.002))
    print(f"{workload.name:22} {jit:10.2f} {own:10.2f} {own / jit:6.2f} {size / 1e3:10.0f}")
    return own / jit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the programs to time (default: all)")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=25)
    options = parser.parse_args()
    workloads = manifest.load(options.folder)
    print(f"{'':22} {'JIT, ms':>10} {'export, ms':>10} {'ratio':>6} {'code, kB':>10}")
    ratios = [
        race(options.folder / f"{name}.mlir", workloads[name], options.threads, options.turns)
        for name in options.names or workloads
    ]
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
