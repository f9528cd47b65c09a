"""The generics of a block, reduced to what pricing a kernel needs."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from math import prod
from typing import Any

from mlir import ir

from linfuse import _native
from linfuse import _tuning as tuning
from linfuse._codegen import plan_attribute
from linfuse._codegen.microkernel import decoded_sides, why_scalar_loops
from linfuse._ir import marks, ops
from linfuse._ir.body import Body
from linfuse._ir.contraction import reused_inputs
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.subscripts import Subscript
from linfuse._ir.types import shape_of
from linfuse._stages.schedule.guesses import Guess, Guesses
from linfuse._target import cost
from linfuse._target.target import Target


@dataclass(frozen=True)
class Use:
    """How an op reads or writes an array."""

    # For each dimension, its size and the (loop, coefficient) pairs of its subscript.
    dims: tuple[tuple[int | None, tuple[tuple[int, float], ...]], ...]
    element_bytes: int
    array_bytes: int
    is_written: bool
    is_reused: bool  # Whether each element is used many times, from registers.
    halos: tuple[int, ...]  # For each dimension, how far apart the operands lie that it stands for.


@dataclass(frozen=True)
class Work:
    """All that the price of an op depends on. Equal ops are priced once."""

    extents: tuple[int | None, ...]
    loops: tuple[Guess, ...]  # The same, with a guess for each that is dynamic.
    cycles: float  # For one iteration.
    lanes: int
    reductions: tuple[int, ...]
    uses: tuple[Use, ...]
    # The loops of each multiplicand that a tile decodes once for all, and the cycles of an element.
    decodes: tuple[tuple[tuple[int, ...], float], ...] = ()
    unrolled: frozenset[int] = frozenset()  # The loops that a given register block spans.
    prices: dict[Hashable, Any] = field(default_factory=dict, compare=False)  # Found so far.


@dataclass(eq=False)
class Node:
    op: ir.Operation
    position: int  # In the block.
    work: Work
    arrays: list[Hashable]  # What each of `work.uses` is of.
    reused: frozenset[int]  # The numbers of its `reused_inputs`.
    # (Producer, the number of its init, the number of this op's operand, whether it is reused.)
    edges: list[tuple["Node", int, int, bool]] = field(default_factory=list)
    # The generics that take its results as operands, and whether anything else uses them.
    consumers: list["Node"] = field(default_factory=list)
    has_other_users: bool = False
    # On buffers: whether its tiles have to be a partition, whoever reads them.
    is_pinned: bool = False


def build_graph(block: ir.Block, target: Target, guesses: Guesses) -> list[Node]:
    """The generics of `block` that can be cut into tiles, in order."""
    nodes: dict[ir.Operation, Node] = {}
    kinds: dict[Hashable, Node] = {}  # The first of each, since most of a model's ops are alike.
    for position, op in enumerate(view.operation for view in block.operations):
        if op.name == "linalg.generic" and _is_schedulable(op):
            if first := kinds.get(kind := _kind_of(op)):
                nodes[op] = _like(first, op, position)
            else:
                nodes[op] = kinds[kind] = _describe(Generic(op), position, target, guesses)

    def connect(producer: ir.Operation, init: int, consumer: ir.Operation, operand: int) -> None:
        is_reused = operand in nodes[consumer].reused
        nodes[consumer].edges.append((nodes[producer], init, operand, is_reused))
        nodes[producer].consumers.append(nodes[consumer])

    for op, node in nodes.items():
        first_init = len(op.operands) - len(op.results)
        for number, result in enumerate(op.results):
            for use in result.uses:
                user = use.owner.operation
                if user in nodes:
                    connect(op, first_init + number, user, use.operand_number)
                elif readers := _readers_of_shift(user, nodes):
                    for reader, operand in readers:
                        connect(op, first_init + number, reader, operand)
                        arrays = nodes[reader].arrays
                        arrays[:] = [result if a == user.result else a for a in arrays]
                else:
                    node.has_other_users = True
    if not all(op.results for op in nodes):
        for producer, init, consumer, operand in _native.buffer_edges(block.owner.operation):
            if producer.operation in nodes and consumer.operation in nodes:
                connect(producer.operation, init, consumer.operation, operand)
    return list(nodes.values())


def _readers_of_shift(
    op: ir.Operation, nodes: dict[ir.Operation, Node]
) -> list[tuple[ir.Operation, int]]:
    """The users of `op` and their operands' numbers, if it is a shift that only `nodes` read."""
    uses = op.result.uses if _native.is_shift(op) else []
    readers = [(use.owner.operation, use.operand_number) for use in uses]
    return readers if all(reader in nodes for reader, _ in readers) else []


def _is_schedulable(op: ir.Operation) -> bool:
    return _native.why_not_pure(op) is None if op.results else marks.SEQUENTIAL not in op.attributes


def _kind_of(op: ir.Operation) -> Hashable:
    """Equal for ops on static tensors that `_describe` cannot tell apart. Any other is its own."""
    operands = list(op.operands)
    if not op.results or any(None in shape_of(value.type) for value in operands):
        return op
    are_empty = (ops.producer(value, "tensor.empty") is not None for value in operands)
    return _native.fingerprint(op, marks.GROUP), *are_empty


def _like(first: Node, op: ir.Operation, position: int) -> Node:
    twins = dict(
        zip([*first.op.operands, *first.op.results], [*op.operands, *op.results], strict=True)
    )
    return Node(op, position, first.work, [twins[array] for array in first.arrays], first.reused)


def _describe(generic: Generic, position: int, target: Target, guesses: Guesses) -> Node:
    body, op = Body(generic), generic.op.operation
    is_scalar = why_scalar_loops(generic, body) is not None
    lanes = 1 if is_scalar else cost.lanes_of(body, target)
    reused = [] if is_scalar else reused_inputs(generic)
    arrays: list[Hashable] = []
    uses = []
    for alike in [*_neighbours(generic.inputs), *([init] for init in generic.inits)]:
        is_init = (operand := alike[0]) in generic.inits
        shape = [size.typical for size in guesses.shape(operand.value, op.block)]
        if not operand.shape or not (operand.is_read or is_init):
            continue
        if operand.is_read and not ops.producer(operand.value, "tensor.empty"):
            uses.append(_use(alike, shape, False, operand in reused))
            arrays.append(operand.value)
        if is_init:
            uses.append(_use(alike, shape, True, False))
            arrays.append(op.results[generic.inits.index(operand)] if op.results else operand.value)

    last = generic.inits[0].subscripts[-1].loop if generic.inits[0].subscripts else None
    varying = [bool(generic.reductions) or last in (None, *each.loops) for each in generic.inputs]
    steps = body.steps(-1 if last is None else last, varying)
    cycles, decodes = cost.arithmetic(body, steps, lanes), []
    for side in decoded_sides(generic) if reused else []:
        decode = body.part([o.argument for o in (side.stored, *side.sides)], (), side.value)
        cycles -= (own := cost.arithmetic(decode, steps, lanes))
        decodes.append((tuple(side.loops | decode.indexed_loops), own / lanes))
    block = plan_attribute.read(op).get("register_block", {})
    unrolled = frozenset(
        n for n in body.indexed_loops if n != last and block.get(n, 0) == generic.extents[n]
    )
    if not reused:
        # The points of such a block share their loads, and what they pick from by their position.
        points = generic.points(set(unrolled)) or 1
        loads = sum(operand.is_read for operand in generic.operands if operand.shape)
        moves = loads * tuning.LOAD / points + tuning.STORE * sum(use.is_written for use in uses)
        cycles = max(cycles / points, moves + len(body.reads))
    work = Work(
        tuple(generic.extents),
        tuple(guesses.loops(generic)),
        cycles / lanes * (tuning.SCALAR_LOOPS if is_scalar else 1),
        lanes,
        tuple(generic.reductions),
        tuple(uses),
        tuple(decodes),
        unrolled,
    )
    numbers = frozenset(operand.argument.arg_number for operand in reused_inputs(generic))
    node = Node(op, position, work, arrays, numbers)
    if not op.results:
        is_local = all(
            ops.producer(o.value, "memref.alloc", "memref.alloca") for o in generic.inits
        )
        overwrites = not generic.reductions and not any(o.is_read for o in generic.inits)
        is_in_place = any(o.value == generic.inits[0].value for o in generic.inputs)
        node.is_pinned = is_in_place or not (is_local and overwrites)
        node.has_other_users = not is_local
    return node


def _neighbours(inputs: list[Operand]) -> list[list[Operand]]:
    """Those that differ only in the offsets of their subscripts, as in a stencil, go together."""
    found: dict[Hashable, list[Operand]] = {}
    for operand in (each for each in inputs if each.is_read):
        steps = ((s.panel, s.is_within_panel, *s.coefficients.items()) for s in operand.subscripts)
        found.setdefault((operand.value, *steps), []).append(operand)
    return list(found.values())


def _use(alike: list[Operand], shape: list[int], is_written: bool, is_reused: bool) -> Use:
    def terms(subscript: Subscript) -> tuple[tuple[int, float], ...]:
        scale = 1 / subscript.panel if subscript.panel and not subscript.is_within_panel else 1
        return tuple((loop, abs(c) * scale) for loop, c in subscript.coefficients.items())

    operand, size = alike[0], alike[0].element_bytes
    dims = tuple(zip(operand.shape, map(terms, operand.subscripts), strict=True))
    offsets = ([each.subscripts[dim].offset for each in alike] for dim in range(len(dims)))
    halos = tuple(max(own) - min(own) for own in offsets)
    return Use(dims, size, size * prod(shape), is_written, is_reused, halos)
