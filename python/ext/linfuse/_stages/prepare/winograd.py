"""Linalg's Winograd transforms, through upstream's decomposition, which only a script can reach."""

from mlir import ir
from mlir.dialects.transform import interpreter

from linfuse._errors import SourceError
from linfuse._ir import erasure, ops

OPS = tuple(f"linalg.winograd_{part}_transform" for part in ("filter", "input", "output"))

_SCRIPT = f"""module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @decompose(%root: !transform.any_op {{transform.readonly}}) {{
    %ops = transform.structured.match ops{{[{", ".join(f'"{name}"' for name in OPS)}]}} in %root
        : (!transform.any_op) -> !transform.any_op
    transform.foreach %ops : !transform.any_op {{
    ^bb0(%op: !transform.any_op):
      %new = transform.structured.decompose_winograd_op %op
          : (!transform.any_op) -> !transform.any_op
    }}
    transform.yield
  }}
}}"""


def decompose(module: ir.Module) -> None:
    for op in ops.find(module.operation, OPS):
        types = [operand.type for operand in op.operands]
        if not all(
            of.has_static_shape and isinstance(of.element_type, ir.FloatType) for of in types
        ):
            raise SourceError(
                f"{ops.place_of(op.location)}: cannot run {op.name} on {types[0]}; give it static "
                "sizes and floats, or keep the convolution"
            )
    script = ir.Module.parse(_SCRIPT, module.context)
    erasure.expire_handles(module)
    interpreter.apply_named_sequence(module, script.body.operations[0], script)
