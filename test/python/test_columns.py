"""Arrays of many short rows are computed a column at a time, with the lanes across the rows."""

import linfuse
import numpy as np
import pytest
from support.checks import build, data, equal
from support.differential import check_program
from support.generator.columns import ProgramOfColumns

DTYPES = {"f32": np.float32, "f64": np.float64, "i16": np.int16, "i8": np.int8}


def reverse_columns(rows, columns, element):
    """Each column is sliced off and put back elsewhere, so both directions are shuffled."""
    whole, one = (f"tensor<{rows}x{n}x{element}>" for n in (columns, 1))
    parts = [
        f"%c{n} = tensor.extract_slice %x[0, {n}] [{rows}, 1] [1, 1] : {whole} to {one}"
        for n in range(columns)
    ]
    names, types = ", ".join(f"%c{n}" for n in reversed(range(columns))), ", ".join([one] * columns)
    return f"""func.func @main(%x: {whole}) -> {whole} {{
      {chr(10).join(parts)}
      %r = tensor.concat dim(1) {names} : ({types}) -> {whole}
      return %r : {whole}
    }}"""


@pytest.mark.parametrize(
    ("columns", "element"),
    [(2, "f32"), (3, "f32"), (4, "f32"), (9, "f32"), (5, "f64"), (6, "i16"), (3, "i8"), (4, "i8")],
)
def test_rows_are_shuffled_and_not_gathered(columns, element, tmp_path):
    reverse = build(reverse_columns(512, columns, element), dump_dir=tmp_path)
    x = np.arange(512 * columns).reshape(512, -1).astype(DTYPES[element])
    equal(reverse(x), x[:, ::-1])
    assert "masked" not in max(tmp_path.iterdir()).read_text()


def test_slices_and_a_concatenation_make_one_kernel():
    source = """!boxes = tensor<1001x4xf32>
    !pairs = tensor<1001x2xf32>
    func.func @main(%x: !boxes) -> !boxes {
      %centre = tensor.extract_slice %x[0, 0] [1001, 2] [1, 1] : !boxes to !pairs
      %half = tensor.extract_slice %x[0, 2] [1001, 2] [1, 1] : !boxes to !pairs
      %low = arith.subf %centre, %half : !pairs
      %high = arith.addf %centre, %half : !pairs
      %r = tensor.concat dim(1) %low, %high : (!pairs, !pairs) -> !boxes
      return %r : !boxes
    }"""
    x = data(1001, 4)
    equal(build(source)(x), np.hstack([x[:, :2] - x[:, 2:], x[:, :2] + x[:, 2:]]))
    assert len(linfuse.explain(source).kernels) == 1


def test_a_factor_of_rank_zero():
    source = """func.func @main(%x: tensor<999x3xf32>, %k: tensor<f32>) -> tensor<999xf32> {
      %zeros = arith.constant dense<0.0> : tensor<999xf32>
      %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>,
          affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
          ins(%x, %k : tensor<999x3xf32>, tensor<f32>) outs(%zeros : tensor<999xf32>) {
      ^bb0(%element: f32, %factor: f32, %sum: f32):
        %term = arith.mulf %element, %factor : f32
        %next = arith.addf %sum, %term : f32
        linalg.yield %next : f32
      } -> tensor<999xf32>
      return %r : tensor<999xf32>
    }"""
    x = np.arange(999 * 3, dtype=np.float32).reshape(-1, 3)
    equal(build(source)(x, np.array(2, np.float32)), 2 * x.sum(1))


@pytest.mark.parametrize("seed", range(16))
def test_generated_program(seed):
    check_program(seed, 1 + seed % 3, ProgramOfColumns)


def test_a_small_result_between_two_passes():
    run = build("""!points = tensor<1000x3xf32>
    !point = tensor<3xf32>
    !column = tensor<1000xf32>
    func.func @main(%x: !points, %first: !point, %init: !column) -> !column {
      %sum = linalg.reduce { arith.addf } ins(%x : !points) outs(%first : !point) dimensions = [0]
      %r = linalg.matvec ins(%x, %sum : !points, !point) outs(%init : !column) -> !column
      return %r : !column
    }""")
    x, first, init = data(1000, 3), data(3), data(1000)
    equal(run(x, first, init), init + x @ (first + x.sum(0)))
