"""The attributes through which the stages speak to each other. Passes.td describes a schedule."""

from mlir import ir

from linfuse._ir.ops import Op

# On the module: the name of the function to call.
ENTRY = "linfuse.entry"
# On an argument that was a tensor: it is contiguous, so a frame holds no strides for it.
TENSOR = "linfuse.tensor"
# On an argument that the caller does not pass: its elements, or the number of the initializer's
# result that it is.
CONSTANT = "linfuse.constant"
# On the module: for each function by name, what its CONSTANT arguments hold.
CONSTANTS = "linfuse.constants"

GROUP = "linfuse.group"
TILE_SIZES = "linfuse.tile_sizes"
GRAIN = "linfuse.grain"
KEEP = "linfuse.keep"


def entry_function(module: ir.Module) -> ir.OpView:
    """The function that `ENTRY` names, or else `main`."""
    attributes = module.operation.attributes
    name = attributes[ENTRY].value if ENTRY in attributes else "main"
    return ir.SymbolTable(module.operation)[name]


def of_arguments(function: Op) -> list[dict[str, ir.Attribute]]:
    """The attributes of each argument."""
    if "arg_attrs" not in function.attributes:
        return [{} for _ in function.attributes["function_type"].value.inputs]
    return [{named.name: named.attr for named in own} for own in function.attributes["arg_attrs"]]


def set_on_arguments(function: Op, attributes: list[dict[str, ir.Attribute]]) -> None:
    function.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(a) for a in attributes])
