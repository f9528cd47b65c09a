"""The typed passes, and pipelines of them."""

import subprocess
import sys
from pathlib import Path

import linfuse
import numpy as np
import pytest
from linfuse import Pipeline, passes
from support.checks import data, equal, parse, raises
from support.programs import add
from test_upstream_passes import EFFECTS

ON_TENSORS = """!m = tensor<8x8xf32>
func.func @main(%a: !m, %b: !m) -> !m {{
  %empty = tensor.empty() : !m
  {}
  return %result : !m
}}"""
ON_BUFFERS = """!m = memref<8x8xf32>
func.func @main(%a: !m, %b: !m) -> !m {
  %result = memref.alloc() : !m
  linalg.copy ins(%a : !m) outs(%result : !m)
  linalg.matmul ins(%a, %b : !m, !m) outs(%result : !m)
  return %result : !m
}"""
MATMUL = ON_TENSORS.format("%result = linalg.matmul ins(%a, %b : !m, !m) outs(%a : !m) -> !m")
SUM = ON_TENSORS.format("%result = linalg.add ins(%a, %b : !m, !m) outs(%empty : !m) -> !m")
ADD = "linalg.elementwise kind=#linalg.elementwise_kind<add> ins(%a, %other : !m, !m)"
TRANSPOSED = ON_TENSORS.format(
    "%other = linalg.transpose ins(%b : !m) outs(%empty : !m) permutation = [1, 0]\n"
    f"%result = {ADD} outs(%empty : !m) -> !m"
)
BROADCAST = ON_TENSORS.format(
    "%row = tensor.extract_slice %b[0, 0] [1, 8] [1, 1] : !m to tensor<8xf32>\n"
    "%other = linalg.broadcast ins(%row : tensor<8xf32>) outs(%empty : !m) dimensions = [0]\n"
    f"%result = {ADD} outs(%empty : !m) -> !m"
)


def with_corner(rank):
    """a + b[0, 0], where that element is a tensor of ones of `rank`."""
    of = f"tensor<{'1x' * rank}f32>"
    return ON_TENSORS.format(f"""
      %corner = tensor.extract_slice %b[0, 0] [1, 1] [1, 1] : !m to {of}
      %result = linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
          affine_map<(i, j) -> ({", ".join("0" * rank)})>, affine_map<(i, j) -> (i, j)>]}}
          ins(%corner : {of}) outs(%a : !m) {{
      ^bb0(%x: f32, %y: f32):
        %sum = arith.addf %x, %y : f32
        linalg.yield %sum : f32
      }} -> !m""")


DEPTHWISE = ON_TENSORS.format("""
  %image = tensor.expand_shape %a [[0, 1, 2], [3]] output_shape [1, 1, 8, 8]
      : !m into tensor<1x1x8x8xf32>
  %taps = tensor.extract_slice %b[0, 0] [1, 8] [1, 1] : !m to tensor<1x8xf32>
  %filter = tensor.expand_shape %taps [[0, 1], [2, 3]] output_shape [1, 1, 8, 1]
      : tensor<1x8xf32> into tensor<1x1x8x1xf32>
  %start = arith.constant dense<0.0> : tensor<1x1x8x8x1xf32>
  %scaled = linalg.depthwise_conv_2d_nhwc_hwcm {strides = dense<1> : tensor<2xi64>,
                                                dilations = dense<1> : tensor<2xi64>}
      ins(%image, %filter : tensor<1x1x8x8xf32>, tensor<1x1x8x1xf32>)
      outs(%start : tensor<1x1x8x8x1xf32>) -> tensor<1x1x8x8x1xf32>
  %result = tensor.collapse_shape %scaled [[0, 1, 2], [3, 4]] : tensor<1x1x8x8x1xf32> into !m""")
GENERALIZE = passes.linalg_generalize_named_ops()
BLOCKS = {"block_factors": [4, 2, 4], "mnk_order": [1, 0, 2], "mnk_padded_multiples": [3, 3, 3]}


def product(a, b):
    return a + a @ b


# The steps, a program, what it computes, and text that the steps bring in (+) or take out (-).
RUNS = [
    (
        [passes.convert_elementwise_to_linalg()],
        ON_TENSORS.format("%result = arith.addf %a, %b : !m"),
        np.add,
        "+linalg.generic",
    ),
    ([passes.convert_linalg_to_affine_loops()], ON_BUFFERS, product, "+affine.for"),
    ([passes.convert_linalg_to_loops()], ON_BUFFERS, product, "+scf.for"),
    ([passes.convert_linalg_to_parallel_loops()], ON_BUFFERS, product, "+scf.parallel"),
    ([passes.linalg_block_pack_matmul(block_factors=[4, 4, 4])], MATMUL, product, "+linalg.pack"),
    (
        [passes.linalg_block_pack_matmul(**BLOCKS, lhs_transpose_inner_blocks=True)],
        MATMUL,
        product,
        "+linalg.unpack",
    ),
    (
        [GENERALIZE, passes.linalg_fuse_elementwise_ops()],
        TRANSPOSED,
        lambda a, b: a + b.T,
        "+ins(%arg0, %arg1",
    ),
    (
        [passes.linalg_fold_into_elementwise()],
        TRANSPOSED,
        lambda a, b: a + b.T,
        "-linalg.transpose",
    ),
    (
        [passes.linalg_fold_into_elementwise()],
        BROADCAST,
        lambda a, b: a + b[0],
        "-linalg.broadcast",
    ),
    (
        [passes.linalg_fold_unit_extent_dims()],
        with_corner(2),
        lambda a, b: a + b[0, 0],
        "+tensor<f32>",
    ),
    ([GENERALIZE], MATMUL, product, "+linalg.generic"),
    (
        [passes.linalg_inline_scalar_operands()],
        with_corner(0),
        lambda a, b: a + b[0, 0],
        "+tensor.extract ",
    ),
    ([passes.linalg_morph_ops(named_to_category=True)], SUM, np.add, "+linalg.elementwise"),
    (
        [GENERALIZE, passes.linalg_morph_ops(generic_to_category=True)],
        MATMUL,
        product,
        "+linalg.contract",
    ),
    (
        [GENERALIZE, passes.linalg_specialize_generic_ops()],
        TRANSPOSED,
        lambda a, b: a + b.T,
        "+linalg.add",
    ),
    ([passes.simplify_depthwise_conv()], DEPTHWISE, lambda a, b: a * b[0], "-hwcm"),
    ([passes.linfuse_tile_and_fuse(tile_sizes=[3, 5, 2])], MATMUL, product, "+scf.forall"),
    ([passes.linfuse_fuse_buffers(tile_sizes=[3, 5, 2])], ON_BUFFERS, product, "+scf.forall"),
]


@pytest.mark.parametrize(
    ("steps", "text", "function", "change"), RUNS, ids=[run[0][-1].name for run in RUNS]
)
def test_output_of_a_pass_computes_the_same(steps, text, function, change):
    module, is_added = parse(text), change[0] == "+"
    assert (change[1:] in str(module)) != is_added
    Pipeline(steps).run(module)
    assert (change[1:] in str(module)) == is_added
    a, b = data(8, 8), data(8, 8)
    equal(linfuse.compile(module)(a, b), function(a, b))


def test_generated_files_are_up_to_date():
    script = Path(__file__).parents[2] / "build_tools" / "generate_passes.py"
    assert subprocess.run([sys.executable, script, "--check"]).returncode == 0


def test_every_pass_is_seen_to_change_a_program():
    here = {step.name.replace("-", "_") for steps, *_ in RUNS for step in steps}
    lit = "".join(path.read_text() for path in (Path(__file__).parents[1] / "lit").glob("*.mlir"))
    in_lit = {name for name in passes.__all__ if name.replace("_", "-") in lit}
    assert set(passes.__all__) - {*here, *in_lit, *EFFECTS} <= {"Pass", "Remark", "register"}


def test_bad_options_are_errors():
    with raises("tile_size", "did you mean 'tile_sizes'"):
        passes.linfuse_tile_and_fuse(tile_size=[8])
    with raises("a list"):
        passes.linfuse_tile_and_fuse(tile_sizes=8)
    for factors in ([4], [0, 4, 4], [-1, 4, 4]):
        with raises("three sizes"):
            passes.linalg_block_pack_matmul(block_factors=factors)
    with raises("permutation"):
        passes.linalg_block_pack_matmul(block_factors=[2, 2, 2], mnk_order=[0, 0, 1])
    with raises("tile sizes go from 0"):
        Pipeline([passes.linfuse_tile_and_fuse(tile_sizes=[-1])]).run(parse(MATMUL))
    with raises("no-such-pass"):
        Pipeline([passes.Pass("no-such-pass")]).run(parse(MATMUL))
    with raises(r"cse\(\)"):
        Pipeline([passes.cse])


def test_pipeline_prints_as_linfuse_opt_takes_it():
    pipeline = Pipeline([GENERALIZE, Pipeline([passes.linfuse_tile_and_fuse(tile_sizes=[4, 2])])])
    command = [sys.executable, "-m", "linfuse", "opt", "-p", str(pipeline)]
    pipeline.run(module := parse(MATMUL))
    assert subprocess.check_output(command, input=MATMUL, text=True).strip() == str(module).strip()


def test_pipeline_mixes_in_functions_and_dumps_and_times(tmp_path):
    seen = []

    def look(module):
        seen.append("linalg.generic" in str(module))

    timings = Pipeline([look, GENERALIZE, look]).run(parse(SUM), dump_dir=tmp_path, timed=True)
    assert seen == [False, True]
    assert [timing.step for timing in timings] == ["look", "linalg_generalize_named_ops", "look"]
    assert ["linalg.add" in f.read_text() for f in sorted(tmp_path.glob("*.mlir"))] == [1, 1, 0, 0]


def test_stages_of_the_default_pipeline_can_be_changed():
    default, calls, a = linfuse.default_pipeline(), [], data(37, 67)
    changed = [
        default.insert_before("schedule", calls.append),
        default.replace("fuse_elementwise", passes.linalg_fuse_elementwise_ops()),
        *(default.drop(name) for name in default.names if name not in ("bufferize", "lower")),
    ]
    for pipeline in changed:
        equal(linfuse.compile(add(), pipeline=pipeline)(a, a), a + a)
    assert len(calls) == 1
    with raises("did you mean 'schedule'"):
        default.drop("shedule")
    with raises("needs the stage 'lower'"):
        linfuse.compile(add(), pipeline=default.drop("lower"))
