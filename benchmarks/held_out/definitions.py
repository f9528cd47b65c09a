"""Workloads that have guided no change, to show whether a gain on the others is general."""

import torch
import torch.nn.functional as F
from define import bias, gain, integers, normal, uniform, weight, workload
from torch import Tensor


@workload("graphics", *[normal(1 << 19, 3)] * 2, normal(2, 3, scale=2), flops=20 << 19)
def ray_box(origin: Tensor, direction: Tensor, box: Tensor) -> Tensor:
    step = 1 / (direction.abs() + 0.1)
    near, far = (box[0] - origin) * step, (box[1] - origin) * step
    return (torch.maximum(near, far).amin(1) - torch.minimum(near, far).amax(1)).clamp(max=9)


@workload(
    "graphics",
    uniform(8192, 64, low=0, high=0.1),
    uniform(8192, 64, 3, low=0, high=1),
    flops=12 * 8192 * 64,
)
def volume_render(density: Tensor, colour: Tensor) -> Tensor:
    weights = (density - density.cumsum(1)).exp() * (1 - (-density).exp())
    return (weights[..., None] * colour).sum(1)


@workload(
    "graphics", normal(100_000, 3), integers(300_000, 3, low=0, high=100_000), flops=27 * 300_000
)
def mesh_perimeters(vertices: Tensor, faces: Tensor) -> Tensor:
    corners = vertices[faces]
    return (corners - corners.roll(1, 1)).square().sum(2).sqrt().sum(1)


@workload(
    "vision", uniform(1500, 4, low=0, high=9), uniform(1200, 4, low=0, high=9), flops=27 << 20
)
def pairwise_iou(a: Tensor, b: Tensor) -> Tensor:
    low = torch.maximum(a[:, None, :2], b[:, :2])
    high = torch.minimum(a[:, None, :2] + a[:, None, 2:], b[:, :2] + b[:, 2:])
    sides = (high - low).clamp(min=0)
    shared = sides[..., 0] * sides[..., 1]
    return shared / ((a[:, 2] * a[:, 3])[:, None] + b[:, 2] * b[:, 3] - shared + 1)


@workload("image", uniform(1080, 1920, low=0, high=1), flops=4 * 540 * 960)
def debayer(raw: Tensor) -> Tensor:
    green = (raw[0::2, 1::2] + raw[1::2, 0::2]) / 2
    return torch.stack([raw[0::2, 0::2], green, raw[1::2, 1::2]], -1)


@workload("image", normal(4, 1, 720, 1280), normal(2, 1, 3, 3), flops=40 * 4 * 720 * 1280)
def edge_strength(image: Tensor, filters: Tensor) -> Tensor:
    return F.conv2d(image, filters, padding=1).square().sum(1).sqrt()


@workload("image", normal(1, 3, 720, 1280), gain(9), flops=36 * 3 * 720 * 1280)
def separable_blur(image: Tensor, taps: Tensor) -> Tensor:
    rows = F.conv2d(image, taps.expand(3, 1, 1, 9), padding=(0, 4), groups=3)
    return F.conv2d(rows, taps[:, None].expand(3, 1, 9, 1), padding=(4, 0), groups=3)


@workload("image", normal(1, 48, 270, 240), bias(48), flops=2 * 48 * 270 * 240)
def pixel_shuffle(x: Tensor, b: Tensor) -> Tensor:
    return F.pixel_shuffle(F.leaky_relu(x + b[:, None, None]), 2)


@workload("image", uniform(720, 1280, 3, low=0, high=1), gain(3), bias(3), flops=6 * 720 * 1280)
def to_planes(image: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return ((image - shift) * scale).permute(2, 0, 1).contiguous()


@workload("signal", normal(16, 1, 65536), weight(1, 1, 63), flops=126 * 16 * 65536)
def fir_filter(signal: Tensor, taps: Tensor) -> Tensor:
    return F.conv1d(signal, taps)


@workload("signal", normal(3000, 201, 2), uniform(201, 80, low=0, high=1), flops=164 * 3000 * 201)
def log_mel(spectrum: Tensor, bank: Tensor) -> Tensor:
    return (spectrum.square().sum(-1) @ bank).clamp(min=1e-10).log10()


@workload("signal", normal(1024, 2048), flops=4 * 1024 * 2048)
def haar_levels(x: Tensor) -> Tensor:
    details = []
    for _ in range(3):
        even, odd = x[:, 0::2], x[:, 1::2]
        x = (even + odd) / 2
        details.insert(0, (even - odd) / 2)
    return torch.cat([x, *details], 1)


@workload("pde", *[normal(128, 128, 128)] * 2, flops=10 * 128**3)
def wave_3d(now: Tensor, before: Tensor) -> Tensor:
    around = sum(now.roll(step, axis) for axis in range(3) for step in (-1, 1))
    return 2 * now - before + 0.1 * (around - 6 * now)


@workload("pde", uniform(9, 512, 512, low=0.5, high=1), normal(9, 2), gain(9), flops=130 * 512**2)
def lattice_boltzmann(f: Tensor, directions: Tensor, weights: Tensor) -> Tensor:
    density = f.sum(0)
    velocity = torch.einsum("qd,qyx->dyx", directions, f) / density
    along = torch.einsum("qd,dyx->qyx", directions, velocity)
    shape = 1 + 3 * along + 4.5 * along.square() - 1.5 * velocity.square().sum(0)
    return f + 0.6 * (weights[:, None, None] * density * shape - f)


@workload("finance", normal(256, 8192, scale=0.01), flops=8 * 256 * 8192)
def rolling_deviation(returns: Tensor) -> Tensor:
    mean, square = (F.avg_pool1d(x[:, None], 20, 1)[:, 0] for x in (returns, returns.square()))
    return (square - mean.square()).sqrt()


@workload("statistics", normal(65536, 8), normal(12, 8), normal(12, 8, scale=0.2), flops=26 << 20)
def mixture_weights(x: Tensor, means: Tensor, log_scales: Tensor) -> Tensor:
    z = (x[:, None] - means) * (-log_scales).exp()
    return (-z.square().sum(2) / 2 - log_scales.sum(1)).softmax(1)


@workload("statistics", normal(200_000, 24), flops=2 * 200_000 * 24 * 25)
def covariance(x: Tensor) -> Tensor:
    centred = x - x.mean(0)
    return centred.T @ centred / len(x)


@workload("sequence", normal(64, 192), normal(192, 192), normal(64, 192), flops=5 * 64 * 192**2)
def forward_step(alpha: Tensor, transitions: Tensor, emitted: Tensor) -> Tensor:
    return (alpha[:, :, None] + transitions).logsumexp(1) + emitted


@workload("retrieval", normal(32, 256), integers(100_000, 32, low=0, high=256), flops=32 * 100_000)
def code_distances(table: Tensor, codes: Tensor) -> Tensor:
    return table.T.gather(0, codes).sum(1)


@workload("recommender", normal(2048, 26, 16), flops=2 * 2048 * 26 * 26 * 16)
def feature_crosses(features: Tensor) -> Tensor:
    return (features @ features.mT).triu(1).flatten(1)
