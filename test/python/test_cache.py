"""The disk cache."""

import os
import resource
import stat
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import linfuse
import numpy as np
import pytest
from linfuse import _native
from linfuse._driver import compile as driver
from linfuse._runtime import cache
from support.checks import adds, data, equal, raises
from support.programs import add, constant, elementwise

WEIGHTS = data(20, 30)
WITH_WEIGHTS = f"""!t = tensor<30x20xf32>
func.func @main(%x: !t) -> !t {{
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<20x30xf32>
  %turned = linalg.transpose ins(%w : tensor<20x30xf32>) outs(%x : !t) permutation = [1, 0]
  %scale = math.tan %turned : !t
  %result = arith.mulf %x, %scale : !t
  return %result : !t
}}"""


@pytest.fixture
def builds(monkeypatch):
    """Has an item for each program that is really compiled."""
    seen, build = [], driver.build
    monkeypatch.setattr(driver, "build", lambda *a, **k: seen.append(1) or build(*a, **k))
    return seen


def entries():
    return sorted(Path("cache").glob("*.*"))


def test_a_second_compile_is_loaded(builds):
    x = data(30, 20)
    first, second = (linfuse.compile(WITH_WEIGHTS)(x) for _ in range(2))
    np.testing.assert_allclose(first, x * np.tan(WEIGHTS.T), rtol=1e-6)
    equal(second, first)
    assert len(builds) == 1
    assert all(
        stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in (Path("cache"), *entries())
    )


@pytest.mark.parametrize("element", ["f16", "bf16", "f64"])
def test_loaded_code_finds_the_helpers_that_llvm_calls(element, builds):
    of = f"tensor<5x{element}>"
    source = (
        f"func.func @main(%x: {of}) -> {of} {{ %y = arith.remf %x, %x : {of} return %y : {of} }}"
    )
    for _ in range(2):
        exe = linfuse.compile(source)
        equal(exe(np.full(5, 3, exe.signature.parameters[0].dtype)), np.zeros(5))
    assert len(builds) == 1


def test_a_loaded_program_names_its_own_file(builds):
    for name in ("first.mlir", "second.mlir"):
        Path(name).write_text(elementwise("%r = arith.divsi %x, %y : i32"))
        with raises(rf"{name}:\d+"):
            linfuse.compile(Path(name))(*[np.zeros(3, np.int32)] * 2)
    assert len(builds) == 1


def test_the_key_holds_all_that_decides_the_code(builds, monkeypatch):
    two = constant("@apple", 1) + constant("@pear", 2)
    assert [linfuse.compile(two, name)()[0] for name in ("apple", "pear")] == [1, 2]
    for threads in (1, 2):
        linfuse.compile(add(), threads=threads)
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", "128")
    adds(linfuse.compile(add(), threads=2))
    monkeypatch.setattr(cache, "_build", lambda: "a later release")
    linfuse.compile(add(), threads=2)
    assert len(builds) == 6


def test_a_damaged_entry_is_compiled_again(builds):
    linfuse.compile(constant("@main", 1))
    (other,) = entries()
    linfuse.compile(add())
    (entry,) = set(entries()) - {other}
    whole = entry.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for count, damaged in enumerate([b"", whole[:middle], flipped, other.read_bytes()], start=3):
        entry.write_bytes(damaged)
        adds(linfuse.compile(add()))
        assert len(builds) == count


@pytest.mark.parametrize("dialect", ["func", "llvm"])
def test_a_library_is_asked_in_each_call(dialect):
    source = f"""{dialect}.func {"private" * (dialect == "func")} @next(f32) -> f32
    func.func @main() -> tensor<2xf32> {{
      %w = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %y = linalg.map ins(%w : tensor<2xf32>) outs(%w : tensor<2xf32>) (%a: f32, %init: f32) {{
        %r = {dialect}.call @next(%a) : (f32) -> f32
        linalg.yield %r : f32
      }}
      return %y : tensor<2xf32>
    }}"""
    for step in (10, 20):
        c = f"float next(float x) {{ static int calls; return x + {step} * (calls++ / 2 + 1); }}"
        Path(str(step)).mkdir()
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{step}/next.so"]
        subprocess.run(command, input=c, text=True, check=True)
        exe = linfuse.compile(source, libraries=os.scandir(str(step)))
        equal([exe(), exe()], [[step + 1, step + 2], [2 * step + 1, 2 * step + 2]])


def test_constants_do_not_depend_on_the_floating_point_mode():
    torch = pytest.importorskip("torch")
    tiny = np.arange(1, 101, dtype=np.int32)
    source = f"""!t = tensor<100xf32>
    func.func @main(%bound: !t, %s: f32) -> (!t, !t, tensor<f32>) {{
      %literal = arith.constant dense<"0x{tiny.tobytes().hex()}"> : !t
      %first = arith.addf %literal, %literal : !t
      %second = arith.addf %bound, %bound : !t
      %third = tensor.from_elements %s : tensor<f32>
      return %first, %second, %third : !t, !t, tensor<f32>
    }}"""
    constants = {0: tiny.view(np.float32), 1: 3 * 2.0**-149}
    torch.set_flush_denormal(True)
    try:
        built_and_loaded = [linfuse.compile(source, constants=constants) for _ in range(2)]
        assert np.float32(1e-38) / np.float32(16) == 0
    finally:
        torch.set_flush_denormal(False)
    for exe in built_and_loaded:
        for found, expected in zip(exe(), (2 * tiny, 2 * tiny, 3), strict=True):
            equal(found.view(np.int32), expected)


def test_builds_whose_files_have_equal_sizes_and_times_stay_apart(monkeypatch):
    def build_with(text, is_imported_before=False):
        module.write_text(text)
        os.utime(module, (1, 1))
        monkeypatch.setattr(cache, "_IMPORTED_NS", 0 if is_imported_before else 1 << 63)
        return cache._build.__wrapped__()

    module = Path("package/inner/module.py")
    module.parent.mkdir(parents=True)
    monkeypatch.setattr(cache, "_PACKAGE", Path("package"))
    assert build_with("x = 1") == build_with("x = 1") != build_with("x = 2")
    assert build_with("x = 1") != build_with("x = 1", is_imported_before=True)


def test_a_full_disk_costs_the_entry():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, limits[1]))
    try:
        exe = linfuse.compile(add())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    adds(exe)
    assert not entries()


def test_it_can_be_turned_off(monkeypatch):
    linfuse.compile(add(), cache=False)
    monkeypatch.setenv("LINFUSE_CACHE", "0")
    linfuse.compile(add())
    assert not entries()


def test_a_folder_that_is_shared_or_unusable_is_left_alone(monkeypatch):
    Path("cache").mkdir()
    Path("cache").chmod(0o777)
    adds(linfuse.compile(add()))
    assert not entries()
    Path("file").touch()
    monkeypatch.setenv("LINFUSE_CACHE_DIR", "file/cache")
    adds(linfuse.compile(add()))


def test_it_is_bounded(builds, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 2)
    for value in (1, 2, 1, 3, 1):
        linfuse.compile(constant("@main", value))
    assert (len(entries()), len(builds)) == (2, 3)


def compile_and_call(value):
    return linfuse.compile(constant("@main", value))()[0]


def test_processes_share_it():
    with ProcessPoolExecutor(4, get_context("fork")) as pool:
        assert list(pool.map(compile_and_call, [1, 2] * 8)) == [1, 2] * 8
    assert len(entries()) == 2


def layers(scale, blank_lines=0):
    """`scale` changes the last kernel alone. The first may fault."""
    return (
        "\n" * blank_lines
        + f"""!t = tensor<40x40xf32>
    !i = tensor<40x40xi32>
    func.func @main(%x: !t, %n: !i) -> (!i, !t, !t) {{
      %quotient = arith.divsi %n, %n : !i
      %product = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
      %sine = math.sin %x : !t
      %scale = arith.constant dense<{scale}> : !t
      %scaled = arith.mulf %sine, %scale : !t
      return %quotient, %product, %scaled : !i, !t, !t
    }}"""
    )


def test_an_edit_compiles_only_the_kernels_that_it_changes(monkeypatch):
    emitted, emit = [], _native.emit_objects
    monkeypatch.setattr(_native, "emit_objects", lambda *a: emitted.append(len(a[0])) or emit(*a))
    x, n = data(40, 40), np.ones((40, 40), np.int32)
    x[0, 0] = 1e30  # The sine of this is libm's.
    for scale, blank_lines in ((2.0, 0), (3.0, 0), (2.0, 5)):
        exe = linfuse.compile(layers(scale, blank_lines))
        equal(exe(x, n), linfuse.compile(layers(scale), cache=False)(x, n))
        with raises(f":{4 + blank_lines}:.*division by zero"):
            exe(x, n - 1)
    assert emitted[0] >= 3
    assert emitted[2::2] == [1, 0]


def test_a_damaged_kernel_is_compiled_again():
    linfuse.compile(add())
    (kernel,) = Path("cache/kernels").iterdir()
    whole = kernel.read_bytes()
    kernel.write_bytes(whole[:-1])
    adds(linfuse.compile("\n" + add()))
    assert kernel.read_bytes() == whole
