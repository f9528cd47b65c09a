"""Splits a graph of ATen ops into segments that linfuse runs, and an outer graph that calls them.

One pass lowers the nodes in order, and starts a segment at each repeated layer. An op that has no
lowering goes to the outer graph, ahead of the open segment unless it needs a result of that. A view
is lowered wherever it is read, and PyTorch takes it again from its base wherever it is needed as a
tensor, so that it aliases as in eager.
"""

import io
import operator
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node

from linfuse._frontends.torch import layouts, shaping
from linfuse._frontends.torch.calls import Input, Output, caller, python_function, python_of
from linfuse._frontends.torch.executables import Executables
from linfuse._frontends.torch.expansion import Call, Expander, Expansion, admit
from linfuse._frontends.torch.function import Function, plan
from linfuse._frontends.torch.layers import layer_starts, update_early
from linfuse._frontends.torch.nodes import (
    fake_of,
    has_effects,
    is_item,
    is_number,
    is_random,
    is_update,
    is_view,
)
from linfuse._frontends.torch.options import Options
from linfuse._frontends.torch.scalars import Unsupported
from linfuse._frontends.torch.sizes import SYMBOLIC, plain
from linfuse._frontends.torch.tensors import Spec, Tensor

aten = torch.ops.aten

_BLANKS = {aten.empty.memory_format, aten.empty_strided.default}
_BOOKKEEPING = ("_local_scalar_dense", "item", "_assert", "sym_", "_functional_sym_")
# `free` gives such blocks back to the system, and each training step would touch fresh pages.
_LEAST_RECYCLED_BYTES = 128 << 10


@dataclass
class Saved:
    """The tensors that only the backward graph reads. They stay in the layout they were made in."""

    names: set[str] = field(default_factory=set)
    orders: dict[str, list[int]] = field(default_factory=dict)


class Partitioner:
    def __init__(
        self, module: GraphModule, options: Options, frozen: Collection[Node], saved: Saved
    ) -> None:
        self._module, self._options, self._frozen, self._saved = module, options, frozen, saved
        self._outer = Graph()
        self._outside: dict[Node, Node] = {}  # What the outer graph has for a node.
        self._symbols: dict[sympy.Symbol, Node | tuple[Node, int]] = {}
        self._plans: dict[Node, Expansion | Unsupported | None] = {}
        self._relaid: dict[Node, tuple[Node, list[int]]] = {}  # The same, in a layout of our own.
        self._executables: dict[Hashable, Executables] = {}
        self._taken: set[Node] = set()
        self.left: dict[Node, str] = {}  # The ops that PyTorch computes, each with the reason.
        self._open()

    def _open(self) -> None:
        self._function: Function | None = None
        self._values: dict[Node, Any] = {}  # In the open segment.
        self._members: dict[Node, None] = {}  # What it computes, and the views of that.
        self._updates: dict[Node, Any] = {}

    def run(self) -> GraphModule:
        graph, expander = self._module.graph, Expander()
        update_early(graph)
        # First, because a guard that a decomposition adds may change the expression of any size.
        for node in graph.nodes:
            if node.op == "call_function" and not is_item(node):
                try:
                    self._plans[node] = plan(node, expander)
                except Unsupported as refusal:
                    self._plans[node] = refusal
        starts = layer_starts(graph)
        for node in graph.nodes:
            if node in starts or node.op == "output":
                self._close()
            if not (is_item(node) and not is_view(node) and node.args[0] in self._taken):
                self._visit(node)
        return GraphModule(self._module, self._outer)

    def _visit(self, node: Node) -> None:
        is_lazy = is_view(node) and not node.meta.get("unbacked_bindings")  # Those tell new sizes.
        if self._is_implied(node) or (is_lazy and node.args[0] not in self._members):
            return
        if node.op == "call_function":
            if self._takes(node):
                return
            if has_effects(node) or any(each in self._members for each in node.all_input_nodes):
                self._close()
        self._copy(node)
        if node.op == "placeholder" and node.name in self._saved.orders:
            self._relaid[node] = self._outside.pop(node), self._saved.orders[node.name]

    def _is_implied(self, node: Node) -> bool:
        """Whether what tracing has found out leaves nothing for it to do."""
        if node.target is aten._assert_tensor_metadata.default:
            return True
        if node.op != "call_function" or not is_number(node):
            return False
        return all(symbol in self._symbols for symbol in _symbols_of([plain(fake_of(node))]))

    def _takes(self, node: Node) -> bool:
        """Add `node` to the open segment, if it can be."""
        if is_item(node) and node.args[0] not in self._members:
            return False
        if node.target in _BLANKS and all(map(is_random, node.users)):
            return False
        try:
            self._values[node] = self._update(node) if is_update(node) else self._lower(node)
        except Unsupported as refusal:
            if _computes(node):
                self.left[node] = str(refusal)
            return False
        self._members[node] = None
        self._taken.add(node)
        for user in node.users if not is_view(node) else ():
            if is_item(user):  # Now, since only a tensor can leave a segment.
                self._takes(user)
        return True

    def _update(self, node: Node) -> Tensor:
        target, source = node.args[:2]
        admit(Call(node.target, (fake_of(target), fake_of(source)), {}, None))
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
        if is_item(node):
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
        order = layouts.order_of(fake)
        if node in self._relaid:
            order = self._relaid[node][1]
        elif node.op == "placeholder" and 0 not in map(plain, fake.shape):
            order = [dim for dim in order if plain(fake.stride(dim)) != 0]  # Dynamo guards those.
        return self._opened().argument(node, Spec.of(fake), order)

    def _escapes(self, node: Node) -> bool:
        return any(
            self._escapes(user)
            if is_view(user) and user in self._members
            else user not in self._members
            for user in node.users
            if not self._is_implied(user)
        )

    def _is_private(self, node: Node) -> bool:
        """Whether only segments read it, so that its layout and its memory are ours to choose."""

        def is_lowered(user: Node) -> bool:
            if user.op == "output":
                return node.name in self._saved.names and not is_view(node)
            if (
                isinstance(self._plans.get(user), Unsupported)
                or user.target is aten.as_strided.default
            ):
                return self._is_implied(user) or is_update(user)
            return not is_view(user) or self._is_private(user)

        return all(map(is_lowered, node.users))

    def _close(self) -> None:
        """End the open segment, and have the outer graph call it."""
        function = self._function
        if function is None or not self._members:
            return
        roots = (node for node in self._members if not (is_view(node) or is_update(node)))
        outputs = {
            node: self._output(node)
            for node in roots
            if isinstance(fake_of(node), torch.Tensor) and self._escapes(node)
        }
        results = []
        for node, output in outputs.items():
            with function.building(node):
                results.append(shaping.as_value(self._values[node], output.order))
        for argument in function.arguments:
            if argument.key in self._updates:
                with function.building():
                    results.append(shaping.as_value(self._updates[argument.key], argument.order))
        function.set_results(results, lambda argument: argument.key in self._updates)

        call = self._call(function, list(outputs.values()))
        for number, (node, output) in enumerate(outputs.items()):
            result = self._outer.call_function(operator.getitem, (call, number))
            if output.order == layouts.order_of(fake_of(node)):
                self._outside[node] = result
            else:
                self._relaid[node] = result, list(output.order)
                if node.name in self._saved.names:
                    self._saved.orders[node.name] = list(output.order)
        self._open()

    def _output(self, node: Node) -> Output:
        fake, tensor = fake_of(node), self._values[node]
        order, spec = layouts.order_of(fake), Spec.of(fake)
        if is_private := self._is_private(node):
            order = [dim for dim in tensor.order if dim in order]
        is_large = (layouts.hint(fake.numel()) or 0) * fake.itemsize >= _LEAST_RECYCLED_BYTES
        strides = layouts.dense_strides(spec.shape, order, fake)
        return Output(spec, order, strides, is_recycled=is_private and is_large)

    def _call(self, function: Function, outputs: list[Output]) -> Node:
        scalars, nodes = function.finish(), [argument.key for argument in function.arguments]
        inputs = [
            Input(each.spec, each.order, each.key in self._frozen, each.key in self._updates)
            for each in function.arguments
        ]
        frozen = {n: each.order for n, each in enumerate(inputs) if each.is_frozen}
        updated = [n for n, each in enumerate(inputs) if each.is_updated]
        donations = {n: result for result, n in enumerate(updated, len(outputs))}
        function.module.operation.write_bytecode(source := io.BytesIO())
        program = source.getvalue(), frozen, donations
        executables = self._executables.setdefault(
            repr(program), Executables(*program, self._options)
        )

        slots: list[Input | Output] = [*inputs, *outputs]
        symbols = _symbols_of([*scalars, *(size for each in slots for size in each.spec.shape)])
        operands = [self._relaid[n][0] if n in self._relaid else self._tensor(n) for n in nodes]
        target = caller(inputs, scalars, outputs, symbols, executables)
        return self._outer.call_function(target, (*operands, *map(self._symbol, symbols)))

    def _copy(self, node: Node) -> Node:
        copy = self._outside[node] = self._outer.node_copy(
            node, self._result if node.op == "output" else self._tensor
        )
        copy.meta, fake = {}, fake_of(node)
        if isinstance(fake, SYMBOLIC) and isinstance(symbol := plain(fake), sympy.Symbol):
            self._symbols.setdefault(symbol, copy)
        elif isinstance(fake, torch.Tensor) and not fake.is_nested:
            for dim, size in enumerate(map(plain, fake.shape)):
                if isinstance(size, sympy.Symbol):
                    self._symbols.setdefault(size, (copy, dim))
        return copy

    def _result(self, node: Node) -> Any:
        is_saved = (
            node in self._relaid and node.op != "placeholder" and node.name in self._saved.orders
        )
        return self._relaid[node][0] if is_saved else self._tensor(node)

    def _tensor(self, node: Node) -> Any:
        """What the outer graph has for `node`, as eager would have it."""
        if node in self._relaid and node not in self._outside:
            operands = self._relaid[node][0], layouts.whole_order_of(fake_of(node))
            self._outside[node] = self._outer.call_function(layouts.in_order, operands)
        if node in self._outside:
            return self._outside[node]
        if is_update(node):
            return self._outside[node.args[0]]
        if not is_number(node):
            return self._copy(node)
        if not isinstance(number := plain(fake_of(node)), sympy.Basic):
            return number
        if isinstance(fake_of(node), torch.SymFloat):  # SymPy would round in its own way.
            return self._copy(node)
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


def _computes(node: Node) -> bool:
    """Whether leaving it to PyTorch is worth a warning. Random numbers are meant to be left."""
    op = node.target
    if not isinstance(op, OpOverload):
        return isinstance(op, torch._ops.OperatorBase) and not is_random(node)
    return not (is_random(node) or is_view(node) or op._opname.startswith(_BOOKKEEPING))
