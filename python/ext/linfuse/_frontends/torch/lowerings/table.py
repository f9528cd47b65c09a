"""The table of rules.

A rule takes the `Spec` of the result, or a list of them, and then the op's arguments with their
defaults filled in. It is not given the keywords that the result's spec settles, such as `dtype`.
It returns a `Tensor` for each result, which is then converted to the spec's dtype. It may raise
`Unsupported`, even after it has built ops.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch._inductor.inductor_prims  # Dynamo spells an optimizer's updates with one of these.
from torch._ops import OpOverload

Rule = Callable[..., Any]
_Function = TypeVar("_Function", bound=Rule)

RULES: dict[OpOverload, Rule] = {}
# From an op's arguments, the numbers that its rule cannot leave open, such as a window's size.
# Dynamo is told to trace again for other values.
FIXED: dict[OpOverload, Callable[..., Any]] = {}


def overloads(names: str) -> Iterator[OpOverload]:
    """The ops of a list such as "add sum.dim_IntList prims::iota". A bare name is each overload."""
    for name in names.split():
        namespace, _, rest = name.rpartition("::")
        base, _, overload = rest.partition(".")
        packet = getattr(getattr(torch.ops, namespace or "aten"), base)
        for each in [overload] if overload else packet.overloads():
            op = getattr(packet, each)
            if not op._schema.is_mutable and torch._C._dispatch_has_kernel(op.name()):
                yield op


def lowers(names: str, fixed: Callable[..., Any] | None = None) -> Callable[[_Function], _Function]:
    def register(rule: _Function) -> _Function:
        RULES.update(dict.fromkeys(overloads(names), rule))
        FIXED.update(dict.fromkeys(overloads(names), fixed) if fixed else {})
        return rule

    return register


def axis(dim: int, rank: int) -> int:
    """A dimension counted from the front. A tensor of rank 0 is taken to have one."""
    return dim % max(rank, 1)
