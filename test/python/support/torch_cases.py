"""Small functions that reach each of the PyTorch backend's lowerings, and hard inputs for them.

All the cases of a family go through the backend as one graph. `python -m support.torch_cases`, in
test/python, runs each family with each dtype, with dynamic sizes, and with gradients.
"""

import math
import sys
import warnings
from functools import partial

import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
_TOLERANCES = dict(zip(FLOATS, [2e-5, 1e-10, 2e-2, 3e-3], strict=True))


def extremes(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True, True])
    if dtype.is_floating_point:
        large = torch.finfo(dtype).max ** 0.75
        numbers = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1, -1, 0.1, -2.5, 3, 17, large, -large]
        return torch.tensor(numbers, dtype=torch.float64).to(dtype)
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return torch.tensor([0, 1, -1, 2, -3, 7, 63, 100, low + 1, high, high - 2, high // 3]).to(dtype)


def ordinary(shape, dtype):
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(
        0 if dtype == torch.bool else -5, 2 if dtype == torch.bool else 6, shape
    ).to(dtype)


def sprinkled(shape, dtype):
    """Ordinary numbers, with each of the extremes somewhere, and a row of each of the first."""
    x, hard = ordinary(shape, dtype), extremes(dtype)
    hard = hard[:5] if dtype.is_floating_point else hard
    x.view(-1)[torch.randperm(x.numel())[: len(hard)]] = hard
    x.view(-1, shape[-1])[:3] = hard[:3, None]
    return x


def _nonzero(y):
    return y if y.is_floating_point() else torch.where(y == 0, 5, y).to(y.dtype)


def _named(space, names, call):
    return {name: partial(call, getattr(space, name)) for name in names.split()}


UNARY = {
    **_named(
        torch,
        """abs neg sign signbit reciprocal exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc
        sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh ceil floor trunc round frac
        sigmoid relu isnan isinf isfinite logical_not bitwise_not nan_to_num square""",
        lambda f, x, y: f(x),
    ),
    **_named(
        F,
        "silu elu leaky_relu relu6 hardtanh hardsigmoid hardswish softplus mish logsigmoid",
        lambda f, x, y: f(x),
    ),
    "gelu": lambda x, y: [F.gelu(x.clamp(-20, 20), approximate=a) for a in ("none", "tanh")],
    "powers": lambda x, y: [x**n for n in (0, 2, 3, 5, 0.5, -0.5, 1.5, -2.0)] + [2**x],
    "scalars": lambda x, y: [
        x == 0.1,
        x > 0.1,
        x * 3,
        1 / x,
        x / 7,
        2 - x,
        x.clamp(-1, 1),
        x * 1e5,
    ],
    "decimals": lambda x, y: [x.round(decimals=1), x.round(decimals=-1)],
    "casts": lambda x, y: [x.to(dtype) for dtype in [*FLOATS, torch.bool]],
    "integer casts": lambda x, y: [x.clamp(0, 100).nan_to_num().to(dtype) for dtype in INTEGERS],
}
BINARY = {
    **_named(
        torch,
        """add sub mul div maximum minimum fmax fmin atan2 copysign pow eq ne lt le gt ge
        logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift
        bitwise_right_shift logaddexp xlogy""",
        lambda f, x, y: f(x, y),
    ),
    **_named(torch, "floor_divide", lambda f, x, y: f(x, _nonzero(y))),
    **_named(torch, "remainder fmod", lambda f, x, y: f(x, _nonzero(y.clamp(-100, 100)))),
    "trunc": lambda x, y: torch.div(x, _nonzero(y), rounding_mode="trunc"),
    "alpha": lambda x, y: torch.add(x, y, alpha=2),
    "where": lambda x, y: [torch.where(x > y, x, y), x.masked_fill(x < y, 1), x.clamp(min=y)],
    "mixed": lambda x, y: [x + y.double(), x * (y > 0), x > y.float(), x + y[5 % len(y)].double()],
}
REDUCTIONS = {
    **_named(
        torch, "sum prod argmax argmin max min any all mean", lambda f, x: [f(x), f(x, 1), f(x, -1)]
    ),
    **_named(torch, "amax amin var std logsumexp nansum", lambda f, x: [f(x, (0, 2)), f(x, -1)]),
    **_named(torch, "softmax log_softmax", lambda f, x: [f(x, 0), f(x, -1)]),
    "norms": lambda x: [torch.linalg.vector_norm(x, n, -1) for n in (1, 2, math.inf)],
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "of nothing": lambda x: [x[:0].sum(0), x[:, :0].prod(1), x[:0].any()],
}
ORDERING = {
    **_named(torch, "cumsum cumprod cummax cummin logcumsumexp", lambda f, x: [f(x, 0), f(x, -1)]),
    "sort": lambda x: [x.sort(dim=1, stable=True), x.sort(descending=True, stable=True)],
    "topk": lambda x: [x.topk(3).values, x.topk(2, 1, largest=False).values],
    "long topk": lambda x: x.flatten().topk(70).values,
    "median": lambda x: x.median(-1).values,
    "search": lambda x: [
        torch.searchsorted(x[-1].nan_to_num().sort().values, x[0], right=r) for r in (False, True)
    ],
}
VIEWS = {
    "reshape": lambda x: [
        x.permute(2, 0, 1).flatten(1).clone(),
        x.mT.reshape(-1, x.shape[1]).clone(),
    ],
    "slices": lambda x: [x[1:, ::2, -3:].clone(), x[-1, :, 2].clone(), x[:, 9:].clone()],
    "cat": lambda x: [torch.cat([x, x[:, :1], x[:, :0]], 1), torch.stack(x.unbind(0)[::-1], -1)],
    "repeat": lambda x: [
        x.repeat(2, 1, 1, 3),
        x.repeat_interleave(2, 1),
        x[:, :1].expand_as(x).clone(),
    ],
    "flip": lambda x: [x.flip(0, 2), x.roll((11, -1), (1, 2)), x.rot90()],
    "pad": lambda x: [F.pad(x, (1, 2, -1, 3), value=1), F.pad(x, (2, 1), "circular")],
    "reflect": lambda x: [F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate")],
    "windows": lambda x: [x.unfold(2, 3, 2).clone(), x.unfold(1, x.shape[1] - 1, 5).clone()],
    "diagonals": lambda x: [x.diagonal(1, 1, 2).clone(), x.tril(1), x.triu(-1), x.diag_embed()],
    "scatters": lambda x: [x.slice_scatter(x[:, 1::2], 1, 0, -1, 2), x.select_scatter(x[0], 0, -1)],
    "as_strided": lambda x: x.clone().as_strided((3, 2), (2, 5), 1).clone(),
}
INDEXING = {
    "index": lambda x, i: [x[i], x[:, i - 2], x[i[0], :, i[1]], x[..., i[0, :1]]],
    "select": lambda x, i: [x.index_select(1, i[0]), x.gather(2, i[None]), F.embedding(i, x[0])],
    "put": lambda x, i: [x.index_put((i[0],), x[1], accumulate=True), x.index_fill(2, i[0], 1)],
    "mask": lambda x, i: [
        x.index_put((x > 0,), x[-1, 0, 0].detach()),
        x.masked_scatter(x > 0, x.flip(0)),
    ],
    "add": lambda x, i: x.index_add(1, i.flatten(), x[:, :1].expand(-1, i.numel(), -1)),
    "copy": lambda x, i: x.index_copy(2, i[0, :1], x[..., -1:]),
    "scatter": lambda x, i: [x.scatter(0, i[None], 1), x.scatter_add(2, i[None], x)],
    "reduce": lambda x, i: [
        x.scatter_reduce(2, i[None], x, r, include_self=False) for r in ("amax", "mean")
    ],
    "renorm": lambda x, i: F.embedding(i, x[-1].detach().clone(), max_norm=2.0),
    "bags": lambda x, i: [
        F.embedding_bag(i, x[-1].detach(), mode=m) for m in ("sum", "mean", "max")
    ],
}
PRODUCTS = {
    "matmul": lambda x: [x[0] @ x[1].T, x @ x.mT, x[0] @ x[1, -1], x[0, -1] @ x[1, -1]],
    "addmm": lambda x: [torch.addmm(x[0, :, :1], x[-1], x[-2].T, beta=b, alpha=2) for b in (0, 3)],
    "bytes": lambda x: torch._weight_int8pack_mm(
        x[-1, :, :4].repeat(1, 4),
        torch.arange(-128, 128, dtype=torch.int8).view(16, 16),
        x[-2, :4, :4].flatten(),
    ),
    "attention": lambda x: F.scaled_dot_product_attention(
        *[x[None, 1:].nan_to_num(0, 0, 0)] * 3, is_causal=True
    ),
    "masked attention": lambda x: F.scaled_dot_product_attention(
        y := x[None].nan_to_num(0, 0, 0),
        y[:, :2],
        y[:, 2:],
        (x[0] > 0)[:, : x.shape[1]],
        enable_gqa=True,
    ),
}
CONVOLUTIONS = {
    "plain": lambda x, w: F.conv2d(x, w, w[:, 0, 0, 0], padding=(1, 2)),
    "strided": lambda x, w: F.conv2d(x, w, stride=(2, 3), padding=1, dilation=(1, 2)),
    "sparse": lambda x, w: F.conv2d(x, w[..., :1, :2], stride=3, dilation=2),
    "grouped": lambda x, w: [
        F.conv2d(x, w[:, :2], groups=2),
        F.conv2d(x, w[:, :1], stride=2, groups=4),
    ],
    "transposed": lambda x, w: F.conv_transpose2d(
        x, w[:, :3], stride=(2, 3), padding=1, output_padding=1, groups=2
    ),
    "other ranks": lambda x, w: [
        F.conv1d(x[..., 0], w[..., 0], stride=2),
        F.conv3d(x[:, None], w[:, None, :2], stride=2),
    ],
}
POOLING = {
    "max": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
    "dilated max": lambda x: F.max_pool2d(x, 2, (1, 3), 1, 2, return_indices=True),
    "avg": lambda x: [
        F.avg_pool2d(x, 2),
        F.avg_pool2d(x, 3, 2, 1, True, False),
        F.avg_pool1d(x[0], 5, 4),
    ],
    "adaptive": lambda x: [
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_max_pool2d(x, (5, 2), True),
    ],
    "3d": lambda x: [
        F.max_pool3d(x, 2),
        F.avg_pool3d(x.float(), 2, 1),
        F.adaptive_avg_pool3d(x, 3),
    ],
    "unpool": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "nearest": lambda x: F.interpolate(x, scale_factor=2.0),
}
RESAMPLING = {
    mode: lambda x, mode=mode: F.interpolate(x / 1, (11, 5), mode=mode)
    for mode in ("bilinear", "bicubic", "nearest-exact")
} | {
    "antialias": lambda x: [
        F.interpolate(x, (4, 15), mode="bilinear", align_corners=True, antialias=True),
        F.interpolate(x, (13, 3), mode="lanczos", antialias=True),
        # PyTorch cannot trace this one's gradient with dynamic sizes.
        F.interpolate(x.detach(), scale_factor=(0.3, 1), mode="bicubic", antialias=True),
    ]
}


def _pairs(dtype, _):
    return extremes(dtype)[:, None], extremes(dtype)


def _block(dtype, make):
    return (make((4, 6, 7), dtype),)


# The cases, and their inputs from a dtype and from `sprinkled` or `ordinary`.
FAMILIES = {
    "unary": (UNARY, _pairs),
    "binary": (BINARY, _pairs),
    "reductions": (REDUCTIONS, _block),
    "ordering": (ORDERING, _block),
    "views": (VIEWS, _block),
    "indexing": (INDEXING, lambda dtype, make: (*_block(dtype, make), torch.randint(4, (2, 5)))),
    "products": (PRODUCTS, _block),
    "convolutions": (
        CONVOLUTIONS,
        lambda dtype, make: (make((2, 4, 9, 8), dtype), ordinary((4, 4, 3, 3), dtype)),
    ),
    "pooling": (POOLING, lambda dtype, make: (make((2, 4, 9, 8), dtype),)),
    "resampling": (RESAMPLING, lambda dtype, _: (ordinary((2, 4, 9, 8), dtype),)),
}


def _runs(case, inputs):
    try:
        results = tree_leaves(case(*inputs))
        for result in filter(lambda each: each.requires_grad, results):
            torch.autograd.grad(
                result.sum(),
                [x for x in inputs if x.requires_grad],
                allow_unused=True,
                retain_graph=True,
            )
    except (RuntimeError, NotImplementedError, TypeError):
        return False
    return True


def _difference(found, wanted, is_elementwise, dtype):
    if wanted is None or not wanted.is_floating_point():
        limits = {}
    else:
        tolerance = max(_TOLERANCES[wanted.dtype], _TOLERANCES.get(dtype, 0))
        scale = (
            0.1
            if is_elementwise
            else float(wanted.detach().nan_to_num(0, 0, 0).abs().sum() / max(wanted.numel(), 1)) + 1
        )
        limits = {"rtol": tolerance, "atol": tolerance * scale}
    try:
        torch.testing.assert_close(found, wanted, equal_nan=True, **limits)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def differences(family, dtype, dynamic=False, grad=False):
    """How the cases that eager has for `dtype` differ from it. None may be left to PyTorch."""
    torch.manual_seed(0)
    torch.compiler.reset()
    cases, inputs_of = FAMILIES[family]
    inputs = inputs_of(dtype, ordinary if grad else sprinkled)
    if grad and inputs_of is _pairs:
        inputs = torch.rand(5, 1, dtype=dtype) * 0.8 + 0.1, torch.rand(7, dtype=dtype) + 0.5

    def fresh():
        return [x.clone().requires_grad_(grad and x.is_floating_point()) for x in inputs]

    cases = {name: case for name, case in cases.items() if _runs(case, fresh())}
    assert cases or dtype not in FLOATS[:2]

    def everything(given):
        return [tree_leaves(case(*own)) for case, own in zip(cases.values(), given, strict=True)]

    def outcome(function):
        given = [fresh() for _ in cases] if grad else [inputs] * len(cases)
        results = function(given)
        if ends := [result for result in tree_leaves(results) if result.requires_grad]:
            torch.manual_seed(1)
            torch.autograd.backward(ends, [torch.rand(end.shape).to(end.dtype) for end in ends])
        return [[*own, *(x.grad for x in xs)] for own, xs in zip(results, given, strict=True)]

    compiled = torch.compile(
        everything, backend="linfuse", dynamic=dynamic, fullgraph=True, options={"fallback": False}
    )
    return {
        f"{name}, result {number}": difference
        for name, *both in zip(cases, outcome(compiled), outcome(everything), strict=True)
        for number, pair in enumerate(zip(*both, strict=True))
        if (difference := _difference(*pair, inputs_of is _pairs and not grad, dtype))
    }


def main():
    warnings.simplefilter("ignore")
    modes = [(dtype, False, False) for dtype in (*FLOATS, *INTEGERS, torch.bool)]
    modes += [(torch.float32, *rest) for rest in ((True, False), (False, True), (True, True))]
    failed = False
    for family in sys.argv[1:] or FAMILIES:
        for mode in modes:
            for name, difference in differences(family, *mode).items():
                failed = True
                print(family, *mode, name, difference, flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
