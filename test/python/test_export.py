"""Exported libraries, as C sees them."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import linfuse
import numpy as np
import pytest
from linfuse._cli import main
from linfuse._export.processors import required_features
from linfuse._target.target import Target
from support import cases
from support.checks import data, equal, file, library, raises
from support.exports import HOST, MACHINES, NEHALEM, NEOVERSE_N1, STRICT, CalledFromC
from support.programs import MATMULS, add, elementwise

ROOT = Path(__file__).parents[2]
CASES = {
    "host": ["scalar_arguments", "type_complex", "shape_zero_size"],
    "neoverse-n1": ["convolutional", "type_bf16_rounding", "matmul_chain_dynamic"],
    "nehalem": ["type_f16", "init_bias_matmul_relu"],
}


def output_of(*command):
    return subprocess.check_output(command, text=True)


def files():
    """What is in the working directory, but for the cache."""
    found = (path for path in Path().rglob("*") if path.parts[0] != "cache")
    return {str(path): path.is_file() and path.read_bytes() for path in found}


def test_the_example_runs_on_the_systems_libraries_alone():
    assert main(["export", str(ROOT / "examples/mlp.mlir"), "-o", "out/libmlp.so"]) == 0
    assert sorted(os.listdir("out")) == ["libmlp.so", "mlp.h"]
    done = HOST.run(HOST.build(ROOT / "examples/run_mlp.c", Path("out/libmlp.so")))
    share = np.exp(4) / (np.exp(4) + 9)
    assert done.stdout.splitlines() == [f"row {n}: class {n}, with {share:.4f}" for n in range(3)]

    assert os.path.getsize("out/libmlp.so") < 1e6
    needed = re.findall(r"NEEDED.*\[([\w+]+)", output_of("readelf", "-d", "out/libmlp.so"))
    assert set(needed) <= {"libc", "libm", "libstdc++", "libgcc_s", "libpthread", "libdl", "ld"}
    names = output_of("nm", "-D", "--defined-only", "out/libmlp.so").split()[2::3]
    assert "mlp_run" in names and all(name.startswith("mlp_") for name in names)


@pytest.mark.parametrize(("machine", "name"), [(m, n) for m in CASES for n in CASES[m]])
def test_stored_case(machine, name):
    MACHINES[machine].require()
    source = next(path for path in cases.CASES if path.stem == name)
    cases.check(CalledFromC(source, Path(), MACHINES[machine]), source)


def test_two_models_serve_threads_and_report_each_failure():
    Path("divide.mlir").write_text(elementwise("%r = arith.divsi %x, %y : i32"))
    linfuse.export(Path("divide.mlir"), "libdivide.so")
    linfuse.export(MATMULS, "libmatmuls.so", threads=1)
    libraries = Path("libdivide.so"), Path("libmatmuls.so")
    done = HOST.run(HOST.build(ROOT / "test/runtime/Service.c", *libraries))
    assert (done.returncode, done.stdout) == (0, "done\n")


def test_constants_donations_and_layouts():
    source = """!t = tensor<?x5xf32>
    !m = memref<?x5xf32, strided<[1, ?]>>
    !backwards = memref<5xf32, strided<[-2], offset: 8>>
    func.func @main(%sum: !t, %w: tensor<5x5xf32>, %x: !t, %rows: !m, %row: !backwards) -> !t {
      linalg.broadcast ins(%row : !backwards) outs(%rows : !m) dimensions = [0]
      %y = linalg.matmul ins(%x, %w : !t, tensor<5x5xf32>) outs(%sum : !t) -> !t
      return %y : !t
    }"""
    total, w, x, rows, row = data(7, 5), data(5, 5), data(7, 5), data(3, 5), data(5)
    expected, options = total + x @ w, {"constants": {1: w, 4: row}, "donate": {0: 0}}
    example = [x, None, x, None, None]
    CalledFromC(source, Path(), HOST, example=example, **options)(total, x, rows)
    equal(total, expected)
    equal(rows, [row] * 3)


@pytest.mark.parametrize(
    ("machine", "missing"),
    [
        (replace(NEHALEM, target="x86-64-v3"), "x86-64-v3: it lacks avx, avx2"),
        (replace(NEOVERSE_N1, emulated="cortex-a53"), "neoverse-n1: it lacks dotprod"),
    ],
    ids=["x86_64", "aarch64"],
)
def test_an_older_cpu_is_refused(machine, missing):
    machine.require()
    with raises("status 4", missing):
        CalledFromC(add(), Path(), machine)(data(37, 67), data(37, 67))


@pytest.mark.parametrize(
    "cpu", ["bdver4", "knl", "tigerlake", "novalake", "diamondrapids", "znver5"]
)
def test_each_feature_of_a_target_is_checked(cpu):
    target = Target.named(cpu, 1)
    used = {name[1:] for name in target.features.split(",") if name[0] == "+"}
    assert used <= {feature.name for feature in required_features(target)}


def test_names_stay_text():
    name = r"*/ #error \22{0} %s /* ??/\0A#error \\"
    program = add(name=f'@"{name}"').replace(">, %b", f'> loc("{name}"), %b', 1)
    (source := Path('*\n#error "é\udcff??.mlir\\')).write_text(program)
    header = linfuse.export(source, "libmy-model.v2.so")
    assert header == Path("my-model.v2.h") and "int my_model_v2_run(" in header.read_text()
    assert re.search(r'arg0 +in: .* #error "\{0} %s .*, tensor<', header.read_text())
    for compiler, language in (("gcc", "c"), ("g++", "c++")):
        flags = f"-std={language}{'99' if language == 'c' else '11'}", f"-x{language}"
        output_of(compiler, *flags, *STRICT, "-fsyntax-only", header)
    assert linfuse.load("libmy-model.v2.so").signature == linfuse.compile(source).signature


def test_calls_with_side_effects_take_turns():
    source = """memref.global "private" @count : memref<i32> = dense<0>
    func.func private @slow_successor(i32) -> i32
    func.func @main() -> i32 {
      %count = memref.get_global @count : memref<i32>
      %old = memref.load %count[] : memref<i32>
      %new = func.call @slow_successor(%old) : (i32) -> i32
      memref.store %new, %count[] : memref<i32>
      return %new : i32
    }"""
    with raises("@slow_successor", "libraries"):
        linfuse.export(source, "libcount.so")
    slow = library("int usleep(unsigned); int slow_successor(int n) { usleep(999); return n + 1; }")
    linfuse.export(source, "libcount.so", libraries=[slow])
    count = linfuse.load("libcount.so")
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: count(), range(20))) == list(range(1, 21))


def test_a_failure_keeps_the_earlier_export(monkeypatch):
    linfuse.export(add(), "libmodel.so")
    earlier, rename = files(), Path.replace

    def all_but_the_library(path, to):
        return rename(path, to / "absent" if to.suffix == ".so" else to)

    for path in ("libmodel.so", "new/libmodel.so"):
        with raises("<source>:1"):
            linfuse.export("func.func @main(", path)
        with raises("cannot link", "absent.so"):
            linfuse.export(add(), path, libraries=["absent.so"])
        assert files() == earlier
    monkeypatch.setattr(Path, "replace", all_but_the_library)
    with raises("cannot write libmodel.so"):
        linfuse.export(add("tensor<3xi8>"), "libmodel.so")
    assert files() == earlier


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "libm.so", "--cxx", "absent-g++"], "no 'absent-g\\+\\+'.*apt install g\\+\\+"),
        (["-o", "libm.so", "--cxx", "false"], "false failed with status 1"),
        (
            ["-o", "libm.so", "--target", "OTHER", "--cxx", "g++"],
            "g\\+\\+ is for.*install g\\+\\+-",
        ),
        (["-o", "model"], "a name like libmodel.so"),
        (["-o", "lib3d.so"], "starts with a letter"),
        (["-o", "libtimer.so"], "has a timer_create too"),
        (["-o", "libint8.so"], "has a int8_t too"),
        (["-o", "libmine.so"], "mine.h is there, and linfuse did not write it"),
        (["-o", "mine.h/libm.so"], "cannot write mine.h/libm.so"),
        (["-o", "libm.so", "--constant", "0=absent.npy"], "cannot read absent.npy"),
    ],
)
def test_the_command_names_what_is_wrong(arguments, message, capsys):
    other = "x86-64" if HOST.architecture == "aarch64" else "neoverse-n1"
    Path("mine.h").write_text("int mine(void);")
    source, earlier = file(add().encode()), files()
    assert main(["export", str(source), *(word.replace("OTHER", other) for word in arguments)]) == 1
    assert re.search(message, capsys.readouterr().err)
    assert files() == earlier
