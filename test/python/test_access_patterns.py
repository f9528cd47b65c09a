"""Slices, concatenations, strides and narrow products are right, and take the fast path."""

import linfuse
import numpy as np
import pytest
from support.checks import RANDOM, build, data, equal
from support.targets import of_width

ROWS = "tensor<700x256xf32>"


def test_stencils_of_slices_share_tiles():
    wide, narrow = "tensor<1030x1024xf32>", "tensor<1028x1023xf32>"
    source = f"""func.func @main(%x: {wide}, %y: {wide}, %out: {narrow}) -> {narrow} {{
      %q = linalg.div ins(%x, %y : {wide}, {wide}) outs(%x : {wide}) -> {wide}
      %up = tensor.extract_slice %q[0, 1] [1028, 1023] [1, 1] : {wide} to {narrow}
      %down = tensor.extract_slice %q[2, 0] [1028, 1023] [1, 1] : {wide} to {narrow}
      %d = linalg.sub ins(%down, %up : {narrow}, {narrow}) outs(%out : {narrow}) -> {narrow}
      return %d : {narrow}
    }}"""
    x, y = data(1030, 1024), data(1030, 1024) + 5
    equal(build(source)(x, y, data(1028, 1023)), (x / y)[2:, :-1] - (x / y)[:-2, 1:])
    assert len(linfuse.explain(source, threads=2).kernels) == 1


def test_a_dynamic_slice_moves_up_a_chain():
    rows, column = "tensor<?x4xf32>", "tensor<?x1xf32>"
    exe = build(f"""func.func @main(%x: {rows}, %w: tensor<4x4xf32>) -> {column} {{
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : {rows}
      %y = linalg.matmul ins(%x, %w : {rows}, tensor<4x4xf32>) outs(%x : {rows}) -> {rows}
      %z = linalg.abs ins(%y : {rows}) outs(%x : {rows}) -> {rows}
      %part = tensor.extract_slice %z[0, 1] [%n, 1] [1, 1] : {rows} to {column}
      return %part : {column}
    }}""")
    x, w = data(19, 4), data(4, 4)
    equal(exe(x, w), abs(x + x @ w)[:, 1:2])


@pytest.mark.parametrize("factor", [1, 3])
def test_a_reduction_wraps_around_its_input(factor):
    """With a factor of 3 the order of the terms matters."""
    scale = "%total" if factor == 1 else "%scaled"
    exe = build(f"""func.func @main(%x: tensor<2x16xi32>, %size: tensor<5x2x40xi32>)
        -> tensor<5xi32> {{
      %factor = arith.constant {factor} : i32
      %one = arith.constant 1 : i32
      %empty = tensor.empty() : tensor<5xi32>
      %ones = linalg.fill ins(%one : i32) outs(%empty : tensor<5xi32>) -> tensor<5xi32>
      %sums = linalg.generic {{iterator_types = ["parallel", "reduction", "reduction"],
          indexing_maps = [affine_map<(i, j, k) -> (j, k mod 16)>,
                           affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (i)>]}}
          ins(%x, %size : tensor<2x16xi32>, tensor<5x2x40xi32>) outs(%ones : tensor<5xi32>) {{
      ^bb0(%term: i32, %unread: i32, %total: i32):
        %scaled = arith.muli %total, %factor : i32
        %next = arith.addi {scale}, %term : i32
        linalg.yield %next : i32
      }} -> tensor<5xi32>
      return %sums : tensor<5xi32>
    }}""")
    x, total = data(2, 16, dtype=np.int32), np.ones(5, np.int32)
    for term in x[:, np.arange(40) % 16].flat:
        total = total * factor + term
    equal(exe(x, data(5, 2, 40, dtype=np.int32)), total)


@pytest.mark.parametrize("cut", [1, 100, 128])
def test_a_concatenation_fuses_into_its_reader(cut):
    left, right = f"tensor<700x{cut}xf32>", f"tensor<700x{256 - cut}xf32>"
    source = f"""func.func @main(%x: {ROWS}) -> {ROWS} {{
      %left = tensor.extract_slice %x[0, 0] [700, {cut}] [1, 1] : {ROWS} to {left}
      %right = tensor.extract_slice %x[0, {cut}] [700, {256 - cut}] [1, 1] : {ROWS} to {right}
      %minus = linalg.negf ins(%right : {right}) outs(%right : {right}) -> {right}
      %turned = tensor.concat dim(1) %minus, %left : ({right}, {left}) -> {ROWS}
      %y = linalg.mul ins(%x, %turned : {ROWS}, {ROWS}) outs(%x : {ROWS}) -> {ROWS}
      return %y : {ROWS}
    }}"""
    x = data(700, 256)
    equal(build(source)(x), x * np.hstack([-x[:, cut:], x[:, :cut]]))
    (kernel,) = linfuse.explain(source, threads=2).kernels
    assert kernel.vectorized


def test_large_copies_are_threaded():
    both = "tensor<1400x256xf32>"
    source = f"""func.func @main(%x: {ROWS}, %y: {ROWS}) -> {both} {{
      %both = tensor.concat dim(0) %x, %y : ({ROWS}, {ROWS}) -> {both}
      return %both : {both}
    }}"""
    x, y = data(700, 256), data(700, 256)
    equal(build(source)(x, y), np.vstack([x, y]))
    assert [kernel.threaded for kernel in linfuse.explain(source, threads=2).kernels] == [True] * 2


@pytest.mark.parametrize("stride", [2, 3, 4, 5])
@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("i8", np.int8)])
def test_short_strides_touch_only_their_elements(stride, element, dtype):
    def every(offset):
        return f"memref<?x{element}, strided<[{stride}], offset: {offset}>>"

    whole = f"memref<?x{element}>"
    exe = build(f"""func.func @main(%x: {whole}, %y: {whole}, %n: index) {{
      %from = memref.subview %x[0] [%n] [{stride}] : {whole} to {every(0)}
      %to = memref.subview %y[1] [%n] [{stride}] : {whole} to {every(1)}
      linalg.copy ins(%from : {every(0)}) outs(%to : {every(1)})
      return
    }}""")
    for count in (1, 15, 16, 17, 64, 131):
        x, y = (data(count * stride, dtype=dtype) for _ in "xy")
        expected = y.copy()
        expected[1::stride] = x[::stride]
        exe(x, y, count)
        equal(y, expected)


@pytest.mark.parametrize("bits", [256, 512])
@pytest.mark.parametrize("terms", [64, 37])
@pytest.mark.parametrize(
    ("element", "cast", "dtype"),
    [
        ("i8", "cast_signed", np.int8),
        ("i8", "cast_unsigned", np.uint8),
        ("i16", "cast_signed", np.int16),
        ("i16", "cast_unsigned", np.uint16),
    ],
)
def test_narrow_products_over_their_whole_range(bits, terms, element, cast, dtype):
    left, right = f"tensor<19x{terms}x{element}>", f"tensor<{terms}x70x{element}>"
    out = "tensor<19x70xi32>"
    exe = build(
        f"""func.func @main(%a: {left}, %b: {right}, %c: {out}) -> {out} {{
      %d = linalg.matmul {{cast = #linalg.type_fn<{cast}>}}
          ins(%a, %b : {left}, {right}) outs(%c : {out}) -> {out}
      return %d : {out}
    }}""",
        target=of_width(bits),
    )
    limits = np.iinfo(dtype)
    a, b = (
        RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        for shape in ((19, terms), (terms, 70))
    )
    a[0], b[:, 0], a[1], b[:, 1] = limits.min, limits.min, limits.max, limits.max
    c, signed = data(19, 70, dtype=np.int32), f"int{limits.bits}"
    equal(exe(a.view(signed), b.view(signed), c), c + a.astype(np.int32) @ b.astype(np.int32))


def test_a_narrow_product_with_one_dynamic_factor():
    left, right, out = "tensor<?x?xi8>", "tensor<33x40xi8>", "tensor<?x40xi32>"
    exe = build(f"""func.func @main(%a: {left}, %b: {right}, %c: {out}) -> {out} {{
      %d = linalg.matmul ins(%a, %b : {left}, {right}) outs(%c : {out}) -> {out}
      return %d : {out}
    }}""")
    a, b, c = data(9, 33, dtype=np.int8), data(33, 40, dtype=np.int8), data(9, 40, dtype=np.int32)
    equal(exe(a, b, c), c + a.astype(np.int32) @ b)


@pytest.mark.parametrize(("wide", "narrow"), [(64, 8), (64, 32), (32, 8), (32, 16), (16, 8)])
@pytest.mark.parametrize("count", [9, 17, 33])
def test_a_last_lane_is_stored_at_its_narrow_width(wide, narrow, count):
    source, target = (f"memref<{count}xi{bits}>" for bits in (wide, narrow))
    exe = build(f"""func.func @main(%x: {source}, %y: {target}) {{
      linalg.copy ins(%x : {source}) outs(%y : {target})
      return
    }}""")
    x, y = data(count, dtype=f"int{wide}"), np.full(count + 8, 99, f"int{narrow}")
    exe(x, y[:count])
    equal(y, [*x, *[99] * 8])
