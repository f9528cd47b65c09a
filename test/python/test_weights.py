"""Constants stay out of the code, and are read rightly however they are stored."""

import io
from pathlib import Path

import linfuse
import numpy as np
import pytest
from linfuse._driver import handle
from linfuse._driver.source import parse as parse_content
from linfuse._driver.weights import Weights
from support.checks import data, equal, file, parse, raises

MODELS = sorted((Path(__file__).parents[1] / "cases" / "models").glob("*.mlir"))


def product(depth, columns, weights, ending=""):
    a, b, c = (
        f"tensor<{shape}xf32>" for shape in (f"?x{depth}", f"{depth}x{columns}", f"?x{columns}")
    )
    return f"""func.func @main(%x: {a}, %start: {c}) -> {c} {{
      %w = arith.constant {weights} : {b}
      %result = linalg.matmul ins(%x, %w : {a}, {b}) outs(%start : {c}) -> {c}
      return %result : {c}
    }}\n{ending}"""


@pytest.mark.parametrize("columns", [1, 24, 64, 200, 1024])
def test_resources_are_lifted_and_packed(columns):
    w, x, start = data(300, columns), data(13, 300), data(13, columns)
    blob = f'{{-# dialect_resources: {{builtin: {{w: "0x04000000{w.tobytes().hex()}"}}}} #-}}'
    exe = linfuse.compile(product(300, columns, "dense_resource<w>", blob), cache=False)
    equal(exe(x, start), start + x @ w)
    assert all(w[:8].tobytes() not in file for file in exe._program.image.code.files)
    assert sum(array.nbytes for array in exe._program.constants) < 1.5 * w.nbytes


def printed(*entries):
    listed = ",\n".join(f'      {name}: "0x{digits}"' for name, digits in entries)
    return f"{{-#\n  dialect_resources: {{\n    builtin: {{\n{listed}\n    }}\n  }}\n#-}}\n"


def test_printed_weights_skip_the_parser():
    w, x = data(8, 8), data(3, 8)
    digits = "40000000" + w[:4].tobytes().hex().upper() + w[4:].tobytes().hex()
    source = product(
        8, 8, "dense_resource<w.0>", printed(("unused", "0100000000"), ("w.0", digits))
    )
    assert Weights.ending(io.BytesIO(source.encode())).digits.keys() == {"unused", "w.0"}
    equal(linfuse.compile(source)(x, x), x + x @ w)


def test_a_large_file_is_read_in_pieces(monkeypatch):
    monkeypatch.setattr(handle, "MOST_HELD_BYTES", 0)
    w, x, start = data(301, 299), data(3, 301), data(3, 299)
    ending = printed(("w", "04000000" + w.tobytes().hex()), ("unused", "0100000000"))
    path = file(product(301, 299, "dense_resource<w>", ending).encode())
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", lambda _: pytest.fail("it was read whole"))
        equal(linfuse.compile(path)(x, start), start + x @ w)

    source = handle.SourceHandle(path)
    path.write_text(path.read_text().replace("0100000000", "01000000FF00"))
    with raises("has changed"):
        parse_content(source.read())


@pytest.mark.parametrize("character", "/:@G`g\x10")
def test_only_hexadecimal_digits_are_weights(character):
    digits = "04000000" + "0" * 301 + character + "0" * 210
    with raises("expected hex string blob"):
        linfuse.compile(product(8, 8, "dense_resource<w>", printed(("w", digits))))


@pytest.mark.parametrize("digits", ["04000000" + "0g" * 256, "04000000" + "0" * 511, "03" * 260])
def test_damaged_weights_are_refused(digits):
    with raises(r":9:\d+: expected hex string blob"):
        linfuse.compile(product(8, 8, "dense_resource<w>", printed(("w", digits))))


def test_elided_weights_are_refused():
    with raises("with its weights"):
        linfuse.compile(product(8, 8, "dense_resource<__elided__>"))


def test_complex_constants():
    exe = linfuse.compile("""!t = tensor<2xcomplex<f32>>
    func.func @main(%x: !t) -> !t {
      %c = arith.constant dense<[(1.0, 2.0), (3.0, 4.0)]> : !t
      %sum = linalg.add ins(%x, %c : !t, !t) outs(%x : !t) -> !t
      return %sum : !t
    }""")
    equal(exe(np.ones(2, np.complex64)), [2 + 2j, 4 + 4j])


@pytest.mark.parametrize(
    ("element", "values"),
    [("complex<f32>", np.array([1 + 2j, 3j, 5], np.complex64)), ("i1", np.array([1, 0, 1], bool))],
    ids=["complex", "bool"],
)
def test_resources_of_any_type_in_any_place(element, values):
    source = f"""!t = tensor<3x{element}>
    !m = memref<3x{element}>
    memref.global "private" @changing : !m = dense_resource<w>
    func.func private @deep(%again: i1) -> !t {{
      %false = arith.constant false
      %w = arith.constant dense_resource<w> : !t
      %result = scf.if %again -> !t {{
        %inner = func.call @deep(%false) : (i1) -> !t
        scf.yield %inner : !t
      }} else {{
        scf.yield %w : !t
      }}
      return %result : !t
    }}
    func.func @main(%again: i1) -> (!t, !t, !m) {{
      %own = arith.constant dense_resource<w> : !t
      %deep = func.call @deep(%again) : (i1) -> !t
      %changing = memref.get_global @changing : !m
      return %own, %deep, %changing : !t, !t, !m
    }}
{{-# dialect_resources: {{builtin: {{w: "0x08000000{values.tobytes().hex()}"}}}} #-}}"""
    for _ in range(2):
        equal(linfuse.compile(source)(True), [values] * 3)
    with raises("with its weights"):
        linfuse.compile(source.replace("!m = dense_resource<w>", "!m = dense_resource<__elided__>"))


@pytest.mark.parametrize("source", MODELS, ids=lambda path: path.stem)
def test_models_stay_on_the_fast_path(source):
    report = linfuse.explain(source)
    assert report.kernels
    assert report.unvectorized == ()


@pytest.mark.parametrize(
    "source", [m for m in MODELS if "dynamic" not in m.stem], ids=lambda path: path.stem
)
def test_bufferized_models(source):
    layout = {"function_boundary_type_conversion": "identity-layout-map"}
    bufferize = linfuse.passes.one_shot_bufferize(bufferize_function_boundaries=True, **layout)
    linfuse.Pipeline([bufferize]).run(module := parse(source.read_text()))
    stored = np.load(source.with_suffix(".npz"))
    arguments = [stored[name] for name in sorted(stored) if name.startswith("arg")]
    for pipeline in (None, linfuse.default_pipeline().drop("buffers_to_values")):
        found = linfuse.compile(module, pipeline=pipeline)(*arguments)
        np.testing.assert_allclose(found, stored["res0"], atol=stored["atol"])
