"""Convolutions that skip multiplications, or change their layout, give the plain sum."""

import linfuse
import numpy as np
import pytest
from linfuse._stages.winograd.matching import Convolution
from support.checks import RANDOM, build, data, equal
from support.quantized import CASES, function, tensor
from support.targets import of_width

windows = np.lib.stride_tricks.sliding_window_view


def convolution(name, x, w, y, attributes="", dynamic=()):
    of, total = (f"{each.dtype.kind}{8 * each.itemsize}" for each in (x, y))
    types = tensor(x.shape, of, dynamic), tensor(w.shape, of), tensor(y.shape, total, dynamic)
    op = f"linalg.{name} {{{attributes}}} ins(%x, %w : {types[0]}, {types[1]})"
    body = f"%r = {op} outs(%y : {types[2]}) -> {types[2]}"
    return function(dict(zip("xwy", types, strict=True)), types[2], body)


def by_winograd(source, **options):
    """The executable, and how many convolutions have the algorithm's three transforms."""
    counts = []
    pipeline = linfuse.default_pipeline().insert_after(
        "use_winograd", lambda module: counts.append(str(module).count("linfuse.plan") // 3)
    )
    return build(source, pipeline=pipeline, **options), counts[0]


# The op, the shapes of its image and filters, the axes of the windows, and the sum.
FORMS = {
    "channels first": ("conv_2d_nchw_fchw", (2, 9, 7, 8), (16, 9, 3, 3), "nchwij,fcij->nfhw"),
    "odd sizes": ("conv_2d_nhwc_hwcf", (1, 7, 9, 11), (3, 3, 11, 21), "nhwcij,ijcf->nhwf"),
    "one by three": ("conv_2d_nhwc_fhwc", (2, 5, 8, 8), (8, 2, 3, 8), "nhwcij,fijc->nhwf"),
    "groups": ("conv_2d_nhwgc_gfhwc", (1, 6, 5, 2, 8), (2, 8, 3, 3, 8), "nhwgcij,gfijc->nhwgf"),
    "one axis": ("conv_1d_nwc_wcf", (3, 13, 8), (3, 8, 8), "nwci,icf->nwf"),
    "three axes": (
        "conv_3d_ndhwc_dhwcf",
        (1, 4, 5, 6, 4),
        (3, 3, 3, 4, 8),
        "ndhwckij,kijcf->ndhwf",
    ),
}


@pytest.mark.parametrize(
    ("form", "dtype", "dynamic"),
    [*((form, np.float32, ()) for form in FORMS), ("odd sizes", np.float64, (0,))],
)
def test_both_versions_are_exact_on_small_integers(monkeypatch, form, dtype, dynamic):
    monkeypatch.setattr(Convolution, "pays", lambda *_: True)
    name, image, filters, formula = FORMS[form]
    x, w = data(*image, dtype=dtype), data(*filters, dtype=dtype)
    read, taps = formula.partition("->")[0].split(",")
    axes = [dim for dim, letter in enumerate(read) if letter in "dhw"]
    extents = [w.shape[taps.index(letter)] for letter in read[x.ndim :]]

    def sums():
        with np.errstate(invalid="ignore"):
            return np.einsum(formula, windows(x, extents, axes), w)

    y = data(*sums().shape, dtype=dtype)
    exe, count = by_winograd(convolution(name, x, w, y, dynamic=dynamic))
    assert count == 1
    equal(exe(x, w, y), sums() + y)
    x.flat[x.size // 2] = np.inf
    np.testing.assert_array_equal(exe(x, w, y), sums() + y)


@pytest.mark.parametrize("name", ["dynamic rows", "convolution widened before its padding"])
def test_bytes_stay_exact(monkeypatch, name):
    monkeypatch.setattr(Convolution, "pays", lambda *_: True)
    case = CASES[name]()
    exe, count = by_winograd(case.source, target=of_width(256))
    assert count == 1
    equal(exe(*case.arguments), case.expected)


@pytest.mark.parametrize(("channels", "expected"), [(3640, 1), (3642, 0)])
def test_only_sums_that_fit_four_times(monkeypatch, channels, expected):
    monkeypatch.setattr(Convolution, "pays", lambda *_: True)
    x, w = (np.full(shape, -128, np.int8) for shape in ((1, 4, 4, channels), (3, 3, channels, 8)))
    y = np.zeros((1, 2, 2, 8), np.int32)
    exe, count = by_winograd(convolution("conv_2d_nhwc_hwcf", x, w, y), target=of_width(256))
    assert count == expected
    equal(exe(x, w, y), y + 9 * channels * 128**2)


@pytest.fixture(scope="module")
def layer():
    x, w, y = data(1, 34, 34, 48), data(3, 3, 48, 48), data(1, 32, 32, 48)
    exe, count = by_winograd(convolution("conv_2d_nhwc_hwcf", x, w, y))
    assert count == 1
    return exe


def operands():
    shapes = (1, 34, 34, 48), (3, 3, 48, 48)
    x, w = (RANDOM.standard_normal(shape, np.float32) for shape in shapes)
    return x, w, np.zeros((1, 32, 32, 48), np.float32)


def exact(x, w):
    with np.errstate(invalid="ignore"):
        view = windows(np.float64(x), (3, 3), (1, 2))
        return np.einsum("nhwcij,ijcf->nhwf", view, np.float64(w))


def test_it_rounds_no_worse_than_the_plain_sum(layer):
    x, w, y = operands()
    expected, by_patches = exact(x, w), layer(x, w, y)
    y.flat[0] = -0.0
    plain = layer(x, w, y)
    assert not np.array_equal(by_patches, plain), "each version has run"
    assert np.std(by_patches - expected) < 1.5 * np.std(plain - expected)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 1e30, 1e6])
@pytest.mark.parametrize("operand", [0, 1])
def test_an_odd_element_reaches_only_the_sums_that_have_it(layer, operand, odd):
    x, w, y = operands()
    x[0, 9, 9, 5], w[0, 1, 5] = 0, 0
    (x, w)[operand][(0, 9, 9, 5) if operand == 0 else (0, 1, 5, 3)] = odd
    np.testing.assert_allclose(layer(x, w, y), exact(x, w), rtol=1e-3, atol=1e-3)


def test_nothing_leaks_through_a_masked_tap(layer):
    x, w, y = operands()
    w[2] = 0
    before = layer(x, w, y)
    x[0, 20:] += 1
    equal(layer(x, w, y)[0, :19], before[0, :19])


def test_negative_zeros_stay(layer):
    x, w, y = operands()
    assert np.signbit(layer(0 * abs(x), -abs(w), -y)).all()


def transposed(x, w, y, spreads, lows, zero, is_dynamic):
    """Channels first, with the input spread over `zero`, as torch-mlir gives it."""
    of = f"{x.dtype.kind}{8 * x.itemsize}"
    wide = (*x.shape[:2], *(n + k - 1 for n, k in zip(y.shape[2:], w.shape[2:], strict=True)))
    types = [tensor(shape, of, [0] * is_dynamic) for shape in (x.shape, wide, y.shape)]
    source, spread, sums = types
    name = {3: "conv_1d_ncw_fcw", 4: "conv_2d_nchw_fchw"}[x.ndim]
    sizes = ", ".join(map(str, ["%n" if is_dynamic else len(x), *x.shape[1:]]))
    body = f"""%first = arith.constant 0 : index
      %n = tensor.dim %x, %first : {source}
      %zero = arith.constant {x.dtype.type(zero)} : {of}
      %blank = tensor.empty({"%n" * is_dynamic}) : {spread}
      %zeros = linalg.fill ins(%zero : {of}) outs(%blank : {spread}) -> {spread}
      %wide = tensor.insert_slice %x into %zeros{[0, 0, *lows]} [{sizes}] {[1, 1, *spreads]}
        : {source} into {spread}
      %r = linalg.{name} ins(%wide, %w : {spread}, {tensor(w.shape, of)})
        outs(%y : {sums}) -> {sums}"""
    return function({"x": source, "w": tensor(w.shape, of), "y": sums}, sums, body), wide


@pytest.mark.parametrize(
    ("taps", "spreads", "lows", "dtype", "zero", "is_dynamic"),
    [
        ((4, 4), (2, 2), (2, 2), np.float32, 0, True),
        ((3, 5), (2, 3), (1, 4), np.float32, 0, False),
        ((3, 1), (1, 2), (1, 0), np.float64, 0, False),
        ((2,), (3,), (1,), np.int32, -7, False),
    ],
)
def test_a_transposed_one_skips_its_zeros(taps, spreads, lows, dtype, zero, is_dynamic):
    x, w = data(2, 17, *[5, 4][: len(taps)], dtype=dtype), data(16, 17, *taps, dtype=dtype)
    y = data(2, 16, *(n * s + 3 for n, s in zip(x.shape[2:], spreads, strict=True)), dtype=dtype)
    if dtype != np.int32:
        x.flat[7], w.flat[40] = np.inf, -np.inf
    source, shape = transposed(x, w, y, spreads, lows, zero, is_dynamic)
    wide, places = np.full(shape, zero, dtype), zip(lows, x.shape[2:], spreads, strict=True)
    wide[(..., *(slice(low, low + n * s, s) for low, n, s in places))] = x
    formula = {1: "ncwi,fci->nfw", 2: "nchwij,fcij->nfhw"}[len(taps)]
    with np.errstate(invalid="ignore"):
        expected = y + np.einsum(formula, windows(wide, taps, range(2, x.ndim)), w)
    texts = []
    pipeline = linfuse.default_pipeline().insert_after("normalize", lambda m: texts.append(str(m)))
    np.testing.assert_array_equal(build(source, pipeline=pipeline)(x, w, y), expected)
    assert "insert_slice" not in texts[0]


def test_channels_stay_last_through_a_split_and_a_concatenation():
    exe = build("""!x = tensor<?x2x12xf32>
    !v = tensor<32x2x3xf32>
    !w = tensor<32x48x3xf32>
    !y = tensor<?x32x10xf32>
    !part = tensor<?x8x10xf32>
    !joined = tensor<?x48x10xf32>
    !padded = tensor<?x48x12xf32>
    func.func @main(%x: !x, %v: !v, %w: !w, %y: !y, %z: !part) -> !y {
      %first = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %n = tensor.dim %x, %first : !x
      %c = linalg.conv_1d_ncw_fcw ins(%x, %v : !x, !v) outs(%y : !y) -> !y
      %odd = tensor.extract_slice %c[0, 1, 0] [%n, 8, 10] [1, 2, 1] : !y to !part
      %joined = tensor.concat dim(1) %c, %z, %odd : (!y, !part, !part) -> !joined
      %padded = tensor.pad %joined low[0, 0, 1] high[0, 0, 1] {
      ^bb0(%i: index, %j: index, %k: index):
        tensor.yield %zero : f32
      } : !joined to !padded
      %r = linalg.conv_1d_ncw_fcw ins(%padded, %w : !padded, !w) outs(%y : !y) -> !y
      return %r : !y
    }""")
    x, v, w, y, z = data(3, 2, 12), data(32, 2, 3), data(32, 48, 3), data(3, 32, 10), data(3, 8, 10)
    c = y + np.einsum("ncwi,fci->nfw", windows(x, 3, 2), v)
    padded = np.pad(np.hstack([c, z, c[:, 1:17:2]]), [(0, 0), (0, 0), (1, 1)])
    equal(exe(x, v, w, y, z), y + np.einsum("ncwi,fci->nfw", windows(padded, 3, 2), w))
