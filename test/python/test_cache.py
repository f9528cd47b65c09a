"""The disk cache."""

import stat
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import linfuse
import numpy as np
import pytest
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
    return sorted(Path("cache").glob("*"))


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
