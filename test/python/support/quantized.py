"""Contractions of narrow numbers in each form that front ends give them, with NumPy's results."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

RANDOM = np.random.default_rng(0)


@dataclass
class Case:
    source: str
    arguments: list
    expected: np.ndarray


def tensor(shape, element: str, dynamic=()) -> str:
    sizes = ("?" if dim in dynamic else size for dim, size in enumerate(shape))
    return f"tensor<{''.join(f'{size}x' for size in sizes)}{element}>"


def noise(*shape: int, dtype=np.int8) -> np.ndarray:
    """With the type's limits side by side, on which a saturating instruction would fail."""
    limits = np.iinfo(dtype)
    values = RANDOM.integers(limits.min, limits.max + 1, shape)
    extremes = RANDOM.choice([limits.min, limits.max, -1], shape)
    return np.where(RANDOM.random(shape) < 0.5, extremes, values).astype(dtype)


def wide(array, sign: str = "s") -> np.ndarray:
    return (array.view(f"u{array.itemsize}") if sign == "u" else array).astype(np.int64)


def function(parameters: dict[str, str], result: str, body: str) -> str:
    listed = ", ".join(f"%{name}: {of}" for name, of in parameters.items())
    return f"func.func @main({listed}) -> {result} {{\n{body}\n  return %r : {result}\n}}"


def generic(maps: list[str], loops: str, ins: dict[str, str], out: str, body: str) -> str:
    """It writes `%r`, from `%c`. Loops whose names start with k reduce."""
    spelled = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in maps)
    kinds = ", ".join(f'"{"reduction" if n[0] == "k" else "parallel"}"' for n in loops.split(", "))
    arguments = ", ".join(f"%{name}0: {of.rpartition('x')[2][:-1]}" for name, of in ins.items())
    return f"""%r = linalg.generic {{indexing_maps = [{spelled}], iterator_types = [{kinds}]}}
      ins({", ".join(f"%{name}" for name in ins)} : {", ".join(ins.values())}) outs(%c : {out}) {{
      ^bb0({arguments}, %total: i32):
        {body}
        %sum = arith.addi %total, %product : i32
        linalg.yield %sum : i32
      }} -> {out}"""


def matmul(signs="ss", m=13, n=21, k=24, dtype=np.int8, dynamic=()) -> Case:
    a, b, c = noise(m, k, dtype=dtype), noise(k, n, dtype=dtype), noise(m, n, dtype=np.int32)
    narrow = f"i{8 * a.itemsize}"
    ins = {"a": tensor(a.shape, narrow, dynamic), "b": tensor(b.shape, narrow, dynamic)}
    out = tensor(c.shape, "i32", dynamic)
    body = f"""%x = arith.ext{signs[0]}i %a0 : {narrow} to i32
        %y = arith.ext{signs[1]}i %b0 : {narrow} to i32
        %product = arith.muli %x, %y : i32"""
    op = generic(["m, k", "k, n", "m, n"], "m, n, k", ins, out, body)
    expected = wide(a, signs[0]) @ wide(b, signs[1]) + c
    return Case(function(ins | {"c": out}, out, op), [a, b, c], expected.astype(np.int32))


def widened_first() -> Case:
    a, b, c = noise(2, 13, 20), noise(2, 20, 17), noise(2, 13, 17, dtype=np.int32)
    x, y, out = (tensor(each.shape, "i32") for each in (a, b, c))
    ins = {"a": tensor(a.shape, "i8"), "b": tensor(b.shape, "i8")}
    body = f"""%x = arith.extui %a : {ins["a"]} to {x}
      %y = arith.extsi %b : {ins["b"]} to {y}
      %r = linalg.batch_matmul ins(%x, %y : {x}, {y}) outs(%c : {out}) -> {out}"""
    expected = wide(a, "u") @ wide(b) + c
    return Case(function(ins | {"c": out}, out, body), [a, b, c], expected.astype(np.int32))


def zero_points_as_arguments(dynamic=()) -> Case:
    a, b, c = noise(13, 19), noise(19, 18), noise(13, 18, dtype=np.int32)
    x, y, out = (tensor(t.shape, f"i{8 * t.itemsize}", dynamic) for t in (a, b, c))
    body = f"""%r = linalg.quantized_matmul ins(%a, %b, %p, %q : {x}, {y}, i32, i32)
      outs(%c : {out}) -> {out}"""
    p, q = 100_003, -77  # Nothing says that a zero point is narrow.
    source = function({"a": x, "b": y, "c": out, "p": "i32", "q": "i32"}, out, body)
    return Case(source, [a, b, c, p, q], ((wide(a) - p) @ (wide(b) - q) + c).astype(np.int32))


def zero_points_by_row_and_column() -> Case:
    a, b, c = noise(14, 16), noise(17, 16), noise(17, 14, dtype=np.int32)
    p, q, out = noise(14), noise(17), tensor(c.shape, "i32")
    ins = {n: tensor(t.shape, "i8") for n, t in zip("abpq", (a, b, p, q), strict=True)}
    body = """%a1 = arith.extui %a0 : i8 to i16
        %p1 = arith.extui %p0 : i8 to i16
        %x16 = arith.subi %a1, %p1 : i16
        %x = arith.extsi %x16 : i16 to i32
        %b1 = arith.extsi %b0 : i8 to i32
        %q1 = arith.extsi %q0 : i8 to i32
        %y = arith.addi %q1, %b1 : i32
        %product = arith.muli %x, %y : i32"""
    op = generic(["m, k", "n, k", "m", "n", "n, m"], "m, n, k", ins, out, body)
    expected = (wide(b) + wide(q)[:, None]) @ (wide(a, "u") - wide(p, "u")[:, None]).T + c
    return Case(function(ins | {"c": out}, out, op), [a, b, p, q, c], expected.astype(np.int32))


def zero_point_that_wraps() -> Case:
    """The subtraction is on bytes, so it is no offset of the sum."""
    a, b, p, c = noise(13, 16), noise(16, 16), noise(13), noise(13, 16, dtype=np.int32)
    ins = {n: tensor(t.shape, "i8") for n, t in zip("abp", (a, b, p), strict=True)}
    body = """%d = arith.subi %a0, %p0 : i8
        %x = arith.extsi %d : i8 to i16
        %y = arith.extui %b0 : i8 to i16
        %short = arith.muli %x, %y : i16
        %product = arith.extsi %short : i16 to i32"""
    out = tensor(c.shape, "i32")
    op = generic(["m, k", "k, n", "m", "m, n"], "m, n, k", ins, out, body)
    expected = wide(a - p[:, None]) @ wide(b, "u") + c
    return Case(function(ins | {"c": out}, out, op), [a, b, p, c], expected.astype(np.int32))


def nibbles() -> Case:
    a, b, c = noise(13, 12, 2), noise(16, 12), noise(13, 16, dtype=np.int32)
    ins, out = {"a": tensor(a.shape, "i8"), "b": tensor(b.shape, "i8")}, tensor(c.shape, "i32")
    body = """%x = arith.extsi %a0 : i8 to i32
        %byte = arith.extui %b0 : i8 to i32
        %half = linalg.index 3 : index
        %which = arith.index_cast %half : index to i32
        %four = arith.constant 4 : i32
        %fifteen = arith.constant 15 : i32
        %shift = arith.muli %which, %four : i32
        %shifted = arith.shrui %byte, %shift : i32
        %nibble = arith.andi %shifted, %fifteen : i32
        %y = arith.subi %nibble, %four : i32
        %product = arith.muli %x, %y : i32"""
    op = generic(["m, k, k2", "n, k", "m, n"], "m, n, k, k2", ins, out, body)
    weights = (wide(b, "u")[..., None] >> np.array([0, 4]) & 15) - 4
    expected = np.einsum("mkh,nkh->mn", wide(a), weights) + c
    return Case(function(ins | {"c": out}, out, op), [a, b, c], expected.astype(np.int32))


def convolution(channels=6, stride=1, p=-128, q=0, dynamic=()) -> Case:
    """As TOSA gives it: padded with the zero point of the image."""
    image, filters = noise(2, 7, 7, channels), noise(12, 3, 3, channels)
    side = 6 // stride + 1
    c = noise(2, side, side, 12, dtype=np.int32)
    x, w = tensor(image.shape, "i8", dynamic), tensor(filters.shape, "i8")
    padded, out = tensor((2, 9, 9, channels), "i8", dynamic), tensor(c.shape, "i32", dynamic)
    body = f"""%p = arith.constant {p} : i32
      %q = arith.constant {q} : i32
      %edge = arith.constant {p} : i8
      %x = tensor.pad %a low[0, 1, 1, 0] high[0, 1, 1, 0] {{
        ^bb0(%n: index, %h: index, %w: index, %f: index):
          tensor.yield %edge : i8
      }} : {x} to {padded}
      %r = linalg.conv_2d_nhwc_fhwc_q {{strides = dense<{stride}> : tensor<2xi64>}}
        ins(%x, %b, %p, %q : {padded}, {w}, i32, i32) outs(%c : {out}) -> {out}"""
    windows = _windows(wide(image) - p, (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("nhwcij,fijc->nhwf", windows, wide(filters) - q) + c
    source = function({"a": x, "b": w, "c": out}, out, body)
    return Case(source, [image, filters, c], expected.astype(np.int32))


def convolution_widened_before_its_padding() -> Case:
    image, filters, c = noise(1, 8, 6, 6), noise(16, 8, 3, 3), noise(1, 16, 6, 6, dtype=np.int32)
    a, b = tensor(image.shape, "i8"), tensor(filters.shape, "i8")
    x, w, padded, out = (
        tensor(s, "i32") for s in (image.shape, filters.shape, (1, 8, 8, 8), c.shape)
    )
    body = f"""%zero = arith.constant 0 : i32
      %wide = arith.extui %a : {a} to {x}
      %w = arith.extsi %b : {b} to {w}
      %x = tensor.pad %wide low[0, 0, 1, 1] high[0, 0, 1, 1] {{
        ^bb0(%n: index, %f: index, %i: index, %j: index):
          tensor.yield %zero : i32
      }} : {x} to {padded}
      %r = linalg.conv_2d_nchw_fchw ins(%x, %w : {padded}, {w}) outs(%c : {out}) -> {out}"""
    expected = np.einsum("nchwij,fcij->nfhw", _windows(wide(image, "u"), (2, 3)), wide(filters)) + c
    source = function({"a": a, "b": b, "c": out}, out, body)
    return Case(source, [image, filters, c], expected.astype(np.int32))


def halves() -> Case:
    """Of `bf16`, with small integers."""
    a, b, c = (
        np.float32(RANDOM.integers(-4, 5, shape)) for shape in ((24, 33), (33, 40), (24, 40))
    )
    x, w, out = tensor(a.shape, "bf16"), tensor(b.shape, "bf16"), tensor(c.shape, "f32")
    body = f"%r = linalg.matmul ins(%a, %b : {x}, {w}) outs(%c : {out}) -> {out}"
    source = function({"a": x, "b": w, "c": out}, out, body)
    return Case(source, [a.astype(bfloat16), b.astype(bfloat16), c], a @ b + c)


def _windows(image, axes):
    padded = np.pad(image, [(int(dim in axes),) * 2 for dim in range(4)])
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axes)


CASES: dict[str, Callable[[], Case]] = {
    "signed": matmul,
    "unsigned": lambda: matmul("uu", k=19),
    "unsigned by signed": lambda: matmul("us", k=18),
    "signed by unsigned": lambda: matmul("su"),
    "dynamic rows": lambda: convolution(dynamic=(0,)),
    "dynamic": lambda: zero_points_as_arguments(dynamic=(0, 1)),
    "widened first": widened_first,
    "zero points as arguments": zero_points_as_arguments,
    "zero points by row and column": zero_points_by_row_and_column,
    "zero point that wraps": zero_point_that_wraps,
    "nibbles": nibbles,
    "convolution": convolution,
    "strided convolution of three channels": lambda: convolution(3, stride=2, p=5, q=-3),
    "convolution widened before its padding": convolution_widened_before_its_padding,
}
