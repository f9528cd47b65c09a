"""A script that misuses linfuse gets what it meant, or an error. It never breaks the module."""

import gc

import linfuse
import numpy as np
import pytest
from linfuse import Pipeline, match, passes, rewrite
from mlir import ir
from mlir.dialects import arith, math, scf
from support.checks import parse, raises

SOURCE = """func.func @main(%x: f32) -> f32 {
  %dead = math.tan %x : f32
  %n = arith.negf %x : f32
  %square = arith.mulf %n, %n : f32
  %r = arith.addf %square, %n : f32
  return %r : f32
}"""
BRANCHES = """func.func @main(%x: f32, %c: i1) -> f32 {
  cf.cond_br %c, ^left, ^join
^left:
  %half = math.sqrt %x : f32
  cf.br ^join
^join:
  %n = arith.negf %x : f32
  return %n : f32
}"""
NEGATE = match.op_named("arith.negf")


def first(name, module):
    return match.op_named(name).find_all(module)[0].op


def sweep(module, function, pattern=NEGATE):
    return rewrite.sweep(module, [rewrite.Rule(pattern, function)])


@pytest.mark.parametrize("step", [passes.canonicalize(), linfuse.default_pipeline()], ids=["", ""])
def test_handles_from_before_a_pass_raise(step):
    module = parse(SOURCE)
    (found,) = (match.op_named("math.tan") & match.result(value="y")).find_all(module)
    op, value = found.op, found["y"]
    Pipeline([step]).run(module)
    for use in (
        lambda: found.op,
        lambda: found["y"],
        lambda: NEGATE.match(op),
        lambda: NEGATE.find_all(op),
        lambda: match.contraction_dims(op),
        lambda: rewrite.greedy(op, []),
        lambda: sweep(module, lambda *_: value, match.any_op()),
    ):
        with raises("a pass has run"):
            use()
    assert "math.tan" in str(op) and "math.tan" not in str(module)


def test_a_pass_leaves_other_modules_and_plain_captures_alone():
    module = parse(BRANCHES)
    other = ir.Module.parse(SOURCE, module.context)
    pattern = NEGATE & match.inputs(0, bit_width="bits")
    (ours,), (theirs,) = pattern.find_all(module), pattern.find_all(other)
    Pipeline([passes.cse()]).run(module)
    assert (ours["bits"], theirs.op.name) == (32, "arith.negf")
    assert linfuse.compile(module)(2.0, True) == -2


def test_a_match_keeps_its_module_alive():
    (found,) = NEGATE.find_all(parse(SOURCE))
    gc.collect()
    assert found.op.parent.name == "func.func"


def test_a_rule_that_runs_a_pass():
    module = parse(SOURCE)
    with raises("ran a pass on its own module"):
        sweep(module, lambda *_: Pipeline([passes.canonicalize()]).run(module))
    assert linfuse.compile(module)(3.0) == 6


def halve(value):
    return arith.mulf(math.absf(value), arith.constant(value.type, 0.5))


def halve_afterwards(found, rewriter):
    with ir.InsertionPoint.after(found.op):
        return halve(found.op.result)


def halve_in_a_region(found, rewriter):
    region = scf.ExecuteRegionOp([found.op.result.type])
    with ir.InsertionPoint(region.region.blocks.append()):
        scf.yield_([halve(found.op.result)])
    return region


def halve_by_hand(found, rewriter):
    half = halve(arith.negf(found.op.operands[0]))
    found.op.result.replace_all_uses_with(half)
    found.op.erase()


@pytest.mark.parametrize(
    "function",
    [
        lambda found, _: halve(found.op.result),
        lambda found, rewriter: rewriter.replace(found.op, halve(found.op.result)),
        halve_afterwards,
        halve_in_a_region,
        halve_by_hand,
    ],
)
def test_a_replacement_may_read_the_result(function):
    assert sweep(module := parse(SOURCE), function) == 1
    assert linfuse.compile(module)(4.0) == 2 * 2 + 2


def test_a_rule_may_return_its_own_op_or_only_read_it():
    for function in (lambda found, _: found.op, lambda found, _: bool(math.absf(found.op.result))):
        assert sweep(module := parse(SOURCE), function) == 1
        assert linfuse.compile(module)(3.0) == 6


def test_a_rule_may_free_an_op_with_a_body_by_hand():
    seen = []

    def erase_functions(found, rewriter):
        seen.append(found.op.name)
        found.op.erase()

    module = parse(SOURCE + SOURCE.replace("main", "other"))
    assert sweep(module, erase_functions, match.any_op()) == 2
    assert seen == ["func.func"] * 2


def too_late(found, rewriter):
    with ir.InsertionPoint(first("func.return", found.op.parent)):
        return math.absf(found.op.operands[0])


def half_built(found, rewriter):
    scf.ExecuteRegionOp([found.op.result.type])
    math.absf(found.op.result)
    raise linfuse.PipelineError("gave up")


@pytest.mark.parametrize(
    ("source", "function", "complaint"),
    [
        (SOURCE, too_late, "does not dominate its use by the arith"),
        (SOURCE, lambda found, _: math.AbsFOp(found.op.operands[0], ip=False), "dominate"),
        (BRANCHES, lambda found, _: first("math.sqrt", found.op.parent), "dominate"),
        (SOURCE, lambda found, _: arith.constant(ir.IndexType.get(), 0), r"gives \(index\)"),
        (SOURCE, lambda *_: 1.5, "not by 1.5"),
        (SOURCE, lambda found, rewriter: rewriter.erase(found), "an op is needed"),
        (SOURCE, lambda found, rewriter: rewriter.erase(found.op.parent.parent), "no block"),
        (SOURCE, half_built, "gave up"),
    ],
)
def test_a_rule_that_fails_changes_nothing(source, function, complaint):
    module = parse(source)
    with raises(complaint):
        sweep(module, function)
    assert str(module) == str(parse(source))


def test_a_value_of_another_module():
    module = parse(SOURCE)
    other = ir.Module.parse(SOURCE, module.context)
    with raises("dominate"):
        sweep(module, lambda *_: first("math.tan", other))


def test_a_rule_that_builds_an_invalid_op_is_named():
    def as_integers(found, rewriter):
        return ir.Operation.create("arith.addi", found.op.results.types, [*found.op.operands] * 2)

    with raises("invalid after the rule as_integers", "arith.addi"):
        sweep(parse(SOURCE), as_integers)


def test_matching_an_invalid_op():
    module = parse("""func.func @f(%x: tensor<4xf32>) {
      %y = linalg.exp ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
      return
    }""")
    op = first("linalg.exp", module)
    op.attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([2, 0], module.context)
    with raises("cannot match"):
        match.rank(1).match(op)


@pytest.mark.parametrize("context_of", [lambda module: module.context, lambda _: ir.Context()])
def test_a_step_may_return_a_new_module(context_of):
    def by_text(module):
        return ir.Module.parse(str(module).replace("addf", "subf"), context_of(module))

    pipeline = linfuse.default_pipeline().insert_before("prepare", by_text)
    assert linfuse.compile(SOURCE, pipeline=pipeline)(3.0) == 12


def test_steps_that_would_do_nothing():
    def lazy(module):
        yield

    for step, complaint in (
        (lambda module: passes.cse(), "returns steps"),
        (lambda module: Pipeline([passes.cse()]), "returns steps"),
        (lazy, "did not run"),
    ):
        with raises(complaint):
            Pipeline([step]).run(parse(SOURCE))
    with raises("Pipeline.parse"):
        Pipeline(["cse"])


def test_a_pass_on_the_wrong_anchor():
    with raises("did you intend to nest"):
        Pipeline([passes.Pass("affine-loop-tile")]).run(parse(SOURCE))
    with raises("IsolatedFromAbove"):
        Pipeline([passes.Pass("cse", anchor="func.func/arith.negf")]).run(parse(SOURCE))


def test_an_anchor_reaches_nested_modules_once():
    text = f"module {{ {SOURCE} module {{ module {{ {SOURCE} }} }} }}"
    Pipeline([passes.Pass("cse", anchor="func.func")]).run(module := parse(text))
    assert "math.tan" not in str(module)
    literal = "builtin.module(func.func(cse),builtin.module(func.func(cse)))"
    Pipeline.parse(literal).run(module := parse(text))
    assert str(module).count("math.tan") == 1


ON_TENSORS = """func.func @main(%x: tensor<?xf32>, %n: f32) -> tensor<?xf32> {
  %r = linalg.abs ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %r : tensor<?xf32>
}"""


def compile_after(step):
    pipeline = linfuse.default_pipeline().insert_before("prepare", step)
    return linfuse.compile(ON_TENSORS, pipeline=pipeline)


@pytest.mark.parametrize("change", [("f32", "f64"), ("?", "99"), (", %arg1: f32", "")])
def test_a_step_cannot_change_the_signature(change):
    with raises("changed the entry function's type"):
        compile_after(lambda module: parse(str(module).replace(*change)))


@pytest.mark.parametrize(
    "step",
    [lambda _: parse(ON_TENSORS), passes.one_shot_bufferize(bufferize_function_boundaries=True)],
    ids=["rebuilt", "bufferized"],
)
def test_a_step_cannot_change_how_a_tensor_is_passed(step):
    x = np.array([-1, -2, -3], np.float32)
    assert (compile_after(step)(x, 0.0).tolist(), x.tolist()) == ([1, 2, 3], [-1, -2, -3])


def test_a_stage_after_the_entry_function_is_gone():
    default = linfuse.default_pipeline()
    with raises("schedule/.* no function @main"):
        linfuse.compile(SOURCE, pipeline=Pipeline([default, default["schedule"]]))
