"""Gives a kernel a version for each way in which its dynamic sizes can be short.

    %y = scf.if (%rows <= 16) { the kernel } else { the kernel }

Each is then scheduled by itself, and `Guesses` reads the conditions around it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from math import prod

from mlir import ir
from mlir.dialects import arith

from linfuse import _tuning as tuning
from linfuse._codegen.microkernel import decoded_sides
from linfuse._ir import emit, marks, ops
from linfuse._ir.contraction import reused_inputs
from linfuse._ir.generic import Generic
from linfuse._ir.shapes import reshapes
from linfuse._ir.shapes.polynomial import Size, product
from linfuse._ir.shapes.sizes import Sizes
from linfuse._ir.types import shape_of
from linfuse._stages.schedule.collapse import collapse_loops
from linfuse._stages.schedule.groups import groups_in
from linfuse._stages.schedule.guesses import Guesses, columns_of, rows_of
from linfuse._stages.schedule.inits import privatize_inits
from linfuse._target.target import Target


@dataclass(frozen=True)
class _Version:
    limits: dict[Size, int]
    is_exact: bool = False  # Whether the sizes equal their limits, which the types then say.


def specialize_kernels(module: ir.Module) -> None:
    """Collapse the loops of each kernel that has dynamic ones, and give it versions."""
    if not any(map(_is_dynamic, ops.find(module.operation, ["linalg.generic"]))):
        return
    privatize_inits(module)
    for function in ops.functions(module):
        with ir.InsertionPoint.at_block_begin(ops.body_of(function)):
            emit.index(0)  # Sizes get computed before the first op, which no kernel may then be.
        guesses, replaced = Guesses(function), []
        for group in groups_in(function, guesses, Target.of(module)):
            members = [node.op for node in group.nodes]
            replaced += (
                _specialize(members, guesses.sizes) if any(map(_is_dynamic, members)) else []
            )
        ops.erase(reversed(replaced))


def _specialize(members: list[ir.Operation], sizes: Sizes) -> list[ir.Operation]:
    """Returns the ops that others have replaced, producers first."""
    kernel = [generic for op in members if (generic := Generic.editable(op))]
    if len(kernel) < len(members) or any(marks.GROUP in op.attributes for op in members):
        return []
    shifts, replaced = _shifts(kernel), []
    if not shifts and (collapsed := collapse_loops(kernel, sizes)):
        kernel, replaced = collapsed, members
    may_retype = not shifts and all(map(_has_plain_sizes, kernel))
    versions = list(_versions(kernel, sizes, may_retype))
    if versions and any(map(ops.is_used, kernel[-1].op.results)):
        replaced = replaced + _Brancher(kernel, shifts, sizes).replace(versions)
    return replaced


def _is_dynamic(op: ir.Operation) -> bool:
    return bool(op.results) and any(None in shape_of(value.type) for value in op.operands)


def _has_plain_sizes(generic: Generic) -> bool:
    """Whether each dimension is one loop, and dynamic just if that is. Else types could clash."""
    return all(
        loop is not None and (size is None) == (generic.extents[loop] is None)
        for operand in generic.operands
        for loop, size in zip(operand.dim_loops, operand.shape, strict=True)
    )


def _shifts(kernel: list[Generic]) -> list[ir.Operation]:
    """The slices through which the kernel's ops read each other."""
    results = {result for generic in kernel for result in generic.op.results}
    read = dict.fromkeys(operand.value for generic in kernel for operand in generic.operands)
    slices = (ops.producer(value, "tensor.extract_slice") for value in read)
    return [op for op in slices if op and op.operands[0] in results]


def _versions(kernel: list[Generic], sizes: Sizes, may_retype: bool) -> Iterator[_Version]:
    """All but the general one, each before those that its sizes would fit too."""
    columns: dict[Size, int] = {}
    rows: dict[Size, int] = {}
    results: dict[Size, int] = {}
    loop_sizes = [generic.loop_sizes(sizes) for generic in kernel]
    for generic, own in zip(kernel, loop_sizes, strict=True):
        columns |= {own[loop]: tuning.FEW_COLUMNS for loop in sorted(columns_of(generic))}
        rows |= {own[loop]: tuning.FEW_ROWS for loop in sorted(rows_of(generic))}
        if any(generic.extents[loop] is None for loop in generic.reductions):
            written = [loop for loop in generic.inits[0].dim_loops[-1:] if loop is not None]
            results |= {own[loop]: tuning.FEW_COLUMNS for loop in written}
    # Beside long static loops, what short rows cost is bounded, and not worth the code.
    if any(prod(filter(None, generic.extents)) >= tuning.LONG_STATIC_WORK for generic in kernel):
        columns, results = {}, {}
    limits: dict[Size, int] = {
        size: n for size, n in (results | rows | columns).items() if not isinstance(size, int)
    }
    deciding = sorted(limits, key=lambda size: size not in rows)[: tuning.MOST_DECIDING_SIZES]

    def is_worthwhile(short: dict[Size, int]) -> bool:
        works = (product(short.get(size, size) for size in own) for own in loop_sizes)
        return any(not isinstance(n, int) or n >= tuning.LEAST_VERSION_WORK for n in works)

    if may_retype and not any(map(reused_inputs, kernel)):
        # Static strides make shuffles of gathers, which is worth the code if that is short.
        is_short = sum(len(generic.body.operations) for generic in kernel) <= tuning.MOST_EXACT_OPS
        for size in [size for size in deciding if size in columns]:
            exact = ({size: n} for n in range(1, 1 + (tuning.FEW_COLUMNS if is_short else 1)))
            yield from (_Version(each, is_exact=True) for each in exact if is_worthwhile(each))
        deciding = [size for size in deciding if not (is_short and size in columns)]
    if rows and any(map(decoded_sides, kernel)):
        yield from (_Version({size: tuning.FEW_DECODING_ROWS}) for size in deciding if size in rows)
    for count in range(len(deciding), 0, -1):
        for short in combinations(deciding, count):
            if is_worthwhile(version := {size: limits[size] for size in short}):
                yield _Version(version)


class _Brancher:
    def __init__(self, kernel: list[Generic], shifts: list[ir.Operation], sizes: Sizes) -> None:
        self.sizes, self.anchor = sizes, kernel[-1]
        self.members: list[ir.Operation] = []
        for generic in kernel:
            read = list(generic.op.operands)
            self.members += [op for op in shifts if op.result in read and op not in self.members]
            self.members.append(generic.op)
        self.results = [
            result
            for op in self.members
            for result in op.results
            if any(use.owner.operation not in self.members for use in result.uses)
        ]
        self.outputs: set[ir.Value] = set()  # The empty tensors that every version writes.

    def replace(self, versions: list[_Version]) -> list[ir.Operation]:
        with ir.InsertionPoint(self.anchor.op), self.anchor.op.location:
            for result in self.results:
                self._share_output(result)
            results = self._branch(versions)
        for old, new in zip(self.results, results, strict=True):
            old.replace_all_uses_with(self.sizes.record(new, self.sizes.shape(old)))
        return self.members

    def _share_output(self, value: ir.Value) -> None:
        """Have `value` start from a tensor of its own, so that all versions give one buffer."""
        op = position = None
        while (writer := ops.producer(value, "linalg.generic")) and writer in self.members:
            op, position = writer, len(writer.operands) - len(writer.results) + value.result_number
            value = op.operands[position]
        if op and (empty := ops.producer(value, "tensor.empty")):
            op.operands[position] = self.sizes.record(empty.clone().result, self.sizes.shape(value))
            self.outputs.add(op.operands[position])

    def _branch(self, versions: list[_Version]) -> emit.Values:
        if not versions:
            return self._copy({})
        version, *others = versions
        compare = arith.CmpIPredicate.eq if version.is_exact else arith.CmpIPredicate.ule
        tests = (
            arith.cmpi(compare, self.sizes.symbols.compute(size), emit.index(limit))
            for size, limit in version.limits.items()
        )
        results = emit.branch(
            reduce(arith.andi, tests),
            [result.type for result in self.results],
            lambda: self._copy(version.limits if version.is_exact else {}),
            lambda: self._branch(others),
        )
        results[0].owner.attributes[marks.VERSION] = marks.encode(self._in_words(version))
        return results

    def _copy(self, exact: dict[Size, int]) -> emit.Values:
        """The kernel's results, from copies of its ops whose types have the `exact` sizes."""
        copies: dict[ir.Value, ir.Value] = {}
        for op in self.members:
            operands = [copies.get(value) or self._retyped(value, exact) for value in op.operands]
            copy = op.clone()
            for position, operand in enumerate(operands):
                copy.operands[position] = operand
            inits = operands[len(operands) - len(op.results) :]
            for result, init in zip(copy.results, inits, strict=True) if exact else []:
                result.set_type(init.type)
            copies.update(zip(op.results, copy.results, strict=True))
        return [emit.cast(copies[result], result.type) for result in self.results]

    def _retyped(self, value: ir.Value, exact: dict[Size, int]) -> ir.Value:
        if not exact or not ops.is_plain_tensor(value):
            return value
        shape = tuple(exact.get(size, size) for size in self.sizes.shape(value))
        if ops.producer(value, "tensor.empty") and value not in self.outputs:
            return reshapes.empty(self.sizes, shape, value.type.element_type)
        return emit.cast(value, reshapes.tensor_type(shape, value.type.element_type))

    def _in_words(self, version: _Version) -> str:
        own = self.anchor.loop_sizes(self.sizes)
        return " and ".join(
            f"{f'loop {own.index(size)}' if size in own else 'an inner loop'} has a size of "
            f"{'' if version.is_exact else 'at most '}{limit}"
            for size, limit in version.limits.items()
        )
