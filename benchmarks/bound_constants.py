"""Compare MiniLM with its weights bound by `constants=` to the same model with literal weights.

The first run exports both programs into the folder. Each run checks that they get the same kernels
and agree with PyTorch, and then times them by turns.
"""

import argparse
import itertools
import statistics
import time
from dataclasses import replace
from pathlib import Path

import linfuse
import numpy as np

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 128
TOLERANCE = 1e-4  # Of the largest element.


def export(folder: Path) -> None:
    import torch
    from torch import Tensor
    from torch_mlir import fx
    from transformers import AutoModel

    model = AutoModel.from_pretrained(MODEL, add_pooling_layer=False).requires_grad_(False).eval()
    for part in model.modules():  # torch-mlir cannot import buffers missing from state_dict().
        for key, buffer in list(part.named_buffers(recurse=False)):
            part.register_buffer(key, buffer, persistent=True)
    weights = model.state_dict()

    def encode(ids: Tensor, mask: Tensor, *arrays: Tensor) -> Tensor:
        given = dict(zip(weights, arrays, strict=False))
        inputs = {"input_ids": ids, "attention_mask": mask, "use_cache": False}
        return torch.func.functional_call(model, given, kwargs=inputs)[0]

    class Literal(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
            return self.model(input_ids=ids, attention_mask=mask, use_cache=False)[0]

    class Bound(torch.nn.Module):
        def forward(self, *arguments: Tensor) -> Tensor:
            return encode(*arguments)

    torch.manual_seed(0)
    inputs = torch.randint(1000, 30_000, (1, TOKENS)), torch.ones(1, TOKENS, dtype=torch.int64)
    arguments = (*inputs, *weights.values())
    folder.mkdir(parents=True, exist_ok=True)
    for name, module, given in (("literal", Literal(), inputs), ("bound", Bound(), arguments)):
        program = torch.export.export(module, given)
        lowered = fx.export_and_import(program, output_type="linalg-on-tensors")
        with (folder / f"minilm_{name}.mlir").open("wb") as file:
            lowered.operation.print(file=file, binary=True)
    np.savez(folder / "minilm_bound.npz", *map(np.asarray, arguments), expected=encode(*inputs))


def kernels_of(report: linfuse.Report) -> list[object]:
    """Without the places of their ops, which differ between two files."""
    return [
        replace(k, ops=[op.name for op in k.ops], plans=[replace(p, op=None) for p in k.plans])
        for k in report.kernels
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exports are, or are to be written")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    if not (options.folder / "minilm_bound.npz").exists():
        export(options.folder)
    stored = dict(np.load(options.folder / "minilm_bound.npz"))
    expected = stored.pop("expected")
    ids, mask, *weights = stored.values()
    programs = {"literal": {}, "bound": dict(enumerate(weights, start=2))}

    executables, kernels = [], []
    for name, constants in programs.items():
        source = options.folder / f"minilm_{name}.mlir"
        given = {"threads": options.threads, "constants": constants}
        kernels.append(kernels_of(linfuse.explain(source, **given)))
        executables.append(linfuse.compile(source, cache=False, **given))
        error = np.abs(executables[-1](ids, mask) - expected).max() / np.abs(expected).max()
        print(f"{name}: {len(kernels[-1])} kernels, {error:.1e} from PyTorch")
        if not error <= TOLERANCE:
            raise SystemExit(f"the {name} program is wrong")
    differing = sum(first != second for first, second in itertools.zip_longest(*kernels))
    print(f"kernels that differ: {differing}")

    def seconds(executable: linfuse.Executable) -> float:
        start = time.perf_counter()
        executable(ids, mask)
        return time.perf_counter() - start

    # They take turns, as the speed of a shared host drifts.
    rounds = [[seconds(executable) for executable in executables] for _ in range(options.rounds)]
    literal, bound = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
    ratio = statistics.median(second / first for first, second in rounds)
    print(f"literal {literal:.2f} ms, bound {bound:.2f} ms: bound takes {ratio:.3f} of the time")


if __name__ == "__main__":
    main()
