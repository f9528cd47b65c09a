"""Follows the user's ops through the pipeline, by a label in the location of each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mlir import ir

from linfuse import _native
from linfuse._errors import UNNAMED_SOURCE
from linfuse._ir import marks, ops
from linfuse._ir.types import bytes_of
from linfuse._report.records import SourceOp

_LABEL = "linfuse.op."
_VIEWS = ("cast", "collapse_shape", "expand_shape", "extract_slice", "reshape", "subview")
_NAME = rb"%[\w$.-]+"


@dataclass
class Origin:
    """An op that takes or gives an array, as it was before any stage ran."""

    op: SourceOp
    written: str = "a buffer"  # What the source calls the buffer that it writes or frees.
    output_bytes: int | None = 0
    is_step: bool = False  # A front end made it to place one element, in a loop.
    consumers: set[int] = field(default_factory=set)  # Those that read its output as an input.
    users: set[int] = field(default_factory=set)  # On tensors: all that use it, through views.
    allocation: int | None = None  # On buffers: the op that allocates its output.


def label(module: ir.Module, text: bytes) -> list[Origin]:
    """Label the ops of `module`, which was parsed from `text`. Each is at the index of its id."""
    every = (op for function in ops.functions(module) for op in _outermost(function))
    found = [op for op in every if any(map(_is_array, (*op.operands, *op.results)))]
    ids = {op: number for number, op in enumerate(found)}
    lines = _Lines(text)
    origins = [_describe(op, ids, lines) for op in found]
    for parent in dict.fromkeys(op.parent for op in found if op.name.startswith("linalg.")):
        for producer, _, consumer, _ in _native.buffer_edges(parent):
            origins[ids[producer.operation]].consumers.add(ids[consumer.operation])
    for op, number in ids.items():
        op.location = ir.Location.name(f"{_LABEL}{number}", op.location)
    return origins


def ids_in(location: ir.Location) -> list[int]:
    """The labels in the location of an op that some of the user's have become."""
    if location.is_a_fused():
        return [number for part in location.locations for number in ids_in(part)]
    if location.is_a_name() and (name := ops.name_of(location)).startswith(_LABEL):
        return [int(name.removeprefix(_LABEL))]
    return []


def _outermost(root: ops.Op) -> Iterator[ir.Operation]:
    """The ops in `root`, but not those in the body of an op that works element by element."""
    for region in root.regions:
        for block in region.blocks:
            for view in block.operations:
                yield view.operation
                if not view.operation.name.startswith(("linalg.", "tensor.")):
                    yield from _outermost(view)


def _is_array(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType | ir.MemRefType)


def _is_view(op: ir.Operation) -> bool:
    return op.name.partition(".")[2] in _VIEWS


def _describe(op: ir.Operation, ids: dict[ir.Operation, int], lines: "_Lines") -> Origin:
    file, line, _ = ops.position_of(op.location) or (UNNAMED_SOURCE, None, 0)
    name = marks.source_op(op.location) or op.name
    origin = Origin(SourceOp(ids[op], name, None if file == UNNAMED_SOURCE else file, line))
    origin.is_step = op.name == "tensor.insert" != name
    buffers = [value for value in op.operands if isinstance(value.type, ir.MemRefType)]
    outputs = list(op.results) or buffers[-1:]
    if buffers:
        origin.written = lines.name_of(buffers[-1]) or origin.written
        allocation = ops.producer(buffers[-1], "memref.alloc", "memref.alloca")
        origin.allocation = ids.get(allocation) if allocation else None
    sizes = [bytes_of(value) for value in outputs]
    origin.output_bytes = None if None in sizes else sum(filter(None, sizes))
    pending = [] if _is_view(op) else list(op.results)
    while pending:
        for use in pending.pop().uses:
            user = next(
                o
                for o in (use.owner.operation, *ops.ancestors(use.owner))
                if o in ids or not o.parent
            )
            if _is_view(user):
                pending += user.results
            elif user in ids and user.name != "tensor.dim":
                origin.users.add(ids[user])
                structure = _native.structure(user) if user == use.owner.operation else None
                if structure is None or use.operand_number < structure[2]:
                    origin.consumers.add(ids[user])
    return origin


class _Lines:
    """MLIR forgets the names of values, so they are read from where the text defines them."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._lines: list[bytes] = []

    def name_of(self, value: ir.Value) -> str | None:
        file, line, column = ops.position_of(value.location) or ("", 0, 0)
        self._lines = self._lines or self._text.split(b"\n")
        if file != UNNAMED_SOURCE or not 0 < line <= len(self._lines):
            return None
        before, after = self._lines[line - 1][: column - 1], self._lines[line - 1][column - 1 :]
        found = re.match(rb"(%s)" % _NAME, after) or re.search(rb"(%s)\s*=\s*$" % _NAME, before)
        return found[1].decode() if found else None
