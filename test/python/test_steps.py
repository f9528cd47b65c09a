"""A step that stops firing is seen: test/lit/stages has its IR before and after."""

from pathlib import Path

import linfuse
from linfuse.passes import Pass


def test_each_step_in_python_has_a_lit_test():
    files = (Path(__file__).parents[1] / "lit" / "stages").glob("*/*.mlir")
    steps = {
        name
        for stage in linfuse.default_pipeline()
        for name, step in zip(stage.names, stage, strict=True)
        if not isinstance(step, Pass)
    }
    assert steps - {path.stem for path in files} == set()
