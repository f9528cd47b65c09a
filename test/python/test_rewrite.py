"""The two rewrite drivers."""

import linfuse
from linfuse import match, rewrite
from mlir.dialects import arith
from support.checks import parse, raises

SOURCE = """
func.func @main(%x: i32) -> i32 {
  %double = arith.addi %x, %x : i32
  %triple = arith.addi %double, %x : i32
  return %triple : i32
}
func.func @other(%x: i32) -> i32 {
  %double = arith.addi %x, %x : i32
  return %double : i32
}"""
ADD = match.op_named("arith.addi")


def becomes(name, build):
    return rewrite.Rule(match.op_named(name), lambda found, _: build(*found.op.operands))


RULES = [becomes("arith.addi", arith.subi), becomes("arith.subi", arith.muli)]


def test_sweep_does_not_revisit_new_ops():
    module = parse(SOURCE)
    assert rewrite.sweep(module, RULES) == 3
    assert linfuse.compile(module)(5) == 5 - 5 - 5


def test_greedy_reaches_a_fixed_point():
    module = parse(SOURCE)
    assert rewrite.greedy(module, RULES) == 6
    assert linfuse.compile(module)(5) == 5**3


def test_greedy_gives_up_on_rules_that_undo_each_other():
    with raises("no fixed point"):
        rewrite.greedy(parse(SOURCE), [RULES[0], becomes("arith.subi", arith.addi)])


def test_the_first_rule_that_does_not_decline_wins():
    module = parse(SOURCE)
    rewrite.sweep(
        module, [rewrite.Rule(ADD, lambda *_: False), becomes("arith.addi", arith.muli), *RULES]
    )
    assert linfuse.compile(module)(5) == 5**3


def test_rules_share_a_state_for_each_function():
    seen = []

    @rewrite.rule(ADD)
    def count(found, rewriter):
        rewriter.state.append(found.op.location.start_line)
        seen.append(list(rewriter.state))

    assert rewrite.sweep(parse(SOURCE), [count], state=list) == 0
    assert seen == [[3], [3, 4], [8]]


def test_an_erased_op_raises():
    module = parse(SOURCE)
    (earlier, *_) = ADD.capture("sum").find_all(module)
    stale = earlier.op
    rewrite.sweep(module, RULES)
    for use in (lambda: earlier.op, lambda: earlier["sum"], lambda: ADD.match(stale)):
        with raises("has been erased"):
            use()
    with raises("has been erased"):
        rewrite.sweep(module, [rewrite.Rule(match.op_named("arith.subi"), lambda *_: stale)])


def test_a_bad_replacement_changes_nothing():
    module = parse(SOURCE)
    before = str(module)
    with raises("still in use"):
        rewrite.sweep(module, [rewrite.Rule(ADD, lambda found, rewriter: rewriter.erase(found.op))])
    with raises(r"gives \(i32\), but its replacement gives \(i32, i32\)"):
        rewrite.sweep(module, [rewrite.Rule(ADD, lambda found, _: list(found.op.operands))])
    assert str(module) == before


def test_a_rule_is_a_step():
    @rewrite.rule(ADD)
    def multiply(found, rewriter):
        return arith.muli(*found.op.operands)

    pipeline = linfuse.default_pipeline().insert_before("prepare", multiply)
    assert linfuse.compile(SOURCE, pipeline=pipeline)(5) == 5**3
    assert linfuse.compile(SOURCE, pipeline=pipeline.drop("multiply"))(5) == 15
