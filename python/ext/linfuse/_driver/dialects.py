"""From a program in TOSA, StableHLO or torch-mlir's dialects to one function of Linalg."""

from contextlib import suppress

from mlir import ir

from linfuse._dialects import foreign, rules, scalars, signs, stablehlo, tm_tensor, tosa, variables
from linfuse._dialects.advice import advice_for
from linfuse._dialects.child.reader import KEPT
from linfuse._dialects.stablehlo.control import embed_computations, inline_calls
from linfuse._driver import source
from linfuse._driver.entry import callee_of, choose
from linfuse._ir import ops


def from_tosa(module: ir.Module, entry: str | None, lowers: bool) -> None:
    """Unless it `lowers`, it leaves the ops to a user's steps, and then to `prepare`."""
    with module.context, ir.Location.unknown():
        tosa.use_signless_types(module, _isolate(module, entry))
        if lowers:
            tosa.lower(module)
            _finish(module)


def from_stablehlo(content: source.Content, entry: str | None) -> ir.Module:
    text = foreign.read("stablehlo", content.decoded, stablehlo.RULES)
    module = source.parse(source.Content(text), is_lenient=True)
    with module.context, ir.Location.unknown():
        embed_computations(module)
        function = _isolate(module, entry)
        inline_calls(module, function, source.MOST_OPS)
        signs.drop(module, function)
        rules.apply(module, {**scalars.RULES, **variables.RULES, **stablehlo.RULES})
        rules.apply(module, scalars.RULES)  # For the copies of regions.
        _drop_attributes(module)
        _finish(module)
    return module


def from_torch_mlir(program: ir.Module | source.Content, entry: str | None) -> ir.Module:
    module = _with_generic_ops(program) if isinstance(program, source.Content) else program
    with module.context, ir.Location.unknown():
        _isolate(module, entry)
        for op in ops.nested(module.operation):
            if rules.name_of(op) in tm_tensor.RULES:
                rules.label(op)
        rules.apply(module, {**variables.RULES, **tm_tensor.RULES})
        _finish(module)
    return module


def _with_generic_ops(content: source.Content) -> ir.Module:
    """Only torch-mlir can read its ops in their custom form. It need not see the weights."""
    with suppress(source.ForeignSource):
        return source.parse(content, is_lenient=True)
    code, weights = (content.data, b"") if content.is_bytecode else source.split(content.decoded)
    text = foreign.read("tm_tensor", code)
    return source.parse(source.Content(text + weights), is_lenient=True)


def _isolate(module: ir.Module, entry: str | None) -> ir.Operation:
    """Erase the functions that the entry function does not reach, which need not be able to run."""
    functions = {op.attributes["sym_name"].value: op for op in ops.functions(module)}
    pending = [name := choose(functions, entry)]
    for function in functions.values():
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    chosen = functions[name]
    del chosen.attributes["sym_visibility"]
    while pending:
        if reached := functions.pop(pending.pop(), None):
            pending += map(callee_of, ops.find(reached, ("func.call", "func.constant")))
    ops.erase(functions.values())
    return chosen


def _drop_attributes(module: ir.Module) -> None:
    """Those of other projects, such as shardings, could not be read back without their dialects."""
    for op in ops.nested(module.operation):
        for name in list(op.attributes):
            is_foreign = "." in name and not name.startswith(("linfuse.", "llvm.", "linalg."))
            if is_foreign or name in ("arg_attrs", "res_attrs"):
                del op.attributes[name]


def _finish(module: ir.Module) -> None:
    rules.drop_unused(module)
    for op in ops.nested(module.operation):
        if op.name.startswith((KEPT, "tm_tensor.")):
            rules.refuse(op, advice_for(rules.name_of(op).partition(".")[0]))
    source.verify(module)
