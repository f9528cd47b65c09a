"""A `torch.export.ExportedProgram` as one Linalg function, whose last arguments are its weights."""

import operator
import warnings
from itertools import starmap, zip_longest
from typing import Any

import sympy
import torch
from mlir import ir
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from linfuse._dialects import signs
from linfuse._driver.front_ends import Translation
from linfuse._errors import SourceError
from linfuse._frontends.torch import layouts, shaping
from linfuse._frontends.torch.expansion import Expander, tensors_in
from linfuse._frontends.torch.function import Function, plan
from linfuse._frontends.torch.layouts import as_array
from linfuse._frontends.torch.nodes import fake_of, is_number, refusal
from linfuse._frontends.torch.scalars import TYPES, Unsupported, require
from linfuse._frontends.torch.sizes import as_scalar, dtype_of, plain
from linfuse._frontends.torch.tensors import Spec
from linfuse._runtime.process import compiling

_CONSEQUENCE = "which an exported program needs; torch.compile can leave it to PyTorch"


def translate(program: ExportedProgram) -> Translation:
    try:
        with warnings.catch_warnings():  # PyTorch 2.13 copies an object that it has deprecated.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            program = program.run_decompositions({})
    except (AssertionError, RuntimeError) as error:
        raise SourceError(f"PyTorch cannot reduce the program to pure ATen ops: {error}") from error
    _check_signature(program)
    with compiling():
        return _Translator(program).run()


def _check_signature(program: ExportedProgram) -> None:
    for spec in program.graph_signature.output_specs:
        if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT):
            raise SourceError(
                f"the exported program updates {spec.target or spec.arg.name} in place, but an "
                "executable keeps no state. Call eval() before exporting, or take the state as an "
                "input, return its new value, and pair the two with donate="
            )


class _Translator:
    def __init__(self, program: ExportedProgram) -> None:
        self._program, self._values = program, dict[Node, Any]()
        placeholders = program.graph.find_nodes(op="placeholder")
        pairs = list(zip(placeholders, program.graph_signature.input_specs, strict=True))
        self._inputs = [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]
        stored = {**program.state_dict, **program.constants}
        self._weights = {node: stored[spec.target] for node, spec in pairs if spec.target in stored}
        self._function = Function(lambda symbol: not str(symbol).startswith(("u", "zu")))

    def run(self) -> Translation:
        *nodes, output = self._program.graph.nodes
        calls = [node for node in nodes if node.op == "call_function" and not is_number(node)]
        fakes = tensors_in([fake_of(node) for node in nodes])
        environment = fakes[0].fake_mode.shape_env if fakes else None
        guards = environment.guards if environment else []
        expander, checked = Expander(), len(guards)
        plans = {n: self._attempt(n, plan, n, expander) for n in calls if n.target not in _PLAIN}

        for node in self._inputs:
            self._attempt(node, self._take_input, node)
        for node in calls:
            self._values[node] = self._attempt(node, self._lower, node, plans.get(node))
        returned = [each for each in output.args[0] if each is not None]
        results = [self._attempt(output, self._result, each) for each in returned]
        facts = [*self._ranges(), *(guard.expr for guard in guards[checked:])]
        self._function.set_results(results, lambda argument: argument.key in self._inputs)
        if symbols := self._attempt(output, self._function.finish, facts):
            raise SourceError(f"no input of the exported program gives the size {symbols[0]}")
        weights = (each for each in self._function.arguments if each.key in self._weights)
        constants = [as_array(self._weights[each.key].cpu(), each.order) for each in weights]
        taken = [n for n in self._inputs if is_number(n) or isinstance(fake_of(n), torch.Tensor)]
        self._declare_signs(taken, returned)
        return Translation(self._function.module, list(map(_example, taken)), constants)

    def _attempt(self, node: Node, action: Any, *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except Unsupported as reason:
            raise refusal(node, str(reason), _CONSEQUENCE) from None

    def _take_input(self, node: Node) -> None:
        fake = fake_of(node)
        if isinstance(fake, torch.Tensor):
            if fake.dtype not in TYPES:
                raise Unsupported(str(fake.dtype))
            self._values[node] = self._function.argument(node, Spec.of(fake), range(fake.ndim))
            name = ir.Location.name(node.name, context=self._function.module.context)
            self._function.arguments[-1].value.set_location(name)
        elif is_number(node):
            self._function.number(plain(fake))

    def _value(self, node: Node) -> Any:
        if is_number(node):
            return plain(fake_of(node))
        if node not in self._values and node in self._weights:
            fake = fake_of(node)
            self._values[node] = self._function.argument(
                node, Spec.of(fake), layouts.order_of(fake)
            )
        return self._values.get(node)

    def _lower(self, node: Node, how: Any) -> Any:
        if node.target is operator.getitem:
            return self._value(node.args[0])[node.args[1]]
        if node.target is torch.ops.aten._assert_scalar.default:
            condition, message = node.args
            condition = self._value(condition) if isinstance(condition, Node) else condition
            with self._function.building(node):
                return require(as_scalar(condition, torch.bool), message)
        return None if node.target in _PLAIN else self._function.lower(node, how, self._value)

    def _result(self, result: Any) -> Any:
        value = self._value(result) if isinstance(result, Node) else result
        with self._function.building(result if isinstance(result, Node) else None):
            if isinstance(value, int | float | sympy.Basic):
                return as_scalar(value, dtype_of(value)).value
            return shaping.as_value(value)

    def _declare_signs(self, inputs: list[Node], results: list[Any]) -> None:
        """Only the function's type tells `uint8` from `int8`."""

        def declared(of: ir.Type, node: Any) -> ir.Type:
            fake = fake_of(node) if isinstance(node, Node) else None
            if getattr(fake, "dtype", None) != torch.uint8:
                return of
            return ir.RankedTensorType.get(of.shape, ir.IntegerType.get_unsigned(8))

        (entry,) = self._function.module.body
        with self._function.building():
            sides = (entry.type.inputs, inputs), (entry.type.results, results)
            types = (list(starmap(declared, zip_longest(*side))) for side in sides)
            signs.restore(entry.operation, ir.FunctionType.get(*types))

    def _ranges(self) -> list[Any]:
        """Export traces as if each size were at least 2, but its graph serves 0 and 1 too."""
        facts = []
        for size, bounds in self._program.range_constraints.items():
            if bounds.lower > 2:
                facts.append(sympy.Ge(size, bounds.lower, evaluate=False))
            if bounds.upper.is_Integer and bounds.upper < 2**62:
                facts.append(sympy.Le(size, bounds.upper, evaluate=False))
        return facts


_PLAIN = {
    operator.getitem,
    torch.ops.aten._assert_scalar.default,
    torch.ops.aten._assert_tensor_metadata.default,
    torch.ops.aten.sym_constrain_range_for_size.default,
}


def _example(node: Node) -> Any:
    fake = fake_of(node)
    return (
        tuple(map(layouts.hint, fake.shape))
        if isinstance(fake, torch.Tensor)
        else layouts.hint(fake)
    )
