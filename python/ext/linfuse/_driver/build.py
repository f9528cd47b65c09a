"""Takes a module through a pipeline, and links the result."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from mlir import ir

from linfuse._driver.kernel_cache import KernelCache
from linfuse._driver.options import Options
from linfuse._driver.specialization import Specialization
from linfuse._errors import PipelineError
from linfuse._ir import marks
from linfuse._ir.stand_ins import stand_in
from linfuse._runtime.constants import Bound, Initializer
from linfuse._runtime.image import MAIN, Image, ObjectCode, Program
from linfuse._runtime.signature import Signature
from linfuse._stages.constants.bind import bind_arguments
from linfuse._stages.constants.hidden import Elements, initializer_of
from linfuse._stages.interface import pin_interface
from linfuse._stages.needs import blaming
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline

_logger = logging.getLogger("linfuse")


@dataclass(frozen=True)
class Code:
    """What compiling gives, and the cache keeps. It fits all bound arrays of the same shapes."""

    signature: Signature  # Without the bound arguments.
    objects: ObjectCode
    initializer: Initializer
    libraries: Sequence[Path]  # They define what the objects import.

    def initialize(
        self, bound: Mapping[int, Bound], threads: int
    ) -> tuple[Program, dict[int, np.ndarray]]:
        """A program that can be called, and its copies of the bound arrays that it reads."""
        image = Image(self.objects, self.libraries)
        arrays = self.initializer.run(image, self.signature.name, bound, threads)
        constants = tuple(arrays[origin] for origin in self.initializer.outputs)
        copies = {o.number: array for o, array in arrays.items() if o.kind == "bound"}
        return Program(self.signature, image, constants), copies


@dataclass(frozen=True)
class Unit:
    """A module that is ready for a pipeline."""

    module: ir.Module
    signature: Signature  # Without the bound arguments.
    elements: Elements

    @classmethod
    def of(
        cls, module: ir.Module, signature: Signature, special: Specialization, target: Target
    ) -> "Unit":
        target.attach(module)
        with module.context, ir.Location.unknown():
            special.mark(marks.entry_function(module))
            resources = bind_arguments(module, special.bound) if special.bound else {}
        return cls(module, special.applied_to(signature), Elements(resources))

    def copy(self) -> "Unit":
        """The same with a module of its own. The two share the bytes of their literals."""
        with self.module.context, ir.Location.unknown():
            module, attributes = ir.Module.create(), self.module.operation.attributes
            for name in attributes:
                module.operation.attributes[name] = attributes[name]
            for op in self.module.body.operations:
                op.operation.clone(ir.InsertionPoint(module.body))
        return replace(self, module=module)

    def run(
        self, steps: Pipeline, is_trusted: bool, dump_dir: str | os.PathLike[str] | None = None
    ) -> None:
        """A user's steps are not trusted, so each is checked."""
        if is_trusted:
            stand_in("llvm")
            steps.run(self.module, dump_dir=dump_dir, verify="stages")
            return
        pin_interface(self.module)
        with blaming(steps):
            steps.run(self.module, dump_dir=dump_dir)

    def link(self, libraries: Sequence[Path], kernels: KernelCache | None = None) -> Code:
        """Generate machine code, once a pipeline has lowered the module."""
        with self.module.context, ir.Location.unknown():
            symbols = ir.SymbolTable(self.module.operation)
            if MAIN not in symbols or symbols[MAIN].operation.name != "llvm.func":
                raise PipelineError(
                    "the pipeline did not lower the program: it needs the stage 'lower'"
                )
            initializer = initializer_of(self.module, self.elements)
            _logger.debug("generating machine code")
            try:
                emit = kernels.compile if kernels else ObjectCode.of
                objects = emit(self.module, Target.of(self.module).triple)
            except RuntimeError as error:
                raise PipelineError(f"LLVM does not take what the pipeline left: {error}") from None
        return Code(self.signature, objects, initializer, libraries)


def build(
    unit: Unit,
    options: Options,
    dump_dir: str | os.PathLike[str] | None = None,
    kernels: KernelCache | None = None,
) -> Code:
    """`kernels` is for the default pipeline only."""
    steps = options.steps()
    if kernels:
        steps = steps.insert_before("plan_microkernels", kernels.leave_out_known)
    unit.run(steps, options.pipeline is None, dump_dir)
    return unit.link(options.libraries, kernels)
