"""Puts the channels of a convolution's output last, and keeps them there in the ops that follow.

A vector then holds channels, so it is aligned and full whatever the image's width, stride or
padding. Each such op gets a transposed output, and a copy that turns it back:

    %y = conv -> tensor<64x56x56>      =>    %t = conv -> tensor<56x56x64>
                                             %y = copy %t

Elementwise fusion makes those copies into indexing maps.
"""

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import ops
from linfuse._ir.body import Body
from linfuse._ir.contraction import Contraction, contractions
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.repack import transposed
from linfuse._target import cost
from linfuse._target.target import Target


def put_channels_last(module: ir.Module) -> None:
    target = Target.of(module)
    for function in ops.functions(module):
        if not any(each.lhs.slides for c in contractions(function) for each in c.with_weights()):
            continue
        # For each copy that turns a tensor back: that tensor, and the dimension that is its last.
        turned: dict[ir.Value, tuple[ir.Value, int]] = {}
        for op in ops.find(function, ["linalg.generic"]):
            if generic := Generic.editable(op):
                followed = _inherited(generic, turned)
                loop = _own_channels(generic, bool(followed), target)
                with ir.InsertionPoint(op), op.location:
                    _turn_results(generic, [*loop, *followed][:1], turned)


def _own_channels(generic: Generic, follows: bool, target: Target) -> list[int]:
    for each in found.with_weights() if (found := Contraction.of(generic)) else []:
        loop = max(each.n, key=lambda n: generic.extents[n] or 0)
        count, lanes = generic.extents[loop] or 0, cost.lanes_of(Body(generic), target)
        fills_lanes = count >= tuning.LEAST_CHANNEL_LANE_USE * (count + -count % lanes)
        is_long = generic.points(each.k) >= tuning.LEAST_CHANNELS_LAST_K
        is_weights = each.lhs.slides or not ops.producer(each.rhs.stored.value, "linalg.generic")
        if fills_lanes and is_weights and (follows or (each.lhs.slides and is_long)):
            return [loop]
    return []


def _inherited(generic: Generic, turned: dict[ir.Value, tuple[ir.Value, int]]) -> list[int]:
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
            if index := ops.producer(indices[-1], "linalg.index"):
                loops.append(index.attributes["dim"].value)
    return [loop for loop in loops if loop is not None]


def _turn_results(
    generic: Generic, loops: list[int], turned: dict[ir.Value, tuple[ir.Value, int]]
) -> None:
    """Make the dimension that the one of `loops` indexes the last, in each result that has it."""
    dims = {
        number: init.dim_loops.index(loop)
        for loop in loops
        for number, init in enumerate(generic.inits)
        if loop in init.dim_loops[:-1]
    }
    if not dims:
        return
    orders = {}
    for number, dim in dims.items():
        init = generic.inits[number]
        orders[number] = order = [n for n in range(len(init.indices)) if n != dim] + [dim]
        generic.inits[number] = Operand(
            transposed(init.value, order), [init.indices[n] for n in order]
        )
    results = list(generic.rebuild().results)
    for number, order in orders.items():
        back = transposed(results[number], [order.index(n) for n in range(len(order))])
        turned[back] = results[number], dims[number]
        results[number] = back
    ops.replace(generic.op, *results)
