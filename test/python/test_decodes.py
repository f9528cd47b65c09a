"""Narrow weights of any format stay narrow, and are decoded inside the contraction."""

import linfuse
import numpy as np
import pytest
import torch
from linfuse import passes
from support.checks import build, data, equal
from torch.nn import functional as F

N, K = 44, 128
TABLE = torch.linspace(-1, 1, 16) ** 3


def nibbles(q):
    return torch.cat((q & 15, q >> 4), -1)


def fields(words, bits):
    return (words[..., None] >> torch.arange(0, 32, bits, dtype=torch.int32)) & (2**bits - 1)


def stored(dtype, *shape):
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape).to(dtype)


BYTES, PAIRS = (torch.int8, N, K // 32, 32), (torch.uint8, N, K // 32, 16)
SCALES, ZEROS = (torch.float16, N, K // 32, 1), (torch.uint8, N, K // 32, 1)
# The arrays of each format, and how they give an N by K matrix.
FORMATS = {
    "bf16": ([(torch.bfloat16, N, K)], lambda w: w.float()),
    "f16 by columns": ([(torch.float16, K, N)], lambda w: w.float().T),
    "bytes with a scale by row": ([(torch.int8, N, K), (torch.float32, N, 1)], lambda q, s: q * s),
    "bytes in groups": ([BYTES, SCALES], lambda q, s: q.float() * s.float()),
    "nibbles by a concat": ([PAIRS, SCALES], lambda q, s: (nibbles(q).float() - 8) * s.float()),
    "nibbles interleaved, with zero points": (
        [PAIRS, SCALES, ZEROS],
        lambda q, s, z: (torch.stack((q & 15, q >> 4), -1).flatten(2).int() - z) * s.float(),
    ),
    "a table, in blocks of the flat matrix": (
        [(torch.uint8, N * K // 64, 32), (torch.float32, N * K // 64, 1)],
        lambda q, s: TABLE[nibbles(q).long()] * s,
    ),
    "five bits in two arrays": (
        [PAIRS, (torch.int32, N, K // 32), SCALES],
        lambda q, high, s: ((nibbles(q) | fields(high, 1) << 4) - 16) * s.float(),
    ),
    "two bits in words": (
        [(torch.int32, N, K // 16), (torch.float32, N, 1, 1)],
        lambda q, s: (fields(q, 2) - 1) * s,
    ),
    "words along K, by columns": (
        [(torch.int32, K // 8, N), (torch.float16, K // 32, 1, N)],
        lambda q, s: (fields(q, 4).mT.reshape(-1, 32, N) * s.float()).flatten(0, 1).T,
    ),
}


class Layer(torch.nn.Module):
    def __init__(self, name, use=F.linear):
        super().__init__()
        torch.manual_seed(0)
        parts, self.decode, self.use = *FORMATS[name], use
        for number, part in enumerate(parts):
            self.register_buffer(f"part{number}", stored(*part))

    def forward(self, x, *parts):
        return self.use(x, self.decode(*(parts or self.buffers())).reshape(N, K))


def compiled(layer, *inputs, **options):
    """The executable, once it has matched eager, and what the compile said of decodes."""
    program = torch.export.export(layer, inputs, **options)
    with passes.remarks() as remarks:
        executable = build(program, cache=False)
    matches(executable, layer, *inputs)
    return executable, {r.message for r in remarks if r.message.startswith("Decode is")}


def matches(executable, layer, *inputs):
    expected = layer(*inputs).numpy()
    np.testing.assert_allclose(executable(*inputs), expected, atol=2e-6 * abs(expected).max())


def is_narrow(executable, layer):
    """Panels are padded, and there may be one copy for gathers."""
    held = sum(array.nbytes for array in executable._program.constants)
    return held < min(4 * N * K, 2.7 * sum(part.nbytes for part in layer.buffers()))


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("name", FORMATS)
def test_bound_weights_stay_narrow(name, rows):
    executable, (note,) = compiled(layer := Layer(name), torch.randn(rows, K))
    assert note.startswith("Decode is fused") and is_narrow(executable, layer)


@pytest.mark.parametrize(
    ("name", "rows"), list(zip(list(FORMATS)[3:], [1, 3, 50] * 3, strict=False))
)
def test_weights_as_arguments(name, rows):
    layer = Layer(name)
    _, (note,) = compiled(layer, torch.randn(rows, K), *map(torch.clone, layer.buffers()))
    assert note.startswith("Decode is fused")


def test_dynamic_rows():
    layer, shapes = Layer("nibbles by a concat"), {"x": {0: torch.export.Dim("rows")}}
    executable, _ = compiled(layer, torch.randn(5, K), dynamic_shapes=shapes)
    assert is_narrow(executable, layer)
    for rows in (1, 2, 3, 4, 17, 131):
        matches(executable, layer, torch.randn(rows, K))


def test_a_table_serves_an_embedding_and_a_matmul():
    layer = Layer("nibbles by a concat", lambda tokens, w: F.linear(w[tokens], w))
    executable, _ = compiled(layer, torch.tensor([3, N - 1, 0]))
    assert is_narrow(executable, layer)
    with pytest.raises(linfuse.ExecutionError):
        executable(np.array([3, N, 0]))


def test_scales_that_are_not_finite():
    layer = Layer("nibbles by a concat")
    layer.part1[3, 1], layer.part1[5, 0] = torch.inf, torch.nan
    x = torch.rand(1, K)
    got, expected = build(torch.export.export(layer, (x,)))(x), layer(x).numpy()
    equal(np.isfinite(got), np.isfinite(expected))
    assert np.isnan(got[0, 5])


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda x, w: F.linear(x, w.tanh()), "math.tanh costs more"),
        (lambda x, w: F.linear(x[:, :100], w[:, :100]), "tensor.extract_slice is not elementwise"),
    ],
)
def test_explain_says_why_not(use, reason):
    program = torch.export.export(Layer("bytes in groups", use), (torch.randn(1, K),))
    (note,) = linfuse.explain(program).notes
    assert (note.topic, note.fused, note.op.file) == ("Decode", False, __file__)
    assert reason in note.text


RECURRENCE = """!x = tensor<64xf32>
!w = tensor<64x64xf32>
func.func @main(%x: !x, %q: tensor<64x64xi8>, %steps: index) -> !x {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %w = arith.sitofp %q : tensor<64x64xi8> to !w
  %squares = arith.mulf %w, %w : !w
  %both = arith.subf %squares, %w : !w
  %last = scf.for %step = %zero to %steps step %one iter_args(%now = %x) -> !x {
    %next = linalg.matvec ins(%both, %now : !w, !x) outs(%x : !x) -> !x
    scf.yield %next : !x
  }
  return %last : !x
}"""


def test_a_decode_follows_its_reader_into_a_loop():
    x, q = data(64), data(64, 64, dtype=np.int8)
    w = (q * q - q).astype(np.float32)
    executable = build(RECURRENCE, constants={1: q})
    equal([executable(x, 0), executable(x, 2)], [x, x + w @ (x + w @ x)])
    assert sum(array.nbytes for array in executable._program.constants) == q.nbytes
    report = linfuse.explain(RECURRENCE)
    assert [(note.op.line, note.fused) for note in report.notes] == [(10, True)]


def test_flops_count_a_decode_once_for_each_weight():
    program = torch.export.export(Layer("bytes with a scale by row"), (torch.randn(50, K),))
    assert sum(kernel.flops for kernel in linfuse.explain(program).kernels) == (2 * 50 + 2) * N * K
