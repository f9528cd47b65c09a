"""The examples, and the code in the manual, run."""

import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, as_completed

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The commands that this suite can run, as opposed to those that build or benchmark.
COMMAND = re.compile(r"^linfuse (?:.*\\\n)*.*", re.MULTILINE)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_custom_pipeline(capsys):
    runpy.run_path(EXAMPLES / "custom_pipeline.py")
    output = capsys.readouterr().out
    assert "builtin.module(linfuse-tile-and-fuse{tile-sizes=32},canonicalize)" in output
    assert re.search(r"\b\d kernels\neach row sums to one: True", output)


def test_match_and_rewrite(capsys):
    runpy.run_path(EXAMPLES / "match_and_rewrite.py")
    output = capsys.readouterr().out
    assert "there is no producer" in output
    assert "1 rewrite\n0 transposes are left\nthe result is right: True" in output


def test_transform_schedule():
    command = [
        "opt",
        EXAMPLES / "transform_schedule.mlir",
        "-p",
        "builtin.module(transform-interpreter)",
    ]
    output = subprocess.check_output([sys.executable, "-m", "linfuse", *command], text=True)
    assert re.search(
        r"scf.forall .* step \(32, 64\).*linalg.matmul.*mulf.*math.tanh", output, re.DOTALL
    )


def test_dask_survives_the_loss_of_a_worker():
    example = runpy.run_path(EXAMPLES / "dask_blocks.py")
    assert example["ROWS"] * example["COLUMNS"] * 4 > example["WORKER_BYTES"]
    with example["start_cluster"]() as cluster, Client(cluster) as client:
        victim = min(client.run(os.getpid).values())
        parts = client.compute(list(example["row_sums"]().to_delayed()))
        for count, _ in enumerate(as_completed(parts)):
            if count == len(parts) // 4:
                os.kill(victim, signal.SIGKILL)
                break
        sums = np.concatenate(client.gather(parts))
        assert victim not in client.run(os.getpid).values()
    assert sums.shape == (example["ROWS"],)
    np.testing.assert_allclose(sums, 1, rtol=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    subprocess.run(
        [sys.executable, "-"], input="\n".join(blocks(page, "python")), text=True, check=True
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in COMMAND.findall("".join(blocks(page, "sh"))):
        subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
