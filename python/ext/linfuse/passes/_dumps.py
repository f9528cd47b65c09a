"""Writes the IR between steps, in files from which the rest of the pipeline can run again."""

import os
import re
from pathlib import Path

from mlir import ir

from linfuse._errors import PipelineError

# The default pipeline writes about 80 files. Beyond this size, only the first has the weights.
_MOST_REPEATED_BYTES = 32 << 20
_ELIDED = {"large_elements_limit": 1024, "large_resource_limit": 1024}
_ELIDED_HEAD = "// Large constants are left out. Only the first dump has them, and can run again.\n"

# MLIR's own form of a reproducer, which `--run-reproducer` reads.
_HEAD = """{{-#
  external_resources: {{
    mlir_reproducer: {{
      pipeline: "{}"
    }}
  }}
#-}}
"""
_PIPELINE = re.compile(rb'mlir_reproducer:\s*\{[^"]*?pipeline:\s*("(?:[^"\\]|\\.)*")')


class Dumps:
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise PipelineError(f"dump_dir has to be a path, not {directory!r}")
        self._directory, self._count, self._is_large = Path(directory), 0, False

    def write(self, module: ir.Module, name: str, rest: str | None) -> None:
        """`rest` is the textual pipeline that has yet to run, unless a step has failed."""
        if self._is_large:
            text = _ELIDED_HEAD + module.operation.get_asm(enable_debug_info=True, **_ELIDED)
        else:
            escaped = re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):02X}", rest or "")
            head = _HEAD.format(escaped) if rest else ""
            text = head + module.operation.get_asm(enable_debug_info=True)
            self._is_large = len(text) > _MOST_REPEATED_BYTES
        stem = re.sub(r"[^\w-]", ".", name)
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            (self._directory / f"{self._count:03}-{stem}.mlir").write_text(text, encoding="utf-8")
        except OSError as error:
            raise PipelineError(f"cannot dump the IR: {error}") from None
        self._count += 1


def pipeline_in(dump: bytes) -> str | None:
    """The textual pipeline of a reproducer."""
    if not (found := _PIPELINE.search(dump)):
        return None
    return str(ir.Attribute.parse(found[1].decode(), ir.Context(load_on_create_dialects=[])).value)
