"""A function for each named Linalg op that MLIR's own Python definitions list."""

from math import prod

from mlir import ir
from mlir.dialects.linalg.opdsl.lang import DefinedOpCallable, LinalgOpConfig
from mlir.dialects.linalg.opdsl.ops import core_named_ops

_SIZES = [3, 2, 5, 2, 4, 3, 2, 3, 2]
_BY_HAND = {
    "batch_matmul": ("", ["2x3x4", "2x4x5", "2x3x5"]),
    "batch_reduce_matmul": ("", ["2x3x4", "2x4x5", "3x5"]),
    "matmul": ("", ["3x4", "4x5", "3x5"]),
    "contract": (
        "indexing_maps = [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (n, k)>, "
        "affine_map<(m, n, k) -> (m, n)>]",
        ["4x3", "5x4", "3x5"],
    ),
    "elementwise": ("kind=#linalg.elementwise_kind<mul>", ["3x4"] * 3),
}
_WITH_SUFFIX = {
    "broadcast": ("", ["4", "3x4"], "dimensions = [0]"),
    "map": ("{ arith.addf }", ["3x4"] * 3, ""),
    "reduce": ("{ arith.addf }", ["3x4", "3"], "dimensions = [1]"),
    "transpose": ("", ["3x4", "4x3"], "permutation = [1, 0]"),
}


def named_ops():
    """The text of a function of one op, by the op's name."""
    found = {}
    for name, definition in vars(core_named_ops).items():
        if isinstance(definition, DefinedOpCallable):
            with ir.Context() as context:
                (config,) = LinalgOpConfig.from_linalg_op_def(definition.op_def, context)
                found[name] = _function(name, "", _operand_types(name, config.structured_op))
    for name, (prefix, shapes, *suffix) in (_BY_HAND | _WITH_SUFFIX).items():
        found[name] = _function(name, prefix, [f"tensor<{s}xf32>" for s in shapes], *suffix)
    return found


def _operand_types(name, op):
    is_integer = name.endswith(("_q", "unsigned")) or name.startswith("quantized")
    element, types = "i32" if is_integer else "f32", []
    for operand in op.ordered_operands:
        kind = operand.operand_def.kind.name
        if kind == "SCALAR":
            types.append(
                "f64"
                if operand.name in ("min", "max")
                else "i32"
                if operand.name == "seed"
                else element
            )
        elif kind.endswith("TENSOR"):
            results = operand.indexing_map.results
            shape = [_last(result) + 1 for result in results] if op.iterator_types else [3, 4]
            of = "i1" if name == "select" and not types else element
            types.append(f"tensor<{'x'.join([*map(str, shape), of])}>")
    return types


def _last(expression):
    """The last index of a subscript, with strides and dilations of one."""
    if isinstance(expression, ir.AffineDimExpr):
        return _SIZES[expression.position] - 1
    if isinstance(expression, ir.AffineSymbolExpr):
        return 1
    combine = sum if isinstance(expression, ir.AffineAddExpr) else prod
    return combine([_last(expression.lhs), _last(expression.rhs)])


def _function(name, prefix, types, suffix=None):
    *inputs, output = types
    names = [f"%in{n}" for n in range(len(inputs))]
    parameters = ", ".join(f"{n}: {t}" for n, t in zip([*names, "%out"], types, strict=True))
    return f"""func.func @main({parameters}) -> {output} {{
      %result = linalg.{name} {prefix} ins({", ".join(names)} : {", ".join(inputs)})
          outs(%out : {output}) {f"-> {output}" if suffix is None else suffix}
      return %result : {output}
    }}"""
