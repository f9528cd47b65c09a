"""Puts the channels of a convolution's output last, and keeps them there in the ops that follow.

A vector then holds channels, so it is aligned and full whatever the image's width, stride or
padding. Each such op gets a transposed output, and a copy that turns it back:

    %y = conv -> tensor<64x56x56>      =>    %t = conv -> tensor<56x56x64>
                                             %y = copy %t

Elementwise fusion makes those copies into indexing maps.
"""

from mlir import ir
from mlir.dialects import tensor

from linfuse import _tuning as tuning
from linfuse._ir import marks, ops
from linfuse._ir.body import Body
from linfuse._ir.contraction import Contraction, contractions
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.repack import transposed
from linfuse._target import cost
from linfuse._target.target import Target

# For each copy that turns a tensor back: that tensor, and the dimension that is its last.
_Turned = dict[ir.Value, tuple[ir.Value, int]]
_SLICES = ("tensor.extract_slice", "tensor.insert_slice")


def put_channels_last(module: ir.Module) -> None:
    target = Target.of(module)
    for function in ops.functions(module):
        found = contractions(function)
        images = [side.stored.value for c in found for side in (c.lhs, c.rhs) if side.slides]
        if not images:
            continue
        layers = [each for c in found for each in c.with_weights()]
        inner = _leading_to([each.lhs.stored.value for each in layers if _channels(each, target)])
        turned = _turned_by_program(images, target)
        for op in ops.find(function, ["linalg.generic", *_SLICES]):
            if op.name in _SLICES:
                with ir.InsertionPoint(op), op.location:
                    _turn_slice(op.opview, turned)
            elif generic := Generic.editable(op):
                followed = _inherited(generic, turned)
                loop = _own_channels(generic, bool(followed), op in inner, target)
                with ir.InsertionPoint(op), op.location:
                    _turn_results(generic, [*loop, *followed][:1], turned)


def _turned_by_program(images: list[ir.Value], target: Target) -> _Turned:
    """The images that the program itself turns back from channels last, perhaps to pad them."""
    turned: _Turned = {}
    for image in images:
        maker = ops.producer(image, "linalg.generic")
        reads = ops.find(maker, ["tensor.extract"]) if maker else []
        image = reads[0].operands[0] if len(reads) == 1 else image
        op = ops.producer(image, "linalg.generic")
        if op and len(op.operands) == 2 and (copy := Generic.editable(op)):
            source, init = copy.operands
            is_copy = Body(copy).copies_an_input and init.is_projection and not copy.reductions
            for dim in range(len(init.shape) - 1) if is_copy else ():
                is_wide = (init.shape[dim] or 0) * init.element_bytes >= target.vector_bytes
                if is_wide and source.indices == [init.indices[n] for n in _with_last(dim, image)]:
                    turned[image] = source.value, dim
    return turned


def _leading_to(values: list[ir.Value]) -> set[ir.Operation]:
    """The ops that `values` depend on."""
    found: set[ir.Operation] = set()
    while values:
        owner = values.pop().owner
        if not isinstance(owner, ir.Block) and owner.operation not in found:
            found.add(owner.operation)
            values += ops.outside_uses(owner)
    return found


def _channels(layer: Contraction, target: Target) -> list[int]:
    """The loop over its filters, if they fill vectors."""
    loop = max(layer.n, key=lambda n: layer.generic.extents[n] or 0)
    count, lanes = layer.generic.extents[loop] or 0, cost.lanes_of(Body(layer.generic), target)
    return [loop] if count >= tuning.LEAST_CHANNEL_LANE_USE * (count + -count % lanes) else []


def _own_channels(generic: Generic, follows: bool, leads: bool, target: Target) -> list[int]:
    """A short sum does not pay for turning its result back, unless other layers come first."""
    for each in found.with_weights() if (found := Contraction.of(generic)) else []:
        pays = leads or generic.points(each.k) >= tuning.LEAST_CHANNELS_LAST_K
        maker = ops.producer(each.rhs.stored.value, "linalg.generic")
        is_weights = each.lhs.slides or not maker or marks.KEEP in maker.attributes
        is_wanted = is_weights and (follows or (each.lhs.slides and pays))
        if is_wanted and (loop := _channels(each, target)):
            return loop
    return []


def _inherited(generic: Generic, turned: _Turned) -> list[int]:
    """The loops along which the op reads the last dimension of a turned tensor.

    A `tensor.extract`, which fusion would not look through, is pointed at that tensor too.
    """
    loops = [o.subscripts[turned[o.value][1]].loop for o in generic.operands if o.value in turned]
    for extract in ops.find(generic.op, ["tensor.extract"]):
        source, *indices = extract.operands
        if source in turned:
            actual, dim = turned[source]
            indices.append(indices.pop(dim))
            for position, operand in enumerate([actual, *indices]):
                extract.operands[position] = operand
            shift = ops.producer(indices[-1], "arith.addi", "arith.subi")  # As in a concatenation.
            if index := ops.producer(shift.operands[0] if shift else indices[-1], "linalg.index"):
                loops.append(index.attributes["dim"].value)
    return [loop for loop in loops if loop is not None]


def _turn_results(generic: Generic, loops: list[int], turned: _Turned) -> None:
    """Make the dimension that the one of `loops` indexes the last, in each result that has it."""
    dims = {
        number: init.dim_loops.index(loop)
        for loop in loops
        for number, init in enumerate(generic.inits)
        if loop in init.dim_loops[:-1]
    }
    if not dims:
        return
    for number, dim in dims.items():
        init = generic.inits[number]
        order = _with_last(dim, init.value)
        generic.inits[number] = Operand(
            transposed(init.value, order), [init.indices[n] for n in order]
        )
    results = list(generic.rebuild().results)
    for number, dim in dims.items():
        results[number] = _turn_back(results[number], dim, turned)
    ops.replace(generic.op, *results)


def _turn_slice(op: ir.OpView, turned: _Turned) -> None:
    """Split or concatenate turned tensors as they are."""
    source, *destination = tensors = [v for v in op.operands if isinstance(v.type, ir.ShapedType)]
    is_first = destination and ops.producer(destination[0], "tensor.empty")
    leader = source if is_first else tensors[-1]
    is_plain = all(map(ops.is_plain_tensor, tensors)) and source.type.rank == op.result.type.rank
    if not (is_plain and leader in turned):
        return
    dim = turned[leader][1]
    order = _with_last(dim, leader)
    operands = [
        turned[v][0] if v in turned and turned[v][1] == dim else transposed(v, order)
        for v in tensors
    ]
    lists = (
        ops.mixed(getattr(op, f"static_{name}"), iter(getattr(op, name)))
        for name in ("offsets", "sizes", "strides")
    )
    dynamic, static = zip(*(ops.unmixed([own[n] for n in order]) for own in lists), strict=True)
    if destination:
        result = tensor.insert_slice(*operands, *dynamic, *static)
    else:
        of = ir.RankedTensorType.get(static[1], source.type.element_type)
        result = tensor.extract_slice(of, *operands, *dynamic, *static)
    ops.replace(op, _turn_back(result, dim, turned))


def _with_last(dim: int, value: ir.Value) -> list[int]:
    return [n for n in range(value.type.rank) if n != dim] + [dim]


def _turn_back(value: ir.Value, dim: int, turned: _Turned) -> ir.Value:
    order = _with_last(dim, value)
    back = transposed(value, [order.index(n) for n in range(len(order))])
    turned[back] = value, dim
    return back
