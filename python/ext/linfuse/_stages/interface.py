"""Keeps a user's steps from changing how the entry function is called.

The executable checks arguments against the signature that the source had, so code for any other
would reach outside them.
"""

from mlir import ir

from linfuse._errors import PipelineError
from linfuse._ir import marks

# On the module: the type of the entry function before the pipeline, less its hidden arguments.
_INTERFACE = "linfuse.interface"


def pin_interface(module: ir.Module) -> None:
    """Also keep upstream's bufferization from writing to the caller's tensors."""
    with module.context:
        entry = marks.entry_function(module)
        module.operation.attributes[_INTERFACE] = ir.TypeAttr.get(_visible_type(entry))
        arguments = marks.of_arguments(entry)
        for own in arguments:
            if marks.TENSOR in own and marks.DONATED not in own:
                own["bufferization.writable"] = ir.BoolAttr.get(False)
        marks.set_on_arguments(entry, arguments)


def check_interface(module: ir.Module) -> None:
    """Also mark the tensors again, since a step may have rebuilt the function."""
    if _INTERFACE not in module.operation.attributes:
        return
    entry = marks.entry_function(module)
    pinned, found = module.operation.attributes[_INTERFACE].value, _visible_type(entry)
    # `buffers_to_values` donates each written memref to a further result, which no caller sees.
    donated = {
        own[marks.DONATED].value for own in marks.of_arguments(entry) if marks.DONATED in own
    }
    results = [
        of for n, of in enumerate(found.results) if n < len(pinned.results) or n not in donated
    ]
    found = ir.FunctionType.get(found.inputs, results)
    layouts = zip(pinned.inputs, found.inputs, strict=False)
    if _outline(pinned) != _outline(found) or any(
        isinstance(old, ir.MemRefType) and old.layout != new.layout for old, new in layouts
    ):
        raise PipelineError(
            f"a step has changed the entry function's type from {pinned} to {found}; run that "
            "step on the module first, and compile the result"
        )
    arguments = marks.of_arguments(entry)
    visible = (own for own in arguments if marks.CONSTANT not in own)
    for own, of in zip(visible, pinned.inputs, strict=True):
        if isinstance(of, ir.RankedTensorType):
            own[marks.TENSOR] = ir.UnitAttr.get()
    marks.set_on_arguments(entry, arguments)


def _visible_type(entry: ir.OpView) -> ir.FunctionType:
    pairs = zip(entry.type.inputs, marks.of_arguments(entry), strict=True)
    inputs = [of for of, own in pairs if marks.CONSTANT not in own]
    return ir.FunctionType.get(inputs, entry.type.results)


def _outline(function: ir.FunctionType) -> list[list[object]]:
    """What bufferization keeps of each type."""
    return [
        [(of.element_type, of.shape) if _is_array(of) else (of, None) for of in types]
        for types in (function.inputs, function.results)
    ]


def _is_array(of: ir.Type) -> bool:
    return isinstance(of, ir.RankedTensorType | ir.MemRefType)
