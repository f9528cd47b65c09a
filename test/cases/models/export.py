"""Write the cases beside this file: small networks, as torch-mlir exports them."""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch_mlir import fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.query, self.key, self.value, self.mix = (nn.Linear(32, 32) for _ in range(4))
        self.feed = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 80), nn.GELU(), nn.Linear(80, 32))

    def forward(self, ids, mask):
        x = self.embed(ids)
        heads = [
            f(x).unflatten(-1, (4, 8)).transpose(1, 2) for f in (self.query, self.key, self.value)
        ]
        attended = nn.functional.scaled_dot_product_attention(*heads, mask[:, None, None] > 0)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        stem = nn.Conv2d(3, 16, 5, 2, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        self.stem = nn.Sequential(*stem)
        depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.block = nn.Sequential(
            depthwise, nn.ReLU(), nn.Conv2d(16, 16, 3, padding=2, dilation=2)
        )
        pooled = nn.Conv2d(16, 80, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(80, 10)
        self.head = nn.Sequential(*pooled)

    def forward(self, image):
        x = self.stem(image)
        return self.head((x + self.block(x)).relu())


def export(name, model, traced, checked, dynamic_axes=()):
    shapes = [dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC) for _ in traced]
    # torch-mlir miscompiles the reshape that a decomposed linear layer has with dynamic sizes.
    table = dict(get_decomposition_table())
    table.pop(torch.ops.aten.linear.default, None)
    program = torch.export.export(model, traced, dynamic_shapes=shapes)
    module = fx.export_and_import(
        program, output_type="linalg-on-tensors", decomposition_table=table
    )
    path = Path(__file__).with_name(name)
    path.with_suffix(".mlir").write_text(str(module))
    arguments = {f"arg{n}": x.numpy() for n, x in enumerate(checked)}
    np.savez(path, res0=model(*checked).numpy(), atol=1e-5, **arguments)


def tokens(batch, length):
    return torch.randint(50, (batch, length)), torch.randint(4, (batch, length))


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, model, traced, other, axes in [
        ("transformer", Transformer(), tokens(2, 24), tokens(3, 13), (0, 1)),
        (
            "convolutional",
            Convolutional(),
            (torch.randn(2, 3, 30, 30),),
            (torch.randn(3, 3, 30, 30),),
            (0,),
        ),
    ]:
        model.eval().requires_grad_(False)
        export(name, model, traced, traced)
        export(f"{name}_dynamic", model, traced, other, axes)
