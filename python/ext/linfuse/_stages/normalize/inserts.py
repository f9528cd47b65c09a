"""Concatenations and updates of slices as generics, which fuse into the ops that read them."""

from collections.abc import Callable
from functools import partial

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic, fill_value
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.sizes import Sizes
from linfuse._stages.normalize.slices import ranges_of

_INSERT = "tensor.insert_slice"

_Element = Callable[[emit.Values], ir.Value]  # Builds the element at some indices.


def generalize_inserts(module: ir.Module) -> None:
    """Replace a chain of `tensor.insert_slice` that only generics read, with one of this body.

    scf.if (within the last part) { its element } else { scf.if (within the one before) ... }

    Any other chain stays, and its parts are computed straight into their places.
    """
    for function in ops.functions(module):
        lasts = [op for op in ops.find(function, [_INSERT]) if _is_only_read(op.result, op.block)]
        if not lasts:
            continue
        sizes, replaced = Sizes(function), []
        for last in lasts:
            if chain := _chain(last):
                with ir.InsertionPoint(last), last.location:
                    replaced += _Assembler(sizes, last.block).replace(chain)
        ops.erase(op for op in replaced if not ops.is_used(op.result))


def _is_only_read(value: ir.Value, block: ir.Block) -> bool:
    def reads(user: ir.Operation, operand: int) -> bool:
        if user.name in reshapes.RESHAPES:
            return _is_only_read(user.result, block)
        is_input = operand < len(user.operands) - len(user.results)
        return is_input and user.block == block and Generic.editable(user) is not None

    uses = [(use.owner.operation, use.operand_number) for use in value.uses]
    return ops.is_plain_tensor(value) and all(reads(*use) for use in uses)


def _chain(last: ir.Operation) -> list[ir.Operation]:
    """The inserts that end in `last`, from the last back, if a generic can stand for them."""
    chain = [last]
    while earlier := _sole_producer(chain[-1].operands[1], _INSERT, last.block):
        chain.append(earlier)
    is_dense = all(stride == 1 for op in chain for stride in op.opview.static_strides)
    element = last.result.type.element_type
    is_simple = isinstance(element, ir.IntegerType | ir.IndexType | ir.FloatType)
    return chain if is_dense and is_simple and len(chain) <= tuning.MOST_FUSED_INSERTS else []


def _sole_producer(value: ir.Value, name: str, block: ir.Block) -> ir.Operation | None:
    op = ops.producer(value, name)
    return op if op and op.block == block and len(list(value.uses)) == 1 else None


class _Assembler:
    def __init__(self, sizes: Sizes, block: ir.Block) -> None:
        self.sizes, self.block = sizes, block
        self.absorbed: list[ir.Operation] = []

    def replace(self, chain: list[ir.Operation]) -> list[ir.Operation]:
        """Returns the ops that may no longer be needed, users first."""
        sizes, result = self.sizes, chain[0].result
        shape = sizes.shape(result)
        element_at: _Element = partial(self._element, chain[-1].operands[1])
        for insert in reversed(chain):
            element_at = self._over(insert, element_at)
        whole = emit.tabulate(reshapes.empty(sizes, shape, result.type.element_type), element_at)
        reshapes.replace(sizes, result, sizes.record(whole, shape))
        return chain + self.absorbed

    def _over(self, insert: ir.Operation, beneath: _Element) -> _Element:
        """How to compute an element after `insert`, given how to before it."""
        sizes, part, ranges = self.sizes, insert.operands[0], ranges_of(self.sizes, insert)
        if part.type.rank < len(ranges):
            part = reshapes.reshape(sizes, part, tuple(taken.size for taken in ranges))
        offsets = [sizes.symbols.compute(sizes.value(taken.offset)) for taken in ranges]
        limits = {
            dim: sizes.symbols.compute(ranges[dim].size)
            for dim, size in enumerate(sizes.shape(insert.result))
            if ranges[dim].size != size
        }

        def element_at(position: emit.Values) -> ir.Value:
            indices = list(map(arith.subi, position, offsets))
            return emit.branch(
                emit.is_within(indices, limits),
                [part.type.element_type],
                lambda: [self._element(part, indices)],
                lambda: [beneath(position)],
            )[0]

        return element_at

    def _element(self, array: ir.Value, indices: emit.Values, depth: int = 0) -> ir.Value:
        if ops.producer(array, "tensor.empty"):
            return emit.constant(array.type.element_type, 0)
        if (scalar := fill_value(array)) is not None:
            return scalar
        op = _sole_producer(array, "linalg.generic", self.block)
        if op is None or depth == tuning.DEEPEST_INSERT or not _is_worth_absorbing(op):
            return emit.element(array, indices)
        self.absorbed.append(op)
        generic = Generic(op)
        values = {
            operand.argument: self._element(
                operand.value, [indices[s.loop or 0] for s in operand.subscripts], depth + 1
            )
            for operand in generic.inputs
            if operand.is_read
        }
        return generic.evaluate(values, indices)


def _is_worth_absorbing(op: ir.Operation) -> bool:
    """Whether `op` is a map whose inputs run as its result does, and need be whole anyway."""
    if len(op.results) != 1 or not (generic := Generic.editable(op)):
        return False
    (init,) = generic.inits
    loops = [operand.dim_loops for operand in generic.inputs]
    return (
        init.dim_loops == list(generic.loops)
        and not init.is_read
        and all(own == [n for n in generic.loops if n in own] for own in loops)
        and all(ops.is_plain_tensor(operand.value) for operand in generic.inputs)
        and generic.runs_anywhere
        and sum(bool(ops.producer(o.value, "linalg.generic")) for o in generic.inputs) <= 1
    )
