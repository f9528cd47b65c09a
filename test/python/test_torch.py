"""`torch.compile(backend="linfuse")` agrees with eager PyTorch."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(model, **options):
    return torch.compile(model, backend="linfuse", **options)


def dense():
    return nn.Sequential(nn.Linear(20, 33), nn.GELU(), nn.LayerNorm(33), nn.Linear(33, 5))


def test_it_needs_no_import():
    script = """import torch
square = torch.compile(lambda x: x * x, backend="linfuse")
print(square(torch.tensor([3])))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "tensor([9])\n"


def test_importing_linfuse_loads_no_integration():
    script = "import linfuse, sys; print({'torch', 'torch_mlir', 'dask'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@torch.no_grad()
def test_batch_sizes_and_weights_may_change():
    model = dense()
    fast = compiled(model)
    for batch in (4, 7, 1, 7):
        assert_close(fast(x := torch.randn(batch, 20)), model(x))
        model[0].weight.mul_(1.5)


@torch.no_grad()
def test_convolutions():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Conv2d(8, 8, 3, 2, groups=8), nn.Flatten()).eval()
    assert_close(compiled(model)(x := torch.randn(2, 3, 18, 18)), model(x))


@torch.no_grad()
def test_attention():
    def attend(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)

    arguments = torch.randn(3, 2, 4, 9, 16).unbind()
    assert_close(compiled(attend)(*arguments), attend(*arguments))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int32])
def test_types_and_updates_in_place(dtype):
    def step(x, y):
        x.add_(y)
        return x * 2, x > 3

    x, y = torch.arange(6).to(dtype), torch.ones(6, dtype=dtype)
    assert_close(compiled(step)(ours := x.clone(), y), step(x, y))
    assert_close(ours, x)


@pytest.mark.filterwarnings("ignore:linfuse leaves")
def test_gradients():
    model = nn.Sequential(
        dense(), nn.Unflatten(1, (1, 5)), nn.TransformerEncoderLayer(5, 1, 8, dropout=0)
    )
    twin, x = copy.deepcopy(model), torch.randn(6, 20)
    for each in (compiled(model), twin):
        each(x).sin().sum().backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-5)


def test_what_cannot_be_lowered_stays_with_one_warning():
    def function(x):
        return torch.special.bessel_j0(x.exp()).tanh() + 1

    fast = compiled(function, dynamic=True)
    with pytest.warns(UserWarning, match="aten.special_bessel_j0") as caught:
        for size in (5, 6):
            assert_close(fast(x := torch.randn(size)), function(x))
    (warning,) = [each for each in caught if "linfuse" in str(each.message)]
    assert "exp" not in str(warning.message)
