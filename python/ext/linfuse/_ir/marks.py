"""The attributes through which the stages speak to each other."""

from collections.abc import Iterator
from itertools import count

from mlir import ir

from linfuse._errors import PipelineError
from linfuse._ir.ops import Op, body_of, find, name_of, producer, terminator_of

# On the module: the name of the function to call.
ENTRY = "linfuse.entry"
# On an argument that was a tensor: it is contiguous, so a frame holds no strides for it.
TENSOR = "linfuse.tensor"
# On an argument that the caller does not pass: its elements, or the number of the initializer's
# result that it is.
CONSTANT = "linfuse.constant"
# On the module: for each function by name, what its CONSTANT arguments hold.
CONSTANTS = "linfuse.constants"

# On an argument: its typical shape, or the typical value of an integer.
EXAMPLE = "linfuse.example"
# On a tensor argument: the number of the result that is written into its memory.
DONATED = "linfuse.donated"
# On the module: the machine to compile for.
TARGET = "linfuse.target"

# The schedule, which a user may write too: see docs/plugin.md.
GROUP = "linfuse.group"
TILE_SIZES = "linfuse.tile_sizes"
GRAIN = "linfuse.grain"
KEEP = "linfuse.keep"
INLINE = "linfuse.inline"
PLAN = "linfuse.plan"

# On an op that puts columns side by side, until its producers are fused.
JOIN = "linfuse.join"
# On an op whose iterations have to run in order, such as one whose buffers overlap: why.
SEQUENTIAL = "linfuse.sequential"
# On an op whose outputs are too large to be worth a place in the cache. If they are dynamic, it
# holds the number of bytes from which they are.
STREAM = "linfuse.stream"
# On an op in a tile: the inputs whose next tile it is to prefetch.
READ_AHEAD = "linfuse.read_ahead"
# On an op: the operands that no cache holds yet.
UNCACHED = "linfuse.uncached"
# On an `scf.if` that chooses between versions of a kernel: when it takes the first, in words.
VERSION = "linfuse.version"
# On an op with dynamic loops: the typical size of each, and a bound, with 0 for unknown.
TYPICAL_SIZES = "linfuse.typical_sizes"
BOUNDS = "linfuse.bounds"
# On the sum of the products of the high and of the low halves of two i32.
PAIR_PRODUCT = "linfuse.pair_product"
# On the last op of a body that one instruction stands for: its name in `_target/dots.py`.
DOT_PRODUCT = "linfuse.dot_product"

# Starts a name in an op's location: what the op is called in the source that a front end took.
SOURCE_OP = "linfuse.source:"

# On a function that runs a range of one kernel's tiles.
TASK = "linfuse.task"
# On a `cf.assert` or an allocation in a task: the word of the closure that points to its message.
MESSAGE_WORD = "linfuse.message_word"


def get(op: Op, name: str, default: object = None) -> ir.Attribute:
    attributes = op.attributes
    return attributes[name] if name in attributes else default  # noqa: SIM401 (It is no dict.)


def entry_function(module: ir.Module) -> ir.OpView:
    """The function that `ENTRY` names, or else `main`."""
    attributes = module.operation.attributes
    name = attributes[ENTRY].value if ENTRY in attributes else "main"
    symbols = ir.SymbolTable(module.operation)
    if name not in symbols:
        raise PipelineError(
            f"the module has no function @{name}, which `{ENTRY}` would name; a step has removed "
            "or renamed it, as the stage 'lower' does"
        )
    return symbols[name]


def free_groups(module: ir.Module) -> Iterator[ir.Attribute]:
    """The numbers that no op has as its GROUP, at the time when the first is taken."""
    found = find(module.operation, ["linalg.generic"])
    taken = {op.attributes[GROUP] for op in found if GROUP in op.attributes}
    yield from (number for number in map(encode, count()) if number not in taken)


def shares_group(op: Op, value: ir.Value) -> bool:
    """Whether `op` has a GROUP, and so has the generic that gives `value`."""
    both = op, producer(value, "linalg.generic")
    groups = [each.attributes[GROUP] for each in both if each and GROUP in each.attributes]
    return len(groups) == 2 and groups[0] == groups[1]


def of_arguments(function: Op) -> list[dict[str, ir.Attribute]]:
    """The attributes of each argument."""
    if "arg_attrs" not in function.attributes:
        return [{} for _ in function.attributes["function_type"].value.inputs]
    return [{named.name: named.attr for named in own} for own in function.attributes["arg_attrs"]]


def donations(module: ir.Module) -> Iterator[tuple[ir.Value, ir.OpView, int]]:
    """Each donated argument, with the return and the number of the operand that it holds."""
    entry = entry_function(module)
    block = body_of(entry)
    for argument, own in zip(block.arguments, of_arguments(entry), strict=True):
        if DONATED in own:
            yield argument, terminator_of(block), own[DONATED].value


def set_on_arguments(function: Op, attributes: list[dict[str, ir.Attribute]]) -> None:
    function.attributes["arg_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(a) for a in attributes])


def encode(value: object) -> ir.Attribute:
    """A bool, an int, a str, a sequence of ints, or a dict of those."""
    if isinstance(value, dict):
        return ir.DictAttr.get({name: encode(item) for name, item in value.items()})
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return ir.StringAttr.get(value) if isinstance(value, str) else ir.DenseI64ArrayAttr.get(value)


def source_op(location: ir.Location) -> str | None:
    """What a front end's source calls the op that those of this location come from."""
    while location.is_a_callsite():
        location = location.callee
    label = name_of(location) if location.is_a_name() else ""
    return label.removeprefix(SOURCE_OP) if label.startswith(SOURCE_OP) else None
