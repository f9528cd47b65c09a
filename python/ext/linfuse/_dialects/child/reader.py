"""Reads a program with another project's MLIR, and prints it in a form that ours can parse.

    python reader.py stablehlo|tm_tensor LABEL KEPT_OP... < program > text

This runs as a child process, since StableHLO's legalizer ends the process on some programs. It
imports nothing of linfuse. Ops that our MLIR lacks are printed in the generic form, as `kept.NAME`.
The location of each StableHLO op is named LABEL and the op's name.
"""

import importlib
import re
import sys
from collections.abc import Collection, Container, Mapping
from typing import Any

KEPT = "kept."
_FOREIGN = ("stablehlo.", "chlo.", "mhlo.", "sdy.", "tm_tensor.")
_CONTRACTIONS = (
    *("stablehlo.convolution", "stablehlo.dynamic_conv"),
    *("stablehlo.dot", "stablehlo.dot_general", "stablehlo.einsum"),
)
_TO_STABLEHLO = (
    "func.func(stablehlo-legalize-composite-to-call,stablehlo-legalize-quant-to-math,"
    "chlo-legalize-to-stablehlo,stablehlo-complex-math-expander)"
)
_TO_LINALG = "stablehlo-legalize-to-linalg"
# What a hidden op poses as. No pass lowers it, and the legalizer crashes in an unregistered op.
_HIDING = "stablehlo.case"

# The other project's modules.
ir: Any
managers: Any


def _ops(module: Any) -> list[Any]:
    """Each foreign op but the constants, after those that it holds."""
    found = []

    def visit(op: Any) -> Any:
        # The bindings abort on the value of a complex constant, and constants need nothing here.
        if op.name.startswith(_FOREIGN) and not op.name.endswith(".constant"):
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _attributes(holder: Any) -> dict[str, Any]:
    return {holder[n].name: holder[n].attr for n in range(len(holder))}


def _recreate(op: Any, name: str, attributes: Mapping[str, Any], location: Any) -> None:
    types = [result.type for result in op.results]
    with ir.InsertionPoint(op), location:
        new = ir.Operation.create(name, types, list(op.operands), attributes, None, len(op.regions))
    for old_region, new_region in zip(op.regions, new.regions, strict=True):
        for block in list(old_region.blocks):
            block.append_to(new_region)
    for old_result, new_result in zip(op.results, new.results, strict=True):
        old_result.replace_all_uses_with(new_result)
    op.erase()


def _label(module: Any, label: str) -> None:
    for op in _ops(module):
        location = ir.Location.name(label + op.name, op.location)
        _recreate(op, op.name, _attributes(op.attributes), location)


def _hide(module: Any, names: Container[str]) -> None:
    """Keep every pass from these ops, but not from those in their regions."""
    for op in _ops(module):
        name, attributes = op.name, _attributes(op.attributes)
        if name == "stablehlo.composite" and attributes["name"].value in names:
            name, own = attributes["name"].value, attributes.get("composite_attributes", ())
            attributes = _attributes(own)
        if name in names:
            _recreate(op, _HIDING, {**attributes, KEPT: ir.StringAttr.get(name)}, op.location)


def _keep(module: Any) -> None:
    for op in _ops(module):
        attributes = _attributes(op.attributes)
        name = attributes.pop(KEPT).value if KEPT in attributes else op.name
        _recreate(op, KEPT + name, attributes, op.location)


def _converted(value: Any, element: Any) -> Any:
    of = ir.RankedTensorType.get(value.type.shape, element)
    if of == value.type:
        return value
    return ir.Operation.create("stablehlo.convert", [of], [value]).result


def _unify_types(op: Any) -> None:
    """Have a contraction work in the widest of its types, whichever algorithm it asks for.

    The legalizer would extend unsigned operands with their sign, and round them to a narrow result.
    """
    declared = op.result.type
    elements = [value.type.element_type for value in (op.result, *list(op.operands)[:2])]
    is_float = all(isinstance(element, ir.FloatType) for element in elements)
    widest = max(elements, key=lambda element: element.width) if is_float else elements[0]
    if "algorithm" in op.attributes:
        del op.attributes["algorithm"]
    with ir.InsertionPoint(op), op.location:
        for number in (0, 1):
            op.operands[number] = _converted(op.operands[number], widest)
        if widest != declared.element_type:
            op.result.set_type(ir.RankedTensorType.get(declared.shape, widest))
            narrowed = _converted(op.result, declared.element_type)
            narrowed.owner.move_after(op)
            op.result.replace_all_uses_except(narrowed, narrowed.owner.operation)


def _run(passes: str, module: Any) -> None:
    """This also loads the dialects that the passes build, for which there is no other way."""
    manager = managers.PassManager.parse(f"builtin.module({passes})")
    manager.enable_verifier(False)
    manager.run(module.operation)


def _read_stablehlo(data: bytes, label: str, kept: Collection[str]) -> Any:
    from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

    context = ir.Context.current
    stablehlo.register_stablehlo_passes()
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(context)
    mhlo.register_mhlo_dialect(context)
    _run(f"vhlo-legalize-to-stablehlo,{_TO_STABLEHLO},{_TO_LINALG}", ir.Module.create())
    if re.match(rb"ML\xefR.StableHLO_v", data, re.DOTALL):
        module = stablehlo.deserialize_portable_artifact(context, data)
    else:
        module = ir.Module.parse(data)
    context.allow_unregistered_dialects = True
    _label(module, label)
    _hide(module, {name for name in kept if name.startswith("chlo.")})
    _run(_TO_STABLEHLO, module)
    for op in _ops(module):
        if op.name in _CONTRACTIONS:
            _unify_types(op)
    _hide(module, set(kept) - {_HIDING})
    _run(_TO_LINALG, module)
    return module


def _read_tm_tensor(data: bytes) -> Any:
    importlib.import_module("torch_mlir.dialects.torch").register_dialect(ir.Context.current)
    _run("func.func(convert-torch-to-tmtensor)", ir.Module.create())
    module = ir.Module.parse(data)
    ir.Context.current.allow_unregistered_dialects = True
    return module


def read(dialect: str, data: bytes, label: str, kept: Collection[str]) -> str:
    global ir, managers
    package = "jaxlib.mlir" if dialect == "stablehlo" else "torch_mlir"
    ir, managers = (importlib.import_module(f"{package}.{name}") for name in ("ir", "passmanager"))
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        is_stablehlo = dialect == "stablehlo"
        module = _read_stablehlo(data, label, kept) if is_stablehlo else _read_tm_tensor(data)
        _keep(module)
        return str(module.operation.get_asm(enable_debug_info=True))


if __name__ == "__main__":
    dialect, label, *names = sys.argv[1:]
    try:
        sys.stdout.buffer.write(read(dialect, sys.stdin.buffer.read(), label, set(names)).encode())
    except Exception as error:
        sys.exit(str(error))
