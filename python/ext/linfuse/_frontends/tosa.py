"""TOSA, through upstream's passes."""

from mlir import ir
from mlir.dialects import quant

from linfuse._errors import SourceError
from linfuse._frontends import loops, rules, scalars, signs, variables
from linfuse._ir import erasure, marks, ops
from linfuse._stages.prepare.dialects import advice_for
from linfuse.passes._text import manager_for

# No `canonicalize`: see `_stages/upstream.py`.
_PASSES = (
    "tosa-to-mlprogram,func.func(tosa-optional-decompositions,tosa-make-broadcastable,tosa-to-scf,"
    "tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith{include-apply-rescale},tosa-to-tensor)"
)


def store_quantized(module: ir.Module) -> None:
    """A quantized type only describes the integers: the ops have their scales and zero points."""

    def storage(of: ir.Type) -> ir.Type:
        if not isinstance(of, quant.QuantizedType):
            return of
        make = ir.IntegerType.get_signless if of.is_signed else ir.IntegerType.get_unsigned
        return make(of.storage_type_integral_width)

    signs.retype(module, storage)


def lower(module: ir.Module, is_labelled: bool = False) -> None:
    for op in ops.nested(module.operation):
        if is_labelled and op.name.startswith("tosa."):
            op.location = ir.Location.name(marks.SOURCE_OP + op.name, op.location)
    manager = manager_for(_PASSES, module.context)
    erasure.expire_handles(module)
    try:
        manager.run(module.operation)
    except ir.MLIRError as error:
        problem = error.error_diagnostics[0]
        message = problem.message.partition(": ")[0].removesuffix(
            " that was explicitly marked illegal"
        )
        raise SourceError(
            f"{ops.place_of(problem.location)}: {message}; {advice_for('tosa')}"
        ) from None
    rules.apply(module, {**scalars.RULES, **variables.RULES, "scf.while": loops.simplify})
    rules.drop_unused(module)
