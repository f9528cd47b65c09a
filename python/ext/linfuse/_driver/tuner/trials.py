"""Builds a program with one set of choices after another, and times its kernels."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from linfuse._driver.build import Code, Unit
from linfuse._driver.kernel_cache import KernelCache
from linfuse._driver.options import Options
from linfuse._driver.specialization import Specialization
from linfuse._driver.tuner.choices import Choices, mark_sites, sites_in
from linfuse._driver.tuner.proposals import Proposals
from linfuse._runtime.executable import Executable
from linfuse._runtime.image import Image, Program
from linfuse._runtime.outputs import call_on_copies
from linfuse._stages.lower.outline import kernels_of
from linfuse._stages.lower.stopwatch import Stopwatch
from linfuse._stages.needs import cut
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline, Step


@dataclass(frozen=True)
class Trial:
    bench: "Bench"
    choices: Choices
    executable: Executable
    stopwatch: Stopwatch  # The code holds the address of its counters.
    kinds: list[int]  # Of each kernel.

    def lap(self, arguments: Sequence[Any]) -> np.ndarray:
        """The seconds of each kind of kernel in one call, and last, those of kernels of none."""
        seconds = self.stopwatch.lap(lambda: call_on_copies(self.executable, arguments))
        return np.bincount(self.kinds, seconds, len(self.bench.places) + 1)


class Bench:
    """A scheduled program. Its trials share their constants, and the code of equal kernels."""

    def __init__(self, unit: Unit, options: Options, special: Specialization) -> None:
        self._unit, self._options, self._bound = unit, options, special.bound
        scheduling, rest = cut(options.steps(), ("tile_and_fuse", "bufferize"))
        self._tiling, rest = cut(rest, ("outline", "generate_leaves", "lower"))
        self._outlining, self._emitting = cut(rest, ("plan_microkernels", "lower"))
        unit.run(scheduling, options.pipeline is None)
        with unit.module.context:
            self.places = mark_sites(unit.module)
        self._threads = Target.of(unit.module).threads
        self._objects: dict[str, bytes] = {}
        self._constants: tuple[np.ndarray, ...] | None = None

    def code(self, choices: Choices, *timing: Step) -> Code:
        kernels = KernelCache(self._objects) if self._options.pipeline is None else None
        unit = self._run(
            *(choices.write_tiles, *self._tiling, *timing, *self._outlining, choices.write_plans),
            *([kernels.leave_out_known] if kernels else []),
            *self._emitting,
        )
        return unit.link(self._options.libraries, kernels)

    def trial(self, choices: Choices) -> Trial:
        stopwatch, kinds = Stopwatch(), []

        def read_kinds(module: ir.Module) -> None:
            for kernel in kernels_of(module):
                kinds.append([len(self.places), *(site.kind for site, _ in sites_in(kernel))][-1])

        code = self.code(choices, read_kinds, stopwatch.time_kernels)
        if self._constants is None:
            self._constants = code.initialize(self._bound, self._threads)[0].constants
        program = Program(code.signature, Image(code.objects, code.libraries), self._constants)
        return Trial(self, choices, Executable(program, self._threads), stopwatch, kinds)

    def proposals(self, choices: Choices, kinds: Container[int]) -> Proposals:
        found = Proposals(kinds)
        self._run(
            *(choices.write_tiles, found.read_tiles, *self._tiling, *self._outlining),
            *(choices.write_plans, found.read_plans),
        )
        return found

    def _run(self, *steps: Step) -> Unit:
        unit = self._unit.copy()
        unit.run(Pipeline(steps), is_trusted=True)
        return unit
