"""Takes weights out of the IR, and moves work on them to a function that runs once."""

from math import prod

import numpy as np
from mlir import ir

from linfuse import _native
from linfuse._errors import SourceError
from linfuse._ir import emit, marks, ops
from linfuse._ir.slots import slot_of
from linfuse._ir.types import element_bytes
from linfuse._runtime.image import INITIALIZER, MAIN
from linfuse._stages.constants.analysis import Constants, has_dtypes

# A literal of up to this many elements stays in the code.
_MOST_INLINE_ELEMENTS = 64


def hoist_constants(module: ir.Module) -> None:
    entry = marks.entry_function(module)
    constants = Constants(entry)
    if not (kept := constants.worth_keeping()):
        return
    needed = set(kept)
    for op in reversed(constants.sources):
        if op in needed:
            needed.update(value.owner.operation for value in constants.sources[op])
    results = [result for op in kept for result in op.results]
    attributes = {
        "sym_name": ir.StringAttr.get(INITIALIZER),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get([], [v.type for v in results])),
    }
    with ir.InsertionPoint(module.body), entry.location:
        initializer = ir.Operation.create("func.func", attributes=attributes, regions=1)
    copies: dict[ir.Value, ir.Value] = {}
    with ir.InsertionPoint(initializer.regions[0].blocks.append()), entry.location:
        for op in filter(needed.__contains__, constants.sources):
            copy = op.clone()
            for value, users in ops.outside_uses(copy).items():
                for user, position in users:
                    user.operands[position] = copies[value]
            copies.update(zip(op.results, copy.results, strict=True))
        emit.effect("func.return", *(copies[result] for result in results))

    numbers = (ir.IntegerAttr.get(emit.integer_type(64), n) for n in range(len(results)))
    _pass_in(entry, dict(zip(results, numbers, strict=True)))
    types = [ir.TypeAttr.get(result.type) for result in results]
    _record(module, "computed", types)
    for op in reversed(constants.sources):
        if op in needed and not any(map(ops.is_used, op.results)):
            op.erase()


def lift_constants(module: ir.Module) -> None:
    """Make a hidden argument of each large literal. `arrays_for` gives what to pass."""
    symbols = ir.SymbolTable(module.operation)
    functions = {MAIN: marks.entry_function(module)}
    if INITIALIZER in symbols:
        functions[INITIALIZER] = symbols[INITIALIZER]
    for name, function in functions.items():
        found = ops.find(function, ("arith.constant", "memref.get_global"))
        literals = {op.result: _literal(op, symbols) for op in found}
        lifted = {value: held for value, held in literals.items() if held is not None}
        _pass_in(function, lifted)
        ops.erase(value.owner for value in lifted)
        held = [
            own[marks.CONSTANT] for own in marks.of_arguments(function) if marks.CONSTANT in own
        ]
        _record(module, name, held)


class Weights:
    """The arrays for the hidden arguments of a lowered module."""

    def __init__(self, module: ir.Module) -> None:
        self._record = {name: list(entries) for name, entries in _records(module).items()}
        self._arrays: dict[str | ir.Attribute, np.ndarray | None] = {}
        computed = self._record.get("computed", [])
        self.computed = tuple(slot_of(of.value, "a constant") for of in computed)

    def arrays_for(self, function: str, computed: tuple[np.ndarray, ...] = ()) -> list[np.ndarray]:
        return [
            computed[held.value] if isinstance(held, ir.IntegerAttr) else self._take(held)
            for held in self._record.get(function, [])
        ]

    def _take(self, elements: ir.Attribute) -> np.ndarray:
        # Reshaping a resource gives another attribute on the same bytes.
        key = str(elements).rpartition(" : ")[0] if _is_resource(elements) else elements
        if key not in self._arrays:
            self._arrays[key] = _native.take_bytes(elements)
        array = self._arrays[key]
        needed = prod(elements.type.shape) * element_bytes(elements.type.element_type)
        if array is None or array.size != needed:
            found = "no data" if array is None else f"{array.size} bytes"
            raise SourceError(
                f"{elements} needs {needed} bytes, but the source has {found} for it; export the "
                "program with its weights, not elided"
            )
        return array


def _literal(op: ir.Operation, symbols: ir.SymbolTable) -> ir.Attribute | None:
    """The elements of `op`, if they are better kept out of the code."""
    if ops.has_complex_elements(op.result):
        return None
    if op.name == "arith.constant":
        elements = op.attributes["value"]
    else:
        definition = symbols[op.attributes["name"].value].attributes
        if "constant" not in definition or "initial_value" not in definition:
            return None
        elements = definition["initial_value"]
    of = op.result.type
    if not isinstance(of, ir.RankedTensorType | ir.MemRefType):
        return None
    if _is_resource(elements):
        return elements
    if not isinstance(elements, ir.DenseIntElementsAttr | ir.DenseFPElementsAttr):
        return None
    # MLIR packs booleans into bits, and stores a splat once.
    is_plain = has_dtypes(op) and str(of.element_type) != "i1" and not elements.is_splat
    return elements if is_plain and prod(of.shape) > _MOST_INLINE_ELEMENTS else None


def _is_resource(elements: ir.Attribute) -> bool:
    """The bindings leave such an attribute in the base class, so `isinstance` cannot tell."""
    try:
        ir.DenseResourceElementsAttr(elements)
    except ValueError:
        return False
    return True


def _pass_in(function: ir.OpView, held: dict[ir.Value, ir.Attribute]) -> None:
    block, attributes = ops.body_of(function), marks.of_arguments(function)
    for value, content in held.items():
        value.replace_all_uses_with(block.add_argument(value.type, value.location))
        attributes.append({marks.CONSTANT: content})
    signature = ir.FunctionType.get(block.arguments.types, function.type.results)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    marks.set_on_arguments(function, attributes)


def _record(module: ir.Module, name: str, entries: list[ir.Attribute]) -> None:
    records = _records(module) | {name: ir.ArrayAttr.get(entries)}
    module.operation.attributes[marks.CONSTANTS] = ir.DictAttr.get(records)


def _records(module: ir.Module) -> dict[str, ir.Attribute]:
    if marks.CONSTANTS not in module.operation.attributes:
        return {}
    return {named.name: named.attr for named in module.operation.attributes[marks.CONSTANTS]}
