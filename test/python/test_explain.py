"""What `explain` reports, and its three forms."""

import json
from html.parser import HTMLParser
from pathlib import Path

import linfuse
import numpy as np
import pytest
from support.checks import raises
from support.programs import BUFFERS, MATMULS

CASES = sorted((Path(__file__).parents[1] / "cases").rglob("*.mlir"))

CHAIN = """!m = tensor<1024x1024xf32>
func.func @main(%x: !m) -> !m {
  %exp = linalg.exp ins(%x : !m) outs(%x : !m) -> !m
  %root = linalg.sqrt ins(%exp : !m) outs(%x : !m) -> !m
  return %root : !m
}"""
OVERWRITTEN = """!m = memref<1024x1024xf32>
func.func @main(%a: !m, %b: !m, %value: f32, %i: index) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%a : !m) outs(%tmp : !m)
  memref.store %value, %a[%i, %i] : !m
  linalg.sqrt ins(%tmp : !m) outs(%b : !m)
  return
}"""
COMPLEX = """!v = tensor<8xcomplex<f32>>
func.func @main(%x: !v) -> !v {
  %sum = linalg.add ins(%x, %x : !v, !v) outs(%x : !v) -> !v LOCATION
  return %sum : !v
}"""


def test_a_kernel_has_its_ops_tiles_and_savings():
    (kernel,) = linfuse.explain(CHAIN, threads=2).kernels
    assert [(op.name, op.line) for op in kernel.ops] == [("linalg.exp", 3), ("linalg.sqrt", 4)]
    assert kernel.loop_sizes == (1024, 1024)
    assert 0 < np.prod(kernel.tile_sizes) < 1024**2
    assert (kernel.vectorized, kernel.threaded, kernel.bytes_saved) == (True, True, 4 << 20)


def test_small_work_and_one_thread_are_not_threaded():
    assert not linfuse.explain(CHAIN, threads=1).kernels[0].threaded
    assert not linfuse.explain(CHAIN.replace("1024", "8"), threads=2).kernels[0].threaded


def test_a_buffer_that_shrinks_is_saved():
    (kernel,) = linfuse.explain(BUFFERS, threads=2).kernels
    assert (len(kernel.ops), kernel.bytes_saved) == (2, 389 * 521 * 4)


def test_the_write_in_the_way_is_named():
    (missed,) = linfuse.explain(OVERWRITTEN).unfused
    assert (missed.producer.line, missed.consumer.line) == (4, 6)
    assert missed.reason.startswith("line 5 writes %a between them")


def test_plain_loops_have_a_reason():
    report = linfuse.explain("""func.func @main(%x: tensor<8xi32>) -> tensor<8xi32> {
      %cut = arith.trunci %x : tensor<8xi32> to tensor<8xi24>
      %wide = arith.extsi %cut : tensor<8xi24> to tensor<8xi32>
      return %wide : tensor<8xi32>
    }""")
    assert not report.kernels[0].vectorized
    assert "arith.extsi at line 3: it computes on i24" in str(report)


@pytest.mark.parametrize("source", CASES, ids=lambda path: path.stem)
def test_every_case_is_explained(source):
    report = linfuse.explain(source)
    lines = source.read_text().splitlines()
    for op in (op for kernel in report.kernels for op in kernel.ops):
        assert op.name in lines[op.line - 1]
    assert len(json.loads(report.to_json())["kernels"]) == len(report.kernels)
    assert report.to_html().count('class="copy"') == len(report.kernels)


def test_profile():
    inputs = [np.ones((64, 64), np.float32)] * 2
    report = linfuse.explain(MATMULS, profile=True, inputs=inputs)
    assert all(kernel.seconds > 0 for kernel in report.kernels)
    assert all(limit > 0 for limit in json.loads(report.to_json())["limits"].values())
    assert "GFLOP/s" in str(linfuse.explain(CHAIN, profile=True)).partition("Kernel 0")[2]


def test_sample_inputs_can_be_variances():
    source = """
    func.func @main(%variance: tensor<64xf32>) -> tensor<64xf32> {
      %deviation = linalg.map ins(%variance : tensor<64xf32>) outs(%variance : tensor<64xf32>)
        (%x: f32, %_: f32) {
          %zero = arith.constant 0.0 : f32
          %root = math.sqrt %x : f32
          %divides = arith.cmpf one, %root, %zero : f32
          cf.assert %divides, "no reciprocal"
          linalg.yield %root : f32
        }
      return %deviation : tensor<64xf32>
    }"""
    assert linfuse.explain(source, profile=True).kernels[0].seconds > 0


def test_names_stay_text():
    name = "</style><script>alert(1)</script>\\1B[2J"
    source = COMPLEX.replace("LOCATION", f'loc("{name}":7:1)').replace("@main", '@"<img src=x>"')
    report, tags, texts = linfuse.explain(source), set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(report.to_html() + report._repr_html_())
    assert tags.isdisjoint({"script", "img", "link"})
    assert "<script>alert(1)</script>" in "".join(texts)
    assert "\x1b" not in str(report)


def test_a_reshape_does_not_keep_ops_apart():
    report = linfuse.explain("""!cube = tensor<2x8x4xf32>
    !flat = tensor<16x4xf32>
    func.func @main(%a: !cube, %b: !flat) -> !flat {
      %exp = linalg.exp ins(%a : !cube) outs(%a : !cube) -> !cube
      %flat = tensor.collapse_shape %exp [[0, 1], [2]] : !cube into !flat
      %sum = linalg.add ins(%flat, %b : !flat, !flat) outs(%b : !flat) -> !flat
      return %sum : !flat
    }""")
    assert (len(report.kernels), report.unfused) == (1, ())


def test_an_op_without_loops_is_not_called_plain():
    assert linfuse.explain(CHAIN.replace("1024x1024x", "")).unvectorized == ()


def test_inputs_are_only_for_profiling():
    with raises("profile"):
        linfuse.explain(CHAIN, inputs=[])
