"""The backend of `torch.compile(model, backend="linfuse")`. Only PyTorch imports this.

AOTAutograd gives pure graphs of ATen ops for the forward and backward passes, with the weights as
arguments. Each graph is compiled when it is called, for the sizes that it is called with,
since torch-mlir lowers some reshapes of dynamic sizes wrongly.
"""

import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from linfuse._errors import ArgumentError, Error

try:
    from linfuse._frontends.torch.partition import compile_graph
except ModuleNotFoundError as missing:
    raise Error(f"the backend needs {missing.name}; install linfuse[torch]") from None

# For each graph. Older ones come back from the disk cache.
_MOST_SPECIALIZATIONS = 32


def backend(
    graph: GraphModule, examples: Sequence[Any], options: dict[str, Any] | None = None, **other: Any
) -> Callable[..., Any]:
    """`options` may hold `threads`, which is `torch.get_num_threads()` by default."""
    if unknown := sorted({*(options or {}), *other} - {"threads"}):
        raise ArgumentError(f"the backend has no option {unknown[0]!r}; it has 'threads'")
    threads = (options or {}).get("threads")

    def compiler(aten: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return make_boxed_func(_Specializer(aten, threads).call)

    return aot_autograd(fw_compiler=compiler)(graph, examples)


class _Specializer:
    def __init__(self, graph: GraphModule, threads: int | None) -> None:
        self._graph, self._threads = graph, threads
        self._compiled: OrderedDict[Hashable, Callable[..., Any]] = OrderedDict()
        self._has_warned = False
        self._lock = threading.Lock()

    def call(self, *arguments: Any) -> Any:
        threads = self._threads or torch.get_num_threads()
        key = threads, *((a.shape, a.stride()) if torch.is_tensor(a) else a for a in arguments)
        with self._lock:
            if key not in self._compiled:
                self._compiled[key], left = compile_graph(self._graph, arguments, threads)
                self._warn(left)
                if len(self._compiled) > _MOST_SPECIALIZATIONS:
                    self._compiled.popitem(last=False)
            self._compiled.move_to_end(key)
            function = self._compiled[key]
        return function(*arguments)

    def _warn(self, left: list[str]) -> None:
        if left and not self._has_warned:
            self._has_warned = True
            message = (
                f"linfuse leaves {', '.join(left)} to PyTorch: torch-mlir gives no Linalg for it"
            )
            warnings.warn(message, stacklevel=1)
