"""JAX's programs against XLA. Each compile starts a process, so a test holds several programs."""

import pickle
from functools import partial

import jax
import jax.export
import jax.numpy as jnp
import linfuse
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from linfuse._dialects import foreign
from support.checks import build, data, in_new_python, raises

RANDOM = np.random.default_rng(0)
EDGES = np.float32([0, -0.0, 2.5, -1, np.inf, -np.inf, np.nan, 3e9, -3e9, 2.5])
BYTES = np.uint8([0, 200, 7, 255, 128, 127])
IMAGES = RANDOM.standard_normal((2, 7, 6, 4), np.float32)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def indices(end, *shape):
    return RANDOM.integers(-end, end, shape, np.int32)


def gradient(function):
    def of(*arguments):
        return jax.grad(lambda arguments: jnp.sin(function(*arguments)).sum())(arguments)

    return of


def convolve(x, w, *window, **options):
    layout = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(x, w, *window, dimension_numbers=layout, **options)


def pool(start, step, x):
    return lax.reduce_window(x, start, step, (1, 3, 2, 1), (1, 2, 2, 1), "SAME")


def agree(found, expected, name=""):
    for ours, theirs in zip(found, map(np.asarray, jax.tree.leaves(expected)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        if ours.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


def collatz(n):
    def step(state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))


def recurrence(w, xs):
    return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h), xs[0], xs, reverse=True)[1]


FAMILIES = {
    "ordering": {
        "sort": (lambda x: (jnp.sort(x), jnp.argsort(x), lax.top_k(x, 3), x.argmax()), EDGES),
        "front": (lambda x: (jnp.sort(x, 0)[:2], lax.approx_max_k(x, 2)), normal(9, 5)),
        "running": (lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True)), normal(5, 9)),
        "long sum": (lambda x: jnp.cumsum(x)[511::512], np.ones(1024, ml_dtypes.bfloat16)),
    },
    "indexing": {
        "gather": (lambda x, at: (x[at], jnp.take(x, at, 1)), normal(5, 3), indices(7, 2, 4)),
        "add": (lambda x, at, new: x.at[at].add(new), normal(5, 3), indices(7, 9), normal(9, 3)),
        "batched": (jax.vmap(lambda x, at: x.at[at].max(1)), normal(3, 4), indices(5, 3, 2)),
        "update": (lambda x, n: lax.dynamic_update_slice(x, -x[:2], [n]), normal(5), np.int32(9)),
        "pad": (lambda x: lax.pad(x[::-1], 1.0, [(-1, 2, 1), (2, -3, 2)]), normal(4, 5)),
        "nothing": (lambda x: (x[:0].sum(0), x[:, :0] @ x[:, :0].T), normal(3, 4)),
    },
    "types": {
        "unsigned": (lambda x: (x // 3, x > 127, x.astype(float), lax.top_k(x, 2)), BYTES),
        "widening": (lambda x: lax.dot(x, x, preferred_element_type=jnp.uint32), BYTES),
        "algorithm": (lambda x: jnp.dot(x, x, precision="F32_F32_F32"), normal(4, 4)),
        "saturation": (lambda x: (x.astype(jnp.int32), x.astype(jnp.uint8)), EDGES),
        "mask": (lambda x: jnp.where(np.arange(300) % 7 < 3, x, 0), normal(300)),
        "fft": (lambda x: (jnp.fft.rfft(x), jnp.fft.irfft(x[:4] * 1j + 1)), normal(66)),
    },
    "windows": {
        "strided": (
            gradient(lambda x, w: convolve(x, w, (2, 1), "SAME")),
            IMAGES,
            normal(3, 2, 4, 2),
        ),
        "grouped": (
            partial(
                convolve,
                window_strides=(1, 2),
                padding=[(2, -1), (0, 3)],
                lhs_dilation=(2, 1),
                feature_group_count=2,
            ),
            *(IMAGES, normal(2, 2, 2, 6)),
        ),
        "maximum": (gradient(partial(pool, -jnp.inf, lax.max)), IMAGES.round()),
        "sum": (partial(pool, 0.0, lax.add), IMAGES),
    },
    "control": {
        "while": (collatz, np.int32(27)),
        "scan": (gradient(recurrence), normal(4, 4), normal(5, 3, 4)),
        "no steps": (lambda n: lax.fori_loop(3, n, jnp.add, 1), np.int32(-2)),
        "switch": (
            lambda n: [lax.switch(n + k, [abs, jnp.negative], n) for k in (-9, 9)],
            np.int32(1),
        ),
    },
    "matrices": {
        "solve": (
            lambda a, b: (jnp.linalg.solve(a, b), jnp.linalg.det(a)),
            normal(2, 4, 4),
            normal(2, 4, 3),
        ),
        "cholesky": (jnp.linalg.cholesky, np.float32([[[4, 2], [2, 3]], [[1, 2], [2, 1]]])),
        "qr": (jnp.linalg.qr, normal(5, 3) * np.float32([1e30, 0, 1])),
        "right": (
            partial(lax.linalg.triangular_solve, lower=True, unit_diagonal=True),
            *(normal(3, 3), normal(2, 3)),
        ),
    },
}


@pytest.mark.parametrize("family", FAMILIES)
def test_programs_match_xla(family):
    cases = FAMILIES[family]
    arguments = [case[1:] for case in cases.values()]

    def every(arguments):
        return [case[0](*own) for case, own in zip(cases.values(), arguments, strict=True)]

    lowered = jax.jit(every).lower(arguments)
    found = iter(build(lowered.as_text())(*jax.tree.leaves(arguments)))
    for name, expected in zip(cases, lowered.compile()(arguments), strict=True):
        agree([next(found) for _ in jax.tree.leaves(expected)], expected, name)


def test_symbolic_shapes_serve_every_size_that_they_allow():
    @jax.jit
    def function(x):
        return jnp.cumsum(x.reshape(-1, 2), 0), jnp.concatenate([x, x[::-1] * x.shape[0]])

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*n"), jnp.float32)
    run = build(jax.export.export(function)(shape).mlir_module_serialized)
    for x in (normal(2), normal(14)):
        agree(run(x), function(x))
    with raises("polymorphic shapes", r"2\*n"):
        run(normal(5))


def test_a_pickle_loads_without_jaxlib_and_a_source_says_what_to_install(tmp_path):
    text = jax.jit(lambda x, n: jnp.sort(x) // n).lower(BYTES, np.uint8(2)).as_text()
    (tmp_path / "pickle").write_bytes(pickle.dumps((build(text), BYTES)))
    script = """import linfuse, pickle, sys
sys.modules["jaxlib"] = None
run, x = pickle.load(open("pickle", "rb"))
print(repr(run(x, 2)))
try:
    linfuse.compile(sys.argv[1], cache=False)
except linfuse.SourceError as error:
    print(error)"""
    result, error = in_new_python(script, text).splitlines()
    assert result == repr(np.sort(BYTES) // 2)
    assert "pip install 'linfuse[stablehlo]'" in error


def test_a_report_names_the_python_lines_and_the_loops():
    def function(x):
        y = jax.nn.relu(x @ x)
        return jnp.sort(y)

    report, line = (
        linfuse.explain(jax.jit(function).lower(data(8, 8))),
        function.__code__.co_firstlineno,
    )
    named = {(op.name, op.file, op.line - line) for op in report.kernels[0].ops}
    assert {("stablehlo.dot_general", __file__, 1), ("stablehlo.maximum", __file__, 1)} <= named
    assert [(each.op.name, each.op.line - line) for each in report.unvectorized] == [
        ("stablehlo.sort", 2)
    ]


def test_a_custom_call_is_refused_and_its_advice_works():
    def function(x, spectrum=None):
        spectrum = jnp.linalg.eigvalsh(x) if spectrum is None else spectrum
        return x / spectrum.max()

    x = np.float32([[2, 1], [1, 2]])
    with raises(
        rf"{__file__}:{function.__code__.co_firstlineno + 1}:", "syevd", "beforehand", "an argument"
    ):
        build(jax.jit(function).lower(x))
    spectrum = np.linalg.eigvalsh(x)
    agree([build(jax.jit(function).lower(x, spectrum))(x, spectrum)], x / 3)


SIGNS = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.sign %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def test_a_mistake_has_its_line():
    with raises("<source>:2:8:", "stablehlo.sing"):
        build(SIGNS.replace("sign", "sing"))


@pytest.mark.parametrize(
    ("child", "message"),
    [("import os; os.abort()", "jaxlib crashed"), ("while True: pass", "not read")],
)
def test_the_process_outlives_its_reader(child, message, monkeypatch, tmp_path):
    (tmp_path / "reader.py").write_text(child)
    monkeypatch.setattr(foreign, "_SCRIPT", tmp_path / "reader.py")
    monkeypatch.setattr(foreign, "_LEAST_SECONDS", 0.2 if "while" in child else 60)
    with raises(message):
        build(SIGNS)
