"""`%opt` is stock mlir-opt with the plugin loaded.

`%steps` runs a pipeline, which may have steps in Python, on each part of the test's file.
"""

import os
import sys
from importlib.resources import files

import lit.formats

config = globals()["config"]
params = globals()["lit_config"].params

if "plugin" in params:  # A plugin built against another MLIR, and that MLIR's tools.
    plugin, tools = params["plugin"], [params["tools"]]
    config.excludes = ["stages"]  # They need the Python package.
else:
    import linfuse
    import mlir.ir

    plugin = linfuse.plugin_path()
    tools = [os.path.join(os.path.dirname(mlir.ir.__file__), "bin"), str(files("llvm") / "bin")]

config.name = "linfuse"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.test_source_root, "..", "..", "build", "lit")
config.environment["PATH"] = os.pathsep.join([*tools, config.environment["PATH"]])
config.substitutions.append(
    ("%opt", f"mlir-opt --load-pass-plugin={plugin} --load-dialect-plugin={plugin}")
)
opt = f"{sys.executable} -m linfuse opt %s --split-input-file --mlir-print-local-scope"
config.substitutions.append(("%steps", f"{opt} -p"))
