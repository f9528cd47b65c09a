"""The backend of `torch.compile(model, backend="linfuse")`.

AOTAutograd gives graphs of ATen ops for the forward and the backward pass, which are pure but for
updates of their inputs at the end. The weights are among those inputs.
"""

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.descriptors import ParamAOTInput, PlainAOTInput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node

from linfuse._frontends.torch.decompositions.networks import dropout
from linfuse._frontends.torch.nodes import is_update, refusal
from linfuse._frontends.torch.options import Options
from linfuse._frontends.torch.partition import Partitioner, Saved
from linfuse._runtime.process import compiling

_TENSORIFY = "TENSORIFY_PYTHON_SCALARS"


def backend(
    graph: GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Every `mode` gives the same code."""
    compiler = _Compiler(Options.checked(options or {}), examples)
    capture = aot_autograd(
        inference_compiler=compiler.inference,
        fw_compiler=compiler.training,
        partition_fn=compiler.split,
        decompositions={torch.ops.aten.native_dropout.default: dropout},
        keep_inference_input_mutations=True,
    )
    with _floats_kept():
        compiled: Callable[..., Any] = capture(graph, examples)
    return compiled


@contextmanager
def _floats_kept() -> Iterator[None]:
    """Keep a Python float that varies as a number, which any op can take as an argument.

    PyTorch would make it a tensor, for a few ops. For any other it would fix the value, and trace
    the whole graph a second time. Dynamo compiles one graph at a time.
    """
    is_ours = _TENSORIFY not in os.environ
    os.environ.setdefault(_TENSORIFY, "0")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_TENSORIFY]


class _Compiler:
    """For one of Dynamo's graphs."""

    def __init__(self, options: Options, examples: Sequence[Any]) -> None:
        self._options, self._saved = options, Saved()
        self._freezes = options.freeze and not torch.is_grad_enabled()
        self._weights = {n for n, each in enumerate(examples) if type(each) is torch.nn.Parameter}

    def split(self, joint: GraphModule, inputs: Any, num_fwd_outputs: int, **options: Any) -> Any:
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
        )
        results = forward.graph.output_node().args[0]
        self._saved.names = {
            node.name for node in {*results[num_fwd_outputs:]} - {*results[:num_fwd_outputs]}
        }
        return forward, backward

    def training(self, module: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return self._compile(module, ())

    def inference(self, module: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        frozen = {
            node
            for node in module.graph.find_nodes(op="placeholder")
            if self._freezes
            and self._is_weight(node.meta.get("desc"))
            and not any(is_update(user) and user.args[0] is node for user in node.users)
        }
        return self._compile(module, frozen)

    def _is_weight(self, origin: Any) -> bool:
        """While Inductor's freezing is on, Dynamo keeps the weights out of the examples."""
        if type(origin) is PlainAOTInput:
            return origin.idx in self._weights
        return type(origin) is ParamAOTInput

    def _compile(self, module: GraphModule, frozen: Collection[Node]) -> Callable[..., Any]:
        partitioner = Partitioner(module, self._options, frozen, self._saved)
        with compiling():
            forward = partitioner.run().forward
        left = partitioner.left

        def boxed(arguments: list[Any]) -> Any:
            if left:  # Not while compiling, when Dynamo would wrap what is raised.
                self._report(left)
            return forward(*arguments)

        boxed._boxed_call = True  # type: ignore[attr-defined]
        return boxed

    def _report(self, left: dict[Node, str]) -> None:
        if not self._options.fallback:
            raise refusal(*next(iter(left.items())), 'and the option "fallback" is False')
        names = ", ".join(sorted({str(node.target) for node in left}))
        left.clear()
        warnings.warn(f"linfuse leaves {names} to PyTorch: it has no lowering", stacklevel=1)
