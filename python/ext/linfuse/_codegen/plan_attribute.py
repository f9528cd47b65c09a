"""A plan as the attribute `linfuse.plan`, which a user may have written, in part or wrongly."""

from dataclasses import fields, replace
from math import prod
from typing import Any

from mlir import ir

from linfuse._codegen.memory import Access
from linfuse._codegen.nest import Nest
from linfuse._codegen.plan import Plan, cut_reductions, longest, loops_of
from linfuse._errors import SourceError
from linfuse._ir import marks, ops
from linfuse._target.target import Target

# Within the attribute: the plan for rows whose stride turns out not to be 1.
_STRIDED = "if_strided"
_BLANK = Plan(-1, 0, {})
_BLOCKS = ("register_block", "cache_block")
_NUMBERS = ("vector_loop", "interleaved", "reused", "least_streamed_bytes")
_NAMES = [field.name for field in fields(Plan) if field.name not in ("lanes", "steps")]
# Far above any register file. It bounds the length of the code.
_MOST_UNROLLED_VECTORS = 256


def write(op: ops.Op, has_strided_rows: bool, plan: Plan, loops: int) -> None:
    """Defaults are left out."""
    entries = {n: value for n, value in fields_of(plan).items() if value != getattr(_BLANK, n)}
    written, old = _entries(op, encode(entries, loops)), _entries(op)
    if has_strided_rows:
        written = old | {_STRIDED: ir.DictAttr.get(written)}
    elif _STRIDED in old:
        written[_STRIDED] = old[_STRIDED]
    op.attributes[marks.PLAN] = ir.DictAttr.get(written)


def fields_of(plan: Plan) -> dict[str, Any]:
    return {name: getattr(plan, name) for name in _NAMES}


def listed(given: dict[str, Any], loops: int) -> dict[str, Any]:
    """The same with a list for each block: a size for each loop, and 0 where it has none."""
    blocks = {
        name: [given[name].get(n, 0) for n in range(loops)] for name in given.keys() & _BLOCKS
    }
    return given | blocks


def encode(given: dict[str, Any], loops: int) -> ir.DictAttr:
    return marks.encode(listed(given, loops))


def read(op: ops.Op, has_strided_rows: bool = False) -> dict[str, Any]:
    """The fields of a `Plan` that the attribute of `op` has."""
    entries = _entries(op)
    strided = entries.pop(_STRIDED, None)
    if has_strided_rows:
        entries = {} if strided is None else _entries(op, strided)
    return {name: _decode(op, name, value) for name, value in entries.items()}


def within(nest: Nest, op: ops.Op, given: dict[str, Any]) -> dict[str, Any]:
    """`given`, less what it says of loops that run once. A tile may have more of those."""
    loops, count = nest.loops, len(nest.extents)
    if wrong := [loop for loop in named_loops(given) if loop not in range(count)]:
        raise _refusal(op, f"the op has no loop {wrong[0]}")
    if given and "vector_loop" not in given:
        raise _refusal(op, "it has to name the vector_loop")
    if given.get("vector_loop") not in loops:
        return {}
    kept = dict(given)
    for name in given.keys() & _BLOCKS:
        kept[name] = {loop: size for loop, size in given[name].items() if loop in loops}
    if "loop_order" in given:
        kept["loop_order"] = tuple(loop for loop in given["loop_order"] if loop in loops)
    return kept


def named_loops(given: dict[str, Any]) -> set[int]:
    listed = {loop for name in (*_BLOCKS, "loop_order") for loop in given.get(name, ())}
    return listed | {given["vector_loop"]} if "vector_loop" in given else listed


def checked(nest: Nest, op: ops.Op, given: dict[str, Any], target: Target, is_whole: bool) -> Plan:
    """The plan with the `given` fields, unless it would change results or cannot be followed."""
    if given.get("vector_loop") not in nest.loops:
        raise _refusal(op, f"the vector_loop has to be one of {nest.loops}")
    plan = replace(Plan.along(given["vector_loop"], nest, target), **given)
    reason = _why_not_vectorized(nest, plan) or _why_not_run(nest, plan, is_whole)
    if is_whole or "register_block" in given:
        reason = reason or _why_not_blocked(nest, plan)
    if reason:
        raise _refusal(op, reason)
    return plan


def _why_not_vectorized(nest: Nest, plan: Plan) -> str | None:
    loop = plan.vector_loop
    if nest.reduces[loop] and not nest.may_reorder:
        return f"loop {loop} has to run in order, so it cannot be the vector_loop"
    inputs = [n for n, source in enumerate(nest.inputs) if isinstance(source, Access)]
    along = [n for n, a in enumerate(nest.inputs) if isinstance(a, Access) and a.depends_on(loop)]
    allowed = {
        "packed": along,
        "passing": inputs,
        "read_ahead": range(len(nest.inputs)),
        "uncached": range(len(nest.inputs) + len(nest.outputs)),
    }
    for name, numbers in allowed.items():
        if wrong := [n for n in getattr(plan, name) if n not in numbers]:
            return f"{name} lists operand {wrong[0]}, but can list only {list(numbers)}"
    if plan.reused not in (None, *inputs):
        return f"reused can be only one of {inputs}"
    has_dot = any(step.name == marks.DOT_PRODUCT for step in nest.body.instructions)
    if plan.interleaved not in ((1,) if has_dot else (1, 2, 4)):
        return f"{plan.interleaved} vectors cannot be interleaved"
    return None


def _why_not_blocked(nest: Nest, plan: Plan) -> str | None:
    block, loop = plan.register_block, plan.vector_loop
    if not block.get(loop) or block[loop] % plan.lanes:
        return f"along loop {loop}, the register_block has to be whole vectors of {plan.lanes}"
    if wrong := [n for n, size in block.items() if nest.reduces[n] and n != loop and size > 1]:
        return f"the register_block cannot span loop {wrong[0]}, which is a reduction"
    if prod(block.values()) > _MOST_UNROLLED_VECTORS * plan.lanes:
        return f"the register_block has more than {_MOST_UNROLLED_VECTORS} vectors"
    return None


def _why_not_run(nest: Nest, plan: Plan, is_whole: bool) -> str | None:
    order = list(plan.loop_order)
    if not (order or is_whole):
        return None
    reductions = [loop for loop in order if nest.reduces[loop]]
    if sorted(order) != nest.loops or order[len(order) - len(reductions) :] != reductions:
        return f"the loop_order has to list the loops {nest.loops}, with the reductions last"
    if plan.vector_loop in reductions[:-1]:
        return "a vector_loop that is a reduction has to be last in the loop_order"
    if not nest.may_reorder:
        cut = cut_reductions(nest, plan.cache_block)
        outer = [loop for loop in reductions if loop < max(cut, default=0)]
        if reductions != sorted(reductions) or any(plan.cache_block.get(n) != 1 for n in outer):
            return f"the loops {sorted(reductions)} have to run in order"
    for source in (nest.inputs[n] for n in plan.packed if is_whole):
        assert isinstance(source, Access)
        if wrong := [n for n in loops_of(nest, source) if longest(nest, plan, n) is None]:
            return f"packing needs a cache_block along loop {wrong[0]}, whose size is dynamic"
    return None


def _entries(op: ops.Op, plan: ir.Attribute = None) -> dict[str, ir.Attribute]:
    if plan is None and marks.PLAN not in op.attributes:
        return {}
    if not isinstance(plan := op.attributes[marks.PLAN] if plan is None else plan, ir.DictAttr):
        raise _refusal(op, "it has to be a dictionary")
    return {named.name: named.attr for named in plan}


def _decode(op: ops.Op, name: str, value: ir.Attribute) -> Any:
    if name not in _NAMES:
        raise _refusal(op, f"it has no field {name!r}, only {', '.join(_NAMES)}")
    if name in _NUMBERS or isinstance(getattr(_BLANK, name), bool):
        kind, wanted = (
            (ir.IntegerAttr, "an integer") if name in _NUMBERS else (ir.BoolAttr, "a bool")
        )
        if not isinstance(value, kind):
            raise _refusal(op, f"{name} has to be {wanted}")
        return value.value
    if not isinstance(value, ir.DenseI64ArrayAttr) or min(value, default=0) < 0:
        raise _refusal(op, f"{name} has to be an array<i64: ...> without negative numbers")
    return {n: size for n, size in enumerate(value) if size} if name in _BLOCKS else tuple(value)


def _refusal(op: ops.Op, reason: str) -> SourceError:
    return SourceError(f"{ops.place_of(op.location)}: cannot follow {marks.PLAN}: {reason}")
