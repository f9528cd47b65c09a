"""A Linalg function that is being built from the nodes of a graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import sympy
import torch
from mlir import ir
from mlir.dialects import func
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from linfuse._frontends.torch import shaping
from linfuse._frontends.torch.expansion import Call, Expander, Expansion, admit, leaves
from linfuse._frontends.torch.lowerings import RULES
from linfuse._frontends.torch.nodes import fake_of, is_item, place_of
from linfuse._frontends.torch.scalars import Scalar, Unsupported, require
from linfuse._frontends.torch.sizes import Prologue, as_index, as_scalar, dtype_of, plain
from linfuse._frontends.torch.tensors import Order, Spec, Tensor, full, tensor_type
from linfuse._ir import emit, marks, ops

_DIALECTS = ["arith", "cf", "func", "linalg", "math", "scf", "tensor", "ub"]
_SETTLED = {
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "requires_grad",
}


def plan(node: Node, expander: Expander) -> Expansion | None:
    """How to lower `node`: None for by its own rule. Expanding may add guards on sizes."""
    if not isinstance(node.target, OpOverload):
        raise Unsupported
    args, kwargs = map_arg((node.args, node.kwargs), fake_of)
    call = Call(node.target, args, kwargs, fake_of(node))
    if call.op not in RULES and call.result is None:
        raise Unsupported
    admit(call)
    if call.op in RULES:
        return None
    expansion = expander.expand(call)
    for user in node.users:
        is_read = is_item(user) and user.users and fake_of(user) is not None
        if is_read and expansion.result[user.args[1]] is None:
            raise Unsupported(f"result {user.args[1]}")
    return expansion


@dataclass(frozen=True, eq=False)
class Argument:
    key: Any
    spec: Spec
    order: Order  # The dimensions that the array has.
    value: ir.Value


class Function:
    def __init__(self, has_value: Callable[[sympy.Symbol], bool]) -> None:
        context = ir.Context(load_on_create_dialects=_DIALECTS)
        context.enable_multithreading(False)
        with context, ir.Location.unknown():
            self.module = ir.Module.create()
            self._op = func.FuncOp("main", ([], []), ip=ir.InsertionPoint(self.module.body))
            self._block = self._op.add_entry_block()
            with ir.InsertionPoint(self._block):
                self._prologue = Prologue(emit.index(0).owner, has_value)
                self._return = func.ReturnOp([])
        self.arguments: list[Argument] = []
        self._numbers: list[tuple[ir.Value, Any]] = []

    @contextmanager
    def building(self, node: Node | None = None) -> Iterator[None]:
        """Ops go to the end, with the place of `node`. They go away if `Unsupported` is raised."""
        context = self.module.context
        location = _location(node, context) if node else ir.Location.unknown(context)
        token = Prologue.current.set(self._prologue)
        try:
            with context, location, ir.InsertionPoint(self._return):
                mark = emit.index(0).owner.operation
                try:
                    yield
                except Unsupported:
                    built = list(self._block.operations)
                    for op in reversed(built[built.index(mark) : -1]):
                        op.erase()
                    raise
                mark.erase()
        finally:
            Prologue.current.reset(token)

    def argument(self, key: Any, spec: Spec, order: Order) -> Tensor:
        with self.building():
            for size in spec.shape:
                as_index(size)
            kind = tensor_type([spec.shape[dim] for dim in order], spec.dtype)
            value = self._block.add_argument(kind, ir.Location.unknown())
            self.arguments.append(Argument(key, spec, order, value))
            if 0 in spec.shape:
                return full(spec.shape, 0, spec.dtype)
            return shaping.from_value(value, spec.dtype, spec.shape, order)

    def number(self, expression: Any) -> None:
        """Take an argument that has to equal `expression`."""
        with self.building():
            kind = self._prologue.value(expression).type
            self._numbers.append(
                (self._block.add_argument(kind, ir.Location.unknown()), expression)
            )

    def lower(self, node: Node, expansion: Expansion | None, operand: Callable[[Node], Any]) -> Any:
        """The `Tensor` of `node`, or a list of them."""
        args, kwargs = map_arg((node.args, node.kwargs), operand)
        with self.building(node):
            if expansion is None:
                return _apply(node.target, args, kwargs, fake_of(node))
            given = (leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Tensor))
            values = dict(zip(map(id, expansion.inputs), given, strict=True))

            def value_of(leaf: Any) -> Any:
                if isinstance(leaf, torch.Tensor) and id(leaf) not in values:
                    raise Unsupported("a decomposition with constants")
                return values[id(leaf)] if isinstance(leaf, torch.Tensor) else leaf

            for call in expansion.calls:
                args, kwargs = map_aggregate((call.args, call.kwargs), value_of)
                results = _apply(call.op, args, kwargs, call.result)
                values.update(zip(map(id, leaves(call.result)), leaves(results), strict=True))
            return _fitted(map_aggregate(expansion.result, value_of), _specs(fake_of(node)))

    def set_results(self, results: Sequence[ir.Value], needed: Callable[[Argument], bool]) -> None:
        """Return `results`, and drop the arguments that are neither used nor `needed`."""
        with self.building():
            blank, self._return = self._return, func.ReturnOp(list(results))
        blank.erase()
        # A view that only the next segment reads would tell the last layer from the others.
        for op in reversed(list(self._block.operations)):
            if op.operation.name.startswith("tensor.") and not ops.is_used(op.result):
                op.erase()
        for argument in reversed(list(self.arguments)):
            if not (ops.is_used(argument.value) or needed(argument)):
                self._block.erase_argument(argument.value.arg_number)
                self.arguments.remove(argument)

    def finish(self, facts: Sequence[Any] = ()) -> list[sympy.Symbol]:
        """Have the function check its arguments' sizes first, and the conditions `facts` too.

        Gives the symbols that no argument's size tells. Each becomes a last argument.
        """
        sizes = [
            (argument.value, position, argument.spec.shape[dim])
            for argument in self.arguments
            for position, dim in enumerate(argument.order)
            if not isinstance(argument.spec.shape[dim], int)
        ]
        with self.building():
            with self._prologue.end:
                for value, position, size in sizes:
                    found = Scalar.of_index(emit.size(value, position))
                    label = f"dimension {position} of argument {value.arg_number}"
                    require(found == as_scalar(size), f"{label} does not fit the other sizes")
                for value, number in self._numbers:
                    dtype = dtype_of(number)
                    found = Scalar.of_index(value) if dtype == torch.int64 else Scalar(value, dtype)
                    require(
                        found == as_scalar(number, dtype),
                        f"argument {value.arg_number} has to be {number}",
                    )
                for fact in facts:
                    require(as_scalar(fact, torch.bool), f"the sizes do not satisfy {fact}")
            rest = []
            for symbol, placeholder in self._prologue.symbols.items():
                with ir.InsertionPoint.at_block_begin(self._block):
                    given = (value for value, number in self._numbers if number == symbol)
                    value = _solve(symbol, sizes) or next(given, None)
                if value is None:
                    rest.append(symbol)
                    value = self._block.add_argument(placeholder.type, ir.Location.unknown())
                ops.replace(placeholder.owner.operation, value)
            types = [
                [v.type for v in each] for each in (self._block.arguments, self._return.operands)
            ]
            self._op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
        return rest


def _location(node: Node, context: ir.Context) -> ir.Location:
    place = place_of(node)
    line = ir.Location.file(*place, 1, context=context) if place else ir.Location.unknown(context)
    op = node.args[0].target if is_item(node) else node.target
    if not isinstance(op, OpOverload):
        return line
    return ir.Location.name(f"{marks.SOURCE_OP}{op.overloadpacket}", line, context=context)


def _solve(symbol: sympy.Symbol, sizes: list[tuple[ir.Value, int, Any]]) -> ir.Value | None:
    """The symbol from a size that is `a * symbol + b`, at best with neither."""
    for value, position, size in sorted(sizes, key=lambda each: each[2] != symbol):
        offset, rest = size.as_coeff_Add()
        factor, term = rest.as_coeff_Mul()
        if term == symbol and factor.is_Integer and factor > 0:
            found = emit.size(value, position)
            if size == symbol:
                return found
            shifted = emit.apply("arith.subi", found, emit.index(int(offset)))
            return emit.apply("arith.floordivsi", shifted, emit.index(int(factor)))
    return None


def _specs(fake: Any) -> Any:
    return map_aggregate(
        fake, lambda leaf: Spec.of(leaf) if isinstance(leaf, torch.Tensor) else None
    )


@cache
def _parameters(op: OpOverload) -> list[tuple[str, bool, Any]]:
    return [(each.name, each.kwarg_only, each.default_value) for each in op._schema.arguments]


def _apply(op: OpOverload, args: Any, kwargs: Any, fake: Any) -> Any:
    specs = _specs(fake)
    if fake is not None and all(spec is None or 0 in spec.shape for spec in leaves(specs)):
        return _fitted(specs, specs)
    positional, named = list(args), {}
    for name, is_keyword, default in _parameters(op)[len(args) :]:
        if not is_keyword:
            positional.append(kwargs.get(name, default))
        elif name not in _SETTLED:
            named[name] = kwargs.get(name, default)
    positional, named = map_aggregate((positional, named), plain)
    return _fitted(RULES[op](specs, *positional, **named), specs)


def _fitted(result: Any, spec: Any) -> Any:
    """With the dtype that PyTorch says, and its expressions for the sizes."""
    if isinstance(spec, list | tuple):
        return [_fitted(*pair) for pair in zip(result, spec, strict=True)]
    if spec is None or result is None:
        return None
    if 0 in spec.shape:
        return full(spec.shape, 0, spec.dtype)
    return shaping.relabel(result.to(spec.dtype), spec.shape)
