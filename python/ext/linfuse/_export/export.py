"""`linfuse.export`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from linfuse import _tuning as tuning
from linfuse._driver.compile import code_of
from linfuse._driver.front_ends import to_linalg
from linfuse._driver.handle import SourceHandle
from linfuse._driver.options import Libraries, Options
from linfuse._driver.source import Source
from linfuse._errors import UNNAMED_SOURCE, naming
from linfuse._export.destination import Destination
from linfuse._export.header import header_text
from linfuse._export.manifest import Manifest
from linfuse._export.toolchain import Toolchain
from linfuse._export.weights import write_weights
from linfuse._export.wrapper import data_assembly, wrapper_source
from linfuse._runtime import cache as disk
from linfuse._runtime.process import compiling
from linfuse._target.target import Target
from linfuse.passes._pipeline import Pipeline

_logger = logging.getLogger("linfuse")


def export(
    source: Source,
    path: str | os.PathLike[str],
    entry: str | None = None,
    threads: int | None = None,
    *,
    constants: Mapping[int, Any] | None = None,
    example: Sequence[Any] | None = None,
    donate: Mapping[int, int] | None = None,
    target: str | None = None,
    flush_subnormals: bool = False,
    cxx: str | os.PathLike[str] | None = None,
    pipeline: Pipeline | None = None,
    libraries: Libraries = (),
    cache: bool = True,
    dump_dir: str | os.PathLike[str] | None = None,
) -> Path:
    """Write a program as a shared library with a C header, and return the header's path.

    The arguments that are not listed here are those of `compile`.

    Args:
        path: The library. For "out/libmodel.so" the header is "out/model.h", and its names start
            with `model_`.
        threads: What 0 means to `model_create`, and what the kernels are tuned for. By default,
            0 means one for each usable core where the library runs.
        target: LLVM's name of the CPU to compile for, which the host need not be able to run.
        cxx: The C++ compiler that links for that CPU. By default `$CXX` or `c++`, and for another
            architecture one such as `aarch64-linux-gnu-g++`.

    Raises:
        SourceError: The program cannot be read or run.
        ArgumentError: An option is invalid, the compiler fails, or `path` cannot be written.
        PipelineError: A step of the pipeline failed.
    """
    options = Options.checked(
        entry, threads, constants, example, donate, target, pipeline, libraries, flush_subnormals
    )
    machine, destination = _machine(options), Destination.of(path)
    toolchain = Toolchain.find(cxx, machine.architecture)
    with compiling():
        source, options = to_linalg(source, options)
        handle = SourceHandle(source)
        with naming(handle.path):
            code, special = code_of(handle, options, machine, cache, dump_dir)

    source_name = handle.path.name if handle.path else UNNAMED_SOURCE
    with destination.staging() as folder:
        _logger.debug("writing the weights")
        digest = xxhash.xxh3_128(b"".join(code.objects.files))
        weights = write_weights(folder / "weights", code.initializer, special.bound, digest.update)
        manifest = Manifest(
            destination.prefix,
            machine.architecture,
            options.threads,
            code.signature,
            digest.hexdigest(),
        )
        sources = {
            "header.h": header_text(manifest, source_name, machine.cpu),
            "manifest": manifest.to_json(),
            "data.s": data_assembly("weights", "manifest"),
            "wrapper.cpp": wrapper_source("header.h", manifest, source_name, machine, weights),
        }
        for name, text in sources.items():
            (folder / name).write_text(text, "utf-8")
        library = toolchain.link(
            folder,
            ["wrapper.cpp", "data.s"],
            code.objects,
            options.libraries,
            destination,
            cache and disk.is_enabled(),
        )
        destination.replace(library, folder / "header.h")
    return destination.header


def _machine(options: Options) -> Target:
    """`create` may ask for any number of threads, and the tiles for one may leave none to share."""
    machine = options.machine()
    is_unknown = options.threads is None and options.target not in (None, "native")
    return replace(
        machine, threads=tuning.EXPORT_THREADS if is_unknown else max(machine.threads, 2)
    )
