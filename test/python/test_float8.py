"""f8E4M3FN and f8E5M2 are stored types, which convert as those of ml_dtypes do."""

import pickle

import linfuse
import numpy as np
import pytest
from linfuse._cli import main
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2
from support.checks import build, equal, file, raises
from support.targets import of_width

FLOAT8 = {"f8E4M3FN": float8_e4m3fn, "f8E5M2": float8_e5m2}
DTYPES = FLOAT8 | {"bf16": bfloat16, "f16": np.float16, "f32": np.float32, "f64": np.float64}

each_float8 = pytest.mark.parametrize("name", FLOAT8)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_value(name):
    size = np.dtype(DTYPES[name]).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(DTYPES[name])


def assert_same(found, expected):
    """Any NaN is as good as another of its sign."""
    assert found.dtype == expected.dtype
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


def conversions(op, pairs, **options):
    """A function that converts one array for each pair of types."""
    sources, results = ([f"tensor<?x{name}>" for name in side] for side in zip(*pairs, strict=True))
    numbers = range(len(pairs))
    steps = (f"%y{n} = {op.format(f'%x{n}')} : {sources[n]} to {results[n]}" for n in numbers)
    return linfuse.compile(
        f"""func.func @main({", ".join(f"%x{n}: {sources[n]}" for n in numbers)})
            -> ({", ".join(results)}) {{
          {" ".join(steps)}
          return {", ".join(f"%y{n}" for n in numbers)} : {", ".join(results)}
        }}""",
        **options,
    )


def around_ties(name, wide):
    """Each size of a narrow float, the midpoints between them, and the neighbours of both."""
    sizes = np.unique(abs(every_value(name).astype(np.float64)))
    sizes = sizes[np.isfinite(sizes)]
    sizes = np.append(sizes, 2 * sizes[-1] - sizes[-2])
    points = np.concatenate([sizes, (sizes[1:] + sizes[:-1]) / 2]).astype(wide)
    ends = np.array([np.inf, np.nan, np.finfo(wide).max, 1e6], wide)
    points = np.concatenate([points, *(np.nextafter(points, wide(to)) for to in (0, np.inf)), ends])
    return np.concatenate([points, -points])


@pytest.mark.parametrize("vector_bits", [128, 256, 512])
def test_every_value_widens(vector_bits):
    pairs = [(name, to) for name in FLOAT8 for to in ("f16", "bf16", "f32", "f64")]
    pairs += [(name, to) for name in ("f16", "bf16") for to in ("f32", "f64")]
    exe = conversions("arith.extf {}", pairs, target=of_width(vector_bits))
    arrays = [every_value(name) for name, _ in pairs]
    for found, array, (_, to) in zip(exe(*arrays), arrays, pairs, strict=True):
        assert_same(found, array.astype(np.float32).astype(DTYPES[to]))


@pytest.mark.parametrize("vector_bits", [128, 256, 512])
def test_narrowing_rounds_to_nearest_even(vector_bits):
    pairs = [(wide, name) for name in FLOAT8 for wide in ("f16", "bf16", "f32", "f64")]
    pairs += [("f32", "f16"), ("f32", "bf16")]
    exe = conversions("arith.truncf {}", pairs, target=of_width(vector_bits))
    arrays = [every_value(of) if "16" in of else around_ties(to, DTYPES[of]) for of, to in pairs]
    for found, array, (of, to) in zip(exe(*arrays), arrays, pairs, strict=True):
        assert_same(found, (array.astype(np.float32) if "16" in of else array).astype(DTYPES[to]))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("toward_zero", [1, -1, 448, 448, -448, np.nan]),
        ("upward", [1.125, -1, np.nan, np.nan, -448, np.nan]),
        ("downward", [1, -1.125, 448, 448, np.nan, np.nan]),
        ("to_nearest_away", [1.125, -1.125, np.nan, np.nan, np.nan, np.nan]),
    ],
)
def test_rounding_modes_without_an_infinity(mode, expected):
    exe = conversions(f"arith.truncf {{}} {mode}", [("f32", "f8E4M3FN")])
    found = exe(np.float32([1.0625, -1.0625, 464, 1e9, -1e9, np.inf]))
    np.testing.assert_array_equal(found.astype(float), expected)


@each_float8
def test_each_op_rounds_once(name):
    exe = build(f"""!t = tensor<?x{name}>
    !b = tensor<?xi1>
    func.func @main(%a: !t, %b: !t) -> (!t, !t, !t, !b, !b, !b) {{
      %product = arith.mulf %a, %b : !t
      %sum = arith.addf %product, %a : !t
      %negated = arith.negf %a : !t
      %size = math.absf %b : !t
      %most = arith.maximumf %negated, %size : !t
      %root = math.sqrt %size : !t
      %less = arith.cmpf olt, %a, %b : !t
      %finite = math.isfinite %a : !t
      %normal = math.isnormal %a : !t
      return %sum, %most, %root, %less, %finite, %normal : !t, !t, !t, !b, !b, !b
    }}""")
    a, b = (array.ravel() for array in np.meshgrid(*[every_value(name)] * 2))
    is_normal = np.isfinite(a) & (abs(a) >= {"f8E4M3FN": 2.0**-6, "f8E5M2": 2.0**-14}[name])
    is_less = a.astype(float) < b.astype(float)
    wanted = a * b + a, np.maximum(-a, abs(b)), np.sqrt(abs(b)), is_less, np.isfinite(a), is_normal
    for found, expected in zip(exe(a, b), wanted, strict=True):
        np.testing.assert_array_equal(found.astype(float), expected.astype(float))


@each_float8
@pytest.mark.parametrize("how", ["argument", "bound", "literal", "resource"])
def test_weights(name, how):
    random, of = np.random.default_rng(0), f"tensor<40x24x{name}>"
    x = random.integers(-4, 5, (3, 40)).astype(np.float32)
    w = (random.integers(-40, 41, (40, 24)) / 8).astype(FLOAT8[name])
    digits = w.tobytes().hex()
    literal = {"literal": f'dense<"0x{digits}">', "resource": "dense_resource<w>"}.get(how)
    source = f"""func.func @main(%x: tensor<3x40xf32>{"" if literal else f", %w: {of}"})
        -> tensor<3x24xf32> {{
      {f"%w = arith.constant {literal} : {of}" if literal else ""}
      %zeros = arith.constant dense<0.0> : tensor<3x24xf32>
      %y = linalg.matmul ins(%x, %w : tensor<3x40xf32>, {of}) outs(%zeros : tensor<3x24xf32>)
          -> tensor<3x24xf32>
      return %y : tensor<3x24xf32>
    }}
    {{-# dialect_resources: {{builtin: {{w: "0x40000000{digits}"}}}} #-}}"""
    exe = build(source, constants={1: w} if how == "bound" else {})
    for each in (exe, pickle.loads(pickle.dumps(exe))):
        equal(each(x, w) if how == "argument" else each(x), x @ w.astype(np.float32))


@each_float8
def test_scalars_buffers_and_small_literals(name):
    source = f"""!e = {name}
    func.func @main(%s: !e, %m: memref<3x!e>) -> (!e, tensor<2x!e>) {{
      %c1 = arith.constant 1 : index
      %old = memref.load %m[%c1] : memref<3x!e>
      linalg.fill ins(%s : !e) outs(%m : memref<3x!e>)
      %pair = arith.constant dense<[0.5, -3.0]> : tensor<2x!e>
      return %old, %pair : !e, tensor<2x!e>
    }}"""
    for exe, given in (build(source), [1.5]), (build(source, constants={0: 1.5}), []):
        buffer = np.array([1, 2, 3], FLOAT8[name])
        old, pair = exe(*given, buffer)
        assert (old, pair.dtype, pair.tolist()) == (2, buffer.dtype, [0.5, -3])
        equal(buffer, [1.5] * 3)


@each_float8
def test_the_command_reads_checks_and_writes(name, capsys):
    source = f"""!t = tensor<3x{name}>
    func.func @main(%x: !t, %s: {name}) -> !t {{
      %factors = tensor.splat %s : !t
      %y = arith.mulf %x, %factors : !t
      return %y : !t
    }}"""
    np.save("x.npy", np.array([0.5, -1, 3], FLOAT8[name]))
    np.save("s.npy", np.array(2, FLOAT8[name]))
    run = ["run", str(file(source.encode())), "--check"]
    assert main(run) == 0
    assert main([*run, "x.npy", "s.npy", "-o", "y.npy"]) == 0
    assert main([*run, "y.npy", "s.npy", "-o", "z.npy"]) == 0
    assert f"{FLOAT8[name].__name__}[3], min -4, mean 3.33333, max 12" in capsys.readouterr().out
    equal(np.load("z.npy").view(FLOAT8[name]), [2, -4, 12])


def test_one_float8_is_not_taken_for_the_other():
    exe = conversions("arith.extf {}", [("f8E4M3FN", "f32")])
    for other in (float8_e5m2, np.uint8, "V2"):
        with raises("needs float8_e4m3fn"):
            exe(np.zeros(3, other))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_a_tensor_of_pytorch(dtype):
    torch = pytest.importorskip("torch")
    name = next(name for name, own in FLOAT8.items() if own.__name__ == dtype)
    tensor = torch.tensor([0.25, -3, 7]).to(getattr(torch, dtype))
    equal(conversions("arith.extf {}", [(name, "f32")])(tensor), [0.25, -3, 7])
