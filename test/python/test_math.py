"""Each math function is within 4 units in the last place, and has C's special cases."""

from itertools import product

import linfuse
import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.assembly import assembly
from support.targets import of_width
from support.ulp import FUNCTIONS, samples, worst_error


@pytest.mark.parametrize("vector_bits", [256, 512])
@pytest.mark.parametrize("element", ["f32", "f64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error(name, element, vector_bits, monkeypatch):
    of_width(vector_bits)
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", str(vector_bits))
    error, at = worst_error(name, element, count=20_000)
    assert error <= 4, f"at {at}"


@pytest.mark.parametrize("name", ["expm1", "log1p", "exp", "rsqrt"])
def test_without_a_fused_multiply_add(name, monkeypatch):
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", "128")
    error, at = worst_error(name, "f32", count=20_000)
    assert error <= 4, f"at {at}"


def test_integer_power():
    exe = linfuse.compile("""
    func.func @main(%x: tensor<4xf32>, %n: tensor<4xi32>) -> tensor<4xf32> {
      %power = math.fpowi %x, %n : tensor<4xf32>, tensor<4xi32>
      return %power : tensor<4xf32>
    }""")
    x, n = np.float32([1.0001, -1, -2, 0]), np.int32([100_001, 2**30 + 1, -3, 0])
    np.testing.assert_array_max_ulp(exe(x, n), (x.astype(np.float64) ** n).astype(np.float32), 1)


@pytest.mark.parametrize("name", ["maximumf", "minimumf"])
@pytest.mark.parametrize(
    ("element", "dtype"),
    [("f16", np.float16), ("bf16", bfloat16), ("f32", np.float32), ("f64", np.float64)],
)
@pytest.mark.parametrize("constant", [None, 0.0, -0.0, 2.0])
def test_extrema_order_the_zeros_and_keep_a_nan(name, element, dtype, constant):
    of = f"tensor<?x{element}>"
    exe = linfuse.compile(f"""func.func @main(%x: {of}, %y: {of}) -> {of} {{
      %constant = arith.constant {1.0 if constant is None else constant} : {element}
      %result = linalg.map ins(%x, %y : {of}, {of}) outs(%x : {of})
          (%a: {element}, %b: {element}, %unread: {element}) {{
        %extreme = arith.{name} %a, {"%b" if constant is None else "%constant"} : {element}
        linalg.yield %extreme : {element}
      }}
      return %result : {of}
    }}""")
    values = [-np.inf, -3, -0.0, 0.0, 0.5, 2, np.inf, np.nan, -np.nan]
    pairs = list(product(values, values if constant is None else [constant]))
    choose = max if name == "maximumf" else min
    expected = [
        np.nan if np.isnan(pair).any() else choose(pair, key=lambda v: (v, np.copysign(1, v)))
        for pair in pairs
    ]
    found = exe(*np.array(pairs).astype(dtype).T).astype(float)
    assert list(map(str, found)) == [str(float(value)) for value in expected]


@pytest.mark.parametrize(("name", "odd_one"), [("maximumf", 0.0), ("minimumf", -0.0)])
def test_a_reduction_finds_the_one_zero_of_the_other_sign(name, odd_one):
    exe = linfuse.compile(f"""
    func.func @main(%x: tensor<70x70xf32>, %init: tensor<70xf32>) -> tensor<70xf32> {{
      %result = linalg.reduce {{arith.{name}}} ins(%x : tensor<70x70xf32>)
          outs(%init : tensor<70xf32>) dimensions = [1]
      return %result : tensor<70xf32>
    }}""")
    x = np.where(np.eye(70), odd_one, -odd_one).astype(np.float32)
    assert (np.signbit(exe(x, np.full(70, -odd_one, np.float32))) == np.signbit(odd_one)).all()


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("f64", np.float64)])
@pytest.mark.parametrize("name", ["exp", "exp2", "log", "sin", "tan"])
def test_a_result_does_not_depend_on_its_neighbours(name, element, dtype, monkeypatch):
    """Vectors without a rare argument take a shorter way."""
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", "256")
    of, limits = f"tensor<?x{element}>", np.finfo(dtype)
    exe = linfuse.compile(f"""func.func @main(%x: {of}) -> {of} {{
      %result = math.{name} %x : {of}
      return %result : {of}
    }}""")
    moderate = np.linspace(-limits.maxexp - 60, limits.maxexp + 4, 40_000)
    sizes = 2 ** np.linspace(limits.minexp - limits.nmant, limits.maxexp - 0.01, 4000)
    x = np.concatenate([moderate, sizes, -sizes, [0, -0.0, np.inf, -np.inf]]).astype(dtype)
    beside_rare = np.stack([x, np.full_like(x, -np.inf)], axis=1).ravel()
    np.testing.assert_array_equal(exe(x), exe(beside_rare)[::2])
    np.testing.assert_array_equal(exe(x[-400:].repeat(64))[::64], exe(x)[-400:])


def applied(op, *arrays):
    of = f"tensor<?x{'i' if arrays[0].dtype.kind == 'i' else 'f'}{8 * arrays[0].itemsize}>"
    names = ["%x", "%y"][: len(arrays)]
    source = f"""func.func @main({", ".join(f"{n}: {of}" for n in names)}) -> {of} {{
      %result = {op} {", ".join(names)} : {of}
      return %result : {of}
    }}"""
    return linfuse.compile(source)(*arrays)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["sinh", "cosh"])
def test_overflow_comes_later_than_that_of_exp(name, dtype):
    x = (np.log(np.finfo(dtype).max) + np.linspace(-1, 1.5, 500)).astype(dtype)
    with np.errstate(over="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(applied(f"math.{name}", x), expected, 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_remainder_is_exact(dtype):
    x, y = samples(dtype, 20_000, arity=2)
    with np.errstate(all="ignore"):
        multiples = y * np.arange(y.size, dtype=dtype)
        x, y = np.concatenate([x, multiples, np.nextafter(multiples, 0)]), np.tile(y, 3)
        expected = np.fmod(x, y)
    found, is_number = applied("arith.remf", x, y), ~np.isnan(expected)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_power_of_integers_wraps(dtype):
    limits = np.iinfo(dtype)
    pairs = list(product([limits.min, -3, -1, 1, 2, 7], [limits.min, -3, -2, 0, 1, 5, limits.max]))
    expected = [pow(x, abs(n), 2**limits.bits) * (n >= 0 or abs(x) == 1) for x, n in pairs]
    found = applied("math.ipowi", *np.array(pairs, dtype).T)
    assert [int(power) % 2**limits.bits for power in found] == expected


def test_a_routine_is_inlined():
    source = """!t = tensor<256xf32>
    func.func @main(%x: !t) -> !t {
      %y = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
      return %y : !t
    }"""
    listing = assembly(source, "x86-64-v3")
    assert "vfmadd" in listing and "linfuse.math.exp" not in listing


def test_erf_saturates_exactly():
    """Or a GELU of a large negative number would not be zero."""
    exe = linfuse.compile("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = math.erf %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }""")
    x = np.linspace(3, 5, 100_001, dtype=np.float32)
    assert exe(x).max() == 1
    assert (exe(-x[x >= 4]) == -1).all()


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_exponentials_over_any_divisor(element, dtype):
    rows, row = f"tensor<?x40x{element}>", f"tensor<?x{element}>"
    exe = linfuse.compile(f"""func.func @main(%x: {rows}, %d: {row}) -> ({rows}, {rows}) {{
      %powers = math.exp %x : {rows}
      %wide = linalg.broadcast ins(%d : {row}) outs(%x : {rows}) dimensions = [1]
      %quotients = arith.divf %powers, %wide : {rows}
      return %powers, %quotients : {rows}, {rows}
    }}""")
    limits = np.finfo(dtype)
    odd = [
        0,
        limits.smallest_subnormal,
        limits.tiny / 3,
        limits.tiny,
        3,
        limits.max,
        np.inf,
        np.nan,
    ]
    divisors = np.concatenate([odd, np.negative(odd)]).astype(dtype)
    x = np.linspace(-1.2, 1.2, 40) * np.log(limits.max)
    powers, quotients = exe(np.tile(x.astype(dtype), (len(divisors), 1)), divisors)
    with np.errstate(all="ignore"):
        exact = powers / divisors[:, None]
    np.testing.assert_allclose(quotients, exact, limits.eps, limits.smallest_subnormal)
    assert np.array_equal(*(np.signbit(each[~np.isnan(exact)]) for each in (quotients, exact)))


@pytest.mark.parametrize("length", [5, 64, 301])
def test_a_maximum_along_rows_orders_the_zeros_and_keeps_a_nan(length):
    rows = f"tensor<?x{length}xf32>"
    exe = linfuse.compile(f"""func.func @main(%x: {rows}, %s: tensor<?xf32>) -> tensor<?xf32> {{
      %most = linalg.reduce {{arith.maximumf}} ins(%x : {rows}) outs(%s : tensor<?xf32>)
          dimensions = [1]
      return %most : tensor<?xf32>
    }}""")
    for usual, odd in [(-0.0, 0.0), (-1, -0.0), (2, np.nan), (2, -np.nan), (-np.inf, -3)]:
        x = np.where(np.eye(length, dtype=bool), np.float32(odd), np.float32(usual))
        found = exe(x, np.full(length, -np.inf, np.float32))
        assert set(map(repr, found.tolist())) == {repr(float(odd))}
