"""The stage that replaces math ops by linfuse's own routines.

A routine works on whole registers of f32 or f64: one, or without AVX-512 up to four, whose steps
then interleave. It is built once for a module, as a function that LLVM inlines, so a use costs the
compiler one call. Scalars and vectors of other lengths are padded or cut to registers, and so get
the same bits as any other lane.
"""

from collections.abc import Callable
from functools import partial
from math import prod

from mlir import ir
from mlir.dialects import func, vector

from linfuse._codegen.math import (
    arcs,
    exponential,
    hyperbolic,
    integers,
    logarithm,
    power,
    sigmoids,
    trigonometric,
)
from linfuse._codegen.math.abreast import keep_abreast
from linfuse._codegen.math.lanes import Floats, Integers
from linfuse._ir import emit, ops
from linfuse._ir.types import is_narrow_float
from linfuse._target.target import Target

Routine = Callable[..., Floats]


def expand_math(module: ir.Module, inline: bool = True) -> None:
    """Expand the math ops that have a routine. The others are left for LLVM and libm.

    Without `inline`, the routines are only those calls of libm that MLIR would not make itself.
    """
    target = Target.of(module)
    # The routines rely on a fused multiply-add, and libm is faster than emulating one.
    library = _Library(module, target, inline and (target.has("fma") or target.has("neon")))
    for op in ops.find(module.operation, {*library.names, "math.fpowi", "math.ipowi"}):
        of = op.result.type
        with ir.InsertionPoint(op), op.location:
            if _has_lanes(of):
                ops.replace(op, library.evaluate(op.name, list(op.operands)))
            elif op.name == "math.ipowi" and _is_register_of_integers(of):
                ops.replace(op, integers.ipowi(*op.operands))


def _is_register_of_integers(of: ir.Type) -> bool:
    return isinstance(of, ir.VectorType) and of.rank == 1 and of.element_type.width >= 8


def _has_lanes(of: ir.Type) -> bool:
    if isinstance(of, ir.VectorType) and of.scalable:
        return False
    return is_narrow_float(of) or isinstance(emit.element_type(of), ir.F32Type | ir.F64Type)


class _Library:
    """The routines for one target, each added to the module when it is first used."""

    def __init__(self, module: ir.Module, target: Target, inline: bool) -> None:
        self._module, self._target = module, target
        self._register_bits = 8 * target.vector_bytes
        self._has_avx512 = target.has("avx512f") and self._register_bits == 512
        self._defined: set[str] = set()
        # MLIR lowers these as exp(x) - 1 and log(1 + x), which lose every digit near zero.
        calls = {f"math.{name}": partial(self._libm, name) for name in ("expm1", "log1p")}
        self._routines = {w: self._choose_routines(w) if inline else calls for w in (32, 64)}
        self.names = self._routines[32].keys()

    def _choose_routines(self, width: int) -> dict[str, Routine]:
        split = logarithm.split_by_avx512 if self._has_avx512 else logarithm.split_by_bits
        routines: dict[str, Routine] = {
            "math.exp": exponential.exp,
            "math.exp2": exponential.exp2,
            "math.expm1": exponential.expm1,
            "math.tanh": exponential.tanh,
            "math.log": logarithm.log_by_bits,
            "math.log2": partial(logarithm.log2, split=split),
            "math.log10": partial(logarithm.log10, split=split),
            "math.log1p": partial(logarithm.log1p, split=split),
            "math.powf": partial(power.powf, split=split),
            "math.rsqrt": power.rsqrt,
            "math.erf": sigmoids.erf if width == 64 else sigmoids.erf_by_odds,
            "math.erfc": sigmoids.erfc,
            "math.asin": arcs.asin,
            "math.acos": arcs.acos,
            "math.atan": arcs.atan,
            "math.atan2": arcs.atan2,
            "math.sinh": hyperbolic.sinh,
            "math.cosh": hyperbolic.cosh,
            "math.asinh": partial(hyperbolic.asinh, split=split),
            "math.acosh": partial(hyperbolic.acosh, split=split),
            "math.atanh": partial(hyperbolic.atanh, split=split),
            "math.cbrt": partial(power.cbrt, split=split),
        }
        for name, routine, is_hard in (
            ("math.sin", trigonometric.sin, trigonometric.is_huge),
            ("math.cos", trigonometric.cos, trigonometric.is_huge),
            ("math.tan", trigonometric.tan, trigonometric.is_huge),
            ("arith.remf", power.remf, power.has_hard_remainder),
        ):
            routines[name] = partial(self._libm_where, is_hard, name, routine)
        if self._has_avx512:
            routines["math.exp"] = exponential.exp_by_table
            routines["math.exp2"] = exponential.exp2_by_table
            routines["math.log"] = partial(logarithm.log, split=split)
            routines["math.rsqrt"] = power.rsqrt_by_estimate
        if self._has_avx512 and width == 32:
            routines["math.log"] = logarithm.log_by_table
            routines["math.erf"] = sigmoids.erf_by_table
            routines["math.tanh"] = sigmoids.tanh_by_table
        return routines

    def evaluate(self, name: str, operands: emit.Values) -> ir.Value:
        """Build what the op called `name` computes from `operands`."""
        of = operands[0].type
        element = emit.element_type(of)
        if name == "math.fpowi":
            return self._integer_power(*operands)
        if isinstance(of, ir.VectorType) and of.rank != 1:
            flat = ir.VectorType.get([prod(of.shape)], element)
            lanes = [emit.op("vector.shape_cast", flat, operand) for operand in operands]
            return emit.op("vector.shape_cast", of, self.evaluate(name, lanes))
        if element.width < 32:
            single = emit.with_element(of, ir.F32Type.get())
            widened = [emit.op("arith.extf", single, operand) for operand in operands]
            return emit.op("arith.truncf", of, self.evaluate(name, widened))

        register = ir.VectorType.get([self._register_bits // element.width], element)
        call = partial(self._call, name, self._routines[element.width][name], ["alwaysinline"])
        widths = (1,) if self._has_avx512 else (1, 2, 4)
        if of in [ir.VectorType.get([n * register.shape[0]], element) for n in widths]:
            return call(operands)
        if of == element:
            result = call([emit.op("vector.broadcast", register, operand) for operand in operands])
            return emit.op(
                "vector.extract", of, result, static_position=ir.DenseI64ArrayAttr.get([0])
            )

        length, count = of.shape[0], register.shape[0]
        result = operands[0]
        for start in range(0, length, count):
            taken = [(start + lane) % length for lane in range(count)]
            piece = call([_shuffle(operand, operand, taken) for operand in operands])
            placed = [length + i - start if 0 <= i - start < count else i for i in range(length)]
            result = _shuffle(result, piece, placed)
        return result

    def _integer_power(self, base: ir.Value, exponent: ir.Value) -> ir.Value:
        """In f64, where repeated squaring would lose a unit in the last place at each step."""
        wide = emit.with_element(base.type, ir.F64Type.get())
        x = base if base.type == wide else emit.op("arith.extf", wide, base)
        operands = emit.apply("math.absf", x), emit.op("arith.sitofp", wide, exponent)
        has_routine = "math.powf" in self.names
        size = (
            self.evaluate("math.powf", operands)
            if has_routine
            else emit.apply("math.powf", *operands)
        )
        bit = emit.with_element(base.type, emit.integer_type(1))
        is_odd = exponent if exponent.type == bit else emit.op("arith.trunci", bit, exponent)
        power = emit.apply("arith.select", is_odd, emit.apply("math.copysign", size, x), size)
        if is_narrow_float(base.type):
            power = emit.op("arith.truncf", emit.with_element(wide, ir.F32Type.get()), power)
        return power if base.type == wide else emit.op("arith.truncf", base.type, power)

    def _libm(self, name: str, x: Floats) -> Floats:
        element = x.value.type.element_type
        symbol = f"{name}f" if element.width == 32 else name
        if symbol not in ir.SymbolTable(self._module.operation):
            with ir.InsertionPoint(self._module.body):
                func.FuncOp(symbol, ([element], [element]), visibility="private")
        lanes = [func.call([element], symbol, [lane]) for lane in vector.to_elements(x.value)]
        return Floats(emit.op("vector.from_elements", x.value.type, *lanes))

    def _call(self, name: str, routine: Routine, hints: list[str], on: emit.Values) -> ir.Value:
        register = on[0].type
        symbol = f"linfuse.{name}.{register.shape[0]}x{register.element_type}"
        if symbol not in self._defined:
            self._defined.add(symbol)
            types = [register] * len(on)
            attributes = {
                "sym_name": ir.StringAttr.get(symbol),
                "sym_visibility": ir.StringAttr.get("private"),
                "function_type": ir.TypeAttr.get(ir.FunctionType.get(types, [register])),
                "llvm.linkage": ir.Attribute.parse("#llvm.linkage<internal>"),
                "passthrough": ir.ArrayAttr.get([ir.StringAttr.get(hint) for hint in hints]),
            }
            with ir.InsertionPoint(self._module.body):
                function = ir.Operation.create("func.func", attributes=attributes, regions=1)
            body = function.regions[0].blocks.append(*types)
            with ir.InsertionPoint(body):
                emit.effect("func.return", routine(*map(Floats, body.arguments)).value)
            if self._target.has("avx"):
                keep_abreast(function, self._target)
        return emit.op("func.call", register, *on, callee=ir.FlatSymbolRefAttr.get(symbol))

    def _libm_where(
        self, is_hard: Callable[..., Integers], name: str, routine: Routine, *operands: Floats
    ) -> Floats:
        """Only the hard lanes take libm's result, so no lane depends on its neighbours."""
        result, hard = routine(*operands), is_hard(*operands)

        def plain(first: Floats, *others: Floats) -> Floats:
            return first.apply(name, *others)

        def mend() -> ir.Value:
            values = [operand.value for operand in operands]
            exact = self._call(f"{name}.libm", plain, ["noinline", "cold"], values)
            return result.where(hard, Floats(exact)).value

        any_of = ir.Attribute.parse("#vector.kind<or>")
        any_hard = emit.op("vector.reduction", emit.integer_type(1), hard.value, kind=any_of)
        return Floats(emit.choose(any_hard, mend, result.value))


def _shuffle(first: ir.Value, second: ir.Value, lanes: list[int]) -> ir.Value:
    of = ir.VectorType.get([len(lanes)], first.type.element_type)
    return emit.op("vector.shuffle", of, first, second, mask=ir.DenseI64ArrayAttr.get(lanes))
