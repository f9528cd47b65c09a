"""What a node of a graph of ATen ops is."""

import operator
import os
import re
from typing import Any

import torch
from torch._ops import OperatorBase, OpOverload
from torch.fx import Node

from linfuse._errors import UNNAMED_SOURCE, SourceError
from linfuse._frontends.torch.sizes import SYMBOLIC

aten = torch.ops.aten

_UNMARKED_VIEWS = {aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes}
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = os.path.dirname(torch.__file__) + os.sep


def fake_of(node: Node) -> Any:
    return node.meta.get("val")


def place_of(node: Node) -> tuple[str, int] | None:
    """The innermost line that is not PyTorch's own, if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    return (own[-1][0], int(own[-1][1])) if own else None


def refusal(node: Node, reason: str, consequence: str) -> SourceError:
    place = ":".join(map(str, place_of(node) or [UNNAMED_SOURCE]))
    detail = f" ({reason})" if reason else ""
    return SourceError(f"{place}: {node.target} has no lowering{detail}, {consequence}")


def is_item(node: Node) -> bool:
    """Whether it picks one of an op's results."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    if is_item(node):
        return is_view(node.args[0])
    op = node.target
    return isinstance(op, OpOverload) and (op.is_view or op.overloadpacket in _UNMARKED_VIEWS)


def is_update(node: Node) -> bool:
    """The one mutation that functionalization leaves: the new value of an input."""
    return node.target is aten.copy_.default and node.args[0].op == "placeholder"


def is_number(node: Node) -> bool:
    return isinstance(fake_of(node), (*SYMBOLIC, int, float))


def is_random(node: Node) -> bool:
    """Under checkpointing, a random op is the operand of one that saves or restores the seed."""
    ops = node.target, *node.args[:2]
    return any(
        isinstance(op, OpOverload) and torch.Tag.nondeterministic_seeded in op.tags for op in ops
    )


def has_effects(node: Node) -> bool:
    op = node.target
    return (
        bool(op._schema.is_mutable) if isinstance(op, OpOverload) else isinstance(op, OperatorBase)
    )


def readers_of(node: Node) -> list[Node]:
    """The nodes that use its elements, be it through views or as one of its results."""
    found = []
    for user in node.users:
        if is_view(user) or is_item(user):
            found += readers_of(user)
        elif user.target is not aten.sym_size.int:
            found.append(user)
    return found
