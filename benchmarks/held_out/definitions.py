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


@workload("pde", normal(2050, 2050), flops=2 * 7 * 2048**2)
def heat_two_steps(u: Tensor) -> Tensor:
    for _ in range(2):
        centre = u[1:-1, 1:-1]
        u = centre + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)
    return u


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


@workload(
    "backward",
    *(normal(512, 768), weight(1024, 768), normal(512, 1024), normal(512, 1024)),
    flops=4 * 512 * 768 * 1024,
)
def dense_backward(x: Tensor, w: Tensor, y: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    grad = torch.where(y > 0, grad, 0)
    return grad @ w, grad.T @ x, grad.sum(0)


@workload(
    "retrieval", normal(100_000, 64), integers(4096, 32, low=0, high=100_000), flops=4096 * 32 * 64
)
def embedding_mean(table: Tensor, ids: Tensor) -> Tensor:
    return F.embedding(ids, table).mean(1)


@workload(
    "statistics",
    normal(4096, 384, mean=1, dtype="float64"),
    flops=2 * 4096 * 384**2,
    tolerance=1e-10,
)
def correlation(x: Tensor) -> Tensor:
    centred = x - x.mean(0)
    unit = centred / centred.square().sum(0).sqrt()
    return unit.T @ unit
