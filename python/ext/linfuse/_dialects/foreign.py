"""Gets a program in a dialect that our MLIR lacks from the child process that reads it."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from linfuse._errors import UNNAMED_SOURCE, SourceError
from linfuse._ir import marks

# For each dialect, the package that reads it, and the extra that installs that.
_READERS = {"stablehlo": ("jaxlib", "stablehlo"), "tm_tensor": ("torch_mlir", "torch-mlir")}
_SCRIPT = Path(__file__).parent / "child" / "reader.py"
# A reader takes half a second to start, and then reads tens of megabytes a second.
_LEAST_SECONDS = 120
_BYTES_A_SECOND = 100_000
_LONGEST_MESSAGE = 1000


def read(dialect: str, data: bytes, kept: Iterable[str] = ()) -> bytes:
    """Text in which each op that is not upstream's is in the generic form, as `kept.NAME`."""
    package, extra = _READERS[dialect]
    if find_spec(package) is None:
        raise SourceError(
            f"{UNNAMED_SOURCE} has {dialect} ops, which linfuse reads with {package}; "
            f"install it with: pip install 'linfuse[{extra}]'"
        )
    seconds = _LEAST_SECONDS + len(data) // _BYTES_A_SECOND
    try:
        child = subprocess.run(
            [sys.executable, _SCRIPT, dialect, marks.SOURCE_OP, *kept],
            input=data,
            capture_output=True,
            timeout=seconds,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
    except subprocess.TimeoutExpired:
        raise SourceError(f"{package} has not read {UNNAMED_SOURCE} in {seconds} s") from None
    message = child.stderr.decode(errors="replace").strip()[:_LONGEST_MESSAGE]
    if child.returncode < 0:
        cause = signal.strsignal(-child.returncode)
        raise SourceError(f"{package} crashed on {UNNAMED_SOURCE} ({cause})\n{message}".strip())
    if child.returncode:
        raise SourceError(
            _first_error(message) or f"{package} cannot read {UNNAMED_SOURCE}: {message}"
        )
    return child.stdout


def _first_error(message: str) -> str | None:
    found = re.search(r'^error: .*?"([^"]*)":(\d+:\d+).*?: (.*)', message, re.MULTILINE)
    return found and f"{UNNAMED_SOURCE if found[1] == '-' else found[1]}:{found[2]}: {found[3]}"
