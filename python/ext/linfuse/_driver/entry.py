"""Chooses the function to call, and describes it."""

from collections import Counter
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from mlir import ir

from linfuse import _native, passes
from linfuse._driver.signedness import signed_use
from linfuse._errors import UNNAMED_SOURCE, SourceError
from linfuse._ir import marks, ops
from linfuse._ir.slots import slot_of
from linfuse._runtime.signature import Signature
from linfuse._stages.prepare.control_flow import structure_branches
from linfuse.passes._pipeline import Pipeline, Step

# Calls stay calls if inlining them all would give more ops than this.
_MOST_INLINED_OPS = 200_000


def select_entry(module: ir.Module, name: str | None) -> Signature:
    """Leave `module` with one public function, into which its callees are inlined."""
    with module.context, ir.Location.unknown():
        functions = {op.attributes["sym_name"].value: op for op in ops.functions(module)}
        name = choose(functions, name)
        if not any(op.name == "func.return" for op in _exits(functions[name])):
            raise SourceError(f"@{name} never returns")
        for function in functions.values():
            function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        callee = functions[name]
        is_recursive = name in (callee_of(call) for call in _calls(module.operation))
        entry = _wrap(callee) if is_recursive or len(callee.regions[0].blocks) > 1 else callee
        del entry.attributes["sym_visibility"]
        module.operation.attributes[marks.ENTRY] = entry.attributes["sym_name"]

        steps: list[Step] = [passes.symbol_dce(), structure_branches]
        has_calls = len(functions) > 1 or entry != callee
        if has_calls and _inlined_size(functions, name) <= _MOST_INLINED_OPS:
            steps += [passes.Pass("inline", {"default-pipeline": ""}), passes.symbol_dce()]
        Pipeline(steps).run(module, verify=False)
        return _describe(marks.entry_function(module), name)


def callee_of(call: ir.Operation) -> str:
    return str(call.attributes["callee" if call.name == "func.call" else "value"].value)


def choose(functions: dict[str, ir.Operation], name: str | None) -> str:
    public = [n for n, op in functions.items() if _is_public(op)]
    listed = ", ".join(f"@{n}" for n in list(public or functions)[:20])
    if not functions:
        raise SourceError(f"{UNNAMED_SOURCE} defines no function")
    if name is None and len(public) != 1 and "main" not in functions:
        raise SourceError(f"choose the entry function, with entry= or --entry, among {listed}")
    if name is None:
        return public[0] if len(public) == 1 else "main"
    if (name := name if name in functions else name.removeprefix("@")) not in functions:
        raise SourceError(f"{UNNAMED_SOURCE} has no function @{name}; it has {listed}")
    return name


def _is_public(function: ir.Operation) -> bool:
    return getattr(marks.get(function, "sym_visibility"), "value", "public") == "public"


def _exits(function: ir.Operation) -> list[ir.Operation]:
    return [ops.terminator_of(block).operation for block in function.regions[0].blocks]


def _calls(root: ir.Operation) -> list[ir.Operation]:
    return ops.find(root, ("func.call", "func.constant"))


def _wrap(callee: ir.Operation) -> ir.Operation:
    """A function of one block that only calls `callee`, and that nothing calls."""
    signature = callee.attributes["function_type"]
    name, symbols = "linfuse.entry", ir.SymbolTable(callee.parent)
    while name in symbols:
        name += "_"
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "function_type": signature,
    }
    locations = [argument.location for argument in callee.regions[0].blocks[0].arguments]
    with ir.InsertionPoint(callee), callee.location:
        wrapper = ir.Operation.create("func.func", attributes=attributes, regions=1)
        block = wrapper.regions[0].blocks.append(*signature.value.inputs, arg_locs=locations)
        with ir.InsertionPoint(block):
            symbol = {"callee": ir.FlatSymbolRefAttr.get(callee.attributes["sym_name"].value)}
            call = ir.Operation.create(
                "func.call", signature.value.results, list(block.arguments), symbol
            )
            ir.Operation.create("func.return", operands=list(call.results))
    return wrapper


def _inlined_size(functions: dict[str, ir.Operation], name: str) -> int:
    calls = {n: Counter(map(callee_of, _calls(op))) for n, op in functions.items()}
    sizes = Counter({n: len(ops.nested(op)) for n, op in functions.items()})
    try:
        for caller in TopologicalSorter(calls).static_order():
            sizes[caller] += sum(sizes[n] * count for n, count in calls.get(caller, {}).items())
    except CycleError:
        return _MOST_INLINED_OPS + 1
    return sizes[name]


def _marks_for(argument: ir.Type) -> dict[str, ir.Attribute]:
    if isinstance(argument, ir.MemRefType):
        # Each call checks that what the program writes overlaps no other argument.
        return {"llvm.noalias": ir.UnitAttr.get()}
    return {marks.TENSOR: ir.UnitAttr.get()} if isinstance(argument, ir.RankedTensorType) else {}


def _describe(function: ir.OpView, name: str) -> Signature:
    signature = function.attributes["function_type"].value
    marks.set_on_arguments(function, [_marks_for(of) for of in signature.inputs])
    written = _native.written_arguments(function.operation)
    parameters = []
    for number, of in enumerate(signature.inputs):
        label = f"argument {number} of @{name}"
        slot, strides = slot_of(of, label), None
        if slot.kind == "memref" and of.affine_map != ir.AffineMap.get_identity(of.rank):
            try:
                found = of.get_strides_and_offset()[0]
            except RuntimeError:
                raise SourceError(f"{label} is {of}, whose layout has no strides") from None
            strides = tuple(None if n == ir.ShapedType.get_dynamic_size() else n for n in found)
        argument = ops.body_of(function).arguments[number]
        own = ops.name_of(argument.location) if argument.location.is_a_name() else None
        slot = replace(slot, is_written=number in written, signed_use=signed_use(argument))
        parameters.append(replace(slot, strides=strides, name=own))
    results = [slot_of(of, f"result {n} of @{name}") for n, of in enumerate(signature.results)]
    if any(slot.dtype.kind == "u" for slot in (*parameters, *results)):
        _drop_boundary_casts(function)
    has_effects = any(map(_is_outside_or_mutable, ops.body_of(function.operation.parent)))
    return Signature(name, tuple(parameters), tuple(results), has_side_effects=has_effects)


def _drop_boundary_casts(function: ir.OpView) -> None:
    """An unsigned tensor that is only cast from or to a signless one is that same memory."""
    body = ops.body_of(function)
    end = ops.terminator_of(body)
    for number, result in enumerate(end.operands):
        if (cast := ops.producer(result, "tensor.bitcast")) and _changes_only_sign(cast):
            end.operands[number] = cast.operands[0]
            ops.erase([] if ops.is_used(result) else [cast])
    for argument in body.arguments:
        users = [use.owner.operation for use in argument.uses]
        if len(users) == 1 and _changes_only_sign(users[0]):
            argument.set_type(users[0].result.type)
            ops.replace(users[0], argument)
    of = ir.FunctionType.get(body.arguments.types, [each.type for each in end.operands])
    function.attributes["function_type"] = ir.TypeAttr.get(of)


def _changes_only_sign(op: ir.Operation) -> bool:
    if op.name != "tensor.bitcast":
        return False
    before, after = (str(each.type).replace("ui", "i") for each in (op.operands[0], op.result))
    return before == after


def _is_outside_or_mutable(op: ir.OpView) -> bool:
    if op.operation.name in ("func.func", "llvm.func"):
        return not op.regions[0].blocks
    is_global = op.operation.name in ("memref.global", "llvm.mlir.global")
    return is_global and "constant" not in op.attributes
