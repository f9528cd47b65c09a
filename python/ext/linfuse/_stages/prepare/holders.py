"""Finds the buffers of a function that only hold values, and so could be tensors.

A buffer that is written joins each other such buffer that an op uses with it. Such a set holds
values if all its ops are in the function's own block, and each has a form on tensors.
"""

from collections import Counter

from mlir import ir

from linfuse import _native
from linfuse._ir import marks, ops
from linfuse._ir.generic import Generic

ALLOCATIONS = ("memref.alloc", "memref.alloca")
VIEWS = ("memref.cast", "memref.collapse_shape", "memref.expand_shape", "memref.subview")
_READS = ("memref.dim", "memref.load")


def is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType)


def buffers_of(op: ir.Operation) -> list[ir.Value]:
    """What `op` gives, and what it or an op in it uses."""
    used = ops.outside_values(op) if op.regions else op.operands
    return [value for value in (*op.results, *used) if is_buffer(value)]


def root_of(buffer: ir.Value) -> ir.Value:
    while view := ops.producer(buffer, *VIEWS):
        buffer = view.operands[0]
    return buffer


def is_dense(of: ir.Type) -> bool:
    """Whether each element has a place of its own, in the order that a tensor's would."""
    is_plain = isinstance(of, ir.MemRefType) and of.memory_space is None
    return is_plain and of.affine_map == ir.AffineMap.get_identity(of.rank)


class Holders:
    """`roots` are the allocations and the written arguments that hold values."""

    def __init__(self, function: ir.OpView, body: list[ir.Operation]) -> None:
        self._symbols = ir.SymbolTable(function.operation.parent)
        self._sets: dict[ir.Value, list[ir.Value]] = {}
        self._used_views: dict[ir.Value, set[ir.Value]] = {}  # Of each written argument, so far.
        self._fixed: set[ir.Value] = set()  # What nothing writes.
        refused, producers = [], []
        written, own = _native.written_arguments(function.operation), marks.of_arguments(function)
        for number, argument in enumerate(ops.body_of(function).arguments):
            if number not in written:
                self._fixed.add(argument)
            elif "llvm.noalias" in own[number] and is_dense(argument.type):
                self._used_views[argument] = set()
            else:
                refused.append(argument)

        for op in body[:-1]:
            if op.name == "memref.get_global" and self._is_literal(op):
                self._fixed.add(op.result)
            buffers = buffers_of(op)
            if roots := [root for root in map(root_of, buffers) if root not in self._fixed]:
                self._join(roots)
                if not self._has_tensor_form(op, buffers) or self._moves_within(op):
                    refused.append(roots[0])
                if op.name in ("linalg.generic", "memref.copy", *ALLOCATIONS):
                    producers.append(roots[0])
        counts = Counter(self._sets[root][0] for root in producers)
        for root in filter(self._sets.__contains__, refused):
            counts[self._sets[root][0]] = 0
        # One op has nothing to fuse with.
        self.roots = {root for root, members in self._sets.items() if counts[members[0]] > 1}

    def _moves_within(self, op: ir.Operation) -> bool:
        """Whether `op` writes part of an argument of which another part has been used.

        Buffers can tell that the two are disjoint, where tensors would take a copy.
        """
        if op.name not in ("linalg.generic", "memref.copy"):
            return False
        for buffer in filter(is_buffer, op.operands):
            self._used_views.get(root_of(buffer), set()).add(buffer)
        count = len(Generic(op).inits) if op.regions else 1
        return any(
            ops.producer(part, "memref.subview")
            and len(self._used_views.get(root_of(part), ())) > 1
            for part in list(op.operands)[-count:]
        )

    def _join(self, roots: list[ir.Value]) -> None:
        sets = [self._sets.setdefault(root, [root]) for root in roots]
        largest = max(sets, key=len)
        for member in (member for own in sets if own is not largest for member in own):
            if self._sets[member] is not largest:
                self._sets[member] = largest
                largest.append(member)

    def _is_literal(self, reference: ir.Operation) -> bool:
        definition = self._symbols[reference.attributes["name"].value].attributes
        is_known = "constant" in definition and "initial_value" in definition
        is_known = is_known and not ops.has_complex_elements(reference.result)
        return is_known and not isinstance(definition["initial_value"], ir.UnitAttr)

    def _has_tensor_form(self, op: ir.Operation, buffers: list[ir.Value]) -> bool:
        if not all(map(_is_view_of_tensor, buffers)):
            return False
        match op.name:
            case "linalg.generic":
                inits = {root_of(init.value) for init in Generic(op).inits}
                *inner, _ = (each.operation for each in ops.body_of(op).operations)
                return (
                    not op.results
                    and not inits & self._fixed
                    and all(_only_reads(each, inits) for each in inner)
                    and _native.why_not_reorder(op) is None
                )
            case "memref.copy":
                source, target = map(root_of, op.operands)
                return source != target and target not in self._fixed
            case "memref.alloc" | "memref.alloca":
                return is_dense(op.result.type)
        return op.name in (*VIEWS, *_READS, "memref.dealloc")


def _is_view_of_tensor(buffer: ir.Value) -> bool:
    while isinstance(buffer.type, ir.MemRefType):
        if not (view := ops.producer(buffer, *VIEWS)):
            return True
        if view.name == "memref.subview" and min(view.opview.static_strides, default=1) <= 0:
            return False
        buffer = view.operands[0]
    return False


def _only_reads(inner: ir.Operation, written: set[ir.Value]) -> bool:
    if inner.name in _READS:
        return root_of(inner.operands[0]) not in written
    return ops.is_pure(inner) or inner.name == "cf.assert"
