"""Workloads that have guided no change, to show whether a gain on the others is general."""

import torch
import torch.nn.functional as F
from define import gain, integers, normal, weight, workload
from torch import Tensor


@workload("control", normal(8192, 9, 9), normal(9, 9), normal(9, 9), flops=4 * 8192 * 9**3)
def kalman_predict(covariances: Tensor, motion: Tensor, noise: Tensor) -> Tensor:
    return motion @ covariances @ motion.T + noise


@workload("radar", *[normal(64, 4096)] * 2, *[normal(37, 64)] * 2, flops=8 * 37 * 64 * 4096)
def beam_power(real: Tensor, imaginary: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return (cos @ real - sin @ imaginary).square() + (cos @ imaginary + sin @ real).square()


@workload("quantum", normal(1 << 20), normal(2, 2), flops=16 << 20)
def qubit_gates(state: Tensor, gate: Tensor) -> Tensor:
    for qubit in (0, 2, 9, 19):
        state = (gate @ state.reshape(-1, 2, 1 << qubit)).flatten()
    return state


@workload("chemistry", normal(768, 3, scale=4), normal(32), flops=6 * 32 * 768**2)
def radial_features(atoms: Tensor, centres: Tensor) -> Tensor:
    distances = (atoms[:, None] - atoms).square().sum(2).sqrt()
    return (-(distances[..., None] - centres).square()).exp().sum(1)


@workload("genomics", integers(256, 1000, low=0, high=4), weight(32, 4, 19), flops=19 << 26)
def motif_scan(bases: Tensor, motifs: Tensor) -> Tensor:
    return F.conv1d((bases[:, None] == torch.arange(4)[:, None]).to(motifs), motifs).amax(2)


@workload("genomics", integers(400, 2048, low=0, high=21, dtype="int32"), flops=2048 * 400**2)
def sequence_identity(residues: Tensor) -> Tensor:
    return (residues[:, None] == residues).float().mean(2)


@workload("climate", normal(120, 90, 180), flops=6 * 120 * 90 * 180)
def seasonal_anomalies(months: Tensor) -> Tensor:
    years = months.reshape(10, 12, 90, 180)
    return (years - years.mean(0)) / years.std(0)


@workload("vision", normal(1, 1, 1024, 1024), flops=12 << 20)
def local_peaks(scores: Tensor) -> Tensor:
    return torch.where(F.max_pool2d(scores, 3, 1, 1) == scores, scores, 0)


@workload("vision", normal(2, 96, 55, 55), flops=9 * 192 * 55**2)
def response_norm(x: Tensor) -> Tensor:
    return F.local_response_norm(x, 5)


@workload("vision", normal(1, 32, 96, 96), normal(1, 9, 96, 96), flops=18 * 32 * 96**2)
def dynamic_filter(x: Tensor, logits: Tensor) -> Tensor:
    padded, weights = F.pad(x, (1, 1, 1, 1)), logits.softmax(1)
    shifted = (padded[..., n // 3 : n // 3 + 96, n % 3 : n % 3 + 96] for n in range(9))
    return sum(each * weights[:, n, None] for n, each in enumerate(shifted))


@workload("speech", normal(8, 100, 1, 64), normal(8, 1, 24, 64), weight(29, 64), flops=9 << 23)
def transducer_joint(frames: Tensor, tokens: Tensor, w: Tensor) -> Tensor:
    return F.linear((frames + tokens).tanh(), w).log_softmax(-1)


@workload("retrieval", normal(32, 128), normal(200, 90, 128), flops=64 * 128 * 200 * 90)
def late_interaction(query: Tensor, passages: Tensor) -> Tensor:
    return (passages @ query.T).amax(1).sum(1)


@workload("sequence", *[normal(8, 2048, 48)] * 3, flops=32 * 2048 * 48**2)
def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k = F.elu(q) + 1, F.elu(k) + 1
    return q @ (k.transpose(1, 2) @ v) / (q @ k.sum(1)[..., None])


@workload("statistics", normal(100_000, 30), normal(30, scale=0.2), gain(100_000), flops=1 << 24)
def logistic_gradient(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
    return x.T @ ((x @ w).sigmoid() - labels)


@workload("trees", normal(16384, 28), integers(64, 6, low=0, high=28), normal(64, 6), flops=1 << 24)
def tree_votes(rows: Tensor, features: Tensor, thresholds: Tensor) -> Tensor:
    return ((rows[:, features] > thresholds) * torch.arange(1, 7)).sum(2)


@workload("seismology", normal(48, 24, 2000), flops=4 * 48 * 24 * 2000)
def semblance(traces: Tensor) -> Tensor:
    stacked, energy = traces.sum(1, True).square(), traces.square().sum(1, True)
    return F.avg_pool1d(stacked, 11, 1) / F.avg_pool1d(energy, 11, 1)


@workload("elasticity", normal(6, 6), normal(3, 384, 384), gain(384), flops=90 * 384**2)
def stress_norm(stiffness: Tensor, moved: Tensor, scale: Tensor) -> Tensor:
    inner = moved[:, 1:, 1:]
    strain = torch.cat([inner - moved[:, :-1, 1:], inner - moved[:, 1:, :-1]])
    return torch.einsum("st,tyx->syx", stiffness, strain).square().sum(0).sqrt() * scale[1:]


@workload("optics", normal(512, 512), normal(12, 512, 512), normal(12), flops=30 << 18)
def wavefront(pupil: Tensor, modes: Tensor, weights: Tensor) -> Tensor:
    phase = torch.tensordot(weights, modes, 1)
    return torch.stack([pupil * phase.cos(), pupil * phase.sin()], 2)


@workload("ranking", normal(256, 100), normal(256, 100), flops=8 * 256 * 100**2)
def pairwise_loss(scores: Tensor, relevance: Tensor) -> Tensor:
    is_better = relevance[:, :, None] > relevance[:, None]
    return (F.softplus(scores[:, None] - scores[:, :, None]) * is_better).sum((1, 2))


@workload("point clouds", normal(8, 1024, 3), normal(8, 1024, 3), flops=10 << 23)
def chamfer(a: Tensor, b: Tensor) -> Tensor:
    distances = (a[:, :, None] - b[:, None]).square().sum(3)
    return distances.amin(1).mean(1) + distances.amin(2).mean(1)
