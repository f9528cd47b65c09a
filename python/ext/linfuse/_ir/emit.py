"""A terse way to build ops at the current insertion point and location."""

from collections.abc import Callable, Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import arith

Values = Sequence[ir.Value]

# How llvm.getelementptr says that its index is an operand, and the most that it holds itself.
OPERAND_INDEX = -(2**31)
LARGEST_INLINE_INDEX = 2**27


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


def intrinsic(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    return op(
        "llvm.call_intrinsic",
        result,
        *operands,
        intrin=ir.StringAttr.get(name),
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([len(operands), 0]),
        op_bundle_sizes=ir.DenseI32ArrayAttr.get([]),
    )


def constant(of: ir.Type, number: float) -> ir.Value:
    """A scalar constant, or a vector with `number` in every lane."""
    element = element_type(of)
    value: ir.Attribute
    if isinstance(element, ir.FloatType):
        value = ir.FloatAttr.get(element, number)
    elif getattr(element, "width", 64) > 64:  # The bindings would extend it with zeros.
        value = ir.Attribute.parse(f"{int(number)} : {element}")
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


def branch(
    condition: ir.Value,
    types: Sequence[ir.Type],
    then: Callable[[], Values],
    otherwise: Callable[[], Values],
) -> Values:
    """Build an `scf.if` whose sides each compute their results."""
    built = ir.Operation.create("scf.if", list(types), [condition], regions=2)
    for region, side in zip(built.regions, (then, otherwise), strict=True):
        with ir.InsertionPoint(region.blocks.append()):
            effect("scf.yield", *side())
    return list(built.results)


def index(number: int | ir.Value) -> ir.Value:
    """A constant for a number. A value is left as it is."""
    return constant(index_type(), number) if isinstance(number, int) else number


def loop_index(loop: int) -> ir.Value:
    """Where a loop of the enclosing generic stands."""
    return op("linalg.index", index_type(), dim=ir.IntegerAttr.get(integer_type(64), loop))


def affine(expression: ir.AffineExpr, dims: Values) -> ir.Value:
    of = ir.AffineMap.get(len(dims), 0, [expression])
    return op("affine.apply", index_type(), *dims, map=ir.AffineMapAttr.get(of))


def size(shaped: ir.Value, dim: int) -> ir.Value:
    """The size of a dimension of a ranked tensor or memref."""
    if (known := shaped.type.shape[dim]) >= 0:
        return index(known)
    return op(f"{_dialect_of(shaped)}.dim", index_type(), shaped, index(dim))


def element(shaped: ir.Value, indices: Values) -> ir.Value:
    name = {"tensor": "tensor.extract", "memref": "memref.load"}[_dialect_of(shaped)]
    return op(name, shaped.type.element_type, shaped, *indices)


def cast(tensor: ir.Value, to: ir.Type) -> ir.Value:
    return tensor if tensor.type == to else op("tensor.cast", to, tensor)


def blank(like: ir.Value, sizes: Sequence[int | ir.Value], of: ir.Type) -> ir.Value:
    """An empty tensor if `like` is a tensor, and otherwise a new buffer."""
    shape = [n if isinstance(n, int) else ir.ShapedType.get_dynamic_size() for n in sizes]
    dynamic = [n for n in sizes if not isinstance(n, int)]
    if _dialect_of(like) == "tensor":
        return op("tensor.empty", ir.RankedTensorType.get(shape, of), *dynamic)
    segments = ir.DenseI32ArrayAttr.get([len(dynamic), 0])
    return op("memref.alloca", ir.MemRefType.get(shape, of), *dynamic, operandSegmentSizes=segments)


def sizes_of(shaped: ir.Value) -> list[int | ir.Value]:
    return [n if n >= 0 else size(shaped, dim) for dim, n in enumerate(shaped.type.shape)]


def _dialect_of(shaped: ir.Value) -> str:
    return "tensor" if isinstance(shaped.type, ir.RankedTensorType) else "memref"


Indexed = tuple[ir.Value, Sequence[int | ir.AffineExpr]]  # A number stands for that loop.


def bare_generic(
    inputs: Sequence[Indexed],
    inits: Sequence[Indexed],
    reduces: Sequence[bool],
    attributes: dict[str, ir.Attribute] | None = None,
) -> ir.Operation:
    """Build a `linalg.generic` whose region is still empty."""
    maps = [
        ir.AffineMap.get(
            len(reduces), 0, [ir.AffineDimExpr.get(e) if isinstance(e, int) else e for e in indices]
        )
        for _, indices in (*inputs, *inits)
    ]
    kinds = [f"#linalg.iterator_type<{'reduction' if r else 'parallel'}>" for r in reduces]
    structure = {
        "indexing_maps": ir.ArrayAttr.get([ir.AffineMapAttr.get(m) for m in maps]),
        "iterator_types": ir.ArrayAttr.get([ir.Attribute.parse(kind) for kind in kinds]),
        "operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(inputs), len(inits)]),
    }
    results = [init.type for init, _ in inits if isinstance(init.type, ir.RankedTensorType)]
    operands = [value for value, _ in (*inputs, *inits)]
    return ir.Operation.create(
        "linalg.generic", results, operands, (attributes or {}) | structure, regions=1
    )


def generic(
    inputs: Sequence[Indexed],
    init: Indexed,
    reduces: Sequence[bool],
    body: Callable[..., ir.Value],
) -> ir.Value:
    """Build a generic with one init, and return its result, or the buffer that it writes."""
    built = bare_generic(inputs, [init], reduces)
    block = built.regions[0].blocks.append(*(v.type.element_type for v, _ in (*inputs, init)))
    with ir.InsertionPoint(block):
        effect("linalg.yield", body(*block.arguments))
    return built.result if built.results else init[0]


def tabulate(init: ir.Value, element_at: Callable[[Values], ir.Value]) -> ir.Value:
    """Build a generic that computes each element of `init` from its indices."""
    loops = range(init.type.rank)
    return generic(
        [], (init, loops), [False] * len(loops), lambda _: element_at([*map(loop_index, loops)])
    )


def fill(init: ir.Value, scalar: ir.Value) -> ir.Value:
    rank = init.type.rank
    return generic([], (init, range(rank)), [False] * rank, lambda _: scalar)


def choose(condition: ir.Value, then: Callable[[], ir.Value], otherwise: ir.Value) -> ir.Value:
    return branch(condition, [otherwise.type], lambda: [then()], lambda: [otherwise])[0]


def nth(options: Values, number: ir.Value) -> ir.Value:
    chosen = options[0]
    for n, option in enumerate(options[1:], 1):
        chosen = arith.select(arith.cmpi(arith.CmpIPredicate.eq, number, index(n)), option, chosen)
    return chosen


def is_within(indices: Values, limits: dict[int, ir.Value]) -> ir.Value:
    """Whether the index of each of these dimensions is from 0 up to its limit."""
    # A negative index wraps around, to far beyond the limit.
    tests = (arith.cmpi(arith.CmpIPredicate.ult, indices[dim], n) for dim, n in limits.items())
    return reduce(arith.andi, tests, constant(integer_type(1), 1))


def check(condition: ir.Value, message: str) -> None:
    effect("cf.assert", condition, msg=ir.StringAttr.get(message))
