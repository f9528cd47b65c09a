"""The examples, and the code in the manual, run."""

import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from distributed import Client, as_completed
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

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


def test_generate(tmp_path, monkeypatch, capsys):
    """On a small model of random weights, it says what the same model says in PyTorch."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    rest = {"num_hidden_layers": 1, "rope_theta": 1e4, "rms_norm_eps": 1e-5, "eos_token_id": -1}
    (tmp_path / "config.json").write_text(json.dumps(sizes | rest))
    shapes = {f"self_attn.{n}_proj": (32 if n in "kv" else 64, 64) for n in "qkvo"}
    shapes |= {f"mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    shapes |= {f"{name}_layernorm": (64,) for name in ("input", "post_attention")}
    shapes = {f"layers.0.{key}": shape for key, shape in shapes.items()}
    shapes |= {"embed_tokens": (50, 64), "norm": (64,)}
    weights = {f"model.{key}.weight": torch.randn(shape) for key, shape in shapes.items()}
    save_file(weights, tmp_path / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({str(n): n for n in range(50)}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    monkeypatch.setattr(sys, "argv", ["", "7 8", "--tokens=6", f"--model={tmp_path}"])
    model = runpy.run_path(f"{EXAMPLES}/generate.py", run_name="__main__")["Llama"](tmp_path)
    tokens = [7, 8]
    for _ in range(6):
        logits, *_ = model(torch.tensor(tokens), torch.arange(len(tokens)), *model.caches(8))
        tokens.append(int(logits.argmax()))
    expected = rf"{' '.join(map(str, tokens))}\n\d+ tokens a second\n"
    assert re.fullmatch(expected, capsys.readouterr().out)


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
