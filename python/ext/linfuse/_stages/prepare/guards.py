"""Puts a `cf.assert` before each op that could trap, or reach outside its memory."""

from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith, vector

from linfuse._ir import emit, ops
from linfuse._ir.generic import Generic

_Predicate: TypeAlias = arith.CmpIPredicate
_SIGNED_DIVISIONS = {"arith.divsi", "arith.remsi", "arith.ceildivsi", "arith.floordivsi"}
_UNSIGNED_DIVISIONS = {"arith.divui", "arith.remui", "arith.ceildivui"}
# The position of the array among the operands of each op that takes indices right after it.
_ARRAY_OPERAND = {
    "tensor.extract": 0,
    "tensor.insert": 1,
    "memref.load": 0,
    "memref.store": 1,
    "memref.atomic_rmw": 1,
    "memref.generic_atomic_rmw": 0,
    "vector.load": 0,
    "vector.store": 1,
    "vector.transfer_read": 0,
    "vector.transfer_write": 1,
}
_HOISTED = {
    *("affine.apply", "affine.max", "affine.min", "tensor.dim", "tensor.empty"),
    *(
        f"arith.{name}"
        for name in ("addi", "constant", "index_cast", "maxsi", "minsi", "muli", "subi")
    ),
}
_MASKED = ("maskedload", "maskedstore", "expandload", "compressstore", "gather", "scatter")


def insert_guards(module: ir.Module) -> None:
    for op in ops.find(module.operation, _RULES):
        # Nothing may stand among the inserts that end an `scf.forall`, or beside a masked op.
        is_wrapped = op.parent.name in ("scf.forall.in_parallel", "vector.mask")
        with ir.InsertionPoint(op.parent if is_wrapped else op), op.location:
            _RULES[op.name](op)


def _require_all(conditions: list[ir.Value], message: str) -> None:
    if conditions:
        emit.check(reduce(arith.andi, conditions), message)


def _in_every_lane(condition: ir.Value) -> ir.Value:
    of = condition.type
    if not isinstance(of, ir.VectorType):
        return condition
    flat = ir.VectorType.get([reduce(int.__mul__, of.shape, 1)], of.element_type)
    every = ir.Attribute.parse("#vector.kind<and>")
    lanes = emit.op("vector.shape_cast", flat, condition)
    return emit.op("vector.reduction", of.element_type, lanes, kind=every)


def _division(op: ir.Operation) -> None:
    dividend, divisor = op.operands
    if ops.integer(divisor) not in (None, 0, -1):
        return
    of = divisor.type

    def differs(value: ir.Value, number: int) -> ir.Value:
        return arith.cmpi(_Predicate.ne, value, emit.constant(of, number))

    emit.check(_in_every_lane(differs(divisor, 0)), "integer division by zero")
    if op.name in _SIGNED_DIVISIONS:
        bits = getattr(emit.element_type(of), "width", 64)
        if "rem" in op.name:  # The remainder by -1 is that by 1, which cannot trap.
            op.operands[1] = arith.select(differs(divisor, -1), divisor, emit.constant(of, 1))
        elif 1 < bits <= 64:
            fits = arith.ori(differs(dividend, -(2 ** (bits - 1))), differs(divisor, -1))
            emit.check(_in_every_lane(fits), "integer division overflows")


def _size_outside(op: ir.Operation, array: ir.Value, dim: int) -> ir.Value:
    """The size of `array`, computed before the generic around `op` if it can be."""
    generic = next((outer for outer in ops.ancestors(op) if outer.name == "linalg.generic"), None)
    owner = array.owner.owner if isinstance(array.owner, ir.Block) else array.owner
    if generic is None or generic in (owner.operation, *ops.ancestors(owner)):
        return emit.size(array, dim)
    with ir.InsertionPoint(generic):
        return emit.size(array, dim)


def _is_evident(op: ir.Operation, index: ir.Value, size: int) -> bool:
    if (number := ops.integer(index)) is not None:
        return 0 <= number < size
    if position := ops.producer(index, "linalg.index"):
        extent = Generic(position.parent).extents[position.attributes["dim"].value]
        return extent is not None and extent <= size
    return False


def _access(op: ir.Operation) -> None:
    position = _ARRAY_OPERAND[op.name]
    array = op.operands[position]
    rank = array.type.rank
    counts = dict.fromkeys(range(rank), 1)  # How many elements it takes along each dimension.
    if op.name.startswith("vector."):
        of = (op.operands[0] if position else op.results[0]).type
        if op.name.startswith("vector.transfer"):
            # A transfer tests the dimensions that it moves along, unless it is told not to.
            for result in op.attributes["permutation_map"].value.results:
                if isinstance(result, ir.AffineDimExpr):
                    del counts[result.position]
            results = op.attributes["permutation_map"].value.results
            moved = [isinstance(result, ir.AffineDimExpr) for result in results]
            op.attributes["in_bounds"] = ir.ArrayAttr.get([ir.BoolAttr.get(not m) for m in moved])
        elif of != array.type.element_type:
            counts |= zip(reversed(range(rank)), reversed(of.shape), strict=False)
    conditions = []
    for dim, count in counts.items():
        index = op.operands[position + 1 + dim]
        if not _is_evident(op, index, array.type.shape[dim] - count + 1):
            size = _size_outside(op, array, dim)
            conditions.append(arith.cmpi(_Predicate.ult, index, size))
            if count > 1:
                end = arith.addi(index, emit.index(count))
                conditions.append(arith.cmpi(_Predicate.ule, end, size))
    _require_all(conditions, f"the index of {op.name} is out of range for {array.type}")


def _masked_access(op: ir.Operation) -> None:
    """Only the lanes that are on have to be in range."""
    array, *indices = list(op.operands)[: 1 + op.operands[0].type.rank]
    mask, sizes = op.opview.mask, emit.sizes_of(array)
    lanes = emit.with_element(mask.type, emit.index_type())
    if not indices or (mask.type.rank > 1 and op.name.startswith("vector.masked")):
        return
    if op.name in ("vector.gather", "vector.scatter"):
        steps = op.operands[len(indices) + 1]
        steps = steps if steps.type == lanes else arith.index_cast(lanes, steps)
        # These count elements from the start, and may run on into other rows.
        start = emit.index(0)
        for index, size in zip(indices, sizes, strict=True):
            start = arith.addi(arith.muli(start, emit.index(size)), index)
        indices, sizes = [start], [_count(sizes)]
    else:
        steps = vector.step(lanes)
    if op.name in ("vector.expandload", "vector.compressstore"):
        ones = arith.index_castui(lanes, mask)
        count = vector.reduction(emit.index_type(), vector.CombiningKind.ADD, ones)
        mask = vector.create_mask(mask.type, [count])
    positions = [vector.broadcast(lanes, index) for index in indices]
    positions[-1] = arith.addi(positions[-1], steps)
    limits = (vector.broadcast(lanes, emit.index(size)) for size in sizes)
    inside = [arith.cmpi(_Predicate.ult, *pair) for pair in zip(positions, limits, strict=True)]
    is_safe = arith.select(mask, reduce(arith.andi, inside), emit.constant(mask.type, 1))
    emit.check(_in_every_lane(is_safe), f"the index of {op.name} is out of range for {array.type}")


def _slice(op: ir.Operation) -> None:
    view, is_insertion = op.opview, "insert" in op.name
    whole, ranges = op.operands[int(is_insertion)], [*view.offsets, *view.sizes, *view.strides]
    if whole.type.has_static_shape and not ranges:
        return
    message = f"the slice of {op.name} does not fit {whole.type}"
    place = ir.InsertionPoint.current
    if is_insertion:  # Bufferization may let the part's producer write it in place.
        place = _earliest_place(place.block, ranges + [whole] * (not whole.type.has_static_shape))
    with place:
        _require_all(_ranges_fit(view, whole), message)
    if is_insertion:
        part = op.operands[0]
        dynamic = [emit.size(part, dim) for dim, size in enumerate(part.type.shape) if size < 0]
        pairs = zip(dynamic, view.sizes, strict=True)
        _require_all([arith.cmpi(_Predicate.eq, *pair) for pair in pairs], message)


def _earliest_place(block: ir.Block, values: list[ir.Value]) -> ir.InsertionPoint:
    """The first place in `block` that has `values`, once their arithmetic has moved up too."""
    last = _hoist(block, values, set())
    return ir.InsertionPoint.after(last) if last else ir.InsertionPoint.at_block_begin(block)


def _hoist(block: ir.Block, values: emit.Values, done: set[ir.Value]) -> ir.Operation | None:
    """Move what computes `values` up in `block`, and return the last op that gives one."""
    last = None
    for value in values:
        if isinstance(value.owner, ir.Block) or (op := value.owner.operation).block != block:
            continue
        if op.name in _HOISTED and value not in done:
            done.add(value)
            if before := _hoist(block, list(op.operands), done):
                op.move_after(before)
            elif (first := block.operations[0].operation) != op:
                op.move_before(first)
        last = op if last is None or last.is_before_in_block(op) else last
    return last


def _ranges_fit(view: ir.OpView, whole: ir.Value) -> list[ir.Value]:
    offsets, sizes, strides = (
        [emit.index(n) for n in ops.mixed(static, iter(dynamic))]
        for static, dynamic in (
            (view.static_offsets, view.offsets),
            (view.static_sizes, view.sizes),
            (view.static_strides, view.strides),
        )
    )
    conditions = []
    for dim, (offset, size, stride) in enumerate(zip(offsets, sizes, strides, strict=True)):
        limit = emit.size(whole, dim)
        if ops.integer(stride) == 1:
            ends = [(offset, limit), (size, arith.subi(limit, offset))]
            is_inside = arith.andi(*(arith.cmpi(_Predicate.ule, *pair) for pair in ends))
        else:
            last = arith.addi(offset, arith.muli(arith.subi(size, emit.index(1)), stride))
            is_inside = arith.andi(*(arith.cmpi(_Predicate.ult, n, limit) for n in (offset, last)))
            is_inside = arith.andi(is_inside, arith.cmpi(_Predicate.sgt, size, emit.index(0)))
        conditions.append(arith.ori(is_inside, arith.cmpi(_Predicate.eq, size, emit.index(0))))
    return conditions


def _is_ranked(*values: ir.Value) -> bool:
    return all(isinstance(value.type, ir.RankedTensorType | ir.MemRefType) for value in values)


def _count(sizes: list[int | ir.Value]) -> ir.Value:
    values = (emit.index(size) for size in sizes)
    return reduce(arith.muli, values, emit.index(1))


def _expand(op: ir.Operation) -> None:
    source = op.operands[0]
    sizes = ops.mixed(op.attributes["static_output_shape"], iter(list(op.operands)[1:]))
    conditions = [arith.cmpi(_Predicate.sge, n, emit.index(0)) for n in list(op.operands)[1:]]
    for dim, group in enumerate(op.attributes["reassociation"]):
        if source.type.shape[dim] < 0:
            count = _count([sizes[part.value] for part in group])
            conditions.append(arith.cmpi(_Predicate.eq, count, emit.size(source, dim)))
    _require_all(conditions, f"the sizes of {op.name} do not multiply to those of its operand")


def _reshape(op: ir.Operation) -> None:
    source, shape = op.operands
    if not _is_ranked(source, op.result):
        return
    sizes = [emit.element(shape, [emit.index(dim)]) for dim in range(op.result.type.rank)]
    if not isinstance(shape.type.element_type, ir.IndexType):
        sizes = [arith.index_cast(emit.index_type(), size) for size in sizes]
    sizes = [size if n < 0 else n for size, n in zip(sizes, op.result.type.shape, strict=True)]
    conditions = [arith.cmpi(_Predicate.sge, _count([size]), emit.index(0)) for size in sizes]
    conditions.append(arith.cmpi(_Predicate.eq, _count(sizes), _count(emit.sizes_of(source))))
    _require_all(conditions, f"{op.name} would change the number of elements")


def _cast(op: ir.Operation) -> None:
    source, to = op.operands[0], op.result.type
    if _is_ranked(source, op.result):
        conditions = [
            arith.cmpi(_Predicate.eq, emit.size(source, dim), emit.index(size))
            for dim, size in enumerate(to.shape)
            if source.type.shape[dim] < 0 <= size
        ]
        _require_all(conditions, f"the operand of {op.name} does not have the shape of {to}")


def _copy(op: ir.Operation) -> None:
    source, target = op.operands
    if _is_ranked(source, target):
        conditions = [
            arith.cmpi(_Predicate.eq, emit.size(source, dim), emit.size(target, dim))
            for dim in range(source.type.rank)
            if min(source.type.shape[dim], target.type.shape[dim]) < 0
        ]
        _require_all(conditions, f"the sizes of the operands of {op.name} disagree")


def _sizes(op: ir.Operation) -> None:
    amounts = [value for value in op.operands if isinstance(value.type, ir.IndexType)]
    conditions = [arith.cmpi(_Predicate.sge, amount, emit.index(0)) for amount in amounts]
    _require_all(conditions, f"{op.name} is given a negative size")


def _step(op: ir.Operation) -> None:
    steps = op.opview.dynamicStep if op.name == "scf.forall" else op.opview.step
    for step in [steps] if isinstance(steps, ir.Value) else steps:
        if (ops.integer(step) or 0) <= 0:
            is_positive = arith.cmpi(_Predicate.sgt, step, emit.constant(step.type, 0))
            emit.check(is_positive, f"the step of {op.name} is not positive")


def _dim(op: ir.Operation) -> None:
    array, dim = op.operands
    if _is_ranked(array) and not _is_evident(op, dim, array.type.rank):
        exists = arith.cmpi(_Predicate.ult, dim, emit.index(array.type.rank))
        emit.check(exists, f"{array.type} has no such dimension")


_RULES: dict[str, Callable[[ir.Operation], None]] = {
    **dict.fromkeys(_SIGNED_DIVISIONS | _UNSIGNED_DIVISIONS, _division),
    **dict.fromkeys(_ARRAY_OPERAND, _access),
    **dict.fromkeys(("tensor.extract_slice", "tensor.insert_slice"), _slice),
    **dict.fromkeys(("tensor.parallel_insert_slice", "memref.subview"), _slice),
    **dict.fromkeys(("tensor.expand_shape", "memref.expand_shape"), _expand),
    **dict.fromkeys(("tensor.reshape", "memref.reshape"), _reshape),
    **dict.fromkeys(("tensor.cast", "memref.cast"), _cast),
    **dict.fromkeys(("tensor.dim", "memref.dim"), _dim),
    **dict.fromkeys(("tensor.empty", "tensor.pad", "memref.alloc", "memref.alloca"), _sizes),
    **dict.fromkeys((f"vector.{name}" for name in _MASKED), _masked_access),
    **dict.fromkeys(("scf.for", "scf.forall", "scf.parallel"), _step),
    "memref.copy": _copy,
}
