"""Splits a graph of ATen ops into segments that linfuse runs, and an outer graph that calls them.

One pass lowers the nodes in order. An op that has no lowering goes to the outer graph, ahead of the
open segment unless it needs a result of that. A view is lowered wherever it is read, and PyTorch
takes it again from its base wherever it is needed as a tensor, so that it aliases as in eager.
"""

import operator
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node

from linfuse._frontends.torch import layouts, shaping
from linfuse._frontends.torch.expansion import Call, Expander, Expansion, check_plain
from linfuse._frontends.torch.function import Function, fake_of, plan
from linfuse._frontends.torch.options import Options
from linfuse._frontends.torch.scalars import Unsupported
from linfuse._frontends.torch.segment import Input, Output, Segment, python_function, python_of
from linfuse._frontends.torch.sizes import SYMBOLIC, plain
from linfuse._frontends.torch.tensors import Spec, Tensor

aten = torch.ops.aten

_BLANKS = {aten.empty.memory_format, aten.empty_strided.default}
_BOOKKEEPING = ("_local_scalar_dense", "item", "_assert", "sym_", "_functional_sym_")


@dataclass
class Saved:
    """The tensors that only the backward graph reads. They stay in the layout they were made in."""

    names: set[str] = field(default_factory=set)
    orders: dict[str, list[int]] = field(default_factory=dict)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    op = node.target
    return isinstance(op, OpOverload) and (op.is_view or op is aten._unsafe_view.default)


def is_update(node: Node) -> bool:
    """Functionalization leaves only these mutations, at the end of the graph."""
    return node.target is aten.copy_.default and node.args[0].op == "placeholder"


def is_number(node: Node) -> bool:
    return isinstance(fake_of(node), (*SYMBOLIC, int, float))


class Partitioner:
    def __init__(
        self, module: GraphModule, options: Options, frozen: Collection[Node], saved: Saved
    ) -> None:
        self._module, self._options, self._frozen, self._saved = module, options, frozen, saved
        self._outer = Graph()
        self._outside: dict[Node, Node] = {}  # What the outer graph has for a node.
        self._symbols: dict[sympy.Symbol, Node | tuple[Node, int]] = {}
        self._plans: dict[Node, Expansion | Unsupported | None] = {}
        self._relaid: dict[Node, list[int]] = {}  # Inputs that do not have eager's layout.
        self.left: dict[Node, str] = {}  # The ops that PyTorch computes, each with the reason.
        self._open()

    def _open(self) -> None:
        self._function: Function | None = None
        self._values: dict[Node, Any] = {}  # In the open segment.
        self._members: dict[Node, None] = {}  # What it computes, and the views of that.
        self._updates: dict[Node, Any] = {}

    def run(self) -> GraphModule:
        nodes, expander = list(self._module.graph.nodes), Expander()
        # First, because a guard that a decomposition adds may change the expression of any size.
        for node in nodes:
            if node.op == "call_function" and node.target is not operator.getitem:
                try:
                    self._plans[node] = plan(node, expander)
                except Unsupported as refusal:
                    self._plans[node] = refusal
        for node in nodes:
            self._visit(node)
        return GraphModule(self._module, self._outer)

    def _visit(self, node: Node) -> None:
        if node.op == "placeholder" and node.name in self._saved.orders:
            self._relaid[node] = self._saved.orders[node.name]
        if node.op == "output":
            self._close()
        elif self._is_implied(node) or (is_view(node) and node.args[0] not in self._members):
            return
        elif node.op == "call_function":
            if self._takes(node):
                return
            waits = any(each in self._members for each in node.all_input_nodes)
            if waits or self._updates or _has_effects(node):
                self._close()
        self._copy(node)

    def _is_implied(self, node: Node) -> bool:
        """Whether what tracing has found out leaves nothing for it to do."""
        if node.target is aten._assert_tensor_metadata.default:
            return True
        symbols = getattr(plain(fake_of(node)), "free_symbols", set())
        return node.op == "call_function" and is_number(node) and self._symbols.keys() >= symbols

    def _takes(self, node: Node) -> bool:
        """Add `node` to the open segment, if it can be."""
        if node.target is operator.getitem and node.args[0] not in self._members:
            return False
        if node.target in _BLANKS and all(map(_is_random, node.users)):
            return False
        try:
            self._values[node] = self._update(node) if is_update(node) else self._lower(node)
        except Unsupported as refusal:
            if _computes(node):
                self.left[node] = str(refusal)
            return False
        self._members[node] = None
        return True

    def _update(self, node: Node) -> Tensor:
        target, source = node.args[:2]
        check_plain(Call(node.target, (fake_of(target), fake_of(source)), {}, None))
        old, new = self._value(target), self._value(source)
        if not isinstance(new, Tensor):
            raise Unsupported
        with self._opened().building(node):
            updated = new.to(old.dtype).expanded(old.shape)
        if 0 not in old.shape:
            self._updates[target] = updated
        return updated

    def _opened(self) -> Function:
        self._function = self._function or Function(self._symbols.__contains__)
        return self._function

    def _lower(self, node: Node) -> Any:
        if node.target is operator.getitem:
            return self._value(node.args[0])[node.args[1]]
        if isinstance(how := self._plans[node], Unsupported):
            raise Unsupported(*how.args)
        return self._opened().lower(node, how, self._value)

    def _value(self, node: Node) -> Any:
        if is_number(node):
            return plain(fake_of(node))
        if node not in self._values:
            self._values[node] = self._import(node)
        return self._values[node]

    def _import(self, node: Node) -> Any:
        fake = fake_of(node)
        # Dynamo does not guard an input's place in its storage, which `as_strided` depends on.
        if is_view(node) and node.target is not aten.as_strided.default:
            with suppress(Unsupported):
                return self._lower(node)
        if not isinstance(fake, torch.Tensor):
            raise Unsupported
        order = self._relaid.get(node) or layouts.order_of(fake)
        if node.op == "placeholder" and node not in self._relaid:  # Dynamo guards its strides.
            order = [
                dim for dim in order if plain(fake.stride(dim)) != 0 or 0 in map(plain, fake.shape)
            ]
        return self._opened().argument(node, Spec.of(fake), order)

    def _uses_outside(self, node: Node) -> Iterator[Node]:
        for user in node.users:
            if user in self._members and is_view(user):
                yield from (user for _ in self._uses_outside(user))
            elif user not in self._members and not self._is_implied(user):
                yield user

    def _close(self) -> None:
        function, members = self._function, self._members
        if function is None or not members:
            return
        orders = {}
        for node in members:
            if (
                not (is_view(node) or is_update(node))
                and isinstance(fake_of(node), torch.Tensor)
                and (uses := list(self._uses_outside(node)))
            ):
                orders[node] = layouts.order_of(fake_of(node))
                if node.name in self._saved.names and [use.op for use in uses] == ["output"]:
                    tensor = self._values[node]
                    orders[node] = [dim for dim in tensor.order if tensor.shape[dim] != 1]
                    self._saved.orders[node.name] = orders[node]
        results = []
        for node, order in orders.items():
            with function.building(node):
                results.append(shaping.as_value(self._values[node], order))
        for argument in function.arguments:
            if argument.key in self._updates:
                with function.building():
                    results.append(shaping.as_value(self._updates[argument.key], argument.order))
        function.set_results(results, lambda argument: argument.key in self._updates)
        scalars = function.finish()

        inputs = [
            Input(a.spec, a.order, a.key in self._frozen, a.key in self._updates)
            for a in function.arguments
        ]
        outputs = [
            Output(
                spec := Spec.of(fake_of(node)),
                order,
                layouts.dense_strides(spec.shape, order, fake_of(node)),
            )
            for node, order in orders.items()
        ]
        sizes = [*scalars, *(size for each in (*inputs, *outputs) for size in each.spec.shape)]
        symbols = _symbols_of(sizes)
        segment = Segment(function.module, inputs, scalars, outputs, self._options)
        operands = [self._outside.get(a.key) or self._tensor(a.key) for a in function.arguments]
        call = self._outer.call_function(
            segment.function(symbols), (*operands, *map(self._symbol, symbols))
        )
        for number, node in enumerate(orders):
            self._outside[node] = self._outer.call_function(operator.getitem, (call, number))
        self._open()

    def _copy(self, node: Node) -> Node:
        copy = self._outside[node] = self._outer.node_copy(node, self._tensor)
        copy.meta, fake = {}, fake_of(node)
        if isinstance(fake, SYMBOLIC) and isinstance(symbol := plain(fake), sympy.Symbol):
            self._symbols.setdefault(symbol, copy)
        elif isinstance(fake, torch.Tensor) and not fake.is_nested:
            for dim, size in enumerate(map(plain, fake.shape)):
                if isinstance(size, sympy.Symbol):
                    self._symbols.setdefault(size, (copy, dim))
        return copy

    def _tensor(self, node: Node) -> Any:
        """What the outer graph has for `node`, as eager would have it."""
        if node in self._relaid:
            order = layouts.whole_order_of(fake_of(node))
            return self._outer.call_function(layouts.in_order, (self._outside[node], order))
        if node in self._outside:
            return self._outside[node]
        if is_update(node):
            return self._outside[node.args[0]]
        if not is_number(node):
            return self._copy(node)
        if not isinstance(number := plain(fake_of(node)), sympy.Basic):
            return number
        symbols = _symbols_of([number])
        formula = python_function("linfuse_number", symbols, [f"return {python_of(number)}"])
        self._outside[node] = self._outer.call_function(formula, tuple(map(self._symbol, symbols)))
        return self._outside[node]

    def _symbol(self, symbol: sympy.Symbol) -> Node:
        if isinstance(source := self._symbols[symbol], tuple):
            source = self._symbols[symbol] = self._outer.call_method("size", source)
        return source


def _symbols_of(numbers: list[Any]) -> list[sympy.Symbol]:
    return sorted(set().union(*(getattr(n, "free_symbols", ()) for n in numbers)), key=str)


def _is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _computes(node: Node) -> bool:
    """Whether leaving it to PyTorch is worth a warning. Random numbers are meant to be left."""
    op = node.target
    if not isinstance(op, OpOverload):
        return isinstance(op, torch._ops.OperatorBase)
    return not (_is_random(node) or is_view(node) or op._opname.startswith(_BOOKKEEPING))


def _has_effects(node: Node) -> bool:
    op = node.target
    return (
        op._schema.is_mutable
        if isinstance(op, OpOverload)
        else isinstance(op, torch._ops.OperatorBase)
    )
