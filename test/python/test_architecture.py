"""The IR that docs/architecture.md shows is what the stages give."""

import re
from pathlib import Path

import linfuse
import numpy as np
from support.targets import of_width

ROOT = Path(__file__).parents[2]
EXCERPT = re.compile(
    r"^##+ (?:`(\w+)`|The plan)\n(?:(?!^#).)*?```mlir\n(.*?)```", re.MULTILINE | re.DOTALL
)


def as_pattern(line: str) -> str:
    """Any name stands for any other, and three dots for anything."""
    parts = (re.escape(" ".join(part.split())) for part in line.split("..."))
    return re.sub(r"%\w+", r"%\\w+", ".*".join(parts))


def test_each_excerpt_is_in_the_ir_after_its_stage():
    excerpts = EXCERPT.findall((ROOT / "docs/architecture.md").read_text())
    lines = {stage or "plan_microkernels": text.splitlines() for stage, text in excerpts}
    pipeline, found = linfuse.default_pipeline(), {}
    for stage in lines:

        def read(module, stage=stage):
            found[stage] = re.sub(" +", " ", module.operation.get_asm(use_local_scope=True))

        pipeline = pipeline.insert_after(stage, read)
    weights = {1: np.ones((128, 256), np.float32), 2: np.ones(128, np.float32)}
    source = ROOT / "examples/layer.mlir"
    linfuse.compile(source, constants=weights, pipeline=pipeline, target=of_width(256))
    assert len(found) == 12
    for stage, shown in lines.items():
        assert [line for line in shown if not re.search(as_pattern(line), found[stage])] == []
