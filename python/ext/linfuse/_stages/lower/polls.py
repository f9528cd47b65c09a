"""Lets a signal end a long call: code that may run for long asks the runtime whether to stop.

    scf.for %i = %c0 to %n step %c1 {        %due = call @linfuse_poll()
      ...                             ==>    scf.for %i = %c0 to %n step %c1 {
    }                                          if (load %due) call @linfuse_poll()
                                               ...

The runtime polls between tiles, so a kernel whose tiles are known to be short is left as it is.
Work is counted in cheap ops, and is an upper bound.
"""

from math import ceil, inf, prod

from mlir import ir
from mlir.dialects import cf

from linfuse import _native
from linfuse._ir import emit, flow, marks, ops
from linfuse._ir.generic import Generic
from linfuse._stages.lower import abi

# On a task that needs no poll: the most work that one call of it does.
_WORK = "linfuse.work"

_MOST_WORK = 1 << 26  # Between two polls: about 20 ms.
_COSTLY_OPS = ("math.", "complex.", "arith.remf", "memref.alloc", "memref.load")
_COSTLY_WORK = 32
_GENERIC_SPEEDUP = 4  # Most run in vectors, and the others still take well under a second.
# A loop with no more than this in each step, that moves through an array, is a microkernel's
# innermost. A poll would slow it, and the size of memory bounds its time.
_MOST_STEP_WORK = 1 << 10
_SWEEP_WORK = _MOST_WORK // 8

LOOPS = ("scf.for", "scf.while", "scf.parallel", "scf.forall", "affine.for", "affine.parallel")
_PLAIN_OPS = ("arith.", "math.", "vector.broadcast")  # The most common that have no regions.
_CALLS = ("func.call", "func.call_indirect", "llvm.call")


def mark_if_short(task: ir.OpView, tiles: int) -> None:
    """Spare `task` the search for long loops, if `tiles` tiles of it cannot take long.

    This looks at generics, whose sizes are evident. Those of the loops made from them are not.
    """

    def work_of(op: ir.OpView) -> float:
        name = op.operation.name
        if name.startswith(_PLAIN_OPS) or not op.regions:
            return inf if name in _CALLS else _own_work(op, name)
        inner = sum(work_of(o) for region in op.regions for block in region for o in block)
        if name == "linalg.generic":
            return _most_points(Generic(op)) * inner / _GENERIC_SPEEDUP
        if name == "scf.for" and _uncast(op.operands[1]) == ops.body_of(task).arguments[2]:
            return tiles * inner
        is_loop = name in LOOPS or name.startswith("linalg.")
        return _most_trips(op.operation) * inner if is_loop else inner

    if (work := work_of(task)) <= _MOST_WORK:
        task.attributes[_WORK] = marks.encode(int(work))


def insert_polls(module: ir.Module) -> None:
    runtime = abi.Runtime(module)
    for function in list(module.body.operations):
        if (
            function.operation.name in ("func.func", "llvm.func")
            and _WORK not in function.attributes
        ):
            _Poller(function.operation, runtime).cover(function.operation)


class _Poller:
    def __init__(self, function: ir.Operation, runtime: abi.Runtime) -> None:
        self._function, self._runtime = function, runtime
        self._due: ir.Value | None = None

    def cover(self, op: ir.Operation) -> float:
        """Add polls inside `op`, and return the work that it may do without one."""
        if (name := op.name) in _CALLS:
            return self._work_of_call(op)
        if name.startswith(_PLAIN_OPS) or not op.regions:
            return _own_work(op, name)
        inner = sum(map(self._cover_region, op.regions))
        if name not in LOOPS:
            return inner
        if (total := _most_trips(op) * inner) <= _MOST_WORK:
            return total
        if name == "scf.for" and inner <= _MOST_STEP_WORK and _is_sweep(op):
            return _SWEEP_WORK
        with ir.InsertionPoint.at_block_begin(ops.body_of(op)), op.location:
            self._poll_if_due()
        return inner

    def _cover_region(self, region: ir.Region) -> float:
        work, earlier = 0.0, set()
        for block in list(region.blocks):
            earlier.add(block)
            for op in [view.operation for view in block]:
                own = self.cover(op)
                goes_back = len(earlier) > 1 and not earlier.isdisjoint(op.successors)
                if goes_back or (work > _MOST_WORK and own >= _SWEEP_WORK) or work > 4 * _MOST_WORK:
                    with ir.InsertionPoint(op), op.location:
                        self._runtime.call("linfuse_poll")
                    work = 0
                work += own
        return work

    def _work_of_call(self, call: ir.Operation) -> float:
        name = call.attributes["callee"].value if "callee" in call.attributes else ""
        if name in abi.RUNTIME_FUNCTIONS:
            return _COSTLY_WORK
        attributes = self._runtime.symbols[name].attributes if name else {}
        return attributes[_WORK].value if _WORK in attributes else _MOST_WORK

    def _poll_if_due(self) -> None:
        if self._due is None:
            with ir.InsertionPoint.at_block_begin(ops.body_of(self._function)):
                (self._due,) = self._runtime.call("linfuse_poll")
        flag = emit.op("llvm.load", emit.integer_type(8), self._due, volatile_=ir.UnitAttr.get())
        is_due = emit.op("arith.trunci", emit.integer_type(1), flag)
        region = ir.Operation.create("scf.execute_region", regions=1).regions[0]
        test, due, done = (region.blocks.append() for _ in range(3))
        with ir.InsertionPoint(test):
            # With these weights, registers are saved around the call and not in the loop.
            cf.CondBranchOp(is_due, [], [], due, done, branch_weights=[1, 1 << 20])
        with ir.InsertionPoint(due):
            self._runtime.call("linfuse_poll")
            cf.BranchOp([], done)
        with ir.InsertionPoint(done):
            emit.effect("scf.yield")


def _own_work(op: ops.Op, name: str) -> float:
    if name == "memref.copy":
        source = op.operands[0]
        is_ranked = isinstance(source.type, ir.MemRefType)
        sizes = [_most_size(source, n) for n in range(source.type.rank)] if is_ranked else [inf]
        return min(_MOST_WORK, prod(sizes))
    return _COSTLY_WORK if name.startswith(_COSTLY_OPS) else 1


def _most_points(generic: Generic) -> float:
    sizes = [inf if size is None else size for size in generic.extents]
    for operand in generic.operands if inf in sizes else ():
        for dim, loop in enumerate(operand.dim_loops):
            if loop is not None:
                sizes[loop] = min(sizes[loop], _most_size(operand.value, dim))
    return prod(sizes)


def _most_size(buffer: ir.Value, dim: int) -> float:
    bound, _ = _native.size_bounds(buffer, dim)
    return inf if bound is None else max(bound, 1)


def _most_trips(loop: ir.Operation) -> float:
    if loop.name != "scf.for" or "unsignedCmp" in loop.attributes:
        return inf
    lower, step = ops.integer(loop.operands[0]), ops.integer(loop.operands[2])
    upper = _most(loop.operands[1])
    return (
        inf if lower is None or not step or upper == inf else max(ceil((upper - lower) / step), 1)
    )


def _most(value: ir.Value) -> float:
    """An upper bound of an integer, and at least one."""
    if (number := ops.integer(value)) is not None:
        return max(number, 1)
    if least := ops.producer(value, "arith.minsi"):
        return min(map(_most, least.operands))
    if least := ops.producer(value, "affine.min"):
        results = least.attributes["map"].value.results
        known = [max(e.value, 1) for e in results if isinstance(e, ir.AffineConstantExpr)]
        return min(known, default=inf)
    return inf


def _uncast(value: ir.Value) -> ir.Value:
    cast = ops.producer(value, "arith.index_cast")
    return cast.operands[0] if cast else value


def _is_sweep(loop: ir.Operation) -> bool:
    """Whether the position of `loop`, or a multiple of it, is the offset of a pointer."""
    users = [op for op, _ in flow.uses_of(ops.body_of(loop).arguments[0])]
    users += [u for op in users if op.name == "arith.muli" for u, _ in flow.uses_of(op.result)]
    return any(op.name == "llvm.getelementptr" for op in users)
