"""`linfuse.compile`."""

import ctypes
import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mlir import ir

from linfuse._driver.build import Code, Unit, build
from linfuse._driver.entry import select_entry
from linfuse._driver.front_ends import read, to_linalg
from linfuse._driver.handle import SourceHandle
from linfuse._driver.kernel_cache import KernelCache
from linfuse._driver.options import Libraries, Options
from linfuse._driver.recipe import Recipe
from linfuse._driver.source import Source
from linfuse._driver.specialization import Specialization
from linfuse._driver.tuner.tune import tuned_code
from linfuse._errors import ArgumentError, naming
from linfuse._runtime import cache as disk
from linfuse._runtime.executable import Executable
from linfuse._runtime.process import compiling
from linfuse._runtime.signature import Signature
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline

# With more weights than this, what the compile has freed is handed back to the system.
_MOST_UNRETURNED_BYTES = 16 << 20


def compile(
    source: Source,
    entry: str | None = None,
    threads: int | None = None,
    *,
    constants: Mapping[int, Any] | None = None,
    example: Sequence[Any] | None = None,
    donate: Mapping[int, int] | None = None,
    target: str | None = None,
    flush_subnormals: bool = False,
    pipeline: Pipeline | None = None,
    libraries: Libraries = (),
    tune: float | None = None,
    cache: bool = True,
    dump_dir: str | os.PathLike[str] | None = None,
) -> Executable:
    """Compile a program in Linalg, TOSA or StableHLO to run on this machine.

    Args:
        source: IR text in a `str`, text or bytecode in `bytes`, the `Path` of a file of either,
            a `Module` of MLIR's, torch-mlir's or JAX's, which is left as it is, JAX's
            `Lowered` or `Exported`, or a `torch.export.ExportedProgram`.
        entry: The function to call. By default the only public one, or else `main`.
        threads: The most threads that a call uses. By default, one for each usable core.
        constants: Values for arguments, by their numbers from 0. The executable takes the other
            arguments. Later changes to these arrays do not reach it.
        example: Typical arguments, to tune for: an array, a shape, a number or None for each
            argument of the source. The executable still serves every size.
        donate: For an argument, the result that is written into its memory, both by their numbers
            in the source. A call returns that same array.
        target: LLVM's name of the CPU to compile for, such as "x86-64-v3". By default, the host.
        flush_subnormals: Whether to allow instructions that take subnormal numbers for zero: the
            `bf16` dot products of AVX-512 and Arm.
        pipeline: What to run in place of `default_pipeline()`. Its result is never cached.
        libraries: Shared libraries that define the program's external functions.
        tune: For how many seconds to time other tiles and plans, on the arrays of `example` or on
            random ones. The winners are cached, for compiles that give `tune` too.
        cache: Whether to look for the result on disk, and to keep it there.
        dump_dir: Where to write the IR at first and after each step. The cache is not used.

    Raises:
        SourceError: The program cannot be read or run.
        ArgumentError: An option is invalid.
        PipelineError: A step of the pipeline failed.
        ExecutionError: The program's work on its constants faulted, or a call while tuning did.
    """
    options = Options.checked(
        entry,
        threads,
        constants,
        example,
        donate,
        target,
        pipeline,
        libraries,
        flush_subnormals,
        tune,
    )
    machine = options.runnable_machine()
    source, options = to_linalg(source, options)
    with compiling():
        return compile_for(machine, SourceHandle(source), options, cache, dump_dir)


def compile_for(
    target: Target,
    source: SourceHandle,
    options: Options,
    cache: bool = True,
    dump_dir: str | os.PathLike[str] | None = None,
) -> Executable:
    with naming(source.path), compiling():
        code, special = code_of(source, options, target, cache, dump_dir)
        try:
            program, copies = code.initialize(special.bound, target.threads)
            recipe = Recipe(source, options, special, copies)
        except MemoryError as error:
            raise ArgumentError(f"the constants need a copy: {error}") from None
    is_large = sum(array.nbytes for array in program.constants) > _MOST_UNRETURNED_BYTES
    del code  # It holds the weights as the source had them.
    if is_large:
        ctypes.CDLL(None).malloc_trim(0)
    return Executable(program, target.threads, source.path, recipe.ingredients)


def code_of(
    source: SourceHandle,
    options: Options,
    target: Target,
    cache: bool,
    dump_dir: str | os.PathLike[str] | None = None,
) -> tuple[Code, Specialization]:
    @functools.cache
    def entry() -> tuple[ir.Module, Signature]:
        module = read(source.read(), options)
        return module, select_entry(module, options.entry)

    if not isinstance(dump_dir, str | os.PathLike | None):
        raise ArgumentError(f"dump_dir has to be the path of a folder, not {dump_dir!r}")
    if dump_dir is not None and options.tune is not None:
        raise ArgumentError("tune compiles many times, so it cannot go with dump_dir")
    key, special = None, Specialization({}, {}, {})
    if not (cache and options.pipeline is None and dump_dir is None and disk.is_enabled()):
        special = Specialization.of(entry()[1], options)
    else:
        if options.specializes:  # The key then depends on the signature, which has its own entry.
            key = disk.key_of(source.digest, options.entry)
            if (signature := disk.load(key)) is None:
                disk.store(key, signature := entry()[1])
            special = Specialization.of(signature, options)
        key = disk.key_of(source.digest, options.entry, target, special.key)

    def unit() -> Unit:
        module, signature = entry()
        entry.cache_clear()  # A pipeline uses the module up.
        return Unit.of(module, signature, special, target)

    if options.tune is not None and (code := tuned_code(unit, options, special, key, source.path)):
        return code, special
    if key is None:
        return build(unit(), options, dump_dir), special
    if stored := disk.load(key):
        return replace(stored, libraries=options.libraries), special
    disk.store(key, built := build(unit(), options, kernels=KernelCache()))
    return built, special
