"""Compares the fused lowerings of a generated program with scalar loops."""

import os
import random
from dataclasses import replace
from unittest import mock

import numpy as np
from linfuse import Pipeline, passes
from linfuse._driver import compile as driver
from linfuse._stages.reference import reference_pipeline
from linfuse._target.target import Target
from mlir import ir

from support import buffer_programs, tensor_programs


def check_tensor_program(seed, length):
    program = tensor_programs.Program(seed, length)
    _compare(program, _compile_for_some_target(program.text, seed))


def check_buffer_program(seed, length):
    """Returns whether `linfuse-fuse-buffers` put an op into a loop that the program had."""
    program = buffer_programs.Program(seed, length)
    with ir.Context():
        module = ir.Module.parse(program.text)
        before = _ops_in_loops(module)
        Pipeline([passes.linfuse_fuse_buffers()]).run(module)
        did_fuse = _ops_in_loops(module) > before
        tiles = random.Random(seed).choice([[3], [4, 8], [2, 0, 2]])
        Pipeline([passes.linfuse_fuse_buffers(tile_sizes=tiles)]).run(module)
    fused = driver.compile(module, pipeline=reference_pipeline())
    _compare(program, fused, _compile_for_some_target(program.text, seed))
    return did_fuse


def _ops_in_loops(module):
    main = ir.SymbolTable(module.operation)["main"]
    loops = [op for op in main.entry_block.operations if op.operation.name.startswith("scf.")]
    inner = (op for loop in loops for op in loop.regions[0].blocks[0].operations)
    return sum(op.operation.name.startswith("linalg.") for op in inner)


def _compile_for_some_target(text, seed):
    """Small caches make small programs take the paths that large ones do."""
    choose = random.Random(seed + 1).choice
    with mock.patch.dict(os.environ, LINFUSE_VECTOR_BITS=choose(["256", "512"])):
        target = Target.host(choose([1, 2, 2, 3]))
    if scale := choose([0, 1, 1, 8]):
        target = replace(target, l1_bytes=scale << 10, l2_bytes=scale << 13, l3_bytes=scale << 15)
    with mock.patch.object(Target, "host", lambda _: target):
        return driver.compile(text, cache=False)


def _compare(program, *executables):
    expected = _outputs(driver.compile(program.text, pipeline=reference_pipeline()), program)
    for executable in executables:
        for number, pair in enumerate(zip(_outputs(executable, program), expected, strict=True)):
            assert np.array_equal(*pair), f"output {number} is wrong, in\n{program.text}"


def _outputs(executable, program):
    arguments = [array.copy() for array in program.arrays]
    returned = executable(*arguments)
    results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    return [*results, *arguments]
