"""The steps that make every structured op a generic."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir

from linfuse import passes
from linfuse._ir import marks, ops
from linfuse._stages import upstream
from linfuse._stages.prepare import winograd
from linfuse._stages.prepare.complexes import expand_complex_functions
from linfuse._stages.prepare.decompose import decompose
from linfuse._stages.prepare.dialects import drop_schedules, refuse_foreign_ops
from linfuse._stages.prepare.literals import convert_literals
from linfuse.passes._pipeline import Pipeline, Step

# Lowering these would hide the sizes of tiles.
_KEPT_AFFINE_OPS = {"affine.apply", "affine.min", "affine.max"}


def to_generics() -> list[Step]:
    return [drop_schedules, name_entry, generalize, passes.expand_realloc()]


def name_entry(module: ir.Module) -> None:
    """For a module that has not come through `compile`."""
    if marks.ENTRY not in module.operation.attributes and "main" in ir.SymbolTable(
        module.operation
    ):
        module.operation.attributes[marks.ENTRY] = ir.StringAttr.get("main")


def generalize(module: ir.Module) -> None:
    """One step, since a named op does not verify once its body has been lowered."""
    found, names = _ops_in(module)
    if any(name.startswith("tosa.") for name in names):  # A user's steps have seen it as it came.
        from linfuse._dialects import tosa

        tosa.lower(module)
        found, names = _ops_in(module)
    if not names.isdisjoint(winograd.OPS):
        winograd.decompose(module)
        found, names = _ops_in(module)
    refuse_foreign_ops(found)
    lowerings: list[Step] = []
    if any(name.startswith("affine.") for name in names - _KEPT_AFFINE_OPS):
        lowerings.append(passes.lower_affine())
    if any(name.startswith("complex.") for name in names):
        lowerings += [expand_complex_functions, passes.convert_complex_to_standard()]
    if "vector.mask" in names:  # Patterns would put other ops beside the one that it may hold.
        lowerings.append(passes.lower_vector_mask())
    with _carrying_attributes(module, found):
        convert_literals(found)
        upstream.avoid_folders(found)
        Pipeline([*lowerings, passes.convert_elementwise_to_linalg()]).run(module, verify=False)
        decompose(module)
        Pipeline([passes.linalg_generalize_named_ops()]).run(module, verify=False)


def _ops_in(module: ir.Module) -> tuple[list[ir.Operation], set[str]]:
    found = ops.nested(module.operation)
    return found, {op.name for op in found}


@contextmanager
def _carrying_attributes(module: ir.Module, found: list[ir.Operation]) -> Iterator[None]:
    """Give the generic that replaces an op the attributes, of any dialect, that were set on it.

    Upstream drops them, but keeps the location. Of several generics, all join the op's group, and
    the last takes the rest.
    """
    carried: dict[ir.Attribute, tuple[ir.Location, dict[str, ir.Attribute]]] = {}
    for op in filter(_may_become_generic, found):
        own = {n: op.attributes[n] for n in op.attributes if "." in n and "linalg." not in n}
        if own:
            label = ir.Location.name(f"carries {len(carried)}", op.location)
            carried[label.attr] = op.location, own
            op.location = label
    yield
    for op in reversed(ops.nested(module.operation)) if carried else ():
        if (label := op.location.attr) in carried:
            op.location, own = carried[label]
            if op.name == "linalg.generic":
                for name, attribute in own.items():
                    op.attributes[name] = attribute
                carried[label] = op.location, {n: a for n, a in own.items() if n == marks.GROUP}


def _may_become_generic(op: ir.Operation) -> bool:
    if op.name.startswith(("arith.", "math.")):
        return isinstance(op.results[0].type, ir.RankedTensorType)
    return op.name.startswith(("linalg.", "tensor.")) and op.name != "linalg.generic"
