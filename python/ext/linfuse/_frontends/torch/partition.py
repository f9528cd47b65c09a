"""Splits a graph of ATen ops into what linfuse runs and what stays with PyTorch."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support
from torch.utils._pytree import tree_leaves
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from linfuse._driver.compile import compile
from linfuse._errors import SourceError
from linfuse._frontends.torch.lowering import can_lower, to_linalg
from linfuse._frontends.torch.tensors import DTYPES, TensorFunction

_aten = torch.ops.aten


def compile_graph(
    graph: GraphModule, arguments: Sequence[Any], threads: int
) -> tuple[Callable[..., Any], list[str]]:
    """A function for arguments like these, and the names of the ops that it leaves to PyTorch."""

    def attempt(accepts: Callable[[Node], bool]) -> tuple[Callable[..., Any], list[str]]:
        module = _specialize(graph, arguments)
        taken = {node for node in module.graph.nodes if _is_candidate(node) and accepts(node)}
        taken |= {user for node in taken for user in node.users if user.target is operator.getitem}
        support = create_op_support(lambda _, node: node in taken)
        partitioner = CapabilityBasedPartitioner(module, support, allows_single_node_partition=True)
        module = partitioner.partition_and_fuse()
        for node in module.graph.find_nodes(op="call_module"):
            part = module.get_submodule(node.target)
            expected = part.graph.output_node().args[0]
            function = TensorFunction(compile(to_linalg(part), threads=threads), expected)
            node.op, node.target = "call_function", function.call
        module.recompile()
        targets = (node.target for node in module.graph.nodes)
        left = sorted({str(op) for op in targets if isinstance(op, torch._ops.OperatorBase)})
        return lambda *given: module.forward(*filter(torch.is_tensor, given)), left

    try:
        try:
            return attempt(lambda _: True)
        except SourceError:  # Only trying each op tells which one it was.
            return attempt(lambda node: can_lower(_alone(node)))
    except (SourceError, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode):
        return graph.forward, ["a whole graph"]


def _specialize(graph: GraphModule, arguments: Sequence[Any]) -> GraphModule:
    """A function of the tensors alone, with static sizes, in the ops that torch-mlir prefers."""
    table = dict(get_decomposition_table())
    # Its decomposition does not give the second result, which the backward pass reads.
    attention = _aten._scaled_dot_product_flash_attention_for_cpu.default
    for node in graph.graph.find_nodes(op="call_function", target=attention):
        if any(user.args[1] != 0 and user.users for user in node.users):
            table.pop(attention, None)

    def of_tensors(*tensors: torch.Tensor) -> Any:
        remaining = iter(tensors)
        return graph(*(next(remaining) if torch.is_tensor(a) else a for a in arguments))

    trace = make_fx(of_tensors, table, tracing_mode="fake", _allow_non_fake_inputs=True)
    module: GraphModule = trace(*(a.detach() for a in arguments if torch.is_tensor(a)))
    module.graph.eliminate_dead_code()
    return module


def _is_candidate(node: Node) -> bool:
    op = node.target
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in ("aten", "prims"):
        return False
    # These depend on PyTorch's random state, or on where its tensors lie in memory.
    if torch.Tag.nondeterministic_seeded in op.tags or "as_strided" in op.name():
        return False
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    return not op._schema.is_mutable and all(map(_is_plain, values))


def _is_plain(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and (value.device.type, value.layout) == ("cpu", torch.strided)
        and value.dtype in DTYPES
        and all(isinstance(size, int) for size in value.shape)
    )


def _alone(node: Node) -> GraphModule:
    """A graph of `node` and nothing else."""
    graph = Graph()
    copies = {}
    for operand in node.all_input_nodes:
        copies[operand] = graph.placeholder(operand.name)
        copies[operand].meta = operand.meta
    copies[node] = graph.node_copy(node, copies.__getitem__)
    parts = [user for user in node.users if user.target is operator.getitem]
    graph.output(
        tuple(graph.node_copy(part, copies.__getitem__) for part in parts) or (copies[node],)
    )
    return GraphModule({}, graph)
