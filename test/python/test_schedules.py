"""What a Transform script has tiled keeps its loops, and gets the rest of the pipeline."""

import linfuse
import numpy as np
import pytest
from linfuse import Pipeline, match, passes
from linfuse.transform import FuseBuffersOp, FuseElementwiseOp, TileAndFuseOp
from mlir import ir
from mlir.dialects import transform
from mlir.dialects.transform import extras, structured
from support.checks import data, equal, parse, raises

M, K, N = 100, 70, 300
WEIGHTS = data(K, N)


def layer(is_constant=False, is_transposed=False):
    stored = WEIGHTS.T.copy() if is_transposed else WEIGHTS
    maps = ["(m, k)", "(n, k)" if is_transposed else "(k, n)", "(m, n)"]
    return f"""!x = tensor<{M}x{K}xf32>
    !w = tensor<{"x".join(map(str, stored.shape))}xf32>
    !y = tensor<{M}x{N}xf32>
    func.func @main(%x: !x, %b: tensor<{N}xf32>, %given: !w) -> !y {{
      %literal = arith.constant dense<"0x{stored.tobytes().hex()}"> : !w
      %empty = tensor.empty() : !y
      %zeros = arith.constant dense<0.0> : !y
      %bias = linalg.broadcast ins(%b : tensor<{N}xf32>) outs(%empty : !y) dimensions = [0]
      %dense = linalg.matmul
          indexing_maps = [{", ".join(f"affine_map<(m, n, k) -> {each}>" for each in maps)}]
          ins(%x, {"%literal" if is_constant else "%given"} : !x, !w) outs(%bias : !y) -> !y
      %relu = linalg.max ins(%dense, %zeros : !y, !y) outs(%empty : !y) -> !y
      return %relu : !y
    }}"""


def applying(script):
    def add_script(module):
        module.operation.attributes["transform.with_named_sequence"] = ir.UnitAttr.get()
        extras.insert_transform_script(module.body, script)

    return Pipeline([add_script, passes.transform_interpreter()], "script")


def matmul_in(handle):
    return structured.MatchOp.match_op_names(handle, ["linalg.matmul"]).result


def two_levels(outer, inner):
    def script(root):
        tiles = TileAndFuseOp(root.match_ops("linalg.max"), tile_sizes=outer)
        structured.TileUsingForOp(matmul_in(tiles.loops), sizes=inner)

    return script


def ours_twice(root):
    rows = extras.constant_param(50)
    outer = TileAndFuseOp(root.match_ops("linalg.max"), tile_sizes=[rows, 192])
    TileAndFuseOp(outer.transformed, tile_sizes=[10, 0])


def upstreams_forall(root):
    tiles = structured.TileUsingForallOp(matmul_in(root), tile_sizes=[25, 192])
    structured.TileUsingForOp(tiles.tiled_op, sizes=[0, 0, 35])


def upstreams_fuse(root):
    structured.FuseOp(root.match_ops("linalg.max"), tile_sizes=[20, 192])


def compiled(script, **form):
    """Check the values, and return the contraction's tile and whether its weights are packed."""
    seen = []

    def look(module):
        pattern = match.contraction_body("arith.mulf", "arith.addf") & match.dims(sizes="sizes")
        (found,) = pattern.find_all(module)
        seen.append((found["sizes"], "floordiv" in str(found.op.attributes["indexing_maps"])))

    pipeline = linfuse.default_pipeline().insert_before("prepare", applying(script))
    run = linfuse.compile(
        layer(**form), threads=2, pipeline=pipeline.insert_before("schedule", look)
    )
    x, bias = data(M, K), data(N)
    stored = WEIGHTS.T if form.get("is_transposed") else WEIGHTS
    equal(run(x, bias, stored), np.maximum(x @ WEIGHTS + bias, 0))
    return seen[0]


@pytest.mark.parametrize(
    ("script", "tile"),
    [
        (two_levels([50, 192], [0, 0, 14]), [50, None, 14]),
        (two_levels([32, 0], [6, 192, 32]), [None, None, None]),
        (ours_twice, [10, None, K]),
        (upstreams_forall, [25, None, 35]),
        (upstreams_fuse, [20, None, K]),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_tiles_are_kept_and_their_weights_are_packed(script, tile, is_constant):
    assert compiled(script, is_constant=is_constant, is_transposed=is_constant) == (tile, True)


def test_weights_stay_as_they_are_where_packing_cannot_help():
    assert compiled(two_levels([50, 75], [0, 25, 0]), is_constant=True)[0] == [50, 25, K]
    assert compiled(two_levels([0, 100], [0, 70, 0]), is_constant=True) == ([M, None, K], False)
    assert compiled(two_levels([0, 192], [0, 0, 35])) == ([M, None, 35], False)


def test_tiles_are_threaded_and_vectorized():
    script = applying(two_levels([50, 100], [0, 0, 35]))
    pipeline = linfuse.default_pipeline().insert_before("prepare", script)
    (kernel,) = linfuse.explain(layer(), threads=2, pipeline=pipeline).kernels
    assert (kernel.tile_sizes, kernel.threaded, kernel.vectorized) == ((50, 100), True, True)


def test_the_builders_give_handles_to_the_tile_the_loop_and_the_fused_ops():
    def script(root):
        op = TileAndFuseOp(root.match_ops("linalg.max"), tile_sizes=[8])
        for name in ("transformed", "loops", "fused"):
            transform.AnnotateOp(getattr(op, name), f"test.{name}")

    applying(script).run(module := parse(layer()))
    ops = [found.op for found in match.any_op().find_all(module)]
    assert [(op.name, name) for op in ops for name in op.attributes if "test." in name] == [
        ("scf.forall", "test.loops"),
        ("linalg.broadcast", "test.fused"),
        ("linalg.matmul", "test.fused"),
        ("linalg.max", "test.transformed"),
    ]


def test_the_builders_that_take_a_function():
    applying(lambda root: FuseElementwiseOp(root, remarks=True)).run(module := parse(layer()))
    assert "fuse_elementwise %arg0 {remarks}" in str(module)
    module = parse("""func.func @f(%x: memref<64xf32>) {
      linalg.exp ins(%x : memref<64xf32>) outs(%x : memref<64xf32>)
      return
    }""")
    applying(lambda root: FuseBuffersOp(root.match_ops("func.func"), tile_sizes=[8])).run(module)
    assert "step (8)" in str(module)


@pytest.mark.parametrize("sizes", [8, [-1], [2.5], "8"])
def test_bad_tile_sizes(sizes):
    with raises("tile_sizes is a list"):
        applying(lambda root: TileAndFuseOp(root, tile_sizes=sizes)).run(parse(layer()))
