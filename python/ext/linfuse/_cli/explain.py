"""`linfuse explain`."""

import argparse
from pathlib import Path

from linfuse._cli import files
from linfuse._cli.progress import showing_progress
from linfuse._report.explain import explain

SUMMARY = "say what is fused, what is not, and why"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", action="store_true", help="run it, and time each kernel")
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")
    parser.add_argument("--html", type=Path, metavar="OUT", help="write a page in place of text")


def execute(options: argparse.Namespace) -> int:
    inputs = files.read_arrays(options.inputs) or None
    with showing_progress():
        report = explain(
            options.file,
            options.entry,
            options.threads,
            target=options.target,
            flush_subnormals=options.flush_subnormals,
            libraries=options.library,
            profile=options.profile,
            inputs=inputs,
        )
    if options.html:
        with files.replacing(options.html) as file:
            file.write(report.to_html().encode())
    if options.json or not options.html:
        print(report.to_json() if options.json else report)
    return 0
