"""Time programs on tensors beside what upstream's `one-shot-bufferize` makes of them.

Give it a folder that `benchmarks/run` has exported, such as build/benchmarks/workloads.
"""

import statistics
import sys
import time
from pathlib import Path

import linfuse
import manifest
import numpy as np
from linfuse import passes
from mlir import ir

BUFFERIZE = passes.one_shot_bufferize(
    bufferize_function_boundaries=True, function_boundary_type_conversion="identity-layout-map"
)
TURNS = 20


def median_seconds(forms: list[linfuse.Executable], inputs: list[np.ndarray]) -> list[float]:
    samples: list[list[float]] = [[] for _ in forms]
    for _ in range(TURNS):
        for executable, own in zip(forms, samples, strict=True):
            start = time.perf_counter()
            executable(*inputs)
            own.append(time.perf_counter() - start)
    return list(map(statistics.median, samples))


def main() -> None:
    folder, ratios = Path(sys.argv[1]), []
    for name, workload in manifest.load(folder).items():
        source = folder / f"{name}.mlir"
        module = ir.Module.parse(source.read_text(), ir.Context())
        linfuse.Pipeline([BUFFERIZE]).run(module)
        forms, inputs = (
            [linfuse.compile(source), linfuse.compile(module)],
            manifest.make_inputs(workload),
        )
        results = (r if isinstance(r := form(*inputs), tuple) else (r,) for form in forms)
        if max(map(manifest.error, *results)) > workload.tolerance:
            sys.exit(f"{name}: the results on buffers differ")
        on_tensors, on_buffers = median_seconds(forms, inputs)
        ratios.append(on_buffers / on_tensors)
        print(f"{name:22} {on_tensors * 1e3:8.2f} ms {on_buffers * 1e3:8.2f} ms {ratios[-1]:6.2f}")
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
