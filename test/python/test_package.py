"""The installed package has its native parts."""

import subprocess
import sys
import zipfile
from pathlib import Path

import linfuse
from mlir import ir

ROOT = Path(__file__).parents[2]


def test_stock_mlir_opt_loads_the_plugin():
    tool = Path(ir.__file__).parent / "bin" / "mlir-opt"
    command = [tool, f"--load-pass-plugin={linfuse.plugin_path()}"]
    done = subprocess.run(command, input="module @kept {}", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "module @kept" in done.stdout


def test_a_wheel_holds_the_runtime_that_an_export_compiles(tmp_path):
    """In a checkout those sources are behind a link."""
    build = "import scikit_build_core.build as b, sys; print(b.build_wheel(sys.argv[1], {0}))"
    settings = {"wheel.cmake": "false"}
    output = subprocess.check_output(
        [sys.executable, "-c", build.format(settings), tmp_path], cwd=ROOT, text=True
    )
    wheel, runtime = zipfile.ZipFile(tmp_path / output.split()[-1]), ROOT / "cpp/runtime"
    for path in (*runtime.rglob("*.cpp"), *runtime.rglob("*.h")):
        name = f"linfuse/_export/runtime/{path.relative_to(runtime)}"
        assert wheel.read(name) == path.read_bytes()
