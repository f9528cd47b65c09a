"""Workloads from other fields, to show whether a gain on the usual ones is general."""

import torch
import torch.nn.functional as F
from define import bias, gain, integers, normal, uniform, weight, workload
from torch import Tensor


@workload(
    "finance",
    *[uniform(1 << 21, low=50, high=150)] * 2,
    uniform(1 << 21, low=0.25, high=2),
    flops=30 << 21,
)
def black_scholes(spot: Tensor, strike: Tensor, years: Tensor) -> tuple[Tensor, Tensor]:
    rate, volatility = 0.03, 0.25
    spread = volatility * years.sqrt()
    d1 = ((spot / strike).log() + (rate + volatility**2 / 2) * years) / spread
    n1, n2 = (0.5 + 0.5 * torch.erf(d * 0.5**0.5) for d in (d1, d1 - spread))
    discounted = strike * torch.exp(-rate * years)
    call = spot * n1 - discounted * n2
    return call, call - spot + discounted


@workload("pde", *[uniform(1536, 1536, low=0, high=1)] * 2, flops=22 * 1536**2)
def gray_scott(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    def diffusion(field: Tensor) -> Tensor:
        p = F.pad(field, (1, 1, 1, 1))
        return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * field

    reaction = u * v * v
    return (
        u + 0.16 * diffusion(u) - reaction + 0.035 * (1 - u),
        v + 0.08 * diffusion(v) + reaction - 0.1 * v,
    )


@workload("physics", normal(2048, 3), gain(2048), flops=20 * 2048**2)
def n_body(position: Tensor, mass: Tensor) -> Tensor:
    apart = position[None] - position[:, None]
    pull = mass * (apart.square().sum(-1) + 0.01).rsqrt() ** 3
    return (apart * pull[..., None]).sum(1)


@workload(
    "clustering",
    integers(32768, 32, low=-8, high=9, dtype="float32"),  # Whole numbers, so ties are exact.
    integers(128, 32, low=-8, high=9, dtype="float32"),
    flops=2 * 32768 * 128 * 33,
)
def nearest_centroid(points: Tensor, centroids: Tensor) -> Tensor:
    return (centroids.square().sum(1) - 2 * points @ centroids.T).argmin(1)


@workload("loss", normal(1024, 8192), integers(1024, low=0, high=8192), flops=4 * 1024 * 8192)
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]).mean()


@workload(
    "recurrent",
    *[normal(64, 512)] * 3,
    *(weight(2048, 512), weight(2048, 512), bias(2048)),
    flops=4 * 64 * 512 * 2048,
)
def lstm_cell(
    x: Tensor, h: Tensor, c: Tensor, w_x: Tensor, w_h: Tensor, b: Tensor
) -> tuple[Tensor, Tensor]:
    admit, forget, new, emit = (F.linear(x, w_x, b) + F.linear(h, w_h)).chunk(4, 1)
    c = forget.sigmoid() * c + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * c.tanh(), c


@workload("backward", *[normal(4096, 1024)] * 2, gain(1024), flops=16 * 4096 * 1024)
def layernorm_backward(x: Tensor, grad: Tensor, w: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    centred = x - x.mean(1, keepdim=True)
    scale = (centred.square().mean(1, keepdim=True) + 1e-5).rsqrt()
    unit, inner = centred * scale, grad * w
    along = (inner * unit).mean(1, keepdim=True)
    grad_x = scale * (inner - inner.mean(1, keepdim=True) - unit * along)
    return grad_x, (grad * unit).sum(0), grad.sum(0)


@workload("backward", *[normal(12, 256, 64)] * 4, flops=10 * 12 * 256**2 * 64)
def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    shares = (q @ k.mT / 8).softmax(-1)
    inner = grad @ v.mT
    scores = shares * (inner - (inner * shares).sum(-1, keepdim=True)) / 8
    return scores @ k, scores.mT @ q, shares.mT @ grad


@workload(
    "retrieval", normal(100_000, 64), integers(4096, 32, low=0, high=100_000), flops=4096 * 32 * 64
)
def embedding_mean(table: Tensor, ids: Tensor) -> Tensor:
    return F.embedding(ids, table).mean(1)


@workload(
    "statistics",
    *(normal(*shape, dtype="float64") for shape in ((20_000, 96), (96,), (96, 96))),
    flops=2 * 20_000 * 96 * 98,
    tolerance=1e-10,
)
def mahalanobis(x: Tensor, mean: Tensor, whitening: Tensor) -> Tensor:
    return ((x - mean) @ whitening).square().sum(1).sqrt()
