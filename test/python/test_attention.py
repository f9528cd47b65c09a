"""Attention runs in one sweep however it is spelled, and gives what the plain program gives."""

import re
from math import prod

import linfuse
import ml_dtypes
import numpy as np
import pytest
import torch
from linfuse import passes
from support import attention
from support.attention import Program
from support.checks import build, raises

SIZES = {"h": 2, "i": 64, "j": 160, "d": 8, "e": 24}
LOWEST = np.finfo(np.float32).min
CAUSAL = "%c = arith.cmpi ule, %j, %i : index\n%r = arith.select %c, %x0, %hidden : f32"


def swept(text, expected="one sweep over"):
    with passes.remarks() as remarks:
        executable = build(text, cache=False)
    (note,) = [remark.message for remark in remarks if remark.message.startswith("Attention")]
    assert re.search(f": {expected}", note), note
    return executable


def inputs(*extra, seed=0, **changed):
    sizes, random = SIZES | changed, np.random.default_rng(seed)
    shapes = ([sizes[loop] for loop in loops] for loops in ("hid", "hjd", "hje", *extra))
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def text_of(body=None, extra=None, softmax=Program.softmax, dynamic="", **changed):
    """`body` makes a score of the product %x0, and of %x1 from an `extra` argument."""
    program = Program(dynamic, **SIZES | changed)
    q, k, v = map(program.argument, ("hid", "hjd", "hje"))
    scores = program.contract("hij", q, k)
    if body:
        scores = program.map("hij", [scores, *([program.argument(*extra)] if extra else [])], body)
    return program.text(program.contract("hie", softmax(program, scores), v))


def products(q, k):
    with np.errstate(all="ignore"):
        return np.einsum("hid,hjd->hij", q, k)


def shares_of(scores, is_safe=False):
    with np.errstate(all="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        shares = weights / weights.sum(-1, keepdims=True)
    return np.where((scores == -np.inf).all(-1, keepdims=True) & is_safe, 0, shares)


def check(got, shares, v, scale=1):
    """NaNs and infinities have to be in the same places."""
    with np.errstate(all="ignore"):
        expected = (shares[..., None] * v[:, None].astype(np.float64)).sum(-2)
    np.testing.assert_allclose(got, expected, rtol=2e-5, atol=2e-5 * scale)


def causal(scores):
    return np.where(np.tri(*scores.shape[1:], dtype=bool), scores, -np.inf)


def poisoned(**sizes):
    """Inputs with one odd number: where the causal mask shows it, and where it hides it."""
    for operand, position in ((0, 40), (1, 3), (1, -1), (2, 3), (2, -1)):
        for number in (np.nan, np.inf, -np.inf):
            arrays = inputs(**sizes)
            arrays[operand][1, position % arrays[operand].shape[1], 2] = number
            yield arrays


@pytest.mark.parametrize(
    "softmax",
    [
        Program.softmax,
        attention.softmax_of_jax,
        attention.softmax_by_select,
        attention.softmax_of_torch,
        attention.softmax_of_tosa,
    ],
)
def test_each_spelling_keeps_its_nans_and_its_fully_masked_rows(softmax):
    body = "%c = arith.cmpi ult, %j, %i : index\n%r = arith.select %c, %x0, %hidden : f32"
    executable = swept(text_of(body, softmax=softmax), "one sweep .* a mask hides")
    is_safe = softmax in (attention.softmax_of_torch, attention.softmax_of_tosa)
    for q, k, v in (inputs(), *poisoned()):
        scores = np.where(np.tri(64, 160, -1, dtype=bool), products(q, k), -np.inf)
        check(executable(q, k, v), shares_of(scores, is_safe), v)


@pytest.mark.parametrize("queries", [3, 70])
def test_a_mask_that_is_added_hides_only_what_it_outweighs(queries):
    sizes = {"i": queries, "j": 600}
    text = text_of("%r = arith.addf %x0, %x1 : f32", ("ij", "f32"), **sizes)
    executable = swept(text, "one sweep .* a mask hides")
    i, j = np.ogrid[:queries, :600]
    for is_seen in (j <= i, abs(j - 300 - i) < 9, (j < 200) & (i != 1)):
        for low in (-np.inf, LOWEST, -1e4, -5):
            mask = np.where(is_seen, 0, low).astype(np.float32)
            huge = inputs(**sizes)
            huge[1][:, -1] *= 1e6
            for q, k, v in (inputs(**sizes), huge, *(poisoned(**sizes) if low < -1e9 else ())):
                with np.errstate(all="ignore"):
                    scores = products(q, k) + mask
                check(executable(q, k, v, mask), shares_of(scores), v, 50 if low == -1e4 else 1)
    mask[0, -1] = np.nan
    assert np.isnan(executable(*inputs(**sizes), mask)[:, 0]).all()


I, J = np.ogrid[:64, :160]  # noqa: E741
SCORES = {
    "a soft cap under a window": (
        """%k = arith.constant 4.0 : f32
           %width = arith.constant 20 : index
           %s = arith.divf %x0, %k : f32
           %t = math.tanh %s : f32
           %u = arith.mulf %t, %k : f32
           %gap = arith.subi %i, %j : index
           %c = arith.cmpi ult, %gap, %width : index
           %r = arith.select %c, %u, %lowest : f32""",
        lambda s: np.where((J <= I) & (I - J < 20), np.tanh(s / 4) * 4, LOWEST),
    ),
    "a bias by distance": (
        """%gap = arith.subi %i, %j : index
           %n = arith.index_cast %gap : index to i32
           %square = arith.muli %n, %n : i32
           %b = arith.sitofp %square : i32 to f32
           %r = arith.subf %x0, %b : f32""",
        lambda s: s - ((I - J) ** 2).astype(np.float32),
    ),
    "indices that wrap": (
        """%a = arith.index_cast %i : index to i8
           %b = arith.index_cast %j : index to i8
           %c = arith.cmpi sle, %b, %a : i8
           %r = arith.select %c, %x0, %hidden : f32""",
        lambda s: np.where(J.astype(np.int8) <= I, s, -np.inf),
    ),
    "a mask that a negative scale turns over": (
        """%k = arith.constant -2.0 : f32
           %far = arith.constant -1000.0 : f32
           %c = arith.cmpi ule, %j, %i : index
           %s = arith.select %c, %x0, %far : f32
           %r = arith.mulf %s, %k : f32""",
        lambda s: np.where(J <= I, s, -1000) * -2,
    ),
    "a checkerboard of blocks": (
        """%five = arith.constant 5 : index
           %mixed = arith.xori %i, %j : index
           %block = arith.shrui %mixed, %five : index
           %c = arith.index_cast %block : index to i1
           %r = arith.select %c, %hidden, %x0 : f32""",
        lambda s: np.where((I ^ J) >> 5 & 1, -np.inf, s),
    ),
}


@pytest.mark.parametrize("name", SCORES)
def test_the_scores_pass_through_any_elementwise_work(name):
    body, expected = SCORES[name]
    q, k, v = inputs()
    check(swept(text_of(body))(q, k, v), shares_of(expected(products(q, k))), v)


def test_many_threads_get_narrower_tiles():
    text, (q, k, v) = text_of(CAUSAL, i=150), inputs(i=150)
    (kernel,) = linfuse.explain(text, threads=32, target="x86-64-v3").kernels
    assert kernel.tile_sizes == (1, 16)
    check(linfuse.compile(text, threads=32)(q, k, v), shares_of(causal(products(q, k))), v)


def test_dynamic_sizes_take_any_values():
    body = "%r = arith.select %x1, %x0, %hidden : f32"
    text = text_of(body, ("ij", "i1"), attention.softmax_of_torch, dynamic="hij")
    executable = swept(text)
    for h, i, j in (
        (1, 1, 1),
        (3, 1, 700),
        (1, 8, 129),
        (2, 9, 128),
        (1, 200, 333),
        (2, 20, 0),
        (2, 0, 9),
    ):
        q, k, v = inputs(h=h, i=i, j=j)
        mask = np.tri(i, j, j // 2 - 4, dtype=bool)
        check(
            executable(q, k, v, mask), shares_of(np.where(mask, products(q, k), -np.inf), True), v
        )


def test_moving_the_division_neither_overflows_nor_hides_an_underflow():
    executable = swept(text_of("%r = arith.addf %x0, %x1 : f32", ("j", "f32")))
    q, k, v = inputs()
    huge = np.full_like(v, 1e38)
    check(
        executable(q * 0, k, huge, np.zeros(160, np.float32)), np.full((2, 64, 160), 1 / 160), huge
    )
    # The first weight vanishes in steps, each of which would leave an infinity as it is.
    v[:, 0] = np.inf
    assert np.isnan(executable(q, k, v, np.linspace(0, 200, 160, dtype=np.float32))).all()


def test_scores_that_rise_slowly_or_fast_are_weighed_alike():
    """A shift follows the maximum only in steps, so that weights may exceed 1."""
    executable = swept(text_of("%r = arith.addf %x0, %x1 : f32", ("j", "f32"), j=1000))
    q, k, v = inputs(j=1000)
    for top in (3, 20, 100):
        bias = np.linspace(-top, top, 1000, dtype=np.float32)
        check(executable(q, k, v, bias), shares_of(products(q, k) + bias), v)
    huge, bias = np.full_like(v, 1e37), np.linspace(0, 3, 1000, dtype=np.float32)
    check(executable(q * 0, k, huge, bias), shares_of(products(q * 0, k) + bias), huge)


@pytest.mark.parametrize(("scale", "size"), [(0.25, 1), (2.0**100, 2.0**50)])
def test_a_scale_of_the_keys_moves_to_the_queries_only_if_they_cannot_overflow(scale, size):
    program = Program(**SIZES)
    q, k, v = map(program.argument, ("hid", "hjd", "hje"))
    body = f"%c = arith.constant {scale:.9e} : f32\n%r = arith.mulf %x0, %c : f32"
    scores = program.contract("hij", q, program.map("hjd", [k], body))
    scores = program.map("hij", [scores], body.replace(f"{scale:.9e}", f"{1 / size:.9e}"))
    executable = swept(program.text(program.contract("hie", program.softmax(scores), v)))
    q, k, v = inputs()
    check(executable(q * size, k / scale, v), shares_of(products(q, k)), v)


def test_grouped_heads_of_halves_from_pytorch_at_any_length():
    class Causal(torch.nn.Module):
        def forward(self, *tensors):
            function = torch.nn.functional.scaled_dot_product_attention
            return function(*tensors, is_causal=True, enable_gqa=True)

    def tensors(length):
        random = torch.Generator().manual_seed(0)
        return tuple(torch.randn(1, n, length, 16, generator=random).half() for n in (4, 2, 2))

    shapes = [({2: torch.export.Dim("length")},) * 3]
    executable = swept(torch.export.export(Causal(), tensors(40), dynamic_shapes=shapes))
    for length in (2, 300):
        expected = Causal()(*(x.double() for x in tensors(length)))
        np.testing.assert_allclose(executable(*tensors(length)), expected, rtol=2**-10, atol=1e-5)


def test_the_maximum_and_the_sum_can_be_results():
    program = Program("j", **SIZES)
    q, k, v = map(program.argument, ("hid", "hjd", "hje"))
    scores = program.map("hij", [program.contract("hij", q, k)], CAUSAL)
    peak = program.reduce("maximumf", scores, "%hidden")
    weights = attention.weights(program, scores, peak)
    total = program.reduce("addf", weights, "%zero")
    logarithm = program.map("hi", [total], "%r = math.log %x0 : f32")
    result = program.binary("divf", program.contract("hie", weights, v), total)
    executable = swept(program.text(result, peak, logarithm))
    for q, k, v in (inputs(), inputs(j=0), *poisoned()):
        scores, (result, peak, logarithm) = causal(products(q, k)), executable(q, k, v)
        greatest = scores.max(-1, initial=-np.inf)
        with np.errstate(all="ignore"):
            expected = np.log(np.exp(scores - greatest[..., None]).sum(-1))
        np.testing.assert_allclose([peak, logarithm], [greatest, expected], atol=1e-5)
        if k.size:
            check(result, shares_of(scores), v)


def test_probabilities_that_are_masked_again_clear_a_row_of_nans():
    def softmax(program, scores):
        body = "%r = arith.select %x1, %x0, %zero : f32"
        return program.map("hij", [program.softmax(scores), program.arguments[3]], body)

    text = text_of("%r = arith.select %x1, %x0, %hidden : f32", ("ij", "i1"), softmax)
    (q, k, v), mask = inputs(), np.tri(64, 160, -3, dtype=bool)
    shares = shares_of(np.where(mask, products(q, k), -np.inf), is_safe=True)
    check(swept(text)(q, k, v, mask), shares, v)


def rounded_softmax(program, scores):
    body = "%n = arith.truncf %x0 : f32 to bf16\n%r = arith.extf %n : bf16 to f32"
    return program.map("hij", [program.softmax(scores)], body)


def test_probabilities_that_are_rounded_are_rounded_after_the_division():
    executable = swept(text_of(CAUSAL, softmax=rounded_softmax, j=600), "two sweeps")
    q, k, v = inputs(j=600)
    shares = shares_of(causal(products(q * 0, k)))
    check(executable(q * 0, k, v), shares.astype(ml_dtypes.bfloat16).astype(np.float32), v)


def test_hidden_blocks_are_skipped_unless_a_value_is_not_finite():
    """A lookup that is out of range far above the diagonal shows which blocks are computed."""
    program = Program(**SIZES, n=128)
    q, k, v, table = map(program.argument, ("hid", "hjd", "hje", "n"))
    body = f"""%factor = tensor.extract {table.name}[%j] : tensor<128xf32>
               %s = arith.mulf %x0, %factor : f32
               {CAUSAL.replace("%x0", "%s")}"""
    scores = program.map("hij", [program.contract("hij", q, k)], body)
    executable = swept(program.text(program.contract("hie", program.softmax(scores), v)))
    (q, k, v), ones = inputs(), np.ones(128, np.float32)
    check(executable(q, k, v, ones), shares_of(causal(products(q, k))), v)
    v[0, -1, 0] = np.inf
    with raises("out of range|bounds"):
        executable(q, k, v, ones)


def test_neither_a_mask_of_indices_nor_a_copy_of_shared_keys_is_stored():
    program = Program(h=2, g=4, i=4096, j=4096, d=64, e=64)
    x, *shared = map(program.argument, ("hgid", "hjd", "hje"))
    k, v = (program.map(f"hg{t.loops[1:]}", [t], "linalg.yield %x0 : f32") for t in shared)
    mask = program.map("ij", [], CAUSAL.replace("%x0", "%zero"))
    for _ in range(2):
        scores = program.binary("addf", program.contract("hgij", x, k), mask)
        mixed = program.contract("hgie", attention.softmax_of_torch(program, scores), v)
        x = attention.Tensor(mixed.name, "hgid", "f32")
    sizes = []

    def read(module):
        shapes = re.findall(r"memref.alloc\(.*memref<([\dx]+)x", str(module))
        sizes.extend(prod(map(int, shape.split("x"))) for shape in shapes)

    pipeline = linfuse.default_pipeline().insert_after("bufferize", read)
    report = linfuse.explain(program.text(x), pipeline=pipeline)
    assert [size for size in sizes if size > 128 * 128] == [8 * 4096 * 64] * 2
    assert [kernel.loop_sizes for kernel in report.kernels] == [(2, 4, 4096)] * 2
    assert [(note.topic, note.fused) for note in report.notes] == [("Attention", True)] * 2
    for form in (str(report), report.to_html(), report.to_json()):
        assert "one sweep over blocks of 128 keys" in form


def squared_softmax(program, scores):
    shares = program.softmax(scores)
    return program.binary("mulf", shares, shares)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"softmax": rounded_softmax}, "probabilities are rounded"),
        ({"softmax": squared_softmax}, "not the exponentials times a factor"),
        ({"i": 2}, "few queries"),
        ({"j": 8}, "few keys"),
    ],
)
def test_explain_says_why_there_is_no_sweep(options, reason):
    (note,) = linfuse.explain(text_of(**options)).notes
    assert not note.fused and reason in note.text


def test_probabilities_that_are_a_result_are_computed_whole():
    program = Program(**SIZES)
    q, k, v = map(program.argument, ("hid", "hjd", "hje"))
    shares = program.softmax(program.contract("hij", q, k))
    executable = swept(
        program.text(program.contract("hie", shares, v), shares), "not one.*another op"
    )
    q, k, v = inputs()
    result, shares = executable(q, k, v)
    np.testing.assert_allclose(shares, shares_of(products(q, k)), atol=1e-6)
    check(result, shares, v)
