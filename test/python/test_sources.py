"""Sources that are refused, and awkward ones that are not."""

import gc
from pathlib import Path

import numpy as np
import pytest
from support.checks import (
    RANDOM,
    adds,
    build,
    bytecode,
    data,
    equal,
    file,
    parse,
    raises,
)
from support.programs import (
    add,
    constant,
    nested,
    repeated,
)


def test_syntax_error():
    text = "func.func @main() {\n\n  %x = arith.constant ] : f32\n  return\n}"
    with raises(r"\b3:2\d\b"):
        build(text)
    with raises(r"program\.mlir\W+3:2\d\b"):
        build(file(text.encode()))


def test_verifier_error():
    with raises(r"linalg\.add", r"\b2:\d+"):
        build("""func.func @main(%a: memref<3xf32>, %b: memref<4xf32>) {
          linalg.add ins(%a, %a : memref<3xf32>, memref<3xf32>) outs(%b : memref<4xf32>)
          return
        }""")


def test_unknown_dialect():
    for op in ('"mystery.op"() : () -> ()', "mystery.op"):
        with raises("mystery|unregistered dialect"):
            build(f"func.func @main() {{\n  {op}\n  return\n}}")


def test_undefined_external_function():
    with raises("nowhere_defined"):  # From compile, or else from the call.
        build("""func.func private @nowhere_defined(f32) -> f32
        func.func @main(%x: f32) -> f32 {
          %y = func.call @nowhere_defined(%x) : (f32) -> f32
          return %y : f32
        }""")(1.0)
    adds(build(add()))


def test_empty_source():
    for source in ("", b"", file(b""), "// Only a comment.", "module {}"):
        with raises():
            build(source)


def test_missing_file_or_no_source():
    with raises(r"absent\.mlir"):
        build(Path("absent.mlir"))
    for source in (Path.cwd(), None, 42):
        with raises():
            build(source)


def test_entry_is_ambiguous():
    text = constant("@apple", 1) + constant("@pear", 2)
    with raises("apple", "pear"):
        build(text)
    equal(build(text, entry="pear")(), [2, 2, 2])
    equal(build(text + constant("@main", 3))(), [3, 3, 3])
    equal(build(constant("private @plum", 4) + constant("@pear", 2))(), [2, 2, 2])


def test_entry_is_unknown():
    with raises("quince"):
        build(add(), entry="quince")


def test_binary_garbage():
    noise = RANDOM.bytes(4096)
    for content in (noise, bytes(4096), b"\x7fELF" + noise, b"ML\xefR" + noise):
        for source in (content, file(content)):
            with raises():
                build(source)


def test_truncated_bytecode():
    whole = bytecode(add())
    for size in (4, 5, *range(6, len(whole), len(whole) // 12), len(whole) - 1):
        with raises():
            build(file(whole[:size]))
    adds(build(file(whole)))


def test_deeply_nested_regions():
    out = np.zeros(3, np.float32)
    build(nested(20))(True, out)
    equal(out, [1, 1, 1])
    with raises("nests deeper than the limit"):
        build(nested(10_000))


# Programs that must compile.


def test_byte_order_mark_and_crlf():
    text = "// Größe: 37 \N{MULTIPLICATION SIGN} 67\n" + add()
    for variant in (text.replace("\n", "\r\n"), text.replace("\n", "\r"), "\ufeff" + text):
        for source in (variant, file(variant.encode()), variant.encode()):
            adds(build(source))


def test_every_line_end_ends_a_comment_and_is_counted():
    for end in ("\r\n", "\r"):
        with raises(r"\b3:1\b"):
            build(f"// one{end}{end}]")
        with raises("nests deeper than the limit"):
            build("// a comment" + end + nested(10_000).replace("\n", end))


def test_utf16_text():
    for codec in ("utf-16-le", "utf-16-be"):
        content = ("\ufeff" + add()).encode(codec)
        for source in (file(content), content):
            with raises("save it as UTF-8"):
                build(source)
        with raises("save it as UTF-8"):
            build(add().encode(codec))


def test_windows_text_with_weights():
    weights = data(100)
    text = "\ufeff// \u00e9\n" + with_resource(weights, "f32")
    equal(build(text.replace("\n", "\r\n").encode())(), weights)


def with_resource(array, element, alignment=16):
    blob = alignment.to_bytes(4, "little") + array.tobytes()
    return f"""!t = tensor<{array.size}x{element}>
    func.func @main() -> !t {{
      %w = arith.constant dense_resource<w> : !t
      return %w : !t
    }}\n{{-# dialect_resources: {{ builtin: {{\n w: "0x{blob.hex()}" }} }} #-}}"""


@pytest.mark.parametrize("alignment", [64, 4096, 1 << 16])
def test_aligned_resources_in_modules_and_bytecode(alignment):
    text = with_resource(weights := data(300), "f32", alignment)
    equal(build(parse(text))(), weights)
    equal(build(bytecode(text))(), weights)
    with raises("damaged"):
        build(bytecode(text)[:-40])


def test_complex_resource():
    weights = data(100) + 1j * data(100)
    equal(build(with_resource(weights, "complex<f32>"))(), weights)


def test_bytecode_source():
    content = bytecode(add())
    adds(build(file(content)))
    adds(build(content))


def test_module_source_is_unchanged():
    module = parse(add())
    before = module.operation.get_asm(enable_debug_info=True)
    exe = build(module)
    assert module.operation.get_asm(enable_debug_info=True) == before, "the module was changed"
    adds(build(module))
    del module
    gc.collect()
    adds(exe)


def test_chain_of_2000_ops():
    exe = build(repeated([("%left", "mul", "%v, %y"), ("%next", "add", "%left, %x")], 1_000))
    x, y = data(37, 67), np.sign(data(37, 67))
    v = x
    for _ in range(1_000):
        v = v * y + x
    equal(exe(x, y), v)


def test_ladder_of_40_diamonds():
    step = [("%left", "add", "%v, %x"), ("%right", "mul", "%v, %y")]
    exe = build(repeated([*step, ("%next", "max", "%left, %right")], 40))
    x, y = data(37, 67), np.sign(data(37, 67))
    v = x
    for _ in range(40):
        v = np.maximum(v + x, v * y)
    equal(exe(x, y), v)


def test_a_location_need_not_be_utf8():
    source = r"""func.func @main(%a: i32 loc("\C3\A9\FF\22\\41%41")) -> i32 {
      %one = arith.divsi %a, %a : i32 loc("caf\E9.py":3:1)
      return %one : i32
    }"""
    exe = build(source)
    assert exe.signature.parameters[0].name == 'é\ufffd"\\41%41'
    with raises("caf\ufffd.py:3"):
        exe(0)
