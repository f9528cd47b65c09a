"""The `linfuse` command."""

import io
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from linfuse._cli import main, progress
from support.checks import data, equal, file, library
from support.programs import BUFFERS, FULL, add, elementwise


@pytest.fixture
def command(capsys):
    """Runs the command on a program. Gives its output, or its errors if it `fails`."""

    def run(verb, program, *arguments, fails=False):
        status = main([verb, str(file(program.encode())), *arguments])
        output, errors = capsys.readouterr()
        assert status == fails, errors
        return errors if fails else output

    return run


def test_run_on_files(command):
    np.save("a.npy", a := data(37, 67))
    output = command("run", add(), "a.npy", "-o", "sum.npy", "a.npy")
    assert f"result0: float32[37, 67], min {2 * a.min():g}" in output
    assert "a call takes" in output
    equal(np.load("sum.npy"), a + a)


def test_random_inputs_are_seeded(command):
    first, second = (command("run", add("tensor<?x5xf64>"), "--check").splitlines() for _ in "12")
    assert first[0] == second[0]
    assert first[0].startswith("result0: float64[64, 5]")
    assert first[-1] == "the results agree with scalar loops"


def test_written_buffers_are_outputs(command):
    np.save("a.npy", a := data(389, 521))
    command("run", BUFFERS, "a.npy", "a.npy", "a.npy", "-o", "out.npz", "--check")
    equal(np.load("out.npz")["arg2"], 3 * a)


def test_scalars_and_bfloat16_come_from_files(command):
    np.save("two.npy", 2)
    assert "int32[2, 2], min 2," in command("run", FULL, "two.npy", "two.npy", "two.npy")
    np.save("half.npy", np.full(3, 0.5, ml_dtypes.bfloat16))
    assert "bfloat16[3], min 1," in command("run", add("tensor<3xbf16>"), "half.npy", "half.npy")


@pytest.mark.parametrize(
    ("program", "arguments", "message"),
    [
        ("func.func @main( {", [], "program.mlir:1:"),
        (add(), ["absent.npy", "absent.npy"], "cannot read absent.npy"),
        (add(), ["program.mlir", "program.mlir"], "is not an array"),
        (add(), ["-o", "out.txt"], ".npy or .npz"),
        (add(), ["-o", "absent/out.npy"], "cannot write absent/out.npy"),
        (add(), ["--threads", "0"], "threads"),
        ("func.func @main() { return }", ["-o", "out.npy"], "has 0 outputs"),
        (elementwise("%r = arith.divsi %x, %zero : i32"), ["-o", "out.npy"], "division by zero"),
    ],
)
def test_errors_are_short_and_leave_the_output_alone(command, program, arguments, message):
    Path("out.npy").write_text("earlier")
    errors = command("run", program, *arguments, fails=True)
    assert errors.startswith("linfuse: ") and message in errors
    assert Path("out.npy").read_text() == "earlier"


def test_a_failed_write_leaves_no_part(command, monkeypatch):
    def fill_the_disk(output, _):
        output.write(b"part")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", fill_the_disk)
    assert "No space left" in command("run", add(), "-o", "out.npy", "--no-cache", fails=True)
    assert os.listdir() == ["program.mlir"]


def test_pipes():
    def piped(content):
        reader, writer = os.pipe()
        with open(writer, "wb") as stream:
            stream.write(content)
        return f"/dev/fd/{reader}"

    np.save(saved := io.BytesIO(), a := data(3))
    os.mkfifo("out.npy")
    with open(os.open("out.npy", os.O_RDONLY | os.O_NONBLOCK), "rb") as output:
        inputs = piped(add("tensor<3xf32>").encode()), *(piped(saved.getvalue()) for _ in "ab")
        assert main(["run", *inputs, "--check", "-o", "out.npy"]) == 0
        equal(np.load(io.BytesIO(output.read())), a + a)


def test_side_effects_happen_once_and_once_more_for_the_check(command):
    program = """func.func private @record()
    func.func @main() {
      func.call @record() : () -> ()
      return
    }"""
    code = 'int system(const char *); void record(void) { system("echo call >> log"); }'
    command("run", program, "--library", str(library(code)))
    assert Path("log").read_text() == "call\n"
    command("run", program, "--library", "library.so", "--check")
    assert Path("log").read_text() == "call\n" * 3


@pytest.mark.parametrize(
    ("declared", "effect"),
    [
        ("func.func private @getpid() -> i32", "%n = func.call @getpid() : () -> i32"),
        (
            "memref.global @last : memref<i32> = dense<0>",
            """%last = memref.get_global @last : memref<i32>
            %n = memref.load %last[] : memref<i32>
            memref.store %x, %last[] : memref<i32>""",
        ),
    ],
)
def test_side_effects_need_no_library(command, declared, effect):
    program = f"{declared}\nfunc.func @main(%x: i32) -> i32 {{ {effect}\nreturn %n : i32 }}"
    assert "(median of 1)" in command("run", program)


def test_explain(command):
    assert "line 4: linalg.add" in command("explain", BUFFERS)
    assert len(json.loads(command("explain", BUFFERS, "--json"))["kernels"]) == 1
    assert command("explain", BUFFERS, "--html", "page.html") == ""
    assert "linalg.add at line 4" in Path("page.html").read_text()


def test_progress_shows_only_on_a_terminal(command, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    assert main(["run", str(file(add().encode())), "--no-cache"]) == 0
    assert capsys.readouterr().err == ""
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, open(screen, "rb", buffering=0) as shown:
        monkeypatch.setattr(sys, "stderr", stream)
        command("run", add(), "--no-cache")
        assert b"compiling" in shown.read(100)


def test_opt_passes_on_its_status():
    command = [sys.executable, "-m", "linfuse", "opt"]
    done = subprocess.run(command, input="nonsense", text=True, capture_output=True)
    assert done.returncode == 1
    assert "error" in done.stderr
