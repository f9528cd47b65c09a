"""Runs an op's decomposition on fake tensors, and notes the ops with rules that it comes to.

Graphs reach the backend undecomposed. So their nodes have eager's strides, an op whose parts cannot
all be lowered stays whole, and an op that each layer repeats is decomposed once.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
)
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from linfuse._frontends.torch.decompositions import decomposition_of
from linfuse._frontends.torch.layouts import is_dense
from linfuse._frontends.torch.lowerings import FIXED, RULES
from linfuse._frontends.torch.scalars import TYPES, Unsupported
from linfuse._frontends.torch.sizes import plain

_NEEDS_DATA = (
    DataDependentOutputException,
    DynamicOutputShapeException,
    GuardOnDataDependentSymNode,
)


@dataclass(frozen=True, eq=False)
class Call:
    """Fake tensors stand for the values, each by its identity."""

    op: OpOverload
    args: Any
    kwargs: Any
    result: Any


@dataclass(frozen=True, eq=False)
class Expansion:
    inputs: list[torch.Tensor]  # One for each tensor among the op's arguments.
    calls: list[Call]
    result: Any


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(tree, found.append)
    return found


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, torch.Tensor)]


def admit(call: Call) -> None:
    """Refuse what no rule takes, and fix the numbers that this op's rule needs to know."""
    for number in leaves(FIXED[call.op](*call.args)) if call.op in FIXED else ():
        if isinstance(number, torch.SymInt) and number.node.has_hint():
            int(number)
    is_random = torch.Tag.nondeterministic_seeded in call.op.tags
    if is_random and call.op not in RULES and not call.op._can_decompose():  # Dropout can be off.
        raise Unsupported("random numbers")
    for tensor in tensors_in((call.args, call.kwargs, call.result)):
        if tensor.dtype not in TYPES:
            raise Unsupported(str(tensor.dtype))
        if not isinstance(tensor, FakeTensor) or tensor.is_nested or tensor.is_neg():
            raise Unsupported("this kind of tensor")
        if (tensor.fake_device.type, tensor.layout) != ("cpu", torch.strided):
            raise Unsupported(f"{tensor.layout} on {tensor.fake_device}")


class Expander:
    """For one graph."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Expansion] = {}

    def expand(self, call: Call) -> Expansion:
        if call.op._schema.is_mutable or not decomposition_of(call.op):
            raise Unsupported
        fakes = tensors_in((call.args, call.kwargs, call.result))
        if not fakes:
            raise Unsupported
        _check_storage(call)
        key = call.op, repr(map_aggregate((call.args, call.kwargs), _essence))
        if key not in self._known:
            with (
                fakes[0].fake_mode,
                enable_python_dispatcher(),
                torch.no_grad(),
                torch._C._DisableAutocast(),
            ):
                self._known[key] = _record(call)
        return self._known[key]


def _check_storage(call: Call) -> None:
    """A value is its elements alone, so for an op that sees the storage they have to fill it."""
    if call.op._opname.startswith("as_strided"):
        x = call.args[0]
        if plain(x.untyped_storage().nbytes() - x.numel() * x.element_size()) != 0 or not is_dense(
            x
        ):
            raise Unsupported("a view of part of a storage")


def _essence(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, [*map(plain, leaf.shape)], [*map(plain, leaf.stride())]
    return plain(leaf)


def _record(call: Call) -> Expansion:
    def fresh(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return torch.empty_strided(leaf.shape, leaf.stride(), dtype=leaf.dtype, device="cpu")

    args, kwargs = map_aggregate((call.args, call.kwargs), fresh)
    recorder = _Recorder(inputs := tensors_in((args, kwargs)))
    try:
        result = recorder.decompose(call.op, args, kwargs)
    except _NEEDS_DATA:
        raise Unsupported("sizes that depend on data") from None
    except (AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        # PyTorch's decompositions take fewer arguments than its kernels. Those have the last word.
        raise Unsupported(str(error).partition("\n")[0]) from None
    return Expansion(inputs, recorder.calls, result)


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._shared = set(map(id, inputs))  # Tensors that an op must not update in place.

    def decompose(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        if not (decomposition := decomposition_of(op)):
            raise Unsupported(str(op))
        with self:
            result = decomposition(*args, **kwargs)
        if result is NotImplemented:
            raise Unsupported(str(op))
        return result

    def __torch_dispatch__(self, op: OpOverload, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim" or op._opname.startswith(("sym_", "is_")):
            return op(*args, **kwargs)
        if op._schema.is_mutable and op._opname.endswith("_"):
            return self._update(op, args, kwargs)
        if op is torch.ops.aten.lift_fresh.default and args[0].numel() == 1:
            with self:  # What `torch.tensor(number)` comes to.
                return torch.full(
                    args[0].shape, _number(args[0]), dtype=args[0].dtype, device="cpu"
                )
        if op not in RULES:
            _check_storage(Call(op, args, kwargs, None))
            return self.decompose(op, args, kwargs)
        call = Call(op, args, kwargs, op(*args, **kwargs))
        admit(call)
        self.calls.append(call)
        if op.is_view:
            self._shared.update(map(id, tensors_in((args[0], call.result))))
        return call.result

    def _update(self, op: OpOverload, args: Any, kwargs: Any) -> torch.Tensor:
        """From here on the first argument stands for the result of the op's pure twin."""
        target, name = args[0], op._opname
        twin = getattr(getattr(torch.ops.aten, name[:-1], None), op._overloadname, None)
        if twin is None or id(target) in self._shared:
            raise Unsupported(str(op))
        result = self.__torch_dispatch__(twin, (), args, kwargs)
        self.calls.append(Call(torch.ops.aten.alias.default, (result,), {}, target))
        return target


def _number(constant: torch.Tensor) -> Any:
    with torch.utils._python_dispatch._disable_current_modes():
        return (constant.constant if isinstance(constant, FakeTensor) else constant).item()
