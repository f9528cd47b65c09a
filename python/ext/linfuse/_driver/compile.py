"""`linfuse.compile`."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

from linfuse import _native
from linfuse._driver.build import build
from linfuse._driver.entry import select_entry
from linfuse._driver.recipe import Recipe
from linfuse._driver.source import Content, Source, parse
from linfuse._errors import ArgumentError, naming
from linfuse._runtime import cache as disk
from linfuse._runtime.executable import Executable
from linfuse._stages.pipeline import default_pipeline
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline

Libraries = Iterable[str | os.PathLike[str]]


def compile(
    source: Source,
    entry: str | None = None,
    threads: int | None = None,
    *,
    pipeline: Pipeline | None = None,
    libraries: Libraries = (),
    cache: bool = True,
) -> Executable:
    """Compile a Linalg program for this machine.

    Args:
        source: IR text in a `str`, text or bytecode in `bytes`, the `Path` of a file of either,
            or an `mlir.ir.Module`, which is left as it is.
        entry: The function to call. By default the only public one, or else `main`.
        threads: The most threads that a call uses. By default, one for each usable core.
        pipeline: What to run in place of `default_pipeline()`. Its result is never cached.
        libraries: Shared libraries that define the program's external functions.
        cache: Whether to look for the result on disk, and to keep it there.

    Raises:
        SourceError: The program cannot be read or run.
        ArgumentError: An option is invalid.
        PipelineError: A step of the pipeline failed.
    """
    target, paths = check_options(entry, threads, libraries)
    if not isinstance(pipeline, Pipeline | None):
        raise ArgumentError(f"pipeline has to be a linfuse.Pipeline, not {pipeline!r}")
    content = Content.of(source)
    with naming(content.path):
        is_cached = cache and pipeline is None and disk.is_enabled()
        key = disk.key_of(content.digest, entry, target) if is_cached else None
        program = disk.load(key, paths) if key else None
        if program is None:
            module = parse(content)
            signature = select_entry(module, entry)
            steps = default_pipeline() if pipeline is None else pipeline
            program = build(module, signature, steps, target, paths, verify=pipeline is not None)
            if key:
                disk.store(key, program)
    recipe = Recipe(content, entry, threads, paths).arguments if pipeline is None else None
    return Executable(program, target.threads, content.path, recipe)


def check_options(
    entry: str | None, threads: int | None, libraries: Libraries
) -> tuple[Target, list[Path]]:
    if not isinstance(entry, str | None):
        raise ArgumentError(f"entry has to be the name of a function, not {entry!r}")
    is_count = isinstance(threads, Integral) and not isinstance(threads, bool)
    if threads is not None and not (is_count and 1 <= threads <= _native.MAX_THREADS):
        raise ArgumentError(
            f"threads has to be None or from 1 to {_native.MAX_THREADS}, not {threads!r}"
        )
    is_list = isinstance(libraries, Iterable) and not isinstance(libraries, str | bytes)
    given = list(libraries) if is_list else [None]
    if not all(isinstance(path, str | os.PathLike) for path in given):
        raise ArgumentError(f"libraries has to be a list of paths, not {libraries!r}")
    return Target.host(threads and int(threads)), [Path(str(path)).absolute() for path in given]
