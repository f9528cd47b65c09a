"""Show how evenly each kernel's tiles would load a machine with many cores, without having one.

The program is scheduled for that many threads and timed on one. Each kernel's time is then dealt
out by the sizes of its tiles, as the pool would. That leaves out the memory that cores share.
"""

import argparse
import heapq
from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import linfuse
from linfuse._ir import marks
from linfuse._runtime.samples import sample_arguments
from linfuse._stages.lower.outline import kernels_of
from linfuse._stages.lower.stopwatch import Stopwatch
from mlir import ir

HAND_OVER_SECONDS = 1e-6
LEAST_SHARE_SECONDS = 2 * HAND_OVER_SECONDS  # A kernel with less for each thread counts as small.


@dataclass(frozen=True)
class Tiles:
    extents: tuple[int, ...]
    steps: tuple[int, ...]
    grain: int

    @classmethod
    def of(cls, kernel: ir.OpView) -> "Tiles":
        if kernel.operation.name != "scf.forall":
            return cls((), (), 1)
        if len(kernel.operands):
            raise SystemExit("a kernel has dynamic sizes")
        grain = marks.get(kernel, marks.GRAIN)
        bounds = tuple(kernel.staticUpperBound), tuple(kernel.staticStep)
        return cls(*bounds, 1 if grain is None else grain.value)

    def sizes(self) -> list[int]:
        loops = zip(self.extents, self.steps, strict=True)
        parts = ([min(step, end - at) for at in range(0, end, step)] for end, step in loops)
        return list(map(prod, product(*parts)))

    def longest_share(self, threads: int) -> float:
        """The part of the work that falls to the thread which finishes last."""
        sizes = self.sizes()
        loads = [0] * max(1, min(threads, len(sizes) // self.grain))
        for first in range(0, len(sizes), self.grain):
            heapq.heapreplace(loads, loads[0] + sum(sizes[first : first + self.grain]))
        return max(loads) / max(1, sum(sizes))


def profile(source: Any, inputs: list[Any] | None, threads: int) -> list[tuple[Tiles, float]]:
    """Each kernel's tiles if there are so many threads, and its seconds on one of them."""
    found: list[Tiles] = []

    def serialize(module: ir.Module) -> None:
        for kernel in kernels_of(module):
            found.append(Tiles.of(kernel))
            kernel.attributes[marks.GRAIN] = marks.encode(1 << 40)

    stopwatch = Stopwatch()
    steps = linfuse.default_pipeline().insert_before("outline", serialize, stopwatch.time_kernels)
    executable = linfuse.compile(source, threads=threads, pipeline=steps)
    arguments = inputs or sample_arguments(executable.signature)
    return list(zip(found, stopwatch.measure(lambda: executable(*arguments)), strict=True))


def report(name: str, source: Any, inputs: list[Any] | None, threads: int, is_brief: bool) -> None:
    times = defaultdict(list)
    for tiles, seconds in profile(source, inputs, threads):
        times[tiles].append(seconds)
    serial = sum(map(sum, times.values()))
    parallel, evenness = 0.0, []
    for tiles, own in sorted(times.items(), key=lambda item: -sum(item[1])):
        share, each = tiles.longest_share(threads), sum(own) / len(own)
        parallel += len(own) * (each * share + HAND_OVER_SECONDS * (share < 1))
        is_large = each / threads >= LEAST_SHARE_SECONDS
        evenness += [1 / share / threads] * len(own) * is_large
        if not is_brief and (is_large or sum(own) * share > serial / threads / 100):
            print(
                f"  {len(own):3} x {each * 1e6:7.0f} us: {len(tiles.sizes()):5} tiles of "
                f"{tiles.steps} in {tiles.extents}, grain {tiles.grain}, "
                f"{1 / share / threads:.0%} even"
            )
    print(
        f"{name}: {len(evenness)} of {sum(map(len, times.values()))} kernels are large, and at "
        f"least {min(evenness, default=1):.0%} even. One thread takes {serial * 1e3:.2f} ms, and "
        f"{threads} would take {parallel * 1e3:.3f} ms: {serial / parallel:.1f} times as fast.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="by default, the models")
    parser.add_argument("--threads", type=int, default=32)
    parser.add_argument("--brief", action="store_true", help="leave out the single kernels")
    options = parser.parse_args()
    for path in options.files:
        report(path.stem, path, None, options.threads, options.brief)
    if not options.files:
        import manifest
        import torch
        from define import load_definitions

        for name, model in load_definitions(Path(__file__).with_name("models")).items():
            inputs = list(map(torch.from_numpy, manifest.make_inputs(model.workload)))
            exported = torch.export.export(model.function, tuple(inputs))
            report(name, exported, inputs, options.threads, options.brief)


if __name__ == "__main__":
    main()
