"""The shape of every tensor of a function, in terms of the shapes of its arguments."""

from mlir import ir

from linfuse import _native
from linfuse._ir import marks, ops
from linfuse._ir.shapes.polynomial import Shape, Size, product
from linfuse._ir.shapes.symbols import Predicate, Symbols

_ARITHMETIC = {
    f"arith.{name}"
    for name in [
        "addi",
        "subi",
        "muli",
        "divsi",
        "floordivsi",
        "ceildivsi",
        "minsi",
        "maxsi",
        "cmpi",
        "select",
    ]
}
_AFFINE_OPS = {
    ir.AffineAddExpr: "arith.addi",
    ir.AffineMulExpr: "arith.muli",
    ir.AffineFloorDivExpr: "arith.floordivsi",
    ir.AffineCeilDivExpr: "arith.ceildivsi",
}


class Sizes:
    """An analysis of one function, which also builds the values of the sizes that it finds.

    It takes each `cf.assert` of the entry block that compares early sizes for a fact about the
    whole function. That holds once `resolve_sizes` has moved them to the top.
    """

    def __init__(self, function: ir.Operation) -> None:
        entry = function.regions[0].blocks[0]
        self.symbols = Symbols(entry)
        # The asserts on early sizes, each with its condition, or with 1 if it cannot fail.
        self.checks: list[tuple[ir.Operation, Size]] = []
        self._shapes: dict[ir.Value, Shape] = {}
        self.has_empty_tensor = any(map(_is_empty, entry.arguments.types))
        for argument in entry.arguments:
            if _is_dynamic(argument.type):
                self._shapes[argument] = tuple(
                    size if size >= 0 else self.symbols.argument_dim(argument, dim)
                    for dim, size in enumerate(argument.type.shape)
                )
        for op in _native.find_on_sizes(function):
            self._visit(op, entry)

    def value(self, value: int | ir.Value) -> Size:
        """What an `index`, `i64` or `i1` value equals."""
        if isinstance(value, int):
            return value
        if value in self.symbols.values:
            return self.symbols.resolve(self.symbols.values[value])
        number = ops.number(value)
        return self.symbols.unknown(value) if number is None else int(number)

    def shape(self, tensor: ir.Value) -> Shape:
        """The sizes of a ranked tensor."""
        if self._shapes and tensor in self._shapes:
            return tuple(map(self.symbols.resolve, self._shapes[tensor]))
        if not (shape := tuple(tensor.type.shape)) or min(shape) >= 0:
            return shape
        return tuple(
            size if size >= 0 else self.symbols.unknown(tensor, dim)
            for dim, size in enumerate(shape)
        )

    def record(self, tensor: ir.Value, shape: Shape) -> ir.Value:
        """Note the shape of a tensor that a rewrite has built, and return the tensor."""
        if not tensor.type.has_static_shape:
            self._shapes[tensor] = shape
        return tensor

    def operand(self, size: Size) -> int | ir.Value:
        """`size` as an entry of a list of sizes: a number, or else an `index` value."""
        return size if isinstance(size, int) else self.symbols.compute(size)

    def _visit(self, op: ir.Operation, entry: ir.Block) -> None:
        if op.name == "cf.assert" and op.block == entry:
            self._learn(op)
        for position, result in enumerate(op.results):
            kind = result.type
            self.has_empty_tensor |= _is_empty(kind)
            if _is_dynamic(kind) and (shape := self._infer_shape(op, position)):
                pairs = zip(kind.shape, shape, strict=True)
                self._shapes[result] = tuple(a if a >= 0 else b for a, b in pairs)
            elif _is_tracked(kind) and (size := self._infer_value(op)) is not None:
                self.symbols.values[result] = size

    def _learn(self, check: ir.Operation) -> None:
        condition = self.value(check.operands[0])
        if self.symbols.holds(condition):
            self.checks.append((check, 1))
        elif self.symbols.is_early(condition):
            self.checks.append((check, condition))
            if condition != 0:
                self.symbols.assume(condition)

    def _infer_value(self, op: ir.Operation) -> Size | None:
        name, operands = op.name, list(op.operands)
        if name == "tensor.dim":
            return self.dim(op)
        if not operands or not all(_is_tracked(operand.type) for operand in operands):
            return None
        values = [self.value(operand) for operand in operands]
        if _is_condition(operands[-1].type):
            if name == "arith.extui":
                return self.symbols.apply("arith.select", [values[0], 1, 0])
            return self.symbols.apply(name, values) if name in ("arith.andi", "arith.ori") else None
        if name == "arith.index_cast" and not _is_condition(op.result.type):
            return values[0]
        if name == "affine.apply":
            expression = op.attributes["map"].value
            return self._evaluate(expression.results[0], values, expression.n_dims)
        if name == "arith.cmpi":
            return self.symbols.apply(name, values, Predicate(op.attributes["predicate"].value))
        return self.symbols.apply(name, values) if name in _ARITHMETIC else None

    def dim(self, op: ir.Operation) -> Size | None:
        """The result of a `tensor.dim`, if it names a dimension that its tensor has."""
        tensor, dim = op.operands[0], self.value(op.operands[1])
        if isinstance(tensor.type, ir.RankedTensorType) and isinstance(dim, int):
            return self.shape(tensor)[dim] if 0 <= dim < tensor.type.rank else None
        return None

    def _evaluate(self, expr: ir.AffineExpr, values: list[Size], dims: int) -> Size | None:
        if isinstance(expr, ir.AffineConstantExpr):
            return int(expr.value)
        if isinstance(expr, ir.AffineDimExpr | ir.AffineSymbolExpr):
            return values[int(expr.position) + dims * isinstance(expr, ir.AffineSymbolExpr)]
        left, right = (self._evaluate(side, values, dims) for side in (expr.lhs, expr.rhs))
        if left is None or right is None or type(expr) not in _AFFINE_OPS:
            return None
        return self.symbols.apply(_AFFINE_OPS[type(expr)], [left, right])

    def _infer_shape(self, op: ir.Operation, position: int) -> Shape | None:
        operands = list(op.operands)
        if any(isinstance(operand.type, ir.UnrankedTensorType) for operand in operands):
            return None
        declared = op.results[position].type.shape
        match op.name:
            case "linalg.generic":
                return self.shape(operands[position - len(op.results)])
            case "tensor.insert" | "tensor.insert_slice":
                return self.shape(operands[1])
            case "scf.if" if marks.VERSION in op.attributes:
                return self.shape(ops.terminator_of(op.regions[1].blocks[0]).operands[position])
            case "tensor.cast":
                return self.shape(operands[0])
            case "tensor.empty":
                return tuple(map(self.value, ops.mixed(declared, iter(operands))))
            case "tensor.splat":
                return tuple(map(self.value, ops.mixed(declared, iter(operands[1:]))))
            case "tensor.expand_shape":
                static = op.attributes["static_output_shape"]
                return tuple(map(self.value, ops.mixed(static, iter(operands[1:]))))
            case "tensor.collapse_shape":
                source = self.shape(operands[0])
                groups = op.attributes["reassociation"]
                return tuple(product(source[dim.value] for dim in group) for group in groups)
            case "tensor.extract_slice":
                # Only sizes that are statically 1 can be missing from the result.
                dynamic = map(self.value, op.opview.sizes)
                return tuple(size if size >= 0 else next(dynamic) for size in declared)
            case "tensor.pad":
                low, high = self.padding(op)
                source = self.shape(operands[0])
                return tuple(a + b + c for a, b, c in zip(low, source, high, strict=True))
            case "tensor.reshape":
                elements = ops.producer(operands[1], "tensor.from_elements")
                if elements and _is_tracked(kind := operands[1].type.element_type):
                    return (
                        None if _is_condition(kind) else tuple(map(self.value, elements.operands))
                    )
        return None

    def padding(self, pad: ir.Operation) -> tuple[Shape, Shape]:
        """How much a `tensor.pad` adds before and after each dimension."""
        amounts = iter(list(pad.operands)[1:])
        low = ops.mixed(pad.attributes["static_low"], amounts)
        high = ops.mixed(pad.attributes["static_high"], amounts)
        return tuple(map(self.value, low)), tuple(map(self.value, high))


def _is_dynamic(kind: ir.Type) -> bool:
    return isinstance(kind, ir.RankedTensorType) and not kind.has_static_shape


def _is_empty(kind: ir.Type) -> bool:
    return isinstance(kind, ir.RankedTensorType) and 0 in kind.shape


def _is_condition(kind: ir.Type) -> bool:
    return isinstance(kind, ir.IntegerType) and kind.width == 1


def _is_tracked(kind: ir.Type) -> bool:
    """Whether `kind` holds a size or a condition. Narrower integers wrap too soon."""
    return isinstance(kind, ir.IndexType) or (
        isinstance(kind, ir.IntegerType) and kind.width in (1, 64)
    )
