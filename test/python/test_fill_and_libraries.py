"""A fill with a value known only at run time, and functions from the user's libraries."""

import pickle
import subprocess

import linfuse
import numpy as np
import pytest
from linfuse import Pipeline, passes
from mlir import ir
from mlir.dialects import func, linalg, tensor
from support.checks import data, equal, parse, raises

FILL = """func.func @main(%value: f32, %out: memref<37x67xf32>) {
  linalg.fill ins(%value : f32) outs(%out : memref<37x67xf32>)
  return
}"""
LIBRARY = """
#include <stdint.h>
struct Matrix { float *allocated, *aligned; int64_t offset, sizes[2], strides[2]; };
int calls;
void _mlir_ciface_linalg_fill_f32_view37x67xf32(float value, struct Matrix *m) {
  ++calls;
  for (int64_t i = 0; i < m->sizes[0]; ++i)
    for (int64_t j = 0; j < m->sizes[1]; ++j)
      m->aligned[m->offset + i * m->strides[0] + j * m->strides[1]] = value;
}
int count_calls(void) { return calls; }
"""
COUNT = """func.func private @count_calls() -> i32
func.func @main() -> i32 {
  %count = func.call @count_calls() : () -> i32
  return %count : i32
}"""


@pytest.fixture
def library(tmp_path):
    command = ["g++", "-x", "c", "-shared", "-fPIC", "-o", path := tmp_path / "fill.so", "-"]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    return path


def fills(exe):
    exe(2.5, out := data(37, 67))
    equal(out, np.full((37, 67), 2.5))


def test_built_from_python():
    with ir.Context(), ir.Location.unknown():
        module, f32 = ir.Module.create(), ir.F32Type.get()
        with ir.InsertionPoint(module.body):

            @func.FuncOp.from_py_func(f32)
            def main(value):
                return linalg.fill(value, outs=[tensor.empty([5, 3], f32)])

    equal(linfuse.compile(module)(2.5), np.full((5, 3), 2.5))


@pytest.mark.parametrize(
    "step", [passes.linalg_generalize_named_ops(), passes.linfuse_fuse_buffers(tile_sizes=[8, 16])]
)
def test_generalized_or_tiled(step):
    Pipeline([step]).run(module := parse(FILL))
    assert str(module) != str(parse(FILL))
    fills(linfuse.compile(module))


def test_promoted_to_an_aligned_local_buffer():
    module = parse(f"""!op = !transform.any_op
    module attributes {{transform.with_named_sequence}} {{
      {FILL}
      transform.named_sequence @__transform_main(%root: !op) {{
        %fill = transform.structured.match ops{{["linalg.fill"]}} in %root : (!op) -> !op
        %tile, %loops:2 = transform.structured.tile_using_for %fill tile_sizes [8, 16]
            : (!op) -> (!op, !op, !op)
        %local = transform.structured.promote %tile
            {{operands_to_promote = [1], use_full_tiles_by_default, alignment = 32}} : (!op) -> !op
        transform.yield
      }}
    }}""")
    Pipeline([passes.transform_interpreter()]).run(module)
    assert "memref.alloc() {alignment = 32" in str(module)
    fills(linfuse.compile(module))


def test_fill_implemented_in_c(library):
    Pipeline([passes.convert_linalg_to_std()]).run(module := parse(FILL))
    with raises("linalg_fill", "libraries"):
        linfuse.compile(module)
    for _ in range(2):  # The second one comes from the cache.
        exe = linfuse.compile(module, libraries=[library])
        fills(exe)
    fills(pickle.loads(pickle.dumps(exe)))
    assert linfuse.compile(COUNT, libraries=[library])() == 3


def test_missing_library():
    with raises(r"absent\.so"):
        linfuse.compile(COUNT, libraries=["absent.so"])
