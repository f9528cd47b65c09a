"""Fit the prices that linfuse's `_tuning.py` marks as fitted, to timings on this machine.

It times some programs at many tile sizes, on one thread. The model only has to rank the tile sizes
of one program, so the error is that of log(price / time), less its mean for that program.
"""

import argparse
import itertools
import math
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import linfuse
import numpy as np
from linfuse import _tuning as tuning
from linfuse._stages.schedule import groups, tiles
from linfuse._stages.schedule.guesses import Guesses
from linfuse._target.target import Target
from mlir import ir

FITTED = re.findall(r"^(\w+) = .*# Fitted", Path(tuning.__file__).read_text(), re.MULTILINE)
Sample = tuple[tiles.Kernel, float]


def gemm(m: int, n: int, k: int) -> str:
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    return f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %zeros = arith.constant dense<0.0> : {c}
      %c = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
      return %c : {c}
    }}"""


def addition(size: int) -> str:
    return f"""!t = tensor<{size}x{size}xf32>
    func.func @main(%a: !t, %b: !t) -> !t {{
      %c = arith.addf %a, %b : !t
      return %c : !t
    }}"""


# Each program, and whether its second argument is bound, which makes it packed weights.
PROGRAMS = [
    (gemm(512, 1024, 512), False),
    (gemm(512, 1024, 512), True),
    (gemm(128, 3072, 768), False),
    (gemm(128, 3072, 768), True),
    (gemm(2048, 256, 256), False),
    (addition(2048), False),
]


def samples(source: str, is_bound: bool, target: Target) -> Iterator[Sample]:
    """The cost model's view of the program's kernel at some tile sizes, and its seconds."""
    slots = linfuse.compile(source, target=target).signature.parameters
    arguments = [np.ones(slot.shape, slot.dtype) for slot in slots]
    constants = {1: arguments.pop()} if is_bound else {}
    for sizes in itertools.product((16, 48, 128, 512), (32, 128, 512, 2048)):
        kernels: list[tiles.Kernel] = []

        def set_tiles(
            module: ir.Module, sizes: tuple[int, ...] = sizes, into: list = kernels
        ) -> None:
            main = ir.SymbolTable(module.operation)["main"].operation
            anchor = linfuse.match.structured().find_all(main)[-1].op
            whole_k = [0] * (len(anchor.attributes["iterator_types"]) - len(sizes))
            anchor.attributes["linfuse.tile_sizes"] = ir.DenseI64ArrayAttr.get([*sizes, *whole_k])
            into += [g.tiling.kernel for g in groups.groups_in(main, Guesses(main), target)]

        pipeline = linfuse.default_pipeline().insert_before("schedule/schedule", set_tiles)
        run = linfuse.compile(source, constants=constants, pipeline=pipeline, target=target)
        times = []
        for _ in range(7):
            start = time.perf_counter()
            run(*arguments)
            times.append(time.perf_counter() - start)
        yield kernels[-1], min(times)


def error(programs: list[list[Sample]], target: Target) -> float:
    for work in (work for own in programs for kernel, _ in own for work in kernel.works):
        work.prices.clear()  # They are from other values of the constants.
    ratios = (
        [
            math.log(tiles.choose_tiling.__wrapped__(kernel, target, 1).cycles / seconds)
            for kernel, seconds in own
        ]
        for own in programs
    )
    return math.sqrt(statistics.fmean(map(statistics.pvariance, ratios)))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    target = Target.named(None, 1)
    programs = [list(samples(*program, target)) for program in PROGRAMS]
    before, first = {name: getattr(tuning, name) for name in FITTED}, error(programs, target)

    def error_at(name: str, value: float) -> float:
        setattr(tuning, name, value)
        return error(programs, target)

    for step, name in itertools.product((2, 2, 1.4, 1.4, 1.1), FITTED):
        now = getattr(tuning, name)
        error_at(name, min((now, now * step, now / step), key=lambda value: error_at(name, value)))
    print(f"{target.cpu}: the error falls from {first:.1%} to {error(programs, target):.1%} with")
    for name, value in before.items():
        print(f"{name} = {getattr(tuning, name):.3g}  # Now {value}.")


if __name__ == "__main__":
    main()
