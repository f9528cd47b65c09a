"""Each op on a narrow float rounds, once, and in the mode that it names."""

from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.checks import build

DTYPES = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": bfloat16}
MODES = ("to_nearest_even", "to_nearest_away", "upward", "downward", "toward_zero")


def bits(array):
    return array.view(f"u{array.itemsize}")


def assert_same(got, expected):
    is_nan = np.isnan(expected.astype(np.float64))
    assert np.isnan(got[is_nan].astype(np.float64)).all()
    np.testing.assert_array_equal(bits(got)[~is_nan], bits(expected)[~is_nan])


def rounded(number, dtype, mode="to_nearest_even"):
    """By bisection over the bit patterns of `dtype`, in exact arithmetic."""
    if not np.isfinite(float(number)):
        return dtype(number)
    word, size = np.dtype(f"u{np.dtype(dtype).itemsize}").type, abs(Fraction(number))
    infinity = int(dtype(np.inf).view(word))

    def value(pattern):
        if pattern == infinity:
            return 2 * value(pattern - 1) - value(pattern - 2)
        return Fraction(float(word(pattern).view(dtype)))

    low, high = 0, infinity
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if value(middle) <= size else (low, middle)
    below, above, is_negative = size - value(low), value(high) - size, np.signbit(float(number))
    goes_up = {
        "to_nearest_even": below > above or (below == above and low % 2 == 1),
        "to_nearest_away": below >= above,
        "upward": below > 0 and not is_negative,
        "downward": below > 0 and is_negative,
        "toward_zero": False,
    }[mode]
    result = word(high if goes_up else low).view(dtype)
    return -result if is_negative else result


def near_ties(wide, narrow):
    """Floats of `narrow`, the midpoints after them, and the neighbours of both in `wide`."""
    word = np.dtype(f"u{np.dtype(narrow).itemsize}")
    infinity = int(narrow(np.inf).view(word))
    patterns = np.array([0, 1, 2, *np.random.default_rng(0).integers(infinity - 1, size=6)], word)
    low, high = ((patterns + n).view(narrow).astype(wide) for n in (0, 1))
    last, before = np.array([infinity - 1, infinity - 2], word).view(narrow).astype(wide)
    points = np.array([*low, *(low + (high - low) / 2), last, last + (last - before) / 2], wide)
    sizes = [*points, *np.nextafter(points, wide(0)), *np.nextafter(points, wide(np.inf))]
    sizes += [np.finfo(wide).max, np.inf, np.nan]
    return np.array([*sizes, *(-size for size in sizes)], wide)


@pytest.mark.parametrize("pair", ["f64 f32", "f64 f16", "f64 bf16", "f32 f16", "f32 bf16"])
def test_truncf_rounds_once_in_its_mode(pair):
    wide, narrow = pair.split()
    x = near_ties(DTYPES[wide], DTYPES[narrow])
    source, to = f"tensor<{len(x)}x{wide}>", f"tensor<{len(x)}x{narrow}>"
    modes = ("", *MODES)
    body = "\n".join(f"%y{n} = arith.truncf %x {m} : {source} to {to}" for n, m in enumerate(modes))
    types = ", ".join([to] * len(modes))
    exe = build(f"""func.func @main(%x: {source}) -> ({types}) {{
      {body}
      return {", ".join(f"%y{n}" for n in range(len(modes)))} : {types}
    }}""")
    for mode, got in zip(modes, exe(x), strict=True):
        expected = [rounded(float(each), DTYPES[narrow], mode or MODES[0]) for each in x]
        assert_same(got, np.array(expected, DTYPES[narrow]))


@pytest.mark.parametrize("name", ["int32", "uint32", "int64", "uint64"])
def test_an_integer_rounds_once_to_bf16(name):
    limits = np.iinfo(name)
    ties = [(2 * n + 1) << shift for n in (128, 129, 255) for shift in (3, 17, limits.bits - 10)]
    numbers = [0, 1, limits.min, limits.max, *(tie + n for tie in ties for n in (-1, 0, 1))]
    numbers += [-number for number in numbers if 0 < number <= -limits.min]
    source, to = f"tensor<{len(numbers)}xi{limits.bits}>", f"tensor<{len(numbers)}xbf16>"
    exe = build(f"""func.func @main(%x: {source}) -> {to} {{
      %y = arith.{"s" if limits.min else "u"}itofp %x : {source} to {to}
      return %y : {to}
    }}""")
    expected = np.array([rounded(number, bfloat16) for number in numbers], bfloat16)
    assert_same(exe(np.array(numbers, name)), expected)


@pytest.mark.parametrize("name", ["bf16", "f16"])
def test_each_op_of_a_chain_rounds(name):
    exe = build(f"""!t = tensor<999x{name}>
    func.func @main(%a: !t, %b: !t) -> (!t, tensor<999xf32>, !t) {{
      %sum = arith.addf %a, %b : !t
      %less = arith.subf %sum, %a : !t
      %product = arith.mulf %less, %b : !t
      %quotient = arith.divf %product, %a : !t
      %most = arith.maximumf %quotient, %sum : !t
      %size = math.absf %most : !t
      %root = math.sqrt %size : !t
      %wide = arith.extf %product : !t to tensor<999xf32>
      %added = arith.addf %product, %a : !t
      return %root, %wide, %added : !t, tensor<999xf32>, !t
    }}""")
    a, b = np.random.default_rng(0).normal(size=(2, 999)).astype(DTYPES[name])
    product = ((a + b) - a) * b
    root, wide, added = exe(a, b)
    assert_same(root, np.sqrt(abs(np.maximum(product / a, a + b))))
    assert_same(wide, product.astype(np.float32))
    assert_same(added, product + a)


def test_scalars_and_masked_vectors_of_bf16_round():
    exe = build("""func.func @main(%a: bf16, %b: bf16, %n: index) -> (bf16, bf16) {
      %sum = arith.addf %a, %b : bf16
      %less = arith.subf %sum, %a : bf16
      %lanes = vector.from_elements %less, %b, %a : vector<3xbf16>
      %mask = vector.create_mask %n : vector<3xi1>
      %most = vector.mask %mask { vector.reduction <maximumf>, %lanes : vector<3xbf16> into bf16 }
          : vector<3xi1> -> bf16
      return %less, %most : bf16, bf16
    }""")
    assert exe(bfloat16(256), bfloat16(0.5), 2) == (0, 0.5)
