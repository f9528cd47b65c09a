"""`linfuse.load`, and the stored format of an exported library."""

import json
import pickle
import platform
from pathlib import Path

import linfuse
import numpy as np
import pytest
from linfuse import _native
from linfuse._export import manifest
from support.checks import data, equal, library, raises
from support.programs import elementwise

STORED = Path(__file__).parents[1] / "stored"
# The program that the samples in test/stored stand for.
SCALED = """!t = tensor<?x3xf32>
!m = memref<2xi32>
func.func @main(%x: !t, %counts: !m, %unused: f32, %scale: f32 loc("scale")) -> (!t, index) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  linalg.map outs(%counts : !m) (%count: i32) {
    %more = arith.addi %count, %one : i32
    linalg.yield %more : i32
  }
  %y = linalg.map ins(%x : !t) outs(%x : !t) (%element: f32, %old: f32) {
    %scaled = arith.mulf %element, %scale : f32
    linalg.yield %scaled : f32
  }
  %rows = tensor.dim %x, %c0 : !t
  return %y, %rows : !t, index
}"""


def stored_manifest(version):
    fields = json.loads((STORED / f"library-{version}.json").read_text())
    return fields | {"architecture": platform.machine()}


def stand_in(version=1, **changes):
    text = json.dumps(json.dumps(stored_manifest(version) | changes))
    return library(f"#define MANIFEST {text}\n" + (STORED / f"library-{version}.c").read_text())


def scales(exe):
    x, counts = data(5, 3), np.array([3, 7], np.int32)
    y, rows = exe(x, counts, 2.0)
    equal(y, 2 * x)
    assert (rows, counts.tolist(), exe.threads) == (5, [4, 8], 3)


@pytest.mark.parametrize("version", range(1, manifest.FORMAT + 1))
def test_each_released_format_loads(version):
    scales(exe := linfuse.load(stand_in(version)))
    with pytest.raises(linfuse.ExecutionError, match="the scale is negative"):
        exe(data(5, 3), data(2, dtype=np.int32), -1.0)


def test_an_export_has_the_latest_format():
    linfuse.export(SCALED, "libscaled.so", threads=3, constants={2: 0.0})
    written = json.loads(_native.read_section(b"libscaled.so", manifest.SECTION))
    stored = stored_manifest(manifest.FORMAT)
    assert written | {"digest": stored["digest"]} == stored
    scales(linfuse.load("libscaled.so"))


def test_it_follows_the_file_and_compiles_nothing(monkeypatch):
    source, x = elementwise("%r = arith.divsi %x, %y : i32"), data(100, dtype=np.int32) * 6
    linfuse.export(source, "libdivide.so", constants={1: np.full_like(x, 2)})
    halve = linfuse.load("libdivide.so", threads=2)
    equal(pickle.loads(pickle.dumps(halve))(x), x // 2)
    stored = pickle.dumps(linfuse.load("libdivide.so"))

    linfuse.export(source, "libdivide.so")
    monkeypatch.delattr(_native, "emit_objects")
    divide = linfuse.load(Path("libdivide.so"))
    with raises("<source>:8", "zero"):
        divide(x, 0 * x)
    with raises("argument 1", "dtype"):
        divide(x, data(100))
    equal([halve(x), divide(x, np.full_like(x, 3), out=x.copy())], [x // 2, x // 3])
    with raises("has changed since"):
        pickle.loads(stored)


def test_what_cannot_be_loaded_says_why():
    with raises("no such file"):
        linfuse.load("absent.so")
    with raises("did not export it"):
        linfuse.load(library("int other;"))
    with raises("format 99, from a newer linfuse"):
        linfuse.load(stand_in(format=99))
    with raises("it is for riscv64"):
        linfuse.load(stand_in(architecture="riscv64"))
    whole = stand_in()
    for threads, error in ((4, linfuse.SourceError), (5, linfuse.ExecutionError)):
        with pytest.raises(error, match="it wants three threads"):
            linfuse.load(whole, threads)
    for content in (b"", b"text", whole.read_bytes()[:-100]):
        Path("libpart.so").write_bytes(content)
        with raises("no library, or is damaged"):
            linfuse.load("libpart.so")
