"""The options that `compile` and `explain` share: `target`, `pipeline`, and `dump_dir` beside."""

import json
import platform
from pathlib import Path

import linfuse
import pytest
from linfuse import Pipeline, _cli
from linfuse._target.target import Target
from support.checks import adds, data, equal, file, multiplies, parse, raises
from support.programs import MATMULS, add, repeated

STAGES = linfuse.default_pipeline().names
CHAIN = repeated([("%next", "mul", "%v, %y")], 2)

x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86-64 CPUs")


def foreign_cpu():
    """No CPU has both AMD's XOP and what came after it."""
    return next(name for name in ("bdver2", "znver4") if Target.named(name, 1).why_not_on_host())


@x86_64
def test_a_target_decides_the_code_and_the_entry():
    names = ("x86-64", "x86-64-v2", None)
    for name in names:
        adds(linfuse.compile(add(), target=name))
    assert len(list(Path("cache").glob("*.entry"))) == len(names)
    reports = [linfuse.explain(MATMULS, target=name) for name in ("x86-64-v2", "x86-64-v4")]
    narrow, wide = (report.kernels[0].plans[-1].register_block for report in reports)
    assert narrow != wide


@x86_64
def test_a_target_that_the_host_cannot_run_is_only_described():
    name = foreign_cpu()
    assert linfuse.explain(add(), target=name).kernels
    with pytest.raises(linfuse.ArgumentError, match=f"cannot run code for {name}.*lacks"):
        linfuse.compile(add(), target=name)
    with pytest.raises(linfuse.ArgumentError, match="cannot run"):
        linfuse.explain(add(), target=name, profile=True)


@x86_64
def test_the_commands_take_a_target(capsys):
    path = str(file(add().encode()))
    assert _cli.main(["explain", path, "--json", "--target", foreign_cpu()]) == 0
    assert json.loads(capsys.readouterr().out)["kernels"]
    assert _cli.main(["run", path, "--target", "x86-64-v2"]) == 0
    assert _cli.main(["run", path, "--target", foreign_cpu()]) == 1
    assert "cannot run" in capsys.readouterr().err


@pytest.mark.parametrize("function", [linfuse.compile, linfuse.explain])
@pytest.mark.parametrize(
    "option", [{"target": "pentium9"}, {"target": 3}, {"pipeline": "cse"}, {"libraries": "a.so"}]
)
def test_a_wrong_option_is_named(function, option):
    with pytest.raises(linfuse.ArgumentError, match=next(iter(option))):
        function(add(), **option)


def test_a_cached_program_is_dumped_too():
    linfuse.compile(add())
    adds(linfuse.compile(add(), dump_dir="dumps"))
    dumps = sorted(Path("dumps").iterdir())
    assert "linalg.add" in dumps[0].read_text()
    assert "llvm.func" in dumps[-1].read_text()
    with pytest.raises(linfuse.ArgumentError, match="dump_dir"):
        linfuse.compile(add(), dump_dir=True)


def test_explain_follows_a_pipeline():
    def lower(_):
        """It has the name of a stage, and is none."""

    apart = linfuse.default_pipeline().drop("fuse_elementwise").drop("tile_and_fuse")
    assert len(linfuse.explain(CHAIN).kernels) == 1
    assert len(linfuse.explain(CHAIN, pipeline=Pipeline([lower, apart])).kernels) == 2
    scalar = linfuse.default_pipeline().drop("generate_leaves")
    assert [k.vectorized for k in linfuse.explain(CHAIN, pipeline=scalar).kernels] == [False]


@pytest.mark.parametrize("stage", [s for s in STAGES if s not in ("prepare", "bufferize", "lower")])
def test_a_stage_that_only_saves_time_can_be_dropped(stage):
    multiplies(linfuse.compile(MATMULS, pipeline=linfuse.default_pipeline().drop(stage)), 9)


@pytest.mark.parametrize("stage", ["prepare", "bufferize", "lower"])
def test_a_stage_that_is_needed_is_named(stage):
    source = """!t = tensor<3x4xf32>
    func.func @main(%x: !t) -> !t {
      %y = linalg.softmax dimension(1) ins(%x : !t) outs(%x : !t) -> !t
      return %y : !t
    }"""
    with pytest.raises(linfuse.PipelineError, match=f"stage '{stage}'"):
        linfuse.compile(source, pipeline=linfuse.default_pipeline().drop(stage))


@pytest.mark.parametrize("stage", ["outline", "generate_leaves", "lower"])
def test_late_stages_refuse_tensors(stage):
    with raises("stage 'bufferize'"):
        linfuse.default_pipeline()[stage].run(parse(add()))


@pytest.mark.parametrize(
    ("step", "complaint"),
    [("linfuse_bufferize", "'bufferize'"), ("reconcile_unrealized_casts", "LLVM")],
)
def test_a_step_that_is_needed_is_missed(step, complaint):
    with pytest.raises(linfuse.PipelineError, match=complaint):
        linfuse.compile(add(), pipeline=linfuse.default_pipeline().drop(step))


def test_bound_constants_need_their_stage():
    w, pipeline = data(37, 67), linfuse.default_pipeline()
    equal(linfuse.compile(add(), constants={1: w}, pipeline=pipeline)(w), 2 * w)
    with pytest.raises(linfuse.PipelineError, match=r"argument 1.*'hoist_constants'"):
        linfuse.compile(add(), constants={1: w}, pipeline=pipeline.drop("hoist_constants"))
