"""Errors, dumps and remarks of a pipeline."""

import logging
import re
import subprocess
import sys
from pathlib import Path

import linfuse
import numpy as np
import pytest
from linfuse import Pipeline, match, passes
from linfuse.passes import _dumps
from support.checks import equal, parse, raises

WEIGHTED = f"""!t = tensor<2048xf32>
func.func @main(%x: !t, %n: i32) -> !t {{
  %w = arith.constant dense<{np.arange(2048.0).tolist()}> : !t
  %v = arith.constant dense_resource<v> : !t
  %a = linalg.add ins(%x, %w : !t, !t) outs(%x : !t) -> !t
  %r = linalg.add ins(%a, %v : !t, !t) outs(%x : !t) -> !t
  return %r : !t
}}
{{-# dialect_resources: {{builtin: {{v: "0x04000000{np.ones(2048, "f").tobytes().hex()}"}}}} #-}}"""
SCRIPTED = """!t = tensor<32xf32>
!op = !transform.any_op
module attributes {{transform.with_named_sequence}} {{
  func.func @main(%x: !t) -> !t {{
    %r = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
    return %r : !t
  }}
  transform.named_sequence @__transform_main(%root: !op {{transform.readonly}}) {{
    %exp = transform.structured.match ops{{["linalg.exp"]}} in %root : (!op) -> !op
    {}
    transform.yield
  }}
}}"""
SUM_THEN_EXP = """!s = tensor<8xf32>
func.func @main(%x: tensor<8x8xf32>, %start: !s) -> !s {
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<8x8xf32>) outs(%start : !s) dimensions = [1]
  %r = linalg.exp ins(%sum : !s) outs(%start : !s) -> !s
  return %r : !s
}"""


def return_an_int(module):
    op = match.op_named("func.return").find_all(module)[0].op
    op.operands[0] = op.parent.regions[0].blocks[0].arguments[1]


def test_an_error_names_the_one_pass_and_keeps_the_notes():
    tile = "transform.structured.tile_using_forall %exp tile_sizes [8] : (!op) -> (!op, !op)"
    module = parse(SCRIPTED.format(f"%t:2 = {tile}\n%u:2 = {tile}"))
    with raises(r"^transform_interpreter failed:\n.*:11:\d+: error", r":10:\d+: note: invalidated"):
        Pipeline([passes.cse(), passes.transform_interpreter(), passes.cse()]).run(module)


def test_broken_ir_is_blamed_on_its_step_or_its_stage():
    pipeline = Pipeline([Pipeline([return_an_int, str], "first"), Pipeline([passes.cse()], "next")])
    with raises("step first/return_an_int left the module invalid", "type of return operand"):
        pipeline.run(parse(WEIGHTED))
    with raises("stage first left the module invalid"):
        pipeline.run(parse(WEIGHTED), verify="stages")


def test_the_dumps_hold_the_broken_ir_and_an_input_with_its_weights():
    with raises("invalid"):
        Pipeline([passes.cse(), return_an_int]).run(parse(WEIGHTED), dump_dir="dumps")
    first, _, broken = sorted(Path("dumps").iterdir())
    assert broken.name == "002-return_an_int-failed.mlir"
    assert '"func.return"(%arg1)' in broken.read_text()
    equal(linfuse.compile(first)(np.zeros(2048, "f"), 0), np.arange(2048) + 1)


def test_a_dump_runs_the_rest_of_the_pipeline():
    linfuse.default_pipeline().run(module := parse(WEIGHTED), dump_dir="dumps")
    (dump,) = Path("dumps").glob("*-hoist_constants.hoist_constants.mlir")
    command = [sys.executable, "-m", "linfuse", "opt", dump, "--run-reproducer"]
    assert subprocess.check_output(command, text=True).strip() == str(module).strip()


def test_mlir_opt_runs_a_dump_without_python_steps():
    steps = [passes.cse(), passes.symbol_privatize(exclude=["a b"]), passes.symbol_dce()]
    Pipeline(steps).run(parse(WEIGHTED), dump_dir="dumps")
    command = [sys.executable, "-m", "linfuse", "opt", "dumps/001-cse.mlir", "--run-reproducer"]
    assert subprocess.check_output(command, text=True).split() == ["module", "{", "}"]


def test_large_weights_are_dumped_once(monkeypatch):
    monkeypatch.setattr(_dumps, "_MOST_REPEATED_BYTES", 10_000)
    Pipeline([passes.cse()]).run(parse(WEIGHTED), dump_dir="dumps")
    first, second = (path.read_text() for path in sorted(Path("dumps").iterdir()))
    assert len(first) > 30_000 > 3000 > len(second)
    assert second.startswith("// Large constants are left out")


def test_remarks_are_collected_with_their_notes():
    with passes.remarks() as found:
        Pipeline([passes.linfuse_fuse_elementwise()]).run(parse(SUM_THEN_EXP))
    (remark,) = found
    assert remark.message.startswith("not fused: ")
    assert [each.location.start_line for each in (remark, *remark.notes)] == [3, 4]
    with passes.remarks() as in_compile:
        linfuse.compile(SUM_THEN_EXP, cache=False)
    assert remark.message in [each.message for each in in_compile]


def test_remarks_that_nobody_collects_are_logged(caplog):
    module = parse(SCRIPTED.format('transform.debug.emit_remark_at %exp, "here" : !op'))
    Pipeline([passes.transform_interpreter()]).run(module)
    linfuse.compile(SUM_THEN_EXP)
    ((_, level, message),) = caplog.record_tuples
    assert (level, message.splitlines()[0]) == (logging.WARNING, "<source>:5:10: remark: here")


def test_statistics(capfd):
    twice = "func.func @f(%x: f32) -> (f32, f32) { %a = math.sin %x : f32\n %b = math.sin %x : f32"
    Pipeline([passes.cse()]).run(parse(twice + "\n return %a, %b : f32, f32 }"), statistics=True)
    assert re.search(r"[1-9] num-cse'd", capfd.readouterr().err)


def test_the_exception_of_a_plain_function_passes_through():
    def divide(module):
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        Pipeline([divide]).run(parse(SUM_THEN_EXP))
    assert "divide" in caught.value.__notes__[0]
