"""A gather along a row takes neighbours from one vector, and any other lanes one by one."""

import numpy as np
import pytest
from support.checks import build, equal, raises


def resample(element):
    image, out = f"tensor<12x50x{element}>", f"tensor<12x83x{element}>"
    return build(f"""func.func @main(%image: {image}, %from: tensor<83xf32>) -> {out} {{
      %empty = tensor.empty() : {out}
      %r = linalg.generic {{
          indexing_maps = [affine_map<(y, x) -> (x)>, affine_map<(y, x) -> (y, x)>],
          iterator_types = ["parallel", "parallel"]}}
          ins(%from : tensor<83xf32>) outs(%empty : {out}) {{
      ^bb0(%position: f32, %unused: {element}):
        %y = linalg.index 0 : index
        %floor = math.floor %position : f32
        %whole = arith.fptosi %floor : f32 to i64
        %x = arith.index_cast %whole : i64 to index
        %found = tensor.extract %image[%y, %x] : {image}
        linalg.yield %found : {element}
      }} -> {out}
      return %r : {out}
    }}""")


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("i16", np.int16)])
def test_near_far_and_out_of_range(element, dtype):
    run, image = resample(element), np.arange(600).reshape(12, 50).astype(dtype)
    steps = np.arange(83, dtype=np.float32)
    for positions in (steps * 0.6, 49 - steps * 0.5, steps * 7 % 50, np.minimum(steps + 9, 49)):
        equal(run(image, positions), image[:, positions.astype(int)])
    for wrong in (-1, 50, 2.0**32):
        with raises("out of range"):
            run(image, np.where(steps == 3, wrong, steps * 0.5).astype(np.float32))


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_positions_of_more_than_32_bits(element, dtype):
    run = build(f"""!f = tensor<64x{element}>
    !i = tensor<64xi64>
    func.func @main(%x: !f, %n: !i) -> (!i, !f) {{
      %whole = arith.fptosi %x : !f to !i
      %real = arith.sitofp %n : !i to !f
      return %whole, %real : !i, !f
    }}""")
    n = np.arange(64) * 16777259 - 2**29
    n[::9] = [2**31, -(2**31), 2**31 - 1, -(2**31) - 1, 2**32, 2**53 + 1, -(2**62), 2**31 - 128]
    x = n.astype(dtype) - dtype(0.75)
    whole, real = run(x, n)
    equal(whole, x.astype(np.int64))
    equal(real, n.astype(dtype))
