"""Rounding errors against float64, beside ONNX Runtime's: of a long GEMM, and of Whisper's encoder.

It needs linfuse and the peers in one environment. The exports are kept in the folder for next time.
"""

import argparse
import copy
from collections.abc import Callable
from pathlib import Path

import linfuse
import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch_mlir import fx

Case = tuple[nn.Module, tuple[Tensor, ...]]


class Product(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


class Encoder(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, features: Tensor) -> Tensor:
        return self.encoder(features)[0]


def gemm() -> Case:
    return Product(), (torch.randn(512, 1536), torch.randn(1536, 384))


def gemm_with_weights() -> Case:
    return nn.Linear(1536, 384), (torch.randn(512, 1536),)


def whisper_encoder() -> Case:
    """On half a minute of a warbling tone in noise."""
    from transformers import WhisperFeatureExtractor, WhisperModel

    name, seconds = "openai/whisper-tiny", torch.arange(480_000) / 16_000
    sound = (2000 * seconds + 300 * (3 * seconds).sin()).sin() / 4 + torch.randn(480_000) / 50
    extractor = WhisperFeatureExtractor.from_pretrained(name)
    features = extractor(sound.numpy(), sampling_rate=16_000, return_tensors="pt").input_features
    return Encoder(WhisperModel.from_pretrained(name).encoder), (features,)


def export(make: Callable[[], Case], stem: Path) -> None:
    torch.manual_seed(0)
    module, inputs = make()
    module.eval().requires_grad_(False)
    torch.onnx.export(module, inputs, stem.with_suffix(".onnx"), opset_version=23, verbose=False)
    program = fx.export_and_import(module, *inputs, output_type="linalg-on-tensors")
    stem.with_suffix(".mlir").write_text(str(program))
    exact = copy.deepcopy(module).double()(*(x.double() for x in inputs))
    np.savez(stem.with_suffix(".npz"), exact.numpy(), *(x.numpy() for x in inputs))


def errors(found: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The root of the mean square, and the largest. Each is over the same of the exact result."""
    return np.array(
        [
            np.linalg.norm((found - exact).ravel(), n) / np.linalg.norm(exact.ravel(), n)
            for n in (2, np.inf)
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    print(
        f"{'':18} {'RMS error':>9} {'ort':>8} {'ratio':>5} {'largest':>9} {'ort':>8} {'ratio':>5}"
    )
    for make in (gemm, gemm_with_weights, whisper_encoder):
        stem = folder / make.__name__
        if not stem.with_suffix(".npz").exists():
            export(make, stem)
        exact, *inputs = np.load(stem.with_suffix(".npz")).values()
        session = onnxruntime.InferenceSession(stem.with_suffix(".onnx"))
        names = [each.name for each in session.get_inputs()]
        theirs = errors(session.run(None, dict(zip(names, inputs, strict=True)))[0], exact)
        ours = errors(linfuse.compile(stem.with_suffix(".mlir"))(*inputs), exact)
        cells = (f"{a:9.2e} {b:8.2e} {a / b:5.2f}" for a, b in zip(ours, theirs, strict=True))
        print(f"{stem.name:18}", *cells, flush=True)


if __name__ == "__main__":
    main()
