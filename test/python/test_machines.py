"""What the cost model decides has to be sound on other machines than this one."""

import linfuse
import numpy as np
import pytest
from support.checks import build, data, equal
from support.targets import of_width, with_caches

MACHINES = ["skylake-avx512", "icelake-server", "sapphirerapids", "znver3", "znver4", "x86-64-v3"]


def plans(source, **options):
    return [plan for kernel in linfuse.explain(source, **options).kernels for plan in kernel.plans]


def attention(heads, length):
    rows, keys = f"tensor<{heads}x{length}x64xf32>", f"tensor<{heads}x64x{length}xf32>"
    scores = f"tensor<{heads}x{length}x{length}xf32>"
    return f"""func.func @main(%q: {rows}, %k: {keys}, %v: {rows}) -> {rows} {{
      %no_scores = arith.constant dense<0.0> : {scores}
      %no_rows = arith.constant dense<0.0> : {rows}
      %s = linalg.batch_matmul ins(%q, %k : {rows}, {keys}) outs(%no_scores : {scores}) -> {scores}
      %empty = tensor.empty() : {scores}
      %p = linalg.softmax dimension(2) ins(%s : {scores}) outs(%empty : {scores}) -> {scores}
      %o = linalg.batch_matmul ins(%p, %v : {scores}, {rows}) outs(%no_rows : {rows}) -> {rows}
      return %o : {rows}
    }}"""


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize(("heads", "length"), [(8, 512), (4, 2048)])
def test_attention_is_one_kernel(machine, threads, heads, length):
    assert (
        len(linfuse.explain(attention(heads, length), threads=threads, target=machine).kernels) == 1
    )


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_that_outgrows_every_cache(is_transposed):
    """Its panels, the rows that it packs and its result are all prefetched."""
    a, b, c = data(211, 333), data(333, 277), data(211, 277)
    left, out = "tensor<211x333xf32>", "tensor<211x277xf32>"
    right = "tensor<277x333xf32>" if is_transposed else "tensor<333x277xf32>"
    exe = build(
        f"""func.func @main(%a: {left}, %b: {right}, %c: {out}) -> {out} {{
      %r = linalg.matmul indexing_maps = [affine_map<(i, j, k) -> (i, k)>,
          affine_map<(i, j, k) -> ({"j, k" if is_transposed else "k, j"})>,
          affine_map<(i, j, k) -> (i, j)>] ins(%a, %b : {left}, {right}) outs(%c : {out}) -> {out}
      return %r : {out}
    }}""",
        target=with_caches(4, 64, 128, has_local_l3=False),
    )
    equal(exe(a, b.T.copy() if is_transposed else b, c), a @ b + c)


@pytest.mark.parametrize("columns", [128, 200, 1024])
def test_sums_down_wide_columns_read_one_batch_at_a_time(columns):
    """A block of several batches would read more rows side by side than prefetchers follow."""
    whole, out = f"tensor<12x70x{columns}xf32>", f"tensor<12x{columns}xf32>"
    source = f"""func.func @main(%a: {whole}, %b: {out}) -> {out} {{
      %r = linalg.reduce {{ arith.addf }} ins(%a : {whole}) outs(%b : {out}) dimensions = [1]
      return %r : {out}
    }}"""
    a, b = data(12, 70, columns), data(12, columns)
    equal(linfuse.compile(source, threads=1)(a, b), a.sum(1) + b)
    assert {np.count_nonzero(plan.register_block) for plan in plans(source, threads=1)} == {1}


@pytest.mark.parametrize("vector_bits", [128, 256, 512])
@pytest.mark.parametrize(
    ("columns", "streams"), [(10, False), (101, False), (48, True), (1040, True), (2051, True)]
)
def test_only_whole_lines_are_streamed(vector_bits, columns, streams):
    target, rows = of_width(vector_bits, l2_bytes=256 << 10, l3_bytes=512 << 10), 200_000 // columns
    matrix, row = f"tensor<{rows}x{columns}xf32>", f"tensor<{columns}xf32>"
    source = f"""func.func @main(%a: {matrix}, %b: {row}) -> {matrix} {{
      %empty = tensor.empty() : {matrix}
      %wide = linalg.broadcast ins(%b : {row}) outs(%empty : {matrix}) dimensions = [0]
      %r = linalg.add ins(%a, %wide : {matrix}, {matrix}) outs(%empty : {matrix}) -> {matrix}
      return %r : {matrix}
    }}"""
    a, b = data(rows, columns), data(columns)
    equal(build(source, target=target)(a, b), a + b)
    assert {plan.streams for plan in plans(source, target=target)} == {streams}


def test_several_results_are_right_wherever_the_input_lies_in_its_page():
    target, row = with_caches(32, 256, 512), "tensor<102400xf32>"
    each = "affine_map<(i) -> (i)>"
    source = f"""func.func @main(%a: {row}) -> ({row}, {row}) {{
      %empty = tensor.empty() : {row}
      %r:2 = linalg.generic {{indexing_maps = [{each}, {each}, {each}],
          iterator_types = ["parallel"]}} ins(%a : {row}) outs(%empty, %empty : {row}, {row}) {{
      ^bb0(%x: f32, %first: f32, %second: f32):
        %twice = arith.addf %x, %x : f32
        %more = arith.addf %twice, %x : f32
        linalg.yield %twice, %more : f32, f32
      }} -> ({row}, {row})
      return %r#0, %r#1 : {row}, {row}
    }}"""
    exe, values = build(source, target=target), data(102400 + 1024)
    assert [plan.streams for plan in plans(source, target=target)] == [True]
    for a in (values[start : start + 102400] for start in range(0, 1024, 20)):
        equal(exe(a), [2 * a, 3 * a])


@pytest.mark.parametrize("vector_bits", [128, 256, 512])
def test_a_long_chain_of_arithmetic_is_interleaved(vector_bits):
    target, row = of_width(vector_bits), "tensor<1001xf32>"
    steps = (f"%x{n + 1} = arith.subf %x0, %x{n} : {row}" for n in range(30))
    source = f"func.func @main(%x0: {row}) -> {row} {{ {' '.join(steps)} return %x30 : {row} }}"
    equal(build(source, target=target)(a := data(1001)), a)
    (plan,) = plans(source, target=target)
    assert max(plan.register_block) == 4 * vector_bits // 32


def test_many_long_rows_of_a_softmax_are_one_kernel():
    matrix = "tensor<64x50000xf32>"
    report = linfuse.explain(f"""func.func @main(%a: {matrix}) -> {matrix} {{
      %r = linalg.softmax dimension(1) ins(%a : {matrix}) outs(%a : {matrix}) -> {matrix}
      return %r : {matrix}
    }}""")
    assert len(report.kernels) == 1


@pytest.mark.parametrize("has_local_l3", [False, True])
def test_a_later_pass_is_streamed_only_beside_a_local_l3(has_local_l3):
    target, matrix = with_caches(32, 256, 512, has_local_l3=has_local_l3), "tensor<701x320xf32>"
    source = f"""func.func @main(%a: {matrix}) -> {matrix} {{
      %empty = tensor.empty() : {matrix}
      %r = linalg.softmax dimension(1) ins(%a : {matrix}) outs(%empty : {matrix}) -> {matrix}
      return %r : {matrix}
    }}"""
    a = data(701, 320)
    powers = np.exp(a.astype(np.float64))
    expected = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(build(source, target=target)(a), expected, rtol=1e-6)
    assert sum(plan.streams for plan in plans(source, target=target)) == has_local_l3
