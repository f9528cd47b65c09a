"""Composing patterns, their captures, and what they say of a mismatch."""

import pytest
from linfuse import match
from support.checks import parse, raises

LAYER = """!m = tensor<4x4xf32>
func.func @main(%x: tensor<4x?xi8>, %w: tensor<?x4xi8>, %zero: f32) -> (!m, !m) {
  %empty = tensor.empty() : !m
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !m) -> !m
  %product = linalg.matmul ins(%x, %w : tensor<4x?xi8>, tensor<?x4xi8>) outs(%zeros : !m) -> !m
  %exp = linalg.exp ins(%product : !m) outs(%empty : !m) -> !m
  %log = linalg.log ins(%product : !m) outs(%empty : !m) -> !m
  return %exp, %log : !m, !m
}"""
FILL = match.op_named("linalg.fill")


@pytest.fixture
def layer():
    module = parse(LAYER)
    yield {
        found.op.name.removeprefix("linalg."): found.op for found in match.any_op().find_all(module)
    }


def test_captures(layer):
    pattern = (
        match.dims(match.all_except(-1), parallel=True, sizes="kept")
        & match.dims(-1, reduction=True, sizes="summed")
        & match.inputs(bit_width="bits", value="factors")
        & match.inits(0, producer=FILL.capture("fill") & match.inputs(0, value="start"))
        & match.result(value="product")
    )
    found = pattern.match(layer["matmul"])
    assert (found["kept"], found["summed"], found["bits"]) == ([4, 4], None, [8, 8])
    assert found["factors"] == list(layer["matmul"].operands)[:2]
    assert (found["fill"], found["start"]) == (layer["fill"], layer["fill"].operands[0])
    assert found["product"] == layer["matmul"].result


def test_a_mismatch_names_the_predicate_and_the_reason(layer):
    found = (match.rank(3) & match.dims(parallel=True)).match(layer["matmul"])
    assert not found
    assert found.predicate == "dims(ALL, parallel=True)"
    assert found.reason == "its loop 2 is reduction, not parallel"
    nested = match.inputs(0, producer=match.rank(2)).match(layer["exp"])
    assert (
        nested.reason == "for input 0, its producer fails rank(2), since its number of loops is 3"
    )
    assert "not a structured op" in match.rank(2).match(layer["tensor.empty"]).reason


def test_users(layer):
    for name in ("exp", "log"):
        user = match.op_named(f"linalg.{name}").capture("user")
        assert match.result(any_user=user).match(layer["matmul"])["user"] == layer[name]
    assert match.result(single_user="user").match(layer["fill"])["user"] == layer["matmul"]
    assert match.result(single_user="user").match(layer["matmul"]).reason == "its result has 2 uses"


def test_an_optional_part_leaves_its_captures_empty(layer):
    pattern = match.inits(0, producer=match.optional(FILL.capture("fill")))
    assert pattern.match(layer["matmul"])["fill"] == layer["fill"]
    assert dict(pattern.match(layer["exp"])) == {"fill": None}
    assert match.inputs(0, producer=match.optional(FILL)).match(layer["matmul"])


def test_the_first_alternative_that_matches_captures(layer):
    pattern = match.rank(3).capture("cube") | match.rank(2).capture("square")
    assert dict(pattern.match(layer["exp"])) == {"cube": None, "square": layer["exp"]}


def test_dims_of_other_ops_are_none(layer):
    assert match.contraction_dims(layer["matmul"]) == ([], [0], [1], [2])
    assert match.convolution_dims(layer["matmul"]) is None
    assert match.contraction_dims(layer["exp"]) is None
    assert match.contraction_dims(layer["tensor.empty"]) is None


@pytest.mark.parametrize(
    "build",
    [
        lambda: match.dims(0, parallel=True, reduction=True),
        lambda: match.dims(0, parallel=True) & match.dims([1, 0], reduction=True),
        lambda: match.rank(2) & match.rank(3),
        lambda: match.inputs(0, permutation=True, projected_permutation=True),
        lambda: match.result(any_user="a", single_user="b"),
        lambda: match.dims([0, 0]),
        lambda: FILL & match.op_named("linalg.exp"),
        lambda: FILL and FILL,
    ],
)
def test_contradictions_are_errors_when_built(build):
    with raises():
        build()


SCALARS = """func.func @main(%x: f32, %y: f32, %t: tensor<?x?xf32>) -> (f32, tensor<?xf32>) {
  %square = arith.mulf %x, %x : f32
  %product = arith.mulf %x, %y : f32
  %sum = arith.addf %square, %product : f32
  %r = arith.addf %sum, %y : f32
  %doubled = linalg.add ins(%t, %t : tensor<?x?xf32>, tensor<?x?xf32>)
      outs(%t : tensor<?x?xf32>) -> tensor<?x?xf32>
  %flat = tensor.collapse_shape %doubled [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %e = linalg.exp ins(%flat : tensor<?xf32>) outs(%flat : tensor<?xf32>) -> tensor<?xf32>
  return %r, %e : f32, tensor<?xf32>
}"""
TIMES, PLUS = match.op_named("arith.mulf"), match.op_named("arith.addf")


def lines(pattern):
    return [found.op.location.start_line for found in pattern.find_all(parse(SCALARS))]


def test_patterns_go_through_any_op():
    assert lines(PLUS & match.inputs(producer=TIMES)) == [4]
    assert lines(match.result(single_user=PLUS & match.result(any_user=PLUS))) == [2, 3]
    collapse = match.op_named("tensor.collapse_shape") & match.inputs(0, producer=match.rank(2))
    assert lines(match.structured() & match.inputs(0, producer=collapse)) == [9]
    assert lines(TIMES & match.inputs(0, permutation=True)) == []


def test_a_name_in_two_places_is_one_value():
    assert lines(match.inputs(0, value="v") & match.inputs(1, value="v")) == [2, 6]
    assert lines(match.inputs(0, value="v") & match.inits(0, value="v")) == [6, 9]
    assert lines(match.rank(capture="n") & match.num_inputs(capture="n")) == [6, 9]
    assert lines(match.dims(0, sizes="n") & match.dims(1, sizes="n")) == []  # Both are dynamic.
    assert lines(match.inputs(0, value="v") & match.inputs(1, producer="v")) == []


def test_a_later_use_of_a_name_chooses_among_earlier_ways():
    either = match.inputs(0, value="v") | match.inputs(1, value="v")
    later = match.result(single_user=match.result(single_user=match.inputs(1, value="v")))
    assert lines(TIMES & either & later) == [3]
    maybe = match.optional(match.inputs(0, value="v"))
    assert lines(TIMES & maybe & match.inputs(1, value="v")) == [2, 3]


def test_a_misspelled_op_is_an_error():
    with raises("did you mean 'linalg.matmul'"):
        match.op_named("linalg.fill", "linalg.matmull")
    with raises("'arith.mul'"):
        match.contraction_body("arith.mul", "arith.addf")
    with raises("'arith.add'"):
        match.reduction_body(combiner="arith.add")
    with raises("not the name of an op"):
        match.op_named("matmul")
    assert lines(match.op_named("mine.op", "transform.linfuse.tile_and_fuse")) == []
