"""What counts as a contraction, and that its weights are packed however they are decoded."""

import linfuse
import numpy as np
import pytest
from linfuse._ir.contraction import contractions
from support.checks import build, data, equal, parse

SCALED = """%w = arith.sitofp %q : i8 to f32
    %d = arith.mulf %w, %s : f32
    %p = arith.mulf %d, %x : f32"""
TANGLED = """%w = arith.sitofp %q : i8 to f32
    %d = arith.mulf %w, %x : f32
    %e = arith.mulf %s, %x : f32
    %p = arith.addf %d, %e : f32"""


def layer(body: str, columns: int = 200) -> str:
    q, s, y = f"tensor<{columns}x70xi8>", f"tensor<{columns}xf32>", f"tensor<9x{columns}xf32>"
    return f"""func.func @main(%a: tensor<9x70xf32>, %scales: {s}, %b: {q}, %c: {y}) -> {y} {{
      %y = linalg.generic {{indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
          affine_map<(m, n, k) -> (n)>, affine_map<(m, n, k) -> (n, k)>,
          affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]}}
          ins(%a, %scales, %b : tensor<9x70xf32>, {s}, {q}) outs(%c : {y}) {{
      ^bb0(%x: f32, %s: f32, %q: i8, %total: f32):
        {body}
        %r = arith.addf %total, %p : f32
        linalg.yield %r : f32
      }} -> {y}
      return %y : {y}
    }}"""


def test_a_multiplicand_has_its_side_inputs_and_its_decode():
    module = parse(layer(SCALED))
    (found,) = contractions(module.operation)
    assert (found.n, found.k) == ([1], [2])
    assert [operand.shape for operand in (found.rhs.stored, *found.rhs.sides)] == [[200, 70], [200]]
    assert [op.name for op in found.rhs.decode] == ["arith.sitofp", "arith.mulf"]
    assert (found.lhs.stored.shape, found.lhs.sides, found.lhs.decode) == ([9, 70], [], [])


def test_inputs_that_do_not_fall_into_two_sides_are_no_contraction():
    assert contractions(parse(layer(TANGLED)).operation) == []


@pytest.mark.parametrize("columns", [192, 203])
def test_scaled_weights_are_packed_once(columns):
    a, c = data(9, 70), data(9, columns)
    constants = {1: data(columns), 2: data(columns, 70, dtype=np.int8)}
    source = layer(SCALED, columns)
    equal(build(source, constants=constants)(a, c), a @ (constants[2].T * constants[1]) + c)
    arranged = []
    pipeline = linfuse.default_pipeline().insert_after(
        "arrange_factors", lambda m: arranged.append(str(m))
    )
    linfuse.explain(source, constants=constants, pipeline=pipeline, target="x86-64-v3")
    assert f"tensor<{-(-columns // 32)}x70x32xi8>" in arranged[0]
