"""Each lowering of the PyTorch backend gives eager's results, on the numbers that are hard."""

import pytest
import torch
from support.torch_cases import FAMILIES, differences
from torch.nn import functional as F
from torch.testing import assert_close


def agrees(function, *inputs, dynamic=False, **limits):
    torch.compiler.reset()
    compiled = torch.compile(
        function, backend="linfuse", dynamic=dynamic, options={"fallback": False}
    )
    assert_close(compiled(*inputs), function(*inputs), equal_nan=True, **limits)


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"resampling"}))
def test_nan_infinities_and_zeros(family):
    assert differences(family, torch.float32) == {}


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        *((family, torch.int64) for family in ("binary", "reductions", "ordering")),
        ("binary", torch.uint8),
        ("unary", torch.float16),
        ("products", torch.bfloat16),
    ],
    ids=str,
)
def test_other_dtypes(family, dtype):
    assert differences(family, dtype) == {}


@pytest.mark.parametrize("family", ["indexing", "convolutions", "pooling", "resampling"])
def test_gradients(family):
    assert differences(family, torch.float32, grad=True) == {}


def test_views_of_dynamic_sizes():
    assert differences("views", torch.float32, dynamic=True) == {}


@pytest.mark.parametrize(
    ("queries", "keys", "is_causal", "dynamic"), [(300, 270, True, False), (263, 40, False, True)]
)
def test_gradients_of_long_attention_go_block_by_block(queries, keys, is_causal, dynamic):
    def attention(*inputs):
        return F.scaled_dot_product_attention(*inputs, is_causal=is_causal, enable_gqa=True)

    torch.compiler.reset()
    shapes = (1, 4, queries, 8), (1, 2, keys, 8), (1, 2, keys, 8)
    inputs, reports = [torch.randn(shape, requires_grad=True) for shape in shapes], []
    masks, grad = [] if is_causal else [torch.randn(queries, keys)], torch.randn(shapes[0])
    options = {"fallback": False, "explain": reports.append}
    compiled = torch.compile(attention, backend="linfuse", dynamic=dynamic, options=options)
    assert_close(
        *(torch.autograd.grad(f(*inputs, *masks), inputs, grad) for f in (compiled, attention))
    )
    assert not any({queries, keys} <= {*kernel.loop_sizes} for kernel in reports[1].kernels)


def test_long_sums_do_not_stall():
    def sums(x, halves):
        return x.sum(0), x.mean(), (x + 1000).var(0), x[:, 0].cumsum(0)[-1] + 0, halves.sum(0)

    agrees(
        sums,
        torch.full((3_000_000, 2), 0.1) + torch.tensor([0, 0.5]),
        torch.rand(2048, 3).bfloat16(),
    )


def test_sums_of_halves_round_once():
    def sums(x):
        return x @ x.T, F.conv1d(x[None], x[None]), F.avg_pool1d(x, x.shape[1]), x.softmax(1)

    agrees(sums, torch.ones(2, 3001, dtype=torch.bfloat16))


def test_integers_beyond_a_double_stay_exact():
    def exact(t):
        return t // 10**9, t % 10**9, t + 1 > t, t == 2**62, t.clamp(max=2**62 + 1), t.cumsum(0)

    agrees(exact, torch.tensor([1_700_000_000_999_999_999, 2**62 + 1, -(2**62) - 3, 2**62]))


def test_masks_take_a_value_for_each_element():
    def put(x, mask, rows):
        return x.index_put((mask,), rows), x.index_put((mask,), rows[0], accumulate=True)

    agrees(put, torch.randn(4, 3), torch.tensor([True, False, True, True]), torch.randn(3, 3))
