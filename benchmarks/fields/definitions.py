"""Workloads from other fields. They were held out until one of them guided a change."""

import torch
import torch.nn.functional as F
from define import bias, gain, integers, normal, uniform, weight, workload
from torch import Tensor

ROWS = 1 << 19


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


@workload("geometry", *[uniform(ROWS, 4, low=1, high=9)] * 2, flops=24 * ROWS)
def box_iou(first: Tensor, second: Tensor) -> Tensor:
    def corners(box: Tensor) -> Tensor:
        return torch.cat([box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2], 1)

    a, b = corners(first), corners(second)
    sides = (torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])).clamp(min=0)
    shared = sides[:, 0] * sides[:, 1]
    return shared / (first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - shared)


@workload("geometry", uniform(ROWS, 4, low=1, high=9), normal(ROWS, 4), flops=18 * ROWS)
def box_decode(anchors: Tensor, deltas: Tensor) -> Tensor:
    centre = anchors[:, :2] + 0.1 * deltas[:, :2] * anchors[:, 2:]
    half = anchors[:, 2:] * torch.exp(0.2 * deltas[:, 2:]) / 2
    return torch.cat([centre - half, centre + half], 1)


@workload("geometry", *[normal(ROWS, 4)] * 2, flops=40 * ROWS)
def quaternion_product(p: Tensor, q: Tensor) -> Tensor:
    (a, b, c, d), (w, x, y, z) = p.unbind(1), q.unbind(1)
    parts = [
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    ]
    product = torch.stack(parts, 1)
    return product / product.square().sum(1, keepdim=True).sqrt()


@workload("geometry", normal(ROWS, 3, 3), flops=25 * ROWS, tolerance=1e-4)
def triangle_normals(corners: Tensor) -> Tensor:
    u, v = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    cross = [u[:, i - 2] * v[:, i - 1] - u[:, i - 1] * v[:, i - 2] for i in range(3)]
    normals = torch.stack(cross, 1)
    return normals * (normals.square().sum(1, keepdim=True) + 1e-2).rsqrt()


@workload("geometry", normal(ROWS, 3), weight(3, 3), normal(3, mean=20), flops=30 * ROWS)
def project_points(points: Tensor, rotation: Tensor, shift: Tensor) -> Tensor:
    seen = points @ rotation.T + shift
    flat = seen[:, :2] / seen[:, 2:]
    return 500 * flat * (1 + 0.1 * flat.square().sum(1, keepdim=True))


@workload("geometry", *[uniform(ROWS, 2, low=-1.2, high=1.2)] * 2, flops=18 * ROWS)
def haversine(start: Tensor, end: Tensor) -> Tensor:
    halves = ((end - start) / 2).sin().square()
    chord = halves[:, 0] + start[:, 0].cos() * end[:, 0].cos() * halves[:, 1]
    return 12742 * chord.sqrt().asin()


@workload("geometry", normal(ROWS // 4, 4, 4), normal(ROWS // 4, 4, 1), flops=8 * ROWS)
def skin_vertices(transforms: Tensor, vertices: Tensor) -> Tensor:
    return transforms @ vertices


@workload("image", *[uniform(720, 1280, 4, low=0.1, high=1)] * 2, flops=16 * 720 * 1280)
def alpha_composite(top: Tensor, under: Tensor) -> Tensor:
    shown = under[..., 3:] * (1 - top[..., 3:])
    alpha = top[..., 3:] + shown
    return torch.cat([(top[..., :3] * top[..., 3:] + under[..., :3] * shown) / alpha, alpha], -1)


@workload("image", uniform(720, 1280, 3, low=0, high=1), gain(3), flops=20 * 720 * 1280)
def saturate_colours(image: Tensor, balance: Tensor) -> Tensor:
    image = image * balance
    grey = image.mean(-1, keepdim=True)
    spread = image.amax(-1, keepdim=True) - image.amin(-1, keepdim=True)
    return (grey + (image - grey) * (2 - spread)).clamp(0, 1)


@workload("image", normal(1, 16, 180, 320), flops=8 * 16 * 360 * 640)
def bilinear_upsample(image: Tensor) -> Tensor:
    return F.interpolate(image, scale_factor=2.0, mode="bilinear")


@workload("signal", normal(8, 1024, 256), *[normal(1024, 128)] * 2, flops=3 * 8 * 1024 * 256)
def rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    real, imaginary = x[..., 0::2], x[..., 1::2]
    pairs = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    return torch.stack(pairs, -1).flatten(-2)


@workload("retrieval", normal(2048, 1024), integers(2048, 512, low=0, high=1024), flops=1 << 20)
def take_along_rows(scores: Tensor, chosen: Tensor) -> Tensor:
    return scores.gather(1, chosen) * 2


@workload("transport", uniform(2048, 2048, low=0.1, high=1), flops=8 * 2048**2)
def sinkhorn(plan: Tensor) -> Tensor:
    for _ in range(2):
        plan = plan / plan.sum(1, keepdim=True)
        plan = plan / plan.sum(0, keepdim=True)
    return plan


@workload("statistics", uniform(3072, 3072, low=0, high=1), flops=2 * 3072**2)
def marginals(table: Tensor) -> tuple[Tensor, Tensor]:
    return table.sum(1), table.sum(0)


@workload("pde", normal(2048, 2048), flops=12 * 2048**2)
def heat_two_steps(u: Tensor) -> Tensor:
    for _ in range(2):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u = 0.6 * u[1:-1, 1:-1] + 0.1 * around
    return u


@workload("pde", *[normal(1536, 1536)] * 2, flops=12 * 1536**2)
def jacobi_two_steps(u: Tensor, source: Tensor) -> Tensor:
    for _ in range(2):
        p = F.pad(u, (1, 1, 1, 1))
        u = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - source) / 4
    return u


@workload("statistics", *[normal(1 << 21)] * 3, flops=20 << 21)
def censored_likelihood(x: Tensor, mean: Tensor, raw: Tensor) -> Tensor:
    deviation = (1 + raw.exp()).log() + 0.5
    z = (x - mean) / deviation
    below = 0.5 + 0.5 * torch.erf(z * 0.5**0.5)
    return (0.9 * torch.exp(-z * z / 2) / deviation + 0.1 * below + 0.01).log()


@workload("pde", *[normal(128, 128, 128)] * 2, flops=10 * 128**3)
def wave_3d(now: Tensor, before: Tensor) -> Tensor:
    around = sum(now.roll(step, axis) for axis in range(3) for step in (-1, 1))
    return 2 * now - before + 0.1 * (around - 6 * now)


@workload("finance", normal(256, 8192, scale=0.01), flops=8 * 256 * 8192)
def rolling_deviation(returns: Tensor) -> Tensor:
    mean, square = (F.avg_pool1d(x[:, None], 20, 1)[:, 0] for x in (returns, returns.square()))
    return (square - mean.square()).sqrt()


@workload("linear algebra", normal(65536, 6, 6), normal(65536, 6), flops=2 * 65536 * 42)
def quadratic_forms(a: Tensor, x: Tensor) -> Tensor:
    return torch.einsum("bi,bij,bj->b", x, a, x)


@workload("imaging", normal(1, 3, 768, 768), flops=2 * 49 * 3 * 768**2)
def opening(image: Tensor) -> Tensor:
    return F.max_pool2d(-F.max_pool2d(-image, 7, 1, 3), 7, 1, 3)


@workload("vision", normal(8, 64, 112, 112), flops=9 * 512 * 56**2)
def strided_pool(x: Tensor) -> Tensor:
    return F.max_pool2d(x, 3, 2, 1)


@workload("stereo", normal(32, 96, 256), normal(32, 96, 256), flops=2 * 16 * 32 * 96 * 240)
def cost_volume(left: Tensor, right: Tensor) -> Tensor:
    return torch.stack([(left[..., 16:] * right[..., n : n - 16]).mean(0) for n in range(16)])


@workload("astronomy", normal(9, 768, 768), flops=8 * 9 * 768**2)
def clipped_stack(frames: Tensor) -> Tensor:
    return (frames.sum(0) - frames.amax(0) - frames.amin(0)) / 7


@workload("sequence", normal(4, 512, 1024), weight(1024, 1, 4), bias(1024), flops=12 << 21)
def causal_mixing(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    mixed = F.conv1d(F.pad(x.transpose(1, 2), (3, 0)), w, b, groups=1024)
    return F.silu(mixed).transpose(1, 2).contiguous()


@workload("numerics", uniform(1 << 18, low=-1, high=1), normal(24), flops=72 << 18)
def chebyshev_series(x: Tensor, coefficients: Tensor) -> Tensor:
    last, before = torch.zeros_like(x), torch.zeros_like(x)
    for n in range(23, 0, -1):
        last, before = coefficients[n] + 2 * x * last - before, last
    return coefficients[0] + x * last - before


@workload("games", integers(1024, 1024, low=0, high=2, dtype="int32"), flops=12 << 20)
def life(cells: Tensor) -> Tensor:
    rows = cells + cells.roll(1, 0) + cells.roll(-1, 0)
    around = rows + rows.roll(1, 1) + rows.roll(-1, 1) - cells
    return ((around == 3) | ((around == 2) & (cells == 1))).int()


@workload("language", normal(64, 50_000), flops=5 * 64 * 50_000)
def long_softmax(logits: Tensor) -> Tensor:
    return logits.softmax(1)


@workload("vision", normal(8, 64, 112, 112), flops=512 * 112**2)
def average_halves(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 2)


@workload(
    "vision",
    normal(1, 8, 256, 256),
    uniform(1, 256, 256, 2, low=-1, high=1),
    flops=8 << 19,
    tolerance=1e-3,
)
def warp(x: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(x, grid, align_corners=False)


@workload("vision", normal(1, 64, 64, 64), weight(64, 16, 4, 4), flops=2 << 26)
def grouped_upsampling(x: Tensor, w: Tensor) -> Tensor:
    return F.conv_transpose2d(x, w, stride=2, padding=1, groups=4)


@workload("training", normal(4096, 512), normal(4096, 384), flops=2 * 4096 * 512 * 384)
def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    return x.T @ gradient
