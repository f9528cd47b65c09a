"""Another compiler links the passes, from the installed package."""

import re
import subprocess
from pathlib import Path

import linfuse

EXAMPLE = Path(__file__).parents[2] / "examples" / "opt"
SOURCE = """
!m = tensor<64x64xf32>
#id = affine_map<(i, j) -> (i, j)>
func.func @scheduled(%x: !m) -> !m {
  %e = linalg.exp ins(%x : !m) outs(%x : !m) -> !m
  %r = linalg.sqrt {linfuse.tile_sizes = array<i64: 8, 0>} ins(%e : !m) outs(%x : !m) -> !m
  return %r : !m
}
func.func @categories(%x: !m, %row: tensor<64xf32>) -> !m {
  %rows = linalg.broadcast ins(%row : tensor<64xf32>) outs(%x : !m) dimensions = [0] {linfuse.keep}
  %r = linalg.generic {indexing_maps = [#id, #id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%x, %rows : !m, !m) outs(%x : !m) {
  ^bb0(%a: f32, %b: f32, %old: f32):
    %difference = arith.subf %a, %b : f32
    linalg.yield %difference : f32
  } -> !m
  return %r : !m
}
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_example_opt_builds_and_runs(tmp_path):
    run("cmake", "-S", EXAMPLE, "-B", tmp_path, f"-DLinfuse_DIR={linfuse.cmake_dir()}")
    run("cmake", "--build", tmp_path)
    tool = tmp_path / "example-opt"

    scheduled, categories = run(tool, "--example-simplify", input=SOURCE).split("@categories")
    assert re.search(r"scf.forall .* step \(8\).*math.exp.*math.sqrt", scheduled, re.DOTALL)
    assert re.findall(r"linalg\.\w+ ", categories) == ["linalg.elementwise "]
    assert "ins(%arg0, %arg1 :" in categories

    lowered = run(tool, "--linfuse-tile-and-fuse=tile-sizes=4", "--linfuse-bufferize", input=SOURCE)
    assert "step (4)" in lowered
    assert "tensor<" not in lowered

    script = EXAMPLE.parent / "transform_schedule.mlir"
    assert "step (32, 64)" in run(tool, script, "--transform-interpreter")
