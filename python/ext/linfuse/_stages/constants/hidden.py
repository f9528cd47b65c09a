"""Hidden arguments, which bring constants to a function without its caller passing them."""

from collections.abc import Container, Mapping, Sequence
from math import prod

import numpy as np
from mlir import ir

from linfuse import _native
from linfuse._errors import PipelineError, SourceError
from linfuse._ir import emit, marks, ops
from linfuse._ir.slots import hidden_slot_of
from linfuse._ir.types import element_bytes
from linfuse._runtime.constants import Initializer, Origin
from linfuse._runtime.image import INITIALIZER, MAIN

_COMPUTED = "computed"


def pass_in(function: ir.OpView, held: Sequence[tuple[ir.Type, ir.Attribute]]) -> list[ir.Value]:
    """Add an argument for each type and content: elements, or the number of a computed result."""
    attributes = marks.of_arguments(function)
    for of, content in held:
        apart = {"llvm.noalias": ir.UnitAttr.get()} if isinstance(of, ir.MemRefType) else {}
        attributes.append({marks.CONSTANT: content, **apart})
    added = [ops.body_of(function).add_argument(of, function.location) for of, _ in held]
    _retype(function, attributes)
    return added


def remove_arguments(function: ir.OpView, numbers: Container[int]) -> None:
    attributes = marks.of_arguments(function)
    for number in reversed(range(len(attributes))):
        if number in numbers:
            ops.body_of(function).erase_argument(number)
            del attributes[number]
    _retype(function, attributes)


def _retype(function: ir.OpView, attributes: list[dict[str, ir.Attribute]]) -> None:
    signature = ir.FunctionType.get(ops.body_of(function).arguments.types, function.type.results)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    marks.set_on_arguments(function, attributes)


def record_hidden_arguments(module: ir.Module, functions: Mapping[str, ir.OpView]) -> None:
    """Note on the module what lowering erases from the functions, for `initializer_of`."""
    record = {
        name: [own[marks.CONSTANT] for own in marks.of_arguments(function) if marks.CONSTANT in own]
        for name, function in functions.items()
    }
    if INITIALIZER in functions:
        record[_COMPUTED] = [ir.TypeAttr.get(of) for of in functions[INITIALIZER].type.results]
    arrays = {name: ir.ArrayAttr.get(entries) for name, entries in record.items()}
    module.operation.attributes[marks.CONSTANTS] = ir.DictAttr.get(arrays)


def initializer_of(module: ir.Module, elements: "Elements") -> Initializer:
    """Take the literals out of a lowered module."""
    record = {
        named.name: list(named.attr) for named in module.operation.attributes[marks.CONSTANTS]
    }
    inputs, outputs = ([*map(elements.origin, record.get(f, []))] for f in (INITIALIZER, MAIN))
    computed = tuple(hidden_slot_of(of.value) for of in record.get(_COMPUTED, []))
    initializer = Initializer(list(elements.literals), inputs, computed, outputs)
    for op in module.body.operations:
        if op.operation.name == "llvm.mlir.global" and (resource := resource_in(op, "value")):
            _hold_as_bytes(op, elements.bytes_of(resource))
    return initializer


def resource_in(op: ops.Op, name: str) -> ir.Attribute | None:
    """The attribute `name` of `op`, if it is a resource."""
    try:
        return ir.DenseResourceElementsAttr(op.attributes[name])
    except (KeyError, ValueError, TypeError):  # The bindings cannot show dense complex elements.
        return None


class Elements:
    """Takes each literal once, however many attributes have it. `bound` has those that are none."""

    def __init__(self, bound: Mapping[int, ir.Attribute]) -> None:
        self.literals: list[np.ndarray] = []
        self._origins = {_key(held): Origin("bound", number) for number, held in bound.items()}

    def origin(self, held: ir.Attribute) -> Origin:
        if isinstance(held, ir.IntegerAttr):
            return Origin("computed", held.value)
        if (key := _key(held)) not in self._origins:
            self._origins[key] = Origin("literal", len(self.literals))
            self.literals.append(_checked(held, _native.take_bytes(held)))
        elif self._origins[key].kind == "literal":
            _checked(held, self.literals[self._origins[key].number])
        return self._origins[key]

    def bytes_of(self, held: ir.Attribute) -> np.ndarray:
        origin = self.origin(held)
        if origin.kind == "bound":
            raise PipelineError(
                f"the pipeline left the constant for argument {origin.number} in the code; it "
                "needs the stage 'hoist_constants', with that constant in the entry function"
            )
        return self.literals[origin.number]


def _key(elements: ir.Attribute) -> object:
    """Reshaping a resource gives another attribute on the same bytes, so it goes by its name."""
    is_dense = isinstance(elements, ir.DenseElementsAttr)
    return elements if is_dense else str(elements).partition("> : ")[0]


def _checked(elements: ir.Attribute, array: np.ndarray | None) -> np.ndarray:
    needed = prod(elements.type.shape) * element_bytes(elements.type.element_type)
    if array is None or array.size != needed:
        found = "no data" if array is None else f"{array.size} bytes"
        raise SourceError(
            f"{elements} needs {needed} bytes, but the source has {found} for it; export the "
            "program with its weights, not elided"
        )
    return array


def _hold_as_bytes(definition: ir.OpView, data: np.ndarray) -> None:
    """MLIR cannot translate a resource of every type, nor one whose bytes have been taken."""
    attributes = definition.attributes
    attributes["global_type"] = ir.TypeAttr.get(ir.Type.parse(f"!llvm.array<{data.size} x i8>"))
    attributes["value"] = ir.StringAttr.get(data.tobytes())
    asked = attributes["alignment"].value if "alignment" in attributes else 0
    attributes["alignment"] = ir.IntegerAttr.get(emit.integer_type(64), max(asked, 64))
