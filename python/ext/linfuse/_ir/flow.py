"""Where control flow hands a value on, unchanged."""

from collections.abc import Iterator

from mlir import ir

from linfuse._ir import ops

_LOOPS = ("scf.for", "scf.forall", "affine.for")
_YIELDS = ("scf.yield", "affine.yield", "tensor.yield", "memref.alloca_scope.return")


def uses_of(value: ir.Value) -> Iterator[tuple[ir.Operation, int]]:
    """Each op that uses `value`, and as which of its operands."""
    return ((use.owner.operation, use.operand_number) for use in value.uses)


def forwarded(op: ir.Operation, number: int) -> list[ir.Value]:
    """What operand `number` becomes, if `op` is a loop, branch, call, select or terminator."""
    name = op.name
    if name in _LOOPS:
        return _carried(op, number - len(op.operands))
    if name in _YIELDS and op.parent.name in _LOOPS:
        return _carried(op.parent, number - len(op.operands))
    if name == "scf.while" or (name == "scf.yield" and op.parent.name == "scf.while"):
        return [ops.body_of(op if name == "scf.while" else op.parent).arguments[number]]
    if name in _YIELDS:
        return [op.parent.results[number]]
    if name == "scf.condition" and number:
        return [op.parent.results[number - 1], op.parent.regions[1].blocks[0].arguments[number - 1]]
    if name == "arith.select" and number:
        return [op.result]
    if name in ("cf.br", "cf.cond_br", "cf.switch"):
        arguments = [argument for block in op.successors for argument in block.arguments]
        from_end = number - len(op.operands)
        return [arguments[from_end]] if -from_end <= len(arguments) else []
    if name == "func.call":
        blocks = callee_of(op).regions[0].blocks
        return [blocks[0].arguments[number]] if blocks else []
    if name == "func.return":
        calls = ops.find(op.parent.parent, ["func.call"])
        own = op.parent.attributes["sym_name"].value
        return [call.results[number] for call in calls if call.attributes["callee"].value == own]
    return []


def callee_of(call: ir.Operation) -> ir.OpView:
    module = next(op for op in ops.ancestors(call) if op.name == "builtin.module")
    return ir.SymbolTable(module)[call.attributes["callee"].value]


def _carried(loop: ir.Operation, from_end: int) -> list[ir.Value]:
    if -from_end > len(loop.results):
        return []
    return [list(loop.results)[from_end], list(ops.body_of(loop).arguments)[from_end]]
