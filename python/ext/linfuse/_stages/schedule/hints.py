"""Tells microkernels what only the schedule knows: their sizes, and what the caches will miss."""

from collections.abc import Hashable

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import marks
from linfuse._stages.schedule.graph import Node
from linfuse._target.target import Target


def evicted_inputs(nodes: list[Node], target: Target) -> set[Hashable]:
    """The arrays that a block reads and does not compute, if together they outgrow L2.

    Each layer's weights then come from afar, however small they are.
    """
    made = {result for node in nodes for result in node.op.results}
    sizes = {
        array: use.array_bytes
        for node in nodes
        for use, array in zip(node.work.uses, node.arrays, strict=True)
        if not use.is_written and array not in made and use.array_bytes >= tuning.LEAST_STREAM_BYTES
    }
    return set(sizes) if sum(sizes.values()) > tuning.UNCACHED_SHARE * target.l2_bytes else set()


def write_hints(nodes: list[Node], evicted: set[Hashable], target: Target) -> None:
    marked = _mark_inputs(nodes, evicted, target)
    for node in nodes:
        if None in node.work.extents:
            _write_sizes(node)
        if not _is_last(node, nodes):
            continue
        written = sum(use.array_bytes for use in node.work.uses if use.is_written)
        # Non-temporal stores are slow to cross a shared L3, unless waiting for inputs hides that.
        keeps_up = target.has_local_l3 or len(nodes) == 1 or (node, marks.UNCACHED) in marked
        may_stream = keeps_up and not any(use.is_reused for use in node.work.uses)
        # A later kernel reads back from a near L3 faster than from memory, if only in part.
        is_read_back = bool(node.consumers) and target.has_local_l3
        least = int(target.l3_bytes * (1 if is_read_back else tuning.RESIDENT_SHARE))
        if may_stream and None in node.work.extents:
            node.op.attributes[marks.STREAM] = marks.encode(least)
        elif may_stream and written >= least:
            node.op.attributes[marks.STREAM] = ir.UnitAttr.get()
        if written > target.l2_bytes:
            inits = range(len(_inputs(node)), len(node.op.operands))
            marked.setdefault((node, marks.UNCACHED), []).extend(inits)
    for (node, name), positions in marked.items():
        node.op.attributes[name] = ir.DenseI64ArrayAttr.get(positions)


def _write_sizes(node: Node) -> None:
    loops = node.work.loops
    typical = [0 if n.typical == tuning.TYPICAL_SIZE else n.typical for n in loops]
    node.op.attributes[marks.TYPICAL_SIZES] = marks.encode(typical)
    node.op.attributes[marks.BOUNDS] = marks.encode([n.most or 0 for n in loops])


def _mark_inputs(
    nodes: list[Node], evicted: set[Hashable], target: Target
) -> dict[tuple[Node, str], list[int]]:
    """The first pass over a large input waits for it. The longest later one has time to spare."""
    passes: dict[Hashable, list[Node]] = {}
    made = {result for node in nodes for result in node.op.results}
    for node in nodes:
        for use, array in zip(node.work.uses, node.arrays, strict=True):
            is_large = use.array_bytes > tuning.UNCACHED_SHARE * target.l2_bytes
            is_uncached = is_large or array in evicted
            if is_uncached and not use.is_reused and array not in made and array in _inputs(node):
                readers = passes.setdefault(array, [])
                readers += [] if node in readers else [node]
    marked: dict[tuple[Node, str], list[int]] = {}
    for array, (first, *later) in passes.items():
        marked.setdefault((first, marks.UNCACHED), []).append(_inputs(first).index(array))
        if longest := max(later, key=lambda node: _spare_cycles(node, nodes), default=None):
            marked.setdefault((longest, marks.READ_AHEAD), []).append(_inputs(longest).index(array))
    return marked


def _spare_cycles(node: Node, nodes: list[Node]) -> float:
    """A pass that writes a result of the kernel shares its time with those stores."""
    return node.work.cycles / (2 if _is_last(node, nodes) else 1)


def _is_last(node: Node, nodes: list[Node]) -> bool:
    return not any(user in nodes for user in node.consumers)


def _inputs(node: Node) -> list[ir.Value]:
    return list(node.op.operands)[: node.op.attributes["operandSegmentSizes"][0]]
