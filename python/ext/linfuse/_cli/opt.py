"""`linfuse opt`: mlir-opt, unless the pipeline has steps in Python, which then runs it here."""

import argparse
import os
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from mlir import ir

from linfuse._errors import Error, PipelineError, SourceError, naming
from linfuse._plugin import plugin_path
from linfuse.passes._dumps import pipeline_in
from linfuse.passes._pipeline import Pipeline, runs_python
from linfuse.passes._remarks import of_diagnostic

_SPLIT = "// -----\n"


def become_mlir_opt(arguments: Sequence[str]) -> NoReturn:
    """Do the job and exit, as a rule by becoming the mlir-opt that the plugin was built for."""
    # mlir-opt takes a flag after one dash or two.
    words = [re.sub(r"^-(?=\w\w)", "--", word) for word in arguments]
    try:
        options, others = _parser().parse_known_args(words)
    except argparse.ArgumentError:
        _exec(arguments)
    try:
        if not (options.script or options.dump_dir or _has_python_steps(options)):
            _exec(arguments)
        if others:
            raise PipelineError(f"with steps in Python, there is no flag {others[0]}")
        with naming(None if options.file == "-" else Path(options.file)):
            _run(options)
    except (Error, OSError) as error:
        sys.exit(f"linfuse: {error}")
    sys.exit(0)


def _exec(arguments: Sequence[str]) -> NoReturn:
    tool = Path(ir.__file__).parent / "bin" / "mlir-opt"
    plugins = [f"--load-{kind}-plugin={plugin_path()}" for kind in ("pass", "dialect")]
    os.execv(tool, ["linfuse opt", *plugins, *arguments])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("file", nargs="?", default="-")
    parser.add_argument("-o", dest="output", default="-")
    parser.add_argument("-p", "--p", "--pass-pipeline", dest="pipeline")
    parser.add_argument("--script", action="append", default=[])
    parser.add_argument("--dump-dir")
    for flag in (
        *("run-reproducer", "split-input-file", "allow-unregistered-dialect", "mlir-timing"),
        *("mlir-pass-statistics", "mlir-print-debuginfo", "mlir-print-op-generic"),
        "mlir-print-local-scope",
    ):
        parser.add_argument(f"--{flag}", action="store_true")
    return parser


def _has_python_steps(options: argparse.Namespace) -> bool:
    if options.run_reproducer:  # Standard input cannot be read here and again by mlir-opt.
        path = Path(options.file)
        text = pipeline_in(path.read_bytes()) if path.is_file() else None
        if text is None:
            return options.file == "-"
    else:
        text = options.pipeline or ""
    try:
        return runs_python(text)
    except PipelineError:
        return "<python " in text


def _run(options: argparse.Namespace) -> None:
    for script in options.script:
        runpy.run_path(script)
    data = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
    text = options.pipeline or (pipeline_in(data) if options.run_reproducer else "builtin.module()")
    if text is None:
        raise SourceError(f"{options.file} holds no pipeline to run")
    pipeline = Pipeline.parse(text)
    printed, line = [], 0
    for part in data.split(_SPLIT.encode()) if options.split_input_file else [data]:
        printed.append(_transform(b"\n" * line + part, pipeline, options))
        line += part.count(b"\n") + 1
    if options.output == "-":
        sys.stdout.write(_SPLIT.join(printed))
    else:
        Path(options.output).write_text(_SPLIT.join(printed), encoding="utf-8")


def _transform(source: bytes, pipeline: Pipeline, options: argparse.Namespace) -> str:
    context = ir.Context()
    context.allow_unregistered_dialects = options.allow_unregistered_dialect
    try:
        module = ir.Module.parse(source, context)
    except ir.MLIRError as error:
        raise SourceError(
            "\n".join(str(of_diagnostic(d)) for d in error.error_diagnostics)
        ) from None
    for step, seconds in pipeline.run(
        module,
        dump_dir=options.dump_dir,
        timed=options.mlir_timing,
        statistics=options.mlir_pass_statistics,
    ):
        print(f"{seconds * 1e3:10.2f} ms  {step}", file=sys.stderr)
    return (
        str(
            module.operation.get_asm(
                enable_debug_info=options.mlir_print_debuginfo,
                print_generic_op_form=options.mlir_print_op_generic,
                use_local_scope=options.mlir_print_local_scope,
            )
        ).rstrip("\n")
        + "\n"
    )
