"""From a graph of ATen ops to Linalg, through torch-mlir."""

import copy

from torch.fx import GraphModule
from torch_mlir import fx

from linfuse._compiler.entry import select_entry
from linfuse._compiler.source import Content, parse
from linfuse._errors import SourceError


def to_linalg(module: GraphModule) -> str:
    """As text, since torch-mlir has an MLIR of its own, and a newer one."""
    graph = copy.deepcopy(module.graph)
    output = graph.output_node()
    if not isinstance(output.args[0], tuple | list):
        output.args = (output.args,)
    # Its importer and its passes raise anything from KeyError to a bare Exception.
    try:
        lowered = fx.stateless_fx_import(
            GraphModule(module, graph), output_type="linalg-on-tensors"
        )
    except Exception as error:
        raise SourceError(f"torch-mlir cannot lower the graph: {error}") from error
    return str(lowered)


def can_lower(module: GraphModule) -> bool:
    try:
        select_entry(parse(Content.of(to_linalg(module))), None)
    except SourceError:
        return False
    return True
