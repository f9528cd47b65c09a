"""Run passes on a module, and put a step of your own into the pipeline that `compile` runs."""

from pathlib import Path

import linfuse
import numpy as np
from linfuse import Pipeline, match, passes
from mlir import ir

SOURCE = Path(__file__).with_name("mlp.mlir")

tiling = Pipeline([passes.linfuse_tile_and_fuse(tile_sizes=[32]), passes.canonicalize()])
print(tiling)  # What `linfuse opt -p` takes.
module = ir.Module.parse(SOURCE.read_text(), ir.Context())
for timing in tiling.run(module, timed=True):
    print(f"{timing.step}: {timing.seconds * 1e3:.1f} ms")


def count_kernels(module: ir.Module) -> None:
    print(len(match.op_named("scf.forall").find_all(module)), "kernels")


pipeline = linfuse.default_pipeline().insert_after("tile_and_fuse", count_kernels)
mlp = linfuse.compile(SOURCE, pipeline=pipeline)
random = np.random.default_rng(0)
shares = mlp(*(random.standard_normal(p.shape, p.dtype) for p in mlp.signature.parameters))
print("each row sums to one:", np.allclose(shares.sum(axis=1), 1))
