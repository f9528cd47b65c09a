"""The installed package has its native parts."""

import subprocess
from pathlib import Path

import linfuse
from mlir import ir


def test_stock_mlir_opt_loads_the_plugin():
    tool = Path(ir.__file__).parent / "bin" / "mlir-opt"
    command = [tool, f"--load-pass-plugin={linfuse.plugin_path()}"]
    done = subprocess.run(command, input="module @kept {}", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "module @kept" in done.stdout
