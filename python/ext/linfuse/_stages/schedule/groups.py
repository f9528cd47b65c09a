"""Merges ops into kernels for as long as that makes them cheaper, and writes down the result."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cache
from statistics import geometric_mean

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._ir import marks, ops
from linfuse._ir.generic import Generic
from linfuse._stages import decisions
from linfuse._stages.schedule.graph import Node, build_graph
from linfuse._stages.schedule.guesses import Guesses
from linfuse._stages.schedule.hints import evicted_inputs, write_hints
from linfuse._stages.schedule.inits import only_spreads
from linfuse._stages.schedule.tiles import Kernel, Tiling, choose_tiling
from linfuse._target import cost
from linfuse._target.target import Target

_ON_ONE_THREAD = {"linalg.generic", "scf.forall", "scf.parallel"}


@dataclass(eq=False)
class Group:
    nodes: list[Node]  # In order. The last is the anchor.
    tiling: Tiling
    # What the user has decided: the tile sizes, and the number if the members are given too.
    sizes: tuple[int, ...] = ()
    number: ir.Attribute = None

    @property
    def position(self) -> int:
        return self.nodes[-1].position


def schedule(module: ir.Module) -> None:
    """Give each generic a group and tile sizes, as far as it has none."""
    target = Target.of(module)
    found = ops.find(module.operation, ["linalg.generic"])
    numbers = marks.free_groups(module)
    guesses_of: Callable[[ir.Block], Guesses] = cache(lambda body: Guesses(body.owner.operation))
    for block in _shared_blocks(found):
        guesses = guesses_of(ops.body_of(ops.enclosing_function(ops.terminator_of(block))))
        scheduler = _Scheduler(build_graph(block, target, guesses), target)
        for group in scheduler.run():
            scheduler.write(group, next(numbers))


def groups_in(function: ir.Operation, guesses: Guesses, target: Target) -> list[Group]:
    """The kernels that `schedule` would form, with producers before their consumers."""
    groups = []
    for block in _shared_blocks(ops.find(function, ["linalg.generic"])):
        found = _Scheduler(build_graph(block, target, guesses), target).run()
        groups += sorted(found, key=lambda group: group.position)
    return groups


def given_groups(module: ir.Module) -> Iterator[Group]:
    """The kernels of a module that has been scheduled, priced at the tile sizes that they have."""
    target = Target.of(module)
    for function in ops.functions(module):
        guesses = Guesses(function)
        for block in _shared_blocks(ops.find(function, ["linalg.generic"])):
            groups = _Scheduler(build_graph(block, target, guesses), target).groups.values()
            yield from (group for group in dict.fromkeys(groups) if group.sizes)


def _shared_blocks(generics: list[ir.Operation]) -> Iterator[ir.Block]:
    """Their blocks, less those that already belong to one thread."""
    for block in dict.fromkeys(op.block for op in generics):
        owner = block.owner.operation
        if not any(op.name in _ON_ONE_THREAD for op in (owner, *ops.ancestors(owner))):
            yield block


class _Scheduler:
    def __init__(self, nodes: list[Node], target: Target) -> None:
        self.target = target
        self.groups = {node: group for group in self._given(nodes) for node in group.nodes}
        self.nodes = [node for node in nodes if node in self.groups]
        self.siblings = self._find_siblings()
        self.evicted = evicted_inputs(nodes, target)

    def _given(self, nodes: list[Node]) -> Iterator[Group]:
        """The groups to start from. A schedule that this model cannot price is left to the pass."""
        members: dict[object, list[Node]] = {}
        for node in nodes:
            name = marks.get(node.op, marks.GROUP, node)
            members.setdefault(name, []).append(node)
        for name, group in members.items():
            *others, anchor = (node.op.attributes for node in group)
            if name is group[0] and marks.TILE_SIZES not in anchor:
                yield Group(group, self.price(group))
            elif all(n.op.results for n in group) and all(
                marks.TILE_SIZES not in o for o in others
            ):
                sizes = _given_sizes(group[-1])
                if sizes is not None:
                    number = None if name is group[0] else name
                    yield Group(group, self.price(group, sizes), sizes, number)

    def run(self) -> list[Group]:
        # An op between two contractions does best as the epilogue of the first, so the inputs of
        # a contraction wait until their producers have formed groups of their own.
        for is_final in (False, True):
            for node in reversed(self.nodes):
                if self.groups[node].nodes[-1] is node:
                    self._grow(self.groups[node], is_final)
        return list(dict.fromkeys(self.groups.values()))

    def _find_siblings(self) -> dict[Node, list[Node]]:
        """For each op on tensors, the last ones before it that read the same large arrays."""
        siblings: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        readers: dict[Hashable, Node] = {}
        for node in self.nodes:
            for use, array in zip(node.work.uses, node.arrays, strict=True):
                is_large = cost.is_large(use.array_bytes, self.target)
                if node.op.results and is_large and not (use.is_written or use.is_reused):
                    if readers.setdefault(array, node) is not node:
                        siblings[node].append(readers[array])
                    readers[array] = node
        return siblings

    def _candidates(self, group: Group, is_final: bool) -> Iterator[tuple[Node, Node | None]]:
        for node in group.nodes:
            for producer, _, _, is_reused in node.edges:
                if is_final or not is_reused:
                    yield producer, node
            if is_final:
                yield from ((sibling, None) for sibling in self.siblings[node])

    def _grow(self, group: Group, is_final: bool) -> None:
        tried = {group, None}
        while options := [
            other
            for producer, _ in self._candidates(group, is_final)
            if (other := self.groups.get(producer)) not in tried and other
        ]:
            other = max(options, key=lambda option: option.position)
            tried.add(other)
            if (reason := self._merge(group, other)) and is_final:
                for producer, consumer in self._candidates(group, is_final):
                    if consumer and producer in other.nodes:
                        decisions.apart(producer.op, consumer.op, reason)

    def _merge(self, group: Group, other: Group) -> str | None:
        """Move the ops of `other` into `group`, or say why not."""
        nodes = sorted(group.nodes + other.nodes, key=lambda node: node.position)
        is_closed = group.number is not None and not only_spreads(Generic(other.nodes[-1].op))
        if is_closed or other.sizes or other.number is not None:
            return "the program's own schedule keeps them apart"
        if len({array for node in nodes for array in node.arrays}) > tuning.MOST_KERNEL_ARRAYS:
            return "one kernel would have too many arrays"
        outside = (user for node in nodes for user in node.consumers if user not in nodes)
        readers = [(user.op, self._runs_at(user).op) for user in outside]
        if reason := _native.why_not_gather([node.op for node in nodes], readers):
            return reason
        tiling = self.price(nodes, group.sizes)
        is_kept = not group.sizes or tiling.sizes == group.tiling.sizes
        if not (is_kept and self._pays(tiling.kernel, group.tiling.kernel, other.tiling.kernel)):
            cuts = zip(self._plan(nodes), group.tiling.sizes, strict=False)
            lost = [refusal for (refusal, _, _), size in cuts if refusal and size]
            return lost[0] if lost else "sharing tiles would repeat more work than it saves"
        group.nodes, group.tiling = nodes, tiling
        self.groups.update(dict.fromkeys(other.nodes, group))
        return None

    def _pays(self, *kernels: Kernel) -> bool:
        """Whether the first is cheaper than the other two. Other sizes help decide a close call."""

        def prices(growth: float) -> list[float]:
            return [choose_tiling(kernel, self.target, growth).cycles for kernel in kernels]

        def ratio(merged: float, *apart: float) -> float:
            return merged / (sum(apart) + tuning.KERNEL)

        usual, *apart = prices(1)
        loops = (loop for work in kernels[0].works for loop in work.loops)
        is_open = any(loop.most is None and not loop.is_given for loop in loops)
        is_close = abs((found := ratio(usual, *apart)) - 1) < tuning.CLOSE_CALL
        if is_open and is_close and min(apart) > tuning.CLOSE_CALL * usual / 2:
            others = (ratio(*prices(n)) for n in (1 / tuning.SHRINKAGE, tuning.LEAST_GROWTH))
            found = geometric_mean([found, *others])
        return found <= tuning.FUSION_MARGIN

    def _runs_at(self, node: Node) -> Node:
        return self.groups[node].nodes[-1] if node in self.groups else node

    @staticmethod
    def _escapes(node: Node, nodes: list[Node]) -> bool:
        return node.has_other_users or any(user not in nodes for user in node.consumers)

    def _plan(self, nodes: list[Node]) -> list[tuple[str | None, int, list]]:
        edges = [
            (nodes.index(producer), init, number, operand)
            for number, node in enumerate(nodes)
            for producer, init, operand, _ in node.edges
            if producer in nodes
        ]
        exact = [n for n, node in enumerate(nodes) if node.is_pinned or self._escapes(node, nodes)]
        return _native.plan_cuts([node.op for node in nodes], edges, exact)

    def price(self, nodes: list[Node], sizes: tuple[int, ...] = ()) -> Tiling:
        numbers: dict[Hashable, int] = {}
        arrays = tuple(
            tuple(numbers.setdefault(array, len(numbers)) for array in node.arrays)
            for node in nodes
        )
        internal: set[int] = set()
        for node, own in zip(nodes, arrays, strict=True):
            written = {n for use, n in zip(node.work.uses, own, strict=True) if use.is_written}
            needed_later = self._escapes(node, nodes) or not node.consumers
            internal = internal - written if needed_later else internal | written
        cuts = tuple(
            (loop, granule, tuple(windows))
            for loop, (refusal, granule, windows) in enumerate(self._plan(nodes))
            if refusal is None
            and nodes[-1].work.extents[loop] not in (0, 1)
            and not any(w and w[0] in n.work.unrolled for w, n in zip(windows, nodes, strict=True))
        )
        kernel = Kernel(tuple(n.work for n in nodes), arrays, frozenset(internal), cuts, sizes)
        return choose_tiling(kernel, self.target, 1)

    def write(self, group: Group, number: ir.Attribute) -> None:
        write_hints(group.nodes, self.evicted, self.target)
        for node in group.nodes:
            decided = {marks.GROUP: number if group.number is None else group.number}
            # On buffers a member may yet be refused, and then needs tiles of its own.
            if node is group.nodes[-1] or not node.op.results:
                tiling = group.tiling if node is group.nodes[-1] else self.price([node])
                if any(None in work.extents for work in tiling.kernel.works):
                    tiling = choose_tiling(tiling.kernel, self.target, growth=None)
                decided[marks.TILE_SIZES] = marks.encode(tiling.sizes)
                decided[marks.GRAIN] = marks.encode(tiling.grain)
            for name in decided.keys() - set(node.op.attributes):
                node.op.attributes[name] = decided[name]


def _given_sizes(anchor: Node) -> tuple[int, ...] | None:
    """A size for each loop, or none at all. None if the attribute is malformed."""
    if marks.TILE_SIZES not in anchor.op.attributes:
        return ()
    sizes, loops = anchor.op.attributes[marks.TILE_SIZES], len(anchor.work.extents)
    if not isinstance(sizes, ir.DenseI64ArrayAttr) or min(sizes, default=0) < 0:
        return None
    return (*sizes, *[0] * (loops + 1))[: max(loops, 1)]
