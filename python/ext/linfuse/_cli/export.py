"""`linfuse export`."""

import argparse
import json
from pathlib import Path

from linfuse._cli import files
from linfuse._cli.progress import showing_progress
from linfuse._export.export import export

SUMMARY = "write a shared library and a C header, which run the program without Python"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="such as out/libmodel.so, which also writes out/model.h",
    )
    parser.add_argument("--cxx", metavar="COMPILER", help="the C++ compiler for the target")
    parser.add_argument(
        "--constant",
        type=_constant,
        action="append",
        default=[],
        metavar="N=X.npy",
        help="bind argument N to an array, which the library then holds; may be repeated",
    )
    parser.add_argument(
        "--example",
        type=_example,
        metavar="JSON",
        help="a typical shape, number or null for each argument, as in '[[1, 128], null]'",
    )
    parser.add_argument(
        "--donate",
        type=_donation,
        action="append",
        default=[],
        metavar="N=RESULT",
        help="write that result into argument N's memory; may be repeated",
    )
    parser.add_argument("--no-cache", action="store_true", help="do not use the disk cache")


def execute(options: argparse.Namespace) -> int:
    constants = {number: files.read_arrays([path])[0] for number, path in options.constant}
    with showing_progress():
        header = export(
            files.rereadable(options.file),
            options.output,
            options.entry,
            options.threads,
            constants=constants,
            example=options.example,
            donate=dict(options.donate),
            target=options.target,
            flush_subnormals=options.flush_subnormals,
            cxx=options.cxx,
            libraries=options.library,
            cache=not options.no_cache,
        )
    print(f"wrote {options.output} and {header}")
    return 0


def _constant(text: str) -> tuple[int, Path]:
    number, _, path = text.partition("=")
    if not (number.isdecimal() and path):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 1=weights.npy")
    return int(number), Path(path)


def _donation(text: str) -> tuple[int, int]:
    number, _, result = text.partition("=")
    if not (number.isdecimal() and result.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 2=0")
    return int(number), int(result)


def _example(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not JSON: {error}") from None
