"""The pipeline that `linfuse run --check` trusts is right, independent, and modest in memory."""

import subprocess
import sys

import linfuse
import numpy as np
import pytest
from linfuse._stages.reference import reference_pipeline
from support import programs
from support.checks import data, equal
from support.differential import check_reference


def reference(source):
    return linfuse.compile(source, pipeline=reference_pipeline())


@pytest.mark.parametrize("seed", range(60))
def test_generated_program(seed):
    check_reference(seed, 1 + seed % 3)


def test_it_shares_neither_canonicalization_nor_bufferization():
    steps = str(reference_pipeline())
    assert "one-shot-bufferize" in steps
    for shared in ("canonicalize", "simplify", "linfuse-bufferize", "linfuse-fuse"):
        assert shared not in steps


def test_elements_that_an_op_skips_are_kept():
    source = """func.func @main(%x: tensor<3xi32>, %old: tensor<6xi32>) -> tensor<6xi32> {
      %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (2 * i)>],
          iterator_types = ["parallel"]} ins(%x : tensor<3xi32>) outs(%old : tensor<6xi32>) {
      ^bb0(%element: i32, %unread: i32):
        linalg.yield %element : i32
      } -> tensor<6xi32>
      return %r : tensor<6xi32>
    }"""
    x, old = np.array([1, 2, 3], np.int32), np.full(6, 9, np.int32)
    equal(reference(source)(x, old), [1, 9, 2, 9, 3, 9])
    equal(old, [9] * 6, "the argument")


def test_a_scatter_does_not_copy_for_each_element(tmp_path):
    source = """!t = tensor<500x4xf32>
    func.func @main(%rows: tensor<9x4xf32>, %old: !t, %at: tensor<9x1xindex>) -> !t {
      %r = tensor.scatter %rows into %old[%at] scatter_dims([0]) unique
          : (tensor<9x4xf32>, !t, tensor<9x1xindex>) -> !t
      return %r : !t
    }"""
    rows, old, at = data(9, 4), data(500, 4), np.arange(9)[:, None] * 50
    found = linfuse.compile(source, pipeline=reference_pipeline(), dump_dir=tmp_path)(rows, old, at)
    old[at[:, 0]] = rows
    equal(found, old)
    (bufferized,) = tmp_path.glob("*one_shot_bufferize.mlir")
    loops = bufferized.read_text().partition("scf.for")[2].partition("memref.store")[0]
    assert "memref.load" in loops and "memref.alloc" not in loops


_LOOP = """!t = tensor<1000000xi32>
func.func private @twice(%x: !t) -> !t attributes {no_inline} {
  %r = linalg.add ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  return %r : !t
}
func.func @main(%x: !t, %go: i1) -> !t {
  %r = affine.for %i = 0 to 40 iter_args(%state = %x) -> !t {
    %chosen = scf.if %go -> !t {
      %doubled = func.call @twice(%state) : (!t) -> !t
      scf.yield %doubled : !t
    } else {
      scf.yield %x : !t
    }
    %next = linalg.sub ins(%chosen, %state : !t, !t) outs(%state : !t) -> !t
    affine.yield %next : !t
  }
  return %r : !t
}"""
_CHAIN = programs.repeated([("%next", "add", "%v, %y")], 60).replace("37x67xf32", "1000000xi32")
_PEAK = """
import resource, sys, linfuse, numpy as np
from linfuse._stages.reference import reference_pipeline
x = np.ones(1_000_000, np.int32)
loop, chain = (linfuse.compile(text, pipeline=reference_pipeline()) for text in sys.argv[1:])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert (loop(x, True) == 1).all() and (chain(x, x) == 61).all()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before >> 10)
"""


def test_memory_does_not_grow_with_the_number_of_steps():
    """Each tensor is 4 MB, and there are hundreds."""
    command = [sys.executable, "-c", _PEAK, _LOOP, _CHAIN]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) < 100


def test_loops_in_an_alloca_scope():
    source = """!m = memref<5xf32>
    func.func @main(%x: !m) {
      memref.alloca_scope {
        %twice = memref.alloca() : !m
        linalg.add ins(%x, %x : !m, !m) outs(%twice : !m)
        memref.copy %twice, %x : !m to !m
      }
      return
    }"""
    linfuse.compile(source, pipeline=reference_pipeline())(x := np.ones(5, np.float32))
    assert (x == 2).all()
