"""Time the manual's two-level schedule beside the default one, on a matmul, a bias and a ReLU."""

import argparse
import statistics
import sys
import time

import linfuse
import numpy as np
from linfuse import passes
from linfuse.transform import TileAndFuseOp
from mlir import ir
from mlir.dialects.transform import extras, structured

M, K, N = 512, 1024, 1024
LAYER = f"""
!x = tensor<{M}x{K}xf32>
!w = tensor<{K}x{N}xf32>
!y = tensor<{M}x{N}xf32>
func.func @main(%x: !x, %w: !w, %b: tensor<{N}xf32>) -> !y {{
  %empty = tensor.empty() : !y
  %zeros = arith.constant dense<0.0> : !y
  %bias = linalg.broadcast ins(%b : tensor<{N}xf32>) outs(%empty : !y) dimensions = [0]
  %dense = linalg.matmul ins(%x, %w : !x, !w) outs(%bias : !y) -> !y
  %relu = linalg.max ins(%dense, %zeros : !y, !y) outs(%empty : !y) -> !y
  return %relu : !y
}}"""


def scheduled(outer: list[int], inner: list[int]) -> linfuse.Pipeline:
    def two_levels(root: extras.OpHandle) -> None:
        tiles = TileAndFuseOp(root.match_ops("linalg.max"), tile_sizes=outer)
        matmul = structured.MatchOp.match_op_names(tiles.loops, ["linalg.matmul"])
        structured.TileUsingForOp(matmul.result, sizes=inner)

    def add_schedule(module: ir.Module) -> None:
        module.operation.attributes["transform.with_named_sequence"] = ir.UnitAttr.get()
        extras.insert_transform_script(module.body, two_levels)

    steps = add_schedule, passes.transform_interpreter()
    return linfuse.default_pipeline().insert_before("prepare", *steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--outer", type=int, nargs=2, default=[128, 256], metavar=("M", "N"))
    parser.add_argument("--inner", type=int, nargs=3, default=[0, 0, 256], metavar=("M", "N", "K"))
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    random = np.random.default_rng(0)
    arrays = [random.integers(-3, 4, shape).astype(np.float32) for shape in ((M, K), (K, N), N)]
    pipelines = None, scheduled(options.outer, options.inner)
    for label, constants in (("arguments", {}), ("constants", dict(enumerate(arrays[1:], 1)))):
        bound = {"constants": constants} if constants else {}
        forms = [
            linfuse.compile(LAYER, threads=options.threads, pipeline=pipeline, **bound)
            for pipeline in pipelines
        ]
        inputs = arrays[: 3 - len(constants)]
        if not np.array_equal(*(form(*inputs) for form in forms)):
            sys.exit("the results differ")
        samples: list[list[float]] = [[], []]
        for _ in range(options.turns):
            for form, own in zip(forms, samples, strict=True):
                start = clock()
                form(*inputs)
                own.append(clock() - start)
        default, ours = map(statistics.median, samples)
        print(
            f"weights as {label}: default {default * 1e3:.2f} ms, "
            f"two levels {ours * 1e3:.2f} ms, ratio {ours / default:.2f}"
        )


if __name__ == "__main__":
    main()
