"""Runs each test through stock mlir-opt with the plugin loaded."""

import os
from importlib.resources import files

import lit.formats

config = globals()["config"]
params = globals()["lit_config"].params

if "plugin" in params:  # A plugin built against another MLIR, and that MLIR's tools.
    plugin, tools = params["plugin"], [params["tools"]]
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
