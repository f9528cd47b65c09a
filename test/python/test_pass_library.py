"""What lit cannot check of the C++ passes: their statistics, their costs and their queries."""

import inspect
import re
import subprocess
import sys

import linfuse
import numpy as np
import pytest
from linfuse import Pipeline, _native, passes
from linfuse._target import cost
from mlir import ir

PROGRAM = """
!v = tensor<64xf32>
!m = memref<64xf32>
#id = affine_map<(i) -> (i)>
func.func @on_tensors(%x: !v, %scalar: tensor<f32>) -> (!v, !v, !v) {
  %a = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
  %b = linalg.sqrt ins(%a : !v) outs(%x : !v) -> !v
  %c = linalg.log ins(%b : !v) outs(%x : !v) -> !v
  %all = linalg.broadcast ins(%scalar : tensor<f32>) outs(%x : !v) dimensions = [0]
  %d = linalg.elementwise kind=#linalg.elementwise_kind<exp> ins(%all : !v) outs(%x : !v) -> !v
  %e = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : !v) outs(%x : !v) {
  ^bb0(%element: f32, %old: f32):
    %negated = arith.negf %element : f32
    linalg.yield %negated : f32
  } -> !v
  return %c, %d, %e : !v, !v, !v
}
func.func @on_buffers(%x: !m, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  linalg.sqrt ins(%tmp : !m) outs(%y : !m)
  return
}
"""


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("fuse-elementwise", {"fused": "3"}),
        ("tile-and-fuse{tile-sizes=8}", {"fused": "3", "tiled": "3"}),
        ("fuse-buffers{tile-sizes=8}", {"fused": "1", "tiled": "1"}),
        ("fold-broadcasts", {"folded": "1"}),
        ("generic-to-category", {"converted": "1"}),
    ],
)
def test_statistics(name, counts):
    command = [sys.executable, "-m", "linfuse", "opt", "-", "--mlir-pass-statistics", "-p"]
    done = subprocess.run(
        [*command, f"builtin.module(linfuse-{name})"], input=PROGRAM, capture_output=True, text=True
    )
    assert {name: n for n, name in re.findall(r"\(S\) +(\d+) (\w+)", done.stderr)} == counts


def test_default_costs_are_those_of_the_cost_model():
    """After a change to the prices in _tuning.py, give Passes.td the new figures."""
    options = inspect.signature(passes.linfuse_fuse_elementwise).parameters
    defaults = {name: option.default for name, option in options.items()}
    assert defaults == {"remarks": False, **cost.elementwise_options()}


def is_repeated(name, **options):
    """Whether an op is computed again for each row that it is broadcast to."""
    operands = ", ".join(["%a"] * {"math.fma": 3, "math.copysign": 2, "arith.divf": 2}.get(name, 1))
    element = "i32" if name == "math.absi" else "f32"
    source = f"""
    !v = tensor<8x{element}>
    !m = tensor<8x8x{element}>
    func.func @main(%x: !v, %out: !m) -> !m {{
      %y = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>],
                           iterator_types = ["parallel"]}} outs(%x : !v) {{
      ^bb0(%a: {element}):
        %b = {name} {operands} : {element}
        linalg.yield %b : {element}
      }} -> !v
      %rows = linalg.broadcast ins(%y : !v) outs(%out : !m) dimensions = [0]
      return %rows : !m
    }}"""
    module = ir.Module.parse(source, ir.Context())
    Pipeline([passes.linfuse_fuse_elementwise(**options)]).run(module)
    return "linalg.broadcast" not in str(module)


def test_the_pass_and_the_cost_model_agree_on_which_math_is_simple():
    candidates = cost._SIMPLE_MATH | {"math.exp", "math.round", "math.sqrt", "math.trunc"}
    assert set(filter(is_repeated, candidates)) == cost._SIMPLE_MATH


def test_costs_decide_what_is_repeated():
    assert not is_repeated("arith.divf")
    assert is_repeated("arith.divf", division_cost=3)
    assert not is_repeated("math.exp", division_cost=3)
    assert is_repeated("math.exp", function_cost=3)
    assert is_repeated("math.exp", reload_cost=20, max_repeated_cost=20)
    assert not is_repeated("math.exp", reload_cost=20, max_repeated_cost=19)
    assert not is_repeated("arith.negf", max_body_cost=0)
    assert not is_repeated("arith.negf", max_ops=1)


@pytest.mark.parametrize(
    ("size", "bound", "values"),
    [
        ("affine.min affine_map<(i) -> (8, 21 - 8 * i)>(%i)", 8, {8, 5}),
        ("affine.min affine_map<(i) -> (8, 24 - 8 * i)>(%i)", 8, {8}),
        ("affine.min affine_map<(i) -> (8, 21 - 4 * i)>(%i)", 8, None),
        ("affine.apply affine_map<(n) -> (2 * n + 1)>(%tile)", 17, None),
        ("affine.apply affine_map<(n) -> (20 - n)>(%tile)", None, None),
        ("arith.constant 6 : index", 6, {6}),
        ("arith.addi %i, %tile : index", None, None),
    ],
)
def test_size_bounds(size, bound, values):
    source = f"""
    func.func @main(%i: index) {{
      %tile = affine.min affine_map<(i) -> (8, i)>(%i)
      %size = {size}
      %buffer = memref.alloc(%size) : memref<4x?xf32>
      return
    }}"""
    module = ir.Module.parse(source, ir.Context())
    buffer = module.body.operations[0].regions[0].blocks[0].operations[2].result
    found_bound, found_values = _native.size_bounds(buffer, 1)
    assert (found_bound, found_values and set(found_values)) == (bound, values)


def test_compile_trusts_only_the_arguments_that_it_checks():
    """The callee is recursive, so it is not inlined. It gets one buffer twice."""
    source = """
    !m = memref<64x64xf32>
    func.func @transposed(%x: !m, %y: !m, %again: i1) {
      %t = memref.alloc() : !m
      linalg.transpose {linfuse.group = 0} ins(%x : !m) outs(%t : !m) permutation = [1, 0]
      linalg.negf {linfuse.group = 0, linfuse.tile_sizes = array<i64: 8, 0>}
          ins(%t : !m) outs(%y : !m)
      memref.dealloc %t : !m
      scf.if %again {
        %no = arith.constant false
        func.call @transposed(%y, %y, %no) : (!m, !m, i1) -> ()
      }
      return
    }"""
    x = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    y = np.zeros_like(x)
    linfuse.compile(source)(x, y, True)
    np.testing.assert_array_equal(y, x)
