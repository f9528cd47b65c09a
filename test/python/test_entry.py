"""Entry functions with blocks and recursion, and what a step before `prepare` sees of them."""

import linfuse
import numpy as np
import pytest
from linfuse import passes
from linfuse._ir import ops
from mlir import ir
from mlir.dialects import transform
from support.checks import build, data, equal, parse, raises
from support.functions import function

DYNAMIC = "!t = tensor<?xf32>"


def test_irreducible_control_flow_on_tensors():
    exe = function(
        "(%adds_first: i1, %x: !t) -> !t",
        """cf.cond_br %adds_first, ^add(%c0, %x : index, !t), ^double(%c0, %x : index, !t)
      ^add(%i: index, %a: !t):
        %sum = arith.addf %a, %x : !t
        %next = arith.addi %i, %c1 : index
        %goes_on = arith.cmpi slt, %next, %c3 : index
        cf.cond_br %goes_on, ^double(%next, %sum : index, !t), ^end
      ^double(%j: index, %b: !t):
        %twice = arith.addf %b, %b : !t
        cf.br ^add(%j, %twice : index, !t)
      ^end:
        return %sum : !t""",
        DYNAMIC,
    )
    equal([exe(True, x := data(5)), exe(False, x)], [11 * x, 15 * x])


def test_switches_and_blocks_that_are_not_reached():
    exe = function(
        "(%case: i32, %x: !t) -> !t",
        """cf.switch %case : i32, [default: ^end(%x : !t), -1: ^negate, 7: ^never]
      ^negate:
        %negated = arith.negf %x : !t
        cf.br ^end(%negated : !t)
      ^orphan:
        cf.br ^end(%x : !t)
      ^never:
        ub.unreachable
      ^end(%result: !t):
        return %result : !t""",
        DYNAMIC,
    )
    equal([exe(0, x := data(5)), exe(-1, x)], [x, -x])
    with raises("reached ub.unreachable"):
        exe(7, x)


def test_blocks_in_a_region():
    exe = function(
        "(%keeps: i1, %x: !t) -> !t",
        """%r = scf.execute_region -> !t {
          cf.cond_br %keeps, ^keep, ^negate
        ^keep:
          scf.yield %x : !t
        ^negate:
          %negated = arith.negf %x : !t
          scf.yield %negated : !t
        }
        return %r : !t""",
        DYNAMIC,
    )
    equal([exe(True, x := data(5)), exe(False, x)], [x, -x])


def test_recursion_on_tensors():
    exe = function(
        "(%n: index, %x: !t) -> !t",
        """%is_done = arith.cmpi eq, %n, %c0 : index
        llvm.cond_br %is_done, ^done, ^deeper
      ^done:
        return %x : !t
      ^deeper:
        %less = arith.subi %n, %c1 : index
        %twice = arith.addf %x, %x : !t
        %rest = func.call @main(%less, %twice) : (index, !t) -> !t
        %sum = arith.addf %rest, %x : !t
        return %sum : !t""",
        DYNAMIC,
    )
    equal([exe(3, x := data(5)), exe(0, x)], [15 * x, x])


def before_prepare(*steps):
    return linfuse.default_pipeline().insert_before("prepare", *steps)


def test_a_step_sees_other_dialects_and_the_script_with_calls_inlined():
    text = """!t = tensor<8xf32>
    module attributes {transform.with_named_sequence} {
      func.func private @size(%x: !t) -> !t {
        %y = tosa.abs %x : (!t) -> !t
        return %y : !t
      }
      func.func @main(%x: !t) -> !t {
        %y = func.call @size(%x) : (!t) -> !t
        return %y : !t
      }
      transform.named_sequence @__transform_main(%root: !transform.any_op) { transform.yield }
    }"""
    seen = set()

    def look(module):
        seen.update(op.name for op in ops.nested(module.operation))

    lower = passes.Pass("tosa-to-linalg", {}, "func.func")
    equal(build(text, pipeline=before_prepare(look, lower))(x := data(8)), abs(x))
    assert {"tosa.abs", "transform.named_sequence"} <= seen
    assert "func.call" not in seen
    equal(build(text, pipeline=before_prepare(look))(x), abs(x))
    equal(build(text)(x), abs(x))


def test_a_step_can_build_in_any_dialect_and_lower_its_own_ops():
    def lower(module):
        assert str(transform.AnyOpType.get()) == "!transform.any_op"
        for op in ops.find(module.operation, ["mine.same"]):
            ops.replace(op, *op.operands)

    body = '%y = "mine.same"(%x) : (index) -> index\nreturn %y : index'
    assert function("(%x: index) -> index", body, pipeline=before_prepare(lower))(4) == 4


@pytest.mark.parametrize(
    "op",
    [
        "linalg.matmul {{{}}} ins(%x, %x : !t, !t) outs(%x : !t) -> !t",
        "linalg.softmax {{{}}} dimension(1) ins(%x : !t) outs(%x : !t) -> !t",
        "arith.negf %x {{{}}} : !t",
    ],
)
def test_attributes_pass_to_the_generic(op):
    own = 'linfuse.group = 3, linfuse.tile_sizes = array<i64: 2, 0>, mine.note = "a"'
    module = parse(f"""!t = tensor<8x8xf32>
    func.func @main(%x: !t) -> !t {{
      %y = {op.format(own)}
      return %y : !t
    }}""")
    linfuse.Pipeline([linfuse.default_pipeline()["prepare"]]).run(module)
    *parts, last = ops.find(module.operation, ["linalg.generic"])
    assert list(last.attributes["linfuse.tile_sizes"]) == [2, 0]
    assert last.attributes["mine.note"] == ir.StringAttr.get("a", module.context)
    assert all(each.attributes["linfuse.group"].value == 3 for each in (*parts, last))
    assert not any("linfuse.tile_sizes" in each.attributes for each in parts)
    assert ops.position_of(last.location)[1] == 3


def test_a_softmax_keeps_its_tiles():
    text = """!t = tensor<64x256xf32>
    func.func @main(%x: !t) -> !t {
      %blank = tensor.empty() : !t
      %y = linalg.softmax {linfuse.group = 0, linfuse.tile_sizes = array<i64: 8, 0>}
          dimension(1) ins(%x : !t) outs(%blank : !t) -> !t
      return %y : !t
    }"""
    assert [kernel.tile_sizes[0] for kernel in linfuse.explain(text).kernels] == [8]
    powers = np.exp(x := data(64, 256))
    np.testing.assert_allclose(build(text)(x), powers / powers.sum(1, keepdims=True), rtol=1e-5)
