"""From a graph of ATen ops to Linalg, through torch-mlir."""

import faulthandler
import os
import tempfile

from torch.fx import GraphModule
from torch_mlir import fx

from linfuse._driver.entry import select_entry
from linfuse._driver.source import Content, parse
from linfuse._errors import SourceError


def to_linalg(module: GraphModule) -> str:
    """As text, since torch-mlir has an MLIR of its own, and a newer one.

    It runs in a child process, because it crashes on some ops that it cannot lower.
    """
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
        if not (child := os.fork()):
            try:
                faulthandler.disable()
                file.write(_lower(module))
                file.flush()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            raise SourceError("torch-mlir cannot lower the graph")
        file.seek(0)
        return file.read()


def _lower(module: GraphModule) -> str:
    output = module.graph.output_node()
    if not isinstance(output.args[0], tuple | list):
        output.args = (output.args,)
    return str(fx.stateless_fx_import(module, output_type="linalg-on-tensors"))


def can_lower(module: GraphModule) -> bool:
    try:
        select_entry(parse(Content.of(to_linalg(module))), None)
    except SourceError:
        return False
    return True
