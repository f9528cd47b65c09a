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
