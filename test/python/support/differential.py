"""Compares what a generated program gives with what it should."""

import random
from dataclasses import replace

import linfuse
import numpy as np
from linfuse import Pipeline, passes
from linfuse._stages.reference import reference_pipeline
from linfuse._target.target import Target
from mlir import ir

from support import buffer_programs
from support.generator import Program, generics, named

# Each older CPU has other vectors than the host, and gets its turn if the host can run its code.
_CPUS = [None, None, None, "x86-64-v3", "x86-64-v2"]


def dynamic_program(seed, length):
    """Generics whose sizes are known only in the call, where they choose among versions."""
    traits = {"dynamism": 0.9, "opacity": 1, "variety": 0.1, "budget": 300 * 10 ** (seed % 3)}
    return Program(seed, length, [generics, generics, named], **traits)


def check_program(seed, length, make=Program, build=None):
    program = make(seed, length)
    arguments, expected, options = (
        program.arguments(),
        program.expected(),
        some_options(program, seed),
    )
    executable = (build or _compile_for_some_target)(program.text, seed, **options)
    passed = [x for n, x in enumerate(arguments) if n not in options["constants"]]
    found = [*_outputs(executable, passed)[: len(program.entry.yielded)], *arguments]
    for argument, result in options["donate"].items():
        assert found[result] is arguments[argument], f"result {result} is another array"
        expected[argument - len(arguments)] = expected[result]
    _compare(found, expected, program.text)


def some_options(program, seed):
    """Now and then, arguments to bind and to donate, and an example that may mislead."""
    rolls, arguments = random.Random(seed + 2), program.arguments()
    types = [argument.type for argument in program.entry.arguments]
    donate, constants, example = {}, {}, None
    if rolls.random() < 0.4:
        results = {
            n: v.type for n, v in enumerate(program.entry.yielded) if v.type.kind == "tensor"
        }
        for number in rolls.sample(range(len(types)), len(types)):
            if alike := [n for n, of in results.items() if of == types[number]]:
                donate[number] = rolls.choice(alike)
                del results[donate[number]]
    if rolls.random() < 0.15:
        free = [n for n, of in enumerate(types) if of.kind != "memref" and n not in donate]
        constants = {n: arguments[n] for n in free if rolls.random() < 0.6}
    if rolls.random() < 0.15:
        example = [
            tuple(
                rolls.choice([n, n, 1, 5000]) if d in of.dynamic else n
                for d, n in enumerate(of.shape)
            )
            if of.kind != "scalar"
            else arguments[number]
            for number, of in enumerate(types)
        ]
    return {"donate": donate, "constants": constants, "example": example}


def check_reference(seed, length):
    """What `linfuse run --check` compares with has to be right too."""
    program = Program(seed, length)
    executable = linfuse.compile(program.text, pipeline=reference_pipeline())
    _compare(_outputs(executable, program.arguments()), program.expected(), program.text)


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
    expected, *others = (
        _outputs(executable, [array.copy() for array in program.arrays])
        for executable in (
            linfuse.compile(program.text, pipeline=reference_pipeline()),
            linfuse.compile(module, pipeline=reference_pipeline()),
            _compile_for_some_target(program.text, seed),
        )
    )
    for found in others:
        _compare(found, expected, program.text)
    return did_fuse


def _ops_in_loops(module):
    main = ir.SymbolTable(module.operation)["main"]
    loops = [op for op in main.entry_block.operations if op.operation.name.startswith("scf.")]
    inner = (op for loop in loops for op in loop.regions[0].blocks[0].operations)
    return sum(op.operation.name.startswith("linalg.") for op in inner)


def some_target(seed):
    """Small caches make small programs take the paths that large ones do."""
    choose = random.Random(seed + 1).choice
    target = Target.named(choose(_CPUS), threads := choose([1, 2, 2, 3]))
    if target.why_not_on_host():
        target = Target.named(None, threads)
    if scale := choose([0, 1, 1, 8]):
        target = replace(target, l1_bytes=scale << 10, l2_bytes=scale << 13, l3_bytes=scale << 15)
    return target


def _compile_for_some_target(text, seed, **options):
    return linfuse.compile(text, target=some_target(seed), cache=False, **options)


def _outputs(executable, arguments):
    returned = executable(*arguments)
    results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    return [*results, *arguments]


def _compare(found, expected, text):
    for number, pair in enumerate(zip(found, expected, strict=True)):
        assert np.array_equal(*pair), f"output {number} is wrong, in\n{text}"
