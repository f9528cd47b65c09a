"""torch-mlir's exports that hold ops or idioms of its own, against PyTorch."""

import pickle
import sys

import linfuse
import numpy as np
import torch
import torch.nn.functional as F
from support.checks import build, data, equal, raises
from torch_mlir import fx


class Everything(torch.nn.Module):
    def forward(self, x, at, mask):
        heads = x.nan_to_num().reshape(1, 2, 4, 6)
        return (
            *(x.cumsum(1), x.index_put((at,), x[:5], accumulate=True)),
            *(*x.sort(0), *x.topk(2), x.sort(descending=True).values),
            F.scaled_dot_product_attention(heads, heads, -heads, mask, scale=0.3),
        )


class Ranks(torch.nn.Module):
    def forward(self, x):
        return x.argsort()


def test_an_export_matches_pytorch_and_needs_torch_mlir_only_for_its_custom_form(monkeypatch):
    torch.manual_seed(0)
    x = torch.randn(8, 6).index_put((torch.tensor(2), torch.tensor(3)), torch.tensor(torch.nan))
    arguments = x, torch.tensor([7, 0, -1, 7, -8]), torch.ones(1, 2, 4, 4).tril(-1).bool()
    module = fx.export_and_import(
        Everything(),
        *arguments,
        output_type="linalg-on-tensors",
        decomposition_table={},
        backend_legal_ops=["aten.scaled_dot_product_attention"],
    )
    text = str(module)
    assert all(f"tm_tensor.{op}" in text for op in ("attention", "scan", "scatter", "sort"))
    pickled = pickle.dumps(build(module))
    generic = module.operation.get_asm(print_generic_op_form=True)

    monkeypatch.setitem(sys.modules, "torch_mlir", None)
    with raises(r"pip install 'linfuse\[torch-mlir\]'"):
        build(text)
    for run in (pickle.loads(pickled), build(generic)):
        for found, expected in zip(run(*arguments), Everything()(*arguments), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_the_torch_dialect_is_refused_and_its_advice_works():
    x = torch.tensor([3.0, 1.0, 2.0])
    with raises("<source>:2:", "output_type='linalg-on-tensors'"):
        build(str(fx.export_and_import(Ranks(), x, decomposition_table={})))
    module = fx.export_and_import(
        Ranks(), x, output_type="linalg-on-tensors", decomposition_table={}
    )
    assert list(build(module)(x)) == [1, 2, 0]


class Function(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.forward = forward


def normalized(function, shapes, stage):
    """Check the export of `function` against PyTorch, and return its IR after `stage`."""
    arguments, texts = [torch.from_numpy(data(*shape)) for shape in shapes], []
    module = fx.export_and_import(Function(function), *arguments, output_type="linalg-on-tensors")
    pipeline = linfuse.default_pipeline().insert_after(stage, lambda m: texts.append(str(m)))
    equal(build(module, pipeline=pipeline)(*arguments), function(*arguments))
    return texts[0]


def test_a_grouped_transposed_convolution_skips_its_zeros():
    def upsample(x, w):
        return F.conv_transpose2d(x, w, stride=2, padding=1, groups=3)

    assert "insert_slice" not in normalized(upsample, [(2, 12, 5, 6), (12, 5, 4, 3)], "normalize")


def test_channels_that_the_program_has_last_stay_there():
    def causal(x, w):
        return F.conv1d(F.pad(x.transpose(1, 2), (3, 0)), w, groups=48).transpose(1, 2)

    text = normalized(causal, [(2, 21, 48), (48, 1, 4)], "fuse_elementwise")
    assert "tensor<2x24x48xf32>" in text
    assert "tensor<2x48x" not in text
