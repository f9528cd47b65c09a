"""Reshapes of dynamic sizes, and the guards of accesses whose place is computed."""

import numpy as np
import pytest
from support.checks import data, equal, raises
from support.functions import function


def test_a_tensor_expands_into_two_dynamic_sizes():
    exe = function(
        "(%x: tensor<?xf32>, %a: index, %b: index) -> !t",
        """%y = tensor.expand_shape %x [[0, 1, 2]] output_shape [%a, 2, %b] : tensor<?xf32> into !t
        return %y : !t""",
        "!t = tensor<?x2x?xf32>",
    )
    equal(exe(x := data(24), 3, 4), x.reshape(3, 2, 4))
    assert exe(x[:0], 0, 3).shape == (0, 2, 3)
    with raises("do not multiply"):
        exe(x, 3, 5)


def test_a_strided_buffer_expands_and_collapses():
    exe = function(
        "(%x: !line, %y: !grid, %z: !line, %a: index, %b: index)",
        """%grid = memref.expand_shape %x [[0, 1]] output_shape [%a, %b] : !line into !grid
        memref.copy %grid, %y : !grid to !grid
        %line = memref.collapse_shape %y [[0, 1]] : !grid into !line
        memref.copy %line, %z : !line to !line
        return""",
        """!line = memref<?xf32, strided<[?], offset: ?>>
        !grid = memref<?x?xf32, strided<[?, ?], offset: ?>>""",
    )
    for y in (data(3, 4), data(12, 5)[:, 2:3]):
        exe(x := data(24)[::2], y, z := data(12), *y.shape)
        equal([y.ravel(), z], [x, x])


def test_a_buffer_takes_its_shape_from_another():
    exe = function(
        "(%x: memref<12xf32>, %shape: memref<2xi32>, %y: !grid)",
        """%grid = memref.reshape %x(%shape) : (memref<12xf32>, memref<2xi32>) -> !grid
        memref.copy %grid, %y : !grid to !grid
        return""",
        "!grid = memref<?x?xf32>",
    )
    exe(x := data(12), np.int32([3, 4]), y := data(3, 4))
    equal(y, x.reshape(3, 4))


def test_static_sizes_that_disagree_fault_only_when_reached():
    exe = function(
        "(%adds: i1, %x: tensor<80xf32>, %y: tensor<70xf32>) -> !t",
        """%a = tensor.cast %x : tensor<80xf32> to !t
        %b = tensor.cast %y : tensor<70xf32> to !t
        %r = scf.if %adds -> !t {
          %sum = linalg.add ins(%a, %b : !t, !t) outs(%a : !t) -> !t
          scf.yield %sum : !t
        } else {
          scf.yield %b : !t
        }
        return %r : !t""",
        "!t = tensor<?xf32>",
    )
    equal(exe(False, x := data(80), y := data(70)), y)
    with raises("disagree"):
        exe(True, x, y)


def test_an_insertion_is_checked_before_its_part_is_computed_in_place():
    exe = function(
        "(%x: !part, %y: !whole, %offset: index) -> !whole",
        """%whole = arith.negf %y : !whole
        %blank = tensor.empty() : !part
        %part = linalg.abs ins(%x : !part) outs(%blank : !part) -> !part
        %at = arith.divui %offset, %c2 : index
        %r = tensor.insert_slice %part into %whole[%at] [8] [1] : !part into !whole
        return %r : !whole""",
        "!part = tensor<8xf32>\n!whole = tensor<64xf32>",
    )
    equal(exe(x := data(8), y := data(64), 0), [*abs(x), *-y[8:]])
    with raises("does not fit"):
        exe(x, y, 2**40)


@pytest.mark.parametrize(
    "access",
    [
        "maskedload %x[%i], %mask, %zeros : !m, !k, !v into !v",
        "expandload %x[%i], %mask, %zeros : !m, !k, !v into !v",
        "gather %x[%i][%steps], %mask, %zeros : !m, vector<4xindex>, !k, !v into !v",
    ],
)
def test_only_the_lanes_that_are_on_have_to_be_in_range(access):
    exe = function(
        "(%x: !m, %i: index) -> f32",
        f"""%mask = vector.constant_mask [2] : !k
        %zeros = arith.constant dense<0.0> : !v
        %steps = vector.step : vector<4xindex>
        %lanes = vector.{access}
        %sum = vector.reduction <add>, %lanes : !v into f32
        return %sum : f32""",
        "!m = memref<8xf32>\n!k = vector<4xi1>\n!v = vector<4xf32>",
    )
    x = data(8)
    assert exe(x, 6) == x[6:].sum()
    for outside in (7, -1, 2**40):
        with raises("out of range"):
            exe(x, outside)


@pytest.mark.parametrize("loop", ["forall", "parallel"])
def test_a_parallel_loop_needs_a_positive_step(loop):
    exe = function(
        "(%x: memref<8xindex>, %step: index)",
        f"""scf.{loop} (%i) = (%c0) to (%c8) step (%step) {{
          memref.store %i, %x[%i] : memref<8xindex>
        }}
        return""",
    )
    exe(x := np.zeros(8, np.int64), 3)
    equal(x, [0, 0, 0, 3, 0, 0, 6, 0])
    with raises("not positive"):
        exe(x, 0)


def test_a_strided_view_whose_size_turns_out_to_be_one():
    exe = function(
        "(%x: memref<3x4x8xf32>, %y: memref<1x4xf32>)",
        """%one = arith.subi %c2, %c1 : index
        %part = memref.subview %x[2, 1, 0] [1, %one, %c4] [1, 2, %c2] : memref<3x4x8xf32> to !part
        memref.copy %part, %y : !part to memref<1x4xf32>
        return""",
        "!part = memref<?x?xf32, strided<[16, ?], offset: 72>>",
    )
    exe(x := data(3, 4, 8), y := data(1, 4))
    equal(y, x[2, 1:2, ::2])
