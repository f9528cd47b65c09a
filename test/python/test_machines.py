"""What the cost model decides has to be sound on other machines than this one."""

from dataclasses import replace

import linfuse
import numpy as np
import pytest
from linfuse._codegen.emit import microkernel
from linfuse._target.target import Target
from support.checks import build, data, equal

# The three caches in kB, and whether the last is near the cores.
CACHES = {
    "skylake": (32, 1024, 33 << 10, False),
    "ice lake": (48, 1280, 54 << 10, False),
    "sapphire rapids": (48, 2048, 105 << 10, False),
    "zen 3": (32, 512, 32 << 10, True),
    "zen 4": (32, 1024, 32 << 10, True),
}


def pretend(monkeypatch, threads, l1, l2, l3, is_near):
    target = replace(Target.host(threads), l1_bytes=l1 << 10, l2_bytes=l2 << 10, l3_bytes=l3 << 10)
    monkeypatch.setattr(Target, "host", lambda _: target)
    monkeypatch.setattr(Target, "has_near_l3", is_near)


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


@pytest.mark.parametrize("machine", CACHES)
@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize(("heads", "length"), [(8, 512), (4, 2048)])
def test_attention_is_one_kernel(monkeypatch, machine, threads, heads, length):
    pretend(monkeypatch, threads, *CACHES[machine])
    assert len(linfuse.explain(attention(heads, length), threads=threads).kernels) == 1


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_that_outgrows_every_cache(monkeypatch, is_transposed):
    """Its panels, the rows that it stages and its result are all prefetched."""
    pretend(monkeypatch, 2, 4, 64, 128, False)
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
        cache=False,
    )
    equal(exe(a, b.T.copy() if is_transposed else b, c), a @ b + c)


@pytest.mark.parametrize("columns", [128, 200, 1024])
def test_sums_down_wide_columns_read_one_batch_at_a_time(monkeypatch, columns):
    """A block of several batches would read more rows side by side than prefetchers follow."""
    plans, choose = [], microkernel.choose_plan
    monkeypatch.setattr(
        microkernel, "choose_plan", lambda *a: plans.append(choose(*a)) or plans[-1]
    )
    terms, out = f"tensor<12x70x{columns}xf32>", f"tensor<12x{columns}xf32>"
    exe = linfuse.compile(
        f"""func.func @main(%a: {terms}, %b: {out}) -> {out} {{
      %r = linalg.reduce {{ arith.addf }} ins(%a : {terms}) outs(%b : {out}) dimensions = [1]
      return %r : {out}
    }}""",
        threads=1,
        cache=False,
    )
    a, b = data(12, 70, columns), data(12, columns)
    equal(exe(a, b), a.sum(1) + b)
    assert {len(plan.blocks) for plan in plans} == {1}


def streamed_leaves(monkeypatch):
    """For each leaf that is generated from now on, whether it stores past the caches."""
    found, emitter = [], microkernel.BlockEmitter
    monkeypatch.setattr(microkernel, "BlockEmitter", lambda *a: found.append(a[-1]) or emitter(*a))
    return found


@pytest.mark.parametrize("vector_bits", [128, 256, 512])
@pytest.mark.parametrize(
    ("columns", "streams"), [(10, False), (101, False), (48, True), (1040, True), (2051, True)]
)
def test_only_whole_lines_go_past_the_caches(monkeypatch, vector_bits, columns, streams):
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", str(vector_bits))
    pretend(monkeypatch, 2, 32, 256, 512, False)
    found, rows = streamed_leaves(monkeypatch), 200_000 // columns
    matrix, row = f"tensor<{rows}x{columns}xf32>", f"tensor<{columns}xf32>"
    exe = build(
        f"""func.func @main(%a: {matrix}, %b: {row}) -> {matrix} {{
      %empty = tensor.empty() : {matrix}
      %wide = linalg.broadcast ins(%b : {row}) outs(%empty : {matrix}) dimensions = [0]
      %r = linalg.add ins(%a, %wide : {matrix}, {matrix}) outs(%empty : {matrix}) -> {matrix}
      return %r : {matrix}
    }}""",
        cache=False,
    )
    a, b = data(rows, columns), data(columns)
    equal(exe(a, b), a + b)
    assert set(found) == {streams}


@pytest.mark.parametrize("is_near", [False, True])
def test_a_later_pass_goes_past_the_caches_unless_across_a_mesh(monkeypatch, is_near):
    pretend(monkeypatch, 2, 32, 256, 512, is_near)
    found, matrix = streamed_leaves(monkeypatch), "tensor<701x320xf32>"
    exe = build(
        f"""func.func @main(%a: {matrix}) -> {matrix} {{
      %empty = tensor.empty() : {matrix}
      %r = linalg.softmax dimension(1) ins(%a : {matrix}) outs(%empty : {matrix}) -> {matrix}
      return %r : {matrix}
    }}""",
        cache=False,
    )
    a = data(701, 320)
    powers = np.exp(a.astype(np.float64))
    np.testing.assert_allclose(exe(a), powers / powers.sum(1, keepdims=True), rtol=1e-6)
    assert found.count(True) == is_near
