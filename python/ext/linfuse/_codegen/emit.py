"""A terse way to build ops at the current insertion point and location."""

from collections.abc import Callable, Sequence

from mlir import ir

Values = Sequence[ir.Value]


def index_type() -> ir.Type:
    return ir.IndexType.get()


def integer_type(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def pointer_type() -> ir.Type:
    return ir.Type.parse("!llvm.ptr")


def element_type(of: ir.Type) -> ir.Type:
    """The type of a vector's lanes. A scalar type is its own."""
    return of.element_type if isinstance(of, ir.VectorType) else of


def with_element(shape: ir.Type, element: ir.Type) -> ir.Type:
    """A vector of `element` if `shape` is a vector type, else `element`."""
    return ir.VectorType.get(shape.shape, element) if isinstance(shape, ir.VectorType) else element


def op(name: str, result: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
    """Build an op that has one result."""
    return ir.Operation.create(name, [result], list(operands), attributes).result


def effect(name: str, *operands: ir.Value, **attributes: ir.Attribute) -> None:
    """Build an op that has no result."""
    ir.Operation.create(name, [], list(operands), attributes)


def apply(name: str, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
    """Build an op whose result has the type of its last operand."""
    return op(name, operands[-1].type, *operands, **attributes)


def constant(of: ir.Type, number: float) -> ir.Value:
    """A scalar constant, or a vector with `number` in every lane."""
    element = element_type(of)
    value: ir.Attribute
    if isinstance(element, ir.FloatType):
        value = ir.FloatAttr.get(element, number)
    else:
        value = ir.IntegerAttr.get(element, int(number))
    if isinstance(of, ir.VectorType):
        value = ir.DenseElementsAttr.get_splat(of, value)
    return op("arith.constant", of, value=value)


def loop(
    lower: ir.Value,
    upper: ir.Value,
    step: ir.Value,
    carried: Values,
    body: Callable[[ir.Value, Values], Values],
) -> Values:
    """Build an `scf.for`. `body` maps the position and the carried values to the next ones."""
    types = [value.type for value in carried]
    built = ir.Operation.create("scf.for", types, [lower, upper, step, *carried], regions=1)
    block = built.regions[0].blocks.append(lower.type, *types)
    position, *arguments = block.arguments
    with ir.InsertionPoint(block):
        effect("scf.yield", *body(position, arguments))
    return list(built.results)


def branch(condition: ir.Value, then: Callable[[], Values], otherwise: Values = ()) -> Values:
    """Build an `scf.if` whose results are those of `then`, or else `otherwise`."""
    built = ir.Operation.create("scf.if", [v.type for v in otherwise], [condition], regions=2)
    with ir.InsertionPoint(built.regions[0].blocks.append()):
        effect("scf.yield", *then())
    if otherwise:
        with ir.InsertionPoint(built.regions[1].blocks.append()):
            effect("scf.yield", *otherwise)
    return list(built.results)
