"""Finds the repeated layers of a graph. Cut apart they are equal programs, which compile once."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch.fx import Graph, Node

from linfuse._frontends.torch.expansion import tensors_in
from linfuse._frontends.torch.nodes import (
    fake_of,
    is_item,
    is_update,
    is_view,
    place_of,
    readers_of,
)
from linfuse._frontends.torch.sizes import plain

# A call from Python costs about as much as a small op does, so a layer has to hold many.
_LEAST_LAYER_OPS = 6
_LEAST_SAVED_OPS = 48
_LEAST_LAYERS = 4  # The first and the last often differ from the others in their layouts.
_MOST_PERIODS = 12  # To try.


def update_early(graph: Graph) -> None:
    """Move each update of an input into the layer that computes it, where it can be in place."""
    positions = {node: position for position, node in enumerate(graph.nodes)}
    for update in [node for node in graph.nodes if is_update(node)]:
        target = update.args[0]
        earlier = [node for node in readers_of(target) if node is not update]
        last = max([*earlier, *update.all_input_nodes], key=positions.__getitem__)
        if positions[last] < positions[update] and last.op == "call_function":
            while is_item(last.next):
                last = last.next
            last.append(update)


def layer_starts(graph: Graph) -> set[Node]:
    """The nodes before which to cut."""
    ops = [node for node in graph.nodes if _computes(node)]
    numbers: dict[Hashable, int] = {}
    kinds = np.array([numbers.setdefault(_kind(node), len(numbers)) for node in ops])
    cuts = _cuts(kinds, _crossings(ops), 0, len(ops))
    return {ops[cut] for cut in cuts if 0 < cut < len(ops)}


def _computes(node: Node) -> bool:
    is_op = node.op == "call_function" and not (is_view(node) or is_item(node))
    return is_op and bool(tensors_in(fake_of(node)))


def _kind(node: Node) -> Hashable:
    def form(fake: torch.Tensor) -> Hashable:
        return fake.dtype, *(n if isinstance(n, int) else None for n in map(plain, fake.shape))

    return node.target, place_of(node), *map(form, tensors_in(fake_of(node)))


def _crossings(ops: Sequence[Node]) -> list[int]:
    """For a cut before each op, how many more results it would take."""
    positions = {node: position for position, node in enumerate(ops)}
    changes = [0] * (len(ops) + 1)
    for position, node in enumerate(ops):
        readers = readers_of(node)
        if all(reader in positions for reader in readers):
            changes[position + 1] += 1
            changes[max(map(positions.__getitem__, readers), default=position) + 1] -= 1
    return list(accumulate(changes))


def _cuts(kinds: np.ndarray, crossings: list[int], start: int, end: int) -> Iterator[int]:
    """Around each copy of the longest repetition, and likewise before and after it."""
    saved, first, period = max(_repetitions(kinds[start:end]), default=(0, 0, 0))
    if saved < _LEAST_SAVED_OPS:
        return
    first += start
    options = (range(first + shift, first + period + saved + 1, period) for shift in range(period))
    options = (cuts for cuts in options if len(cuts) > _LEAST_LAYERS)
    cuts = min(options, key=lambda cuts: (crossings[cuts[1]], -len(cuts)))
    yield from cuts
    yield from _cuts(kinds, crossings, start, cuts[0])
    yield from _cuts(kinds, crossings, cuts[-1], end)


def _repetitions(kinds: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Runs of ops that equal those a period later, each as its length, its start and the period."""
    seen: dict[int, int] = {}
    gaps: Counter[int] = Counter()
    for position, kind in enumerate(kinds.tolist()):
        if (gap := position - seen.get(kind, position)) >= _LEAST_LAYER_OPS:
            gaps[gap] += 1
        seen[kind] = position
    for period, _ in gaps.most_common(_MOST_PERIODS):
        breaks = np.flatnonzero(np.r_[True, kinds[period:] != kinds[:-period], True])
        lengths = np.diff(breaks) - 1
        if (longest := int(lengths.max())) >= period * (_LEAST_LAYERS - 1):
            yield longest, int(breaks[lengths.argmax()]), period
