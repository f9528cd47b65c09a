"""The `linfuse` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from linfuse._cli import explain, export, opt, run
from linfuse._errors import Error

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["opt"]:  # Its flags are mlir-opt's, --help included.
        opt.become_mlir_opt(words[1:])
    parser, commands = _parsers()
    if words[:1] and words[0] in commands:
        options = commands[words[0]].parse_intermixed_args(words[1:])
    else:
        options = parser.parse_args(words)
    try:
        status: int = options.action(options)
        sys.stdout.flush()
    except Error as error:
        print(f"linfuse: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("linfuse: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        prog="linfuse", description="Fuse a Linalg program and run it on the CPU."
    )
    parser.add_argument("--version", action="version", version=f"linfuse {version('linfuse')}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {}
    for name, module in (("run", run), ("explain", explain), ("export", export)):
        # A prefix of today's flag may be that of a later one.
        command = choices.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False
        )
        _add_program_arguments(command, takes_inputs=module is not export)
        module.add_arguments(command)
        command.set_defaults(action=module.execute)
        commands[name] = command
    choices.add_parser("opt", help="run mlir-opt with the plugin loaded")
    return parser, commands


def _add_program_arguments(parser: argparse.ArgumentParser, takes_inputs: bool) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="MLIR text or bytecode")
    if takes_inputs:
        parser.add_argument(
            "inputs",
            type=Path,
            nargs="*",
            default=[],
            metavar="X.npy",
            help="a file for each argument; by default they are seeded random values",
        )
    parser.add_argument("--entry", metavar="NAME", help="the function to call")
    parser.add_argument("--threads", type=int, metavar="N", help="by default, one for each core")
    parser.add_argument(
        "--target",
        metavar="CPU",
        help="LLVM's name of a CPU, such as x86-64-v3; by default this one",
    )
    parser.add_argument(
        "--flush-subnormals",
        action="store_true",
        help="allow bf16 dot products, which take subnormal numbers for zero",
    )
    parser.add_argument(
        "--library",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a shared library that defines external functions; may be repeated",
    )
