"""StableHLO's loops, branches and calls."""

from mlir import ir
from mlir.dialects import arith, func

from linfuse._dialects import loops, rules, scalars
from linfuse._errors import UNNAMED_SOURCE, SourceError
from linfuse._ir import emit, marks, ops


def embed_computations(module: ir.Module) -> None:
    """Give a custom call a region that calls the function that it names, as other ops have."""
    symbols = ir.SymbolTable(module.operation)
    for op in ops.find(module.operation, [rules.KEPT + "stablehlo.custom_call"]):
        names = marks.get(op, "called_computations", [])
        if len(names) != 1 or names[0].value not in symbols:
            continue
        of, own = (
            symbols[names[0].value].type,
            {name: op.attributes[name] for name in op.attributes},
        )
        with ir.InsertionPoint(op), op.location:
            new = ir.Operation.create(op.name, op.results.types, list(op.operands), own, regions=1)
            block = new.regions[0].blocks.append(*of.inputs)
            with ir.InsertionPoint(block):
                call = func.CallOp(of.results, names[0], list(block.arguments))
                emit.effect(rules.KEPT + "stablehlo.return", *call.results)
        ops.replace(op, *new.results)


def inline_calls(module: ir.Module, entry: ir.Operation, most_ops: int) -> None:
    """JAX passes sizes and counters to functions. MLIR inlines none that has unknown ops."""
    functions = {op.attributes["sym_name"].value: op for op in ops.functions(module)}
    lengths = {name: len(ops.nested(op)) for name, op in functions.items()}
    count = 0
    while calls := ops.find(entry, ["func.call"]):
        names = [call.attributes["callee"].value for call in calls]
        count += sum(lengths.get(name, 0) for name in names)
        if count > most_ops or entry.attributes["sym_name"].value in names:
            raise SourceError(
                f"{UNNAMED_SOURCE} is recursive, or has more than the limit of {most_ops:,} ops "
                "once its calls are inlined"
            )
        known = [(call, name) for call, name in zip(calls, names, strict=True) if name in functions]
        for call, name in known:
            with ir.InsertionPoint(call):
                copy = functions[name].clone()
                for op in ops.nested(copy):  # JAX gives no line to the ops of its own functions.
                    if not ops.position_of(op.location):
                        op.location = ir.Location.callsite(op.location, [call.location])
                results = rules.splice(ops.body_of(copy), list(call.operands))
                copy.erase()
            ops.replace(call, *results)
        if not known:
            break
    ops.erase(op for op in functions.values() if op != entry)


def _while(op: ir.Operation) -> emit.Values:
    types = list(op.results.types)
    loop = ir.Operation.create(
        "scf.while", types, rules.cast_like(op.operands, op.results), regions=2
    )
    test, body = (region.blocks.append(*types) for region in loop.regions)

    def splice(region: int, block: ir.Block) -> list[ir.Value]:
        own = op.regions[region].blocks[0]
        return rules.splice(own, rules.cast_like(block.arguments, own.arguments))

    with ir.InsertionPoint(test):
        emit.effect("scf.condition", scalars.element(splice(0, test)[0]), *test.arguments)
    with ir.InsertionPoint(body):
        emit.effect("scf.yield", *rules.cast_like(splice(1, body), op.results))
    results = loops.simplify(loop)
    loop.erase()
    assert results is not None
    return results


def _branch(op: ir.Operation, number: int) -> emit.Values:
    return rules.cast_like(rules.splice(op.regions[number].blocks[0], []), op.results)


def _if(op: ir.Operation) -> emit.Values:
    condition = scalars.element(op.operands[0])
    return emit.branch(condition, op.results.types, lambda: _branch(op, 0), lambda: _branch(op, 1))


def _case(op: ir.Operation) -> emit.Values:
    """An index that is out of range chooses the last branch."""
    choice = scalars.element(op.operands[0])

    def among(numbers: range) -> emit.Values:
        if len(numbers) == 1:
            return _branch(op, numbers[0])
        low, high = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
        is_low = arith.cmpi(arith.CmpIPredicate.ult, choice, emit.constant(choice.type, high[0]))
        return emit.branch(is_low, op.results.types, lambda: among(low), lambda: among(high))

    return among(range(len(op.regions)))


def _tuple_element(op: ir.Operation) -> ir.Value | None:
    whole = ops.producer(op.operands[0], rules.KEPT + "stablehlo.tuple")
    return whole and whole.operands[op.attributes["index"].value]


RULES: dict[str, rules.Rule] = {
    "stablehlo.case": _case,
    "stablehlo.get_tuple_element": _tuple_element,
    "stablehlo.if": _if,
    "stablehlo.while": _while,
}
