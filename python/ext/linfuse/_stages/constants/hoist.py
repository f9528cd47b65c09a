"""Takes weights out of the IR, and moves work on them to a function that runs once."""

from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse import passes
from linfuse._ir import emit, marks, ops
from linfuse._runtime.image import INITIALIZER
from linfuse._stages.constants.analysis import Constants, has_dtypes
from linfuse._stages.constants.hidden import pass_in, resource_in
from linfuse.passes._pipeline import Pipeline


def hoist_constants(module: ir.Module) -> None:
    entry = marks.entry_function(module)
    constants = Constants(entry)
    if not (kept := constants.worth_keeping()):
        return
    needed = {*kept, *constants.guards}
    for op in reversed(constants.sources):
        if op in needed:
            needed.update(value.owner.operation for value in constants.sources[op])
    moved = [op for op in constants.sources if op in needed]
    results = [result for op in kept for result in op.results]
    attributes = {
        "sym_name": ir.StringAttr.get(INITIALIZER),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get([], [v.type for v in results])),
    }
    with ir.InsertionPoint(module.body), entry.location:
        initializer = ir.Operation.create("func.func", attributes=attributes, regions=1)
    copies: dict[ir.Value, ir.Value] = {}
    with ir.InsertionPoint(initializer.regions[0].blocks.append()), entry.location:
        for op in (each for one in moved for each in (one, *constants.guards.get(one, ()))):
            copy = op.clone()
            for value, users in ops.outside_uses(copy).items():
                for user, position in users:
                    user.operands[position] = copies[value]
            copies.update(zip(op.results, copy.results, strict=True))
        emit.effect("func.return", *(copies[result] for result in results))

    numbers = (ir.IntegerAttr.get(emit.integer_type(64), n) for n in range(len(results)))
    _hide(entry, dict(zip(results, numbers, strict=True)))
    for op in reversed(moved):
        if not any(map(ops.is_used, op.results)):
            op.erase()


def lift_constants(module: ir.Module) -> None:
    """Make a hidden argument of each resource and each large literal."""
    symbols = ir.SymbolTable(module.operation)
    initializers = [symbols[INITIALIZER]] if INITIALIZER in symbols else []
    for function in (marks.entry_function(module), *initializers):
        found = ops.find(function, ("arith.constant", "memref.get_global"))
        literals = {op.result: _literal(op, symbols) for op in found}
        lifted = {value: held for value, held in literals.items() if held is not None}
        _hide(function, lifted)
        ops.erase(value.owner for value in lifted)
    _drop_unused_globals(module)


def _drop_unused_globals(module: ir.Module) -> None:
    """Once lowered, they would all count as public, and go into the code."""
    definitions = [op for op in module.body.operations if op.operation.name == "memref.global"]
    for definition in definitions:
        if "initial_value" in definition.attributes:
            definition.attributes["sym_visibility"] = ir.StringAttr.get("private")
    if definitions:
        Pipeline([passes.symbol_dce()]).run(module, verify=False)


def _literal(op: ir.Operation, symbols: ir.SymbolTable) -> ir.Attribute | None:
    """The elements of `op`, if they are better kept out of the code."""
    of = op.result.type
    if not isinstance(of, ir.RankedTensorType | ir.MemRefType):
        return None
    holder, name = op, "value"
    if op.name == "memref.get_global":
        holder, name = symbols[op.attributes["name"].value], "initial_value"
        if "constant" not in holder.attributes or name not in holder.attributes:
            return None
    if (resource := resource_in(holder, name)) or ops.has_complex_elements(op.result):
        return resource
    elements = holder.attributes[name]
    if not isinstance(elements, ir.DenseIntElementsAttr | ir.DenseFPElementsAttr):
        return None
    # MLIR packs booleans into bits, and stores a splat once.
    is_plain = has_dtypes(op) and str(of.element_type) != "i1" and not elements.is_splat
    return elements if is_plain and prod(of.shape) > tuning.MOST_INLINE_ELEMENTS else None


def _hide(function: ir.OpView, held: dict[ir.Value, ir.Attribute]) -> None:
    arguments = pass_in(function, [(value.type, content) for value, content in held.items()])
    for value, argument in zip(held, arguments, strict=True):
        argument.set_location(value.location)
        value.replace_all_uses_with(argument)
