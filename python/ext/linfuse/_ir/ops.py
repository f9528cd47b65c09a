"""Finding ops, and reading the parts of them that the bindings leave raw."""

from collections.abc import Container, Iterable, Iterator
from typing import TypeAlias
from urllib.parse import unquote

from mlir import ir

from linfuse import _native
from linfuse._errors import UNNAMED_SOURCE

Op: TypeAlias = ir.Operation | ir.OpView

# Dialects whose ops neither write memory nor stop the program. Stage `guard` has already put a
# `cf.assert` before those that could.
_PURE_DIALECTS = ("arith.", "math.", "complex.", "index.", "affine.apply", "linalg.index")


def functions(module: ir.Module) -> list[ir.Operation]:
    """The functions that have a body."""
    top = (view.operation for view in module.body.operations)
    return [op for op in top if op.name == "func.func" and len(op.regions[0].blocks)]


def find(root: Op, names: Container[str] | None) -> list[ir.Operation]:
    """The ops with one of `names` (or with any, for None) in `root`, in the order of the text."""
    return _native.find(root, names)


def names_in(root: Op) -> set[str]:
    """The names of `root` and of the ops in it."""
    return set(_native.op_names(root))


def producer(value: ir.Value, *names: str) -> ir.Operation | None:
    """The op that defines `value`, if it has one of `names`."""
    return _native.producer(value, names)


def is_used(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is not None


def is_pure(op: ir.Operation) -> bool:
    """Whether a scalar op can be dropped when nothing uses it."""
    return op.name.startswith(_PURE_DIALECTS) or op.name == "tensor.extract"


def divides_integers(name: str) -> bool:
    return name.endswith(("divs", "divu", "rems", "remu", "divsi", "divui", "remsi", "remui"))


def is_plain_tensor(value: ir.Value) -> bool:
    """Whether `value` is a tensor with a rank and without an encoding."""
    kind = value.type
    return isinstance(kind, ir.RankedTensorType) and kind.encoding is None


def number(value: ir.Value) -> int | float | None:
    """The value of a constant number. The bindings abort on one of more than 64 bits."""
    if (constant := producer(value, "arith.constant")) and getattr(value.type, "width", 0) <= 64:
        attribute = literal(constant)
        if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
            return attribute.value
    return None


def literal(constant: ir.Operation) -> ir.Attribute | None:
    """The value of an `arith.constant`, unless it is complex: the bindings cannot show those."""
    return None if has_complex_elements(constant.result) else constant.attributes["value"]


def has_complex_elements(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element_type", None), ir.ComplexType)


def is_splat(elements: ir.Attribute | None) -> bool:
    """Whether a constant has one integer or float in every element."""
    return (
        isinstance(elements, ir.DenseIntElementsAttr | ir.DenseFPElementsAttr) and elements.is_splat
    )


def mixed(static: Iterable[int], dynamic: Iterator[ir.Value]) -> list[int | ir.Value]:
    """A list of offsets, sizes or strides, with each placeholder taken from `dynamic`."""
    placeholder = ir.ShapedType.get_dynamic_size()
    return [next(dynamic) if entry == placeholder else entry for entry in static]


def unmixed(entries: list[int | ir.Value]) -> tuple[list[ir.Value], list[int]]:
    """The operands and the attribute that stand for a list: the inverse of `mixed`."""
    placeholder = ir.ShapedType.get_dynamic_size()
    dynamic = [entry for entry in entries if not isinstance(entry, int)]
    return dynamic, [entry if isinstance(entry, int) else placeholder for entry in entries]


def erase(ops: Iterable[ir.Operation]) -> None:
    """Erase ops whose uses are gone.

    Rewrites leave this for last: `Sizes` knows values by address, and addresses are reused.
    """
    for op in ops:
        op.erase()


def nested(root: Op) -> list[ir.Operation]:
    """`root` and every op inside it, each before the ops that it holds."""
    return find(root, None)


def ancestors(op: Op) -> Iterator[ir.Operation]:
    """The ops around `op`, innermost first."""
    parent = op.operation.parent
    while parent is not None:
        yield parent
        parent = parent.parent


def enclosing_function(op: Op) -> ir.Operation:
    return next(parent for parent in ancestors(op) if parent.name == "func.func")


def body_of(op: Op) -> ir.Block:
    return op.regions[0].blocks[0]


def terminator_of(block: ir.Block) -> ir.OpView:
    return block.operations[-1]


def integer(value: ir.Value) -> int | None:
    found = number(value)
    return int(found) if isinstance(found, int) else None


def outside_values(root: Op) -> list[ir.Value]:
    """What `root` and the ops in it take from outside, in the order of first use."""
    return _native.outside_values(root)


def outside_uses(root: Op) -> dict[ir.Value, list[tuple[ir.Operation, int]]]:
    """The users and operand numbers, within `root`, of each of its `outside_values`."""
    uses: dict[ir.Value, list[tuple[ir.Operation, int]]] = {v: [] for v in outside_values(root)}
    for op in nested(root):
        for position, operand in enumerate(op.operands):
            if operand in uses:
                uses[operand].append((op, position))
    return uses


def redirect(old: ir.Value, new: ir.Value) -> None:
    """Give the users of `old` the value `new`. MLIR aborts if they are the same."""
    if old != new:
        old.replace_all_uses_with(new)


def replace(op: Op, *values: ir.Value) -> None:
    """Erase `op`, with `values` in the place of its results."""
    for result, value in zip(op.results, values, strict=True):
        redirect(result, value)
    op.erase()


def name_of(location: ir.Location) -> str:
    """The name in a location that is one, or the file's name in one of a file.

    The bindings abort on one that is not UTF-8, so it is read from the printed form.
    """
    quoted = str(location).split('"', 2)[1]
    return unquote(quoted.replace("%", "%25").replace("\\\\", "%5C").replace("\\", "%"))


def position_of(location: ir.Location) -> tuple[str, int, int] | None:
    """The file, line and column that `location` comes from."""
    if location.is_a_file():
        name = name_of(location)
        return UNNAMED_SOURCE if name == "-" else name, location.start_line, location.start_col
    if location.is_a_callsite():
        return position_of(location.callee) or position_of(location.caller)
    if location.is_a_name():
        return position_of(location.child_loc)
    parts = reversed(location.locations) if location.is_a_fused() else ()
    return next(filter(None, map(position_of, parts)), None)


def place_of(location: ir.Location) -> str:
    return ":".join(map(str, position_of(location) or [UNNAMED_SOURCE]))
