"""Makes plain loops of the `scf.while` that TOSA and StableHLO spell every loop with.

What never changes leaves the loop's state, so that work on weights can move out of it. Tensors of
rank 0 are carried as scalars. A loop that counts up to a fixed limit becomes an `scf.for`.
"""

from mlir import ir
from mlir.dialects import arith

from linfuse._dialects import rules, scalars
from linfuse._ir import emit, ops

_PLAIN = ("arith.", "linalg.", "math.", "scf.condition", "tensor.")


def simplify(op: ir.Operation) -> emit.Values | None:
    test, body = (region.blocks[0] for region in op.regions)
    if list(ops.terminator_of(test).operands)[1:] != list(test.arguments):
        return None
    state, ends = list(op.operands), list(ops.terminator_of(body).operands)
    carried = [n for n, end in enumerate(ends) if end not in (body.arguments[n], state[n])]
    counter = next((n for n in carried if _counts(op, n, carried)), None)
    carried = [n for n in carried if n != counter]

    def whole(values: emit.Values) -> list[ir.Value]:
        """All of the original state, from what the new loop carries."""
        now = dict(zip(carried, values, strict=True))
        now = {n: scalars.box(v) if scalars.is_boxed(state[n]) else v for n, v in now.items()}
        return [now.get(n, start) for n, start in enumerate(state)]

    def kept(values: emit.Values) -> list[ir.Value]:
        return [
            scalars.element(v) if scalars.is_boxed(v) else v for v in (values[n] for n in carried)
        ]

    if counter is None:
        starts = kept(state)
        types = [value.type for value in starts]
        loop = ir.Operation.create("scf.while", types, starts, regions=2)
        before, after = (region.blocks.append(*types) for region in loop.regions)
        with ir.InsertionPoint(before):
            condition = rules.splice(test, whole(list(before.arguments)))[0]
            emit.effect("scf.condition", condition, *before.arguments)
        with ir.InsertionPoint(after):
            emit.effect("scf.yield", *kept(rules.splice(body, whole(list(after.arguments)))))
        return whole(list(loop.results))

    first, limit = rules.splice(test, state)[0].owner.operands
    lower, upper = (arith.index_cast(emit.index_type(), each) for each in (first, limit))

    def step(position: ir.Value, values: emit.Values) -> emit.Values:
        now = whole(values)
        now[counter] = scalars.box(arith.index_cast(first.type, position))
        return kept(rules.splice(body, now))

    results = whole(emit.loop(lower, upper, emit.index(1), kept(state), step))
    results[counter] = scalars.box(arith.maxsi(first, limit))
    return results


def _counts(op: ir.Operation, number: int, carried: list[int]) -> bool:
    """Whether the loop runs while this value is below a fixed limit, and adds 1 to it each time."""
    test, body = (region.blocks[0] for region in op.regions)
    comparison = ops.producer(ops.terminator_of(test).operands[0], "arith.cmpi")
    boxed = ops.producer(ops.terminator_of(body).operands[number], "tensor.from_elements")
    addition = (
        boxed and scalars.is_boxed(boxed.result) and ops.producer(boxed.operands[0], "arith.addi")
    )
    # What reads a variable or calls a function may change from one time to the next.
    is_fixed = all(each.operation.name.startswith(_PLAIN) for each in test.operations)
    if not (comparison and addition and is_fixed):
        return False

    def is_counter(value: ir.Value, block: ir.Block) -> bool:
        read = ops.producer(value, "tensor.extract")
        return read is not None and read.operands[0] == block.arguments[number]

    def uses(value: ir.Value) -> int:
        return len(list(value.uses))

    return (
        comparison.attributes["predicate"].value == arith.CmpIPredicate.slt
        and is_counter(comparison.operands[0], test)
        and uses(comparison.operands[0]) == 1
        # Besides the terminator, only the comparison looks at what changes.
        and all(uses(test.arguments[n]) == 1 + (n == number) for n in carried)
        and is_counter(addition.operands[0], body)
        and ops.integer(addition.operands[1]) == 1
    )
