"""Passes that are written in Python, and pipelines as text."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import linfuse
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linfuse import Pipeline, match, passes, rewrite
from linfuse.passes import Pass
from mlir.dialects import math
from support.checks import parse, raises

SINE = """func.func @main(%x: f32) -> f32 {
  %y = math.sin %x : f32
  return %y : f32
}"""
calls = []


@passes.register("record")
def record(
    module,
    times: int = 1,
    *,
    scale: float = 1.0,
    is_on=False,
    label: str = "",
    sizes: Sequence[int] = (),
    words: list[str] | None = None,
    mode: Literal["fast", "slow"] = "fast",
):
    calls.append({name: value for name, value in locals().items() if name != "module"})


@passes.register("needy")
def needy(module, *, count: "int"):
    raise ValueError(f"no {count}")


@passes.register("sine-to-cosine")
@rewrite.rule(match.op_named("math.sin"))
def sine_to_cosine(found, rewriter):
    return math.cos(found.op.operands[0])


def options_of(step):
    Pipeline([step]).run(parse(SINE))
    return calls.pop()


def test_text_gives_a_pass_its_typed_options():
    text = """builtin.module( record{times=3 scale=2 is-on label="a, {b}) c" sizes={4,-8}
        words=x,'y "z"' mode=slow} )"""
    assert options_of(Pipeline.parse(text)) == {
        "times": 3,
        "scale": 2.0,
        "is_on": True,
        "label": "a, {b}) c",
        "sizes": (4, -8),
        "words": ["x", 'y "z"'],
        "mode": "slow",
    }
    assert options_of(Pipeline.parse("builtin.module(record{label=12})"))["label"] == "12"


def test_each_way_to_name_a_registered_pass():
    assert options_of(record(times=2)) == options_of(Pass("record", {"times": 2}))
    assert options_of(record)["times"] == 1
    record(parse(SINE), 5)
    assert calls.pop()["times"] == 5


TEXT = st.text("ab1 ,={}()'-", max_size=6)


@settings(max_examples=60)
@given(st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), TEXT, st.lists(TEXT))
def test_options_survive_printing(times, scale, label, words):
    step = record(times=times, scale=scale, label=label, words=words)
    assert list(Pipeline.parse(str(Pipeline([step])))) == [step]


DEFAULT = linfuse.default_pipeline()


@pytest.mark.parametrize(
    "pipeline",
    [
        Pipeline(),
        Pipeline([record(times=3), Pipeline([passes.canonicalize(top_down=False)], "inner")]),
        Pipeline([passes.linalg_fold_into_elementwise(), passes.lower_vector_mask()]),
        Pipeline([Pass("affine-loop-tile", {"tile-sizes": [4, 8], "separate": True}, "func.func")]),
        Pipeline([Pass("inline", {"default-pipeline": "", "op-pipelines": ["func.func(cse)"]})]),
        Pipeline([Pass("cse", anchor="builtin.module/func.func"), sine_to_cosine]),
        DEFAULT,
        DEFAULT.insert_after("insert_guards", record(times=2)).drop("put_channels_last"),
        Pipeline([step for stage in DEFAULT for step in stage]),
    ],
    ids=lambda _: "",
)
def test_a_printed_pipeline_parses_back(pipeline):
    again = Pipeline.parse(str(pipeline))
    assert (again, hash(again), str(again)) == (pipeline, hash(pipeline), str(pipeline))
    assert again != Pipeline([pipeline, passes.cse()])


def test_the_parsed_default_pipeline_compiles_and_keeps_its_stages():
    pipeline = Pipeline.parse(str(DEFAULT)).insert_before("prepare", sine_to_cosine)
    assert linfuse.compile(SINE, pipeline=pipeline)(0.0) == 1


def test_an_anchor_holds_each_pass_inside_it():
    assert list(
        Pipeline.parse("builtin.module(func.func(cse,canonicalize{max-iterations=2}))")
    ) == [
        Pass("cse", anchor="func.func"),
        Pass("canonicalize", {"max-iterations": 2}, "func.func"),
    ]


@pytest.mark.parametrize(
    ("inside", "complaint"),
    [
        ("canonicalise", "did you mean 'canonicalize'"),
        ("zzz", "no pass is called 'zzz'"),
        ("record{time=3}", "did you mean 'times'"),
        ("record{times=many}", "'many', but it has to be a 64-bit int"),
        ("record{times}", "64-bit int"),
        ("record{times=1 times=2}", "given twice"),
        ("record{sizes=1,x}", "each element a 64-bit int"),
        ("record{mode=lazy}", "one of 'fast', 'slow'"),
        ("needy", "needs the option 'count'"),
        ("func.func(record)", "runs on the module"),
        ("func.func(stage-lower)", "runs on the module"),
        ("func.func(convert-to-llvm)", "runs on a module"),
        ("func.func(symbol-privatize,convert-func-to-llvm)", "restricted to 'builtin.module'"),
        ("func.fun(cse)", "did you mean 'func.func'"),
        ("canonicalize{max-iterations=0}", "positive"),
        ("func.func(affine-loop-tile{tile-sizes=4,0})", "from 1 to"),
        ("func.func(affine-loop-tile{size=4})", "no such option size"),
        ("cse,", "expected the name of a pass"),
        ("cse cse", "expected ',' or"),
        ("cse)", "has ended"),
        ("record{times=1", "never closed"),
        ('record{label="a}', "quote is never closed"),
        ("<python count>", "register"),
        ("any(" * 100, "nests deeper"),
    ],
)
def test_bad_text_says_what_is_wrong(inside, complaint):
    with raises(complaint):
        Pipeline.parse(f"builtin.module({inside})")


def test_bad_registrations():
    with raises("wrapped in builtin.module"):
        Pipeline.parse("cse")
    with raises("takes a name"):
        passes.register(lambda module: None)
    for name in ("cse", "affine-loop-tile", "stage-mine"):
        with raises("belongs to MLIR or to linfuse"):
            passes.register(name)(lambda module: None)
    with raises("already registered"):
        passes.register("record")(lambda module: None)
    with raises("takes the module"):
        passes.register("new")(lambda: None)
    for function in (lambda module, size: 0, lambda module, size={}: 0, lambda module, **size: 0):
        with raises("option 'size'"):
            passes.register("new")(function)


def test_an_exception_in_a_pass_names_it():
    with pytest.raises(linfuse.PipelineError, match="needy failed: ValueError: no 2") as caught:
        Pipeline([needy(count=2)]).run(parse(SINE))
    assert isinstance(caught.value.__cause__, ValueError)


def test_opt_runs_stages_and_the_passes_of_a_script():
    Path("mine.py").write_text(
        "from linfuse import passes\n"
        "@passes.register('greet')\n"
        "def greet(module, *, name: str):\n"
        "    print('hello', name, 'llvm.func' in str(module))\n"
    )
    text = f"{str(DEFAULT)[:-1]},greet{{name=you}})"
    command = [sys.executable, "-m", "linfuse", "opt", "--script=mine.py", "-split-input-file"]
    source = f"{SINE}\n// -----\n{SINE}"
    output = subprocess.check_output([*command, "-p", text], input=source, text=True)
    assert output.count("hello you True") == 2
    assert "llvm.return" in output.split("// -----")[1]
