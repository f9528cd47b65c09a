"""Takes a module through a pipeline, and links the result."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mlir import ir

from linfuse._errors import PipelineError
from linfuse._runtime.image import INITIALIZER, MAIN, Image, Program
from linfuse._runtime.signature import Signature
from linfuse._stages.constants.hoist import Weights
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline

_logger = logging.getLogger("linfuse")


def build(
    module: ir.Module,
    signature: Signature,
    pipeline: Pipeline,
    target: Target,
    libraries: Sequence[Path] = (),
    verify: bool = False,
) -> Program:
    target.attach(module)
    pipeline.run(module, verify=verify)
    with module.context, ir.Location.unknown():
        symbols = ir.SymbolTable(module.operation)
        if MAIN not in symbols or symbols[MAIN].operation.name != "llvm.func":
            raise PipelineError(
                "the pipeline did not lower the program: it needs the stage 'lower'"
            )
        weights = Weights(module)
        _logger.debug("generating machine code")
        image = Image.of_module(module, libraries)
        computed: tuple[np.ndarray, ...] = ()
        if weights.computed:
            _logger.debug("computing constants")
            once = Signature(signature.name, (), weights.computed)
            literals = weights.arrays_for(INITIALIZER)
            results = image.bind(INITIALIZER, once, literals, target.threads).call((), (), True)
            computed = results if len(weights.computed) > 1 else (results,)
        return Program(signature, image, tuple(weights.arrays_for(MAIN, computed)))
