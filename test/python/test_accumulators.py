"""A reduction of narrow floats accumulates in f32 and rounds once, however it is written."""

import linfuse
import numpy as np
import pytest
from linfuse._stages.reference import reference_pipeline
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy.lib.stride_tricks import sliding_window_view
from support.checks import build, equal

DTYPES = {"f16": np.float16, "bf16": bfloat16, "f8E4M3FN": float8_e4m3fn}
K = 700


def draw(*shape, dtype=bfloat16):
    """Whole numbers whose sums and products f32 holds, and a narrow float does not."""
    return np.random.default_rng(shape).integers(-20, 64, shape).astype(dtype)


def wide(array):
    return array.astype(np.float64)


def agrees(source, arguments, expected):
    """So does the reference. A program without results writes its last argument."""
    for pipeline in (None, reference_pipeline()):
        own = [argument.copy() for argument in arguments]
        found = build(source, pipeline=pipeline)(*own)
        found = own[-1] if found is None else found
        equal(found, np.asarray(expected).astype(own[-1].dtype))


def fold(body, element="bf16"):
    """`body` computes %next from %total, and from %x and %y along each row."""
    return f"""!in = tensor<5x{K}x{element}>
    !out = tensor<5x{element}>
    #all = affine_map<(i, k) -> (i, k)>
    func.func @main(%a: !in, %b: !in, %c: !out) -> !out {{
      %r = linalg.generic {{indexing_maps = [#all, #all, affine_map<(i, k) -> (i)>],
          iterator_types = ["parallel", "reduction"]}} ins(%a, %b : !in, !in) outs(%c : !out) {{
      ^bb0(%x: {element}, %y: {element}, %total: {element}):
        {body.replace("!e", element)}
        linalg.yield %next : {element}
      }} -> !out
      return %r : !out
    }}"""


@pytest.mark.parametrize("element", ["bf16", "f16"])
@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize("rows", ["7", "?"])
def test_matmul(element, kind, rows):
    a, b, c = (f"{kind}<{shape}x{element}>" for shape in (f"{rows}x{K}", f"{K}x19", f"{rows}x19"))
    op = f"linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c})"
    rest = f"-> {c} {{ %r = {op} -> {c} return %r : {c} }}"
    rest = rest if kind == "tensor" else f"{{ {op} return }}"
    x, y, z = (draw(*shape, dtype=DTYPES[element]) for shape in ((7, K), (K, 19), (7, 19)))
    x = (x / 16).astype(x.dtype)
    agrees(f"func.func @main(%a: {a}, %b: {b}, %c: {c}) {rest}", [x, y, z], wide(x) @ wide(y) + z)


@pytest.mark.parametrize("name", ["conv_2d_nhwc_hwcf", "pooling_nhwc_sum"])
def test_windows(name):
    is_pool = name.startswith("pooling")
    arrays = draw(1, 9, 9, 8), draw(5, 5) if is_pool else draw(5, 5, 8, 8), draw(1, 5, 5, 8)
    a, b, c = (f"tensor<{'x'.join(map(str, array.shape))}xbf16>" for array in arrays)
    windows = sliding_window_view(wide(arrays[0]), (5, 5), (1, 2))
    total = (
        windows.sum((4, 5))
        if is_pool
        else np.tensordot(windows, wide(arrays[1]), ([4, 5, 3], [0, 1, 2]))
    )
    source = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.{name} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    agrees(source, arrays, total + arrays[2])


WINS = "%wins = arith.cmpf ogt, %x, %y : !e\n"
BODIES = {
    "%next = math.fma %x, %y, %total : !e": lambda x, y: x * y,
    "%p = arith.mulf %x, %y : !e  %next = arith.subf %total, %p : !e": lambda x, y: -x * y,
    "%s = arith.addf %x, %total : !e  %next = arith.addf %s, %y : !e": lambda x, y: x + y,
    WINS + "%s = arith.addf %total, %x : !e  %next = arith.select %wins, %s, %total : !e": (
        lambda x, y: x * (x > y)
    ),
    WINS
    + """%next = scf.if %wins -> !e {
      %s = arith.addf %total, %x : !e
      scf.yield %s : !e
    } else { scf.yield %total : !e }""": lambda x, y: x * (x > y),
    # Only the last product of a step goes unrounded.
    "%p = arith.mulf %x, %y : !e  %next = math.fma %p, %y, %total : !e": (
        lambda x, y: wide((x * y).astype(bfloat16)) * y
    ),
}


@pytest.mark.parametrize("body", BODIES, ids=range(len(BODIES)))
def test_spellings_of_a_sum(body):
    x, y, start = draw(5, K), (draw(K, 5).T % 12).astype(bfloat16), draw(5)
    agrees(fold(body), [x, y, start], BODIES[body](wide(x), wide(y)).sum(1) + start)


def test_a_product_may_leave_the_range_on_its_way():
    x = np.tile(np.float16([2**15, 2**15, 2**-15, 2**-15]), (5, K // 4))
    x[:, 8:] = 1
    agrees(fold("%next = arith.mulf %total, %x : !e", "f16"), [x, x, x[:, -1]], np.ones(5))


@pytest.mark.parametrize(("name", "reduce"), [("maximumf", np.max), ("addf", np.sum)])
def test_float8_without_an_infinity(name, reduce):
    x = np.full((5, K), -0.25, float8_e4m3fn)
    source = fold(f"%next = arith.{name} %total, %x : !e", "f8E4M3FN")
    agrees(source, [x, x, x[:, 0]], reduce(np.full((5, K + 1), -0.25), 1))


@pytest.mark.parametrize(
    "body",
    [
        """%a32 = arith.extf %total : !e to f32  %b32 = arith.extf %x : !e to f32
        %s = arith.addf %a32, %b32 : f32  %next = arith.truncf %s : f32 to !e""",
        "%scaled = arith.mulf %total, %y : !e  %next = arith.addf %scaled, %x : !e",
    ],
    ids=["truncf", "recurrence"],
)
def test_what_is_no_plain_reduction_rounds_each_step(body):
    ones = np.ones((5, K), bfloat16)
    agrees(fold(body), [ones, ones, ones[:, 0]], np.full(5, 256))


@pytest.mark.parametrize("element", ["bf16", "f16"])
@pytest.mark.parametrize(
    "op",
    [
        "vector.reduction <add>, %v, %start : !v into !e",
        "vector.multi_reduction <add>, %v, %start [0] : !v to !e",
        """vector.contract {iterator_types = ["reduction"], indexing_maps = [affine_map<(k) -> (k)>,
        affine_map<(k) -> (k)>, affine_map<(k) -> ()>]} %v, %v, %start : !v, !v into !e""",
    ],
    ids=lambda op: op.split()[0],
)
def test_vector_ops(op, element):
    exe = build(f"""!e = {element}
    !v = vector<64x!e>
    func.func @main(%one: !e, %start: !e) -> !e {{
      %v = vector.broadcast %one : !e to !v
      %r = {op}
      return %r : !e
    }}""")
    assert exe(1, 4096) == 4160


@pytest.mark.parametrize("is_same", [False, True])
def test_an_output_that_may_be_an_input(is_same):
    """If it is, each step reads what the one before it wrote."""
    source = f"""!m = memref<{K}xbf16>
    func.func @main(%same: i1, %a: !m, %b: !m) {{
      %in = arith.select %same, %b, %a : !m
      %out = memref.subview %b[{K - 1}] [1] [1] : !m to memref<bf16, strided<[], offset: {K - 1}>>
      linalg.reduce {{arith.addf}} ins(%in : !m)
          outs(%out : memref<bf16, strided<[], offset: {K - 1}>>) dimensions = [0]
      return
    }}"""
    ones, expected = np.ones(K, bfloat16), np.ones(K)
    expected[-1] = 2 * K if is_same else K + 1
    agrees(source, [np.array(is_same), ones, ones], expected)


def test_the_conversions_join_the_kernel():
    source = """!t = tensor<256x256xbf16>
    func.func @main(%a: !t, %b: !t) -> !t {
      %zeros = arith.constant dense<0.0> : !t
      %product = linalg.matmul ins(%a, %b : !t, !t) outs(%zeros : !t) -> !t
      %size = math.absf %product : !t
      return %size : !t
    }"""
    assert [op.line for op in linfuse.explain(source).kernels[-1].ops] == [4, 5]
