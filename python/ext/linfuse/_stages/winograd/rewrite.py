"""Gives a convolution a version by Winograd's algorithm, which each call takes if that is safe.

%sums = scf.if (the operands are tame) { patches } else { the convolution }
%result = %init + %sums

On integers it is exact, and so is the only version.
"""

from dataclasses import replace
from functools import partial

from mlir import ir
from mlir.dialects import tensor

from linfuse._ir import emit, marks, ops
from linfuse._ir.contraction import contractions
from linfuse._ir.generic import Operand, fill_value
from linfuse._ir.repack import transposed
from linfuse._ir.tile import part_of
from linfuse._stages.constants.analysis import Constants
from linfuse._stages.winograd.matching import OUTPUTS, TAPS, Convolution
from linfuse._stages.winograd.patches import add, add_product, convolve, transform_filters
from linfuse._stages.winograd.safety import is_safe
from linfuse._target.target import Target

_CONDITION = "the image and the filters are fit for Winograd's algorithm"


def use_winograd(module: ir.Module) -> None:
    groups, target = marks.free_groups(module), Target.of(module)
    for function in ops.functions(module):
        whole = (c for c in contractions(function) if not _is_in_a_tile(c.generic.op))
        if not (found := [each for c in whole if (each := Convolution.of(c, target))]):
            continue
        constants = Constants(function)
        chosen = [
            each
            for each in found
            if each.generic.op not in constants.sources
            and each.pays(constants.has(each.filters.value))
        ]
        # The last first, so that the operands of the others stay what they were.
        for convolution in reversed(chosen):
            with ir.InsertionPoint(op := convolution.generic.op), op.location:
                ops.replace(op, _rewrite(convolution, next(groups), target))


def _is_in_a_tile(op: ops.Op) -> bool:
    """There the filters would be transformed again for each."""
    return any(around.name in ("scf.forall", "scf.for") for around in ops.ancestors(op))


def _rewrite(convolution: Convolution, group: ir.Attribute, target: Target) -> ir.Value:
    """Its versions write one tensor, in which each axis is cut into whole patches."""
    (init,) = convolution.generic.inits
    convolution = _with_whole_patches(_with_channels_last(convolution))
    condition = None if convolution.decodes else is_safe(convolution)
    filters = transform_filters(convolution, target)
    scalar, of, sizes = fill_value(init.value), init.argument.type, emit.sizes_of(init.value)
    is_from_zero = scalar is not None and repr(ops.number(scalar)) in ("0.0", "0")
    patches = {init.dim_loops.index(axis.position): axis.patches for axis in convolution.axes}
    parts = ([patches[dim], OUTPUTS] if dim in patches else [n] for dim, n in enumerate(sizes))
    blank = emit.blank(init.value, [size for part in parts for size in part], of)
    by_patches = partial(convolve, convolution, filters, blank, group, target)
    if condition is None:
        sums = by_patches()
    else:
        plainly = partial(_plainly, convolution, blank, 0.0 if is_from_zero else -0.0)
        (sums,) = emit.branch(condition, [blank.type], lambda: [by_patches()], lambda: [plainly()])
        sums.owner.attributes[marks.VERSION] = marks.encode(_CONDITION)
    shape = [OUTPUTS * patches.get(dim, 0) or n for dim, n in enumerate(init.value.type.shape)]
    sums = tensor.collapse_shape(ir.RankedTensorType.get(shape, of), sums, convolution.split_dims)
    if sums.type != init.value.type:
        sums = part_of(sums, [(0, size) for size in sizes])
    if is_from_zero:
        return sums
    loops = range(len(sizes))
    inputs, output = [(init.value, loops), (sums, loops)], (emit.blank(sums, sizes, of), loops)
    return emit.generic(inputs, output, [False] * len(loops), lambda a, b, _: add(a, b))


def _plainly(convolution: Convolution, blank: ir.Value, zero: float) -> ir.Value:
    """The loops within a patch come last."""
    generic, (init,) = convolution.generic, convolution.generic.inits
    within = {axis.position: len(generic.loops) + n for n, axis in enumerate(convolution.axes)}
    loops = [ir.AffineDimExpr.get(n) for n in generic.loops]
    for position, loop in within.items():
        loops[position] = loops[position] * OUTPUTS + ir.AffineDimExpr.get(loop)
    place = ir.AffineMap.get(len(loops) + len(within), 0, loops)
    inputs = [
        (operand.value, [index.compose(place) for index in operand.indices])
        for operand in (convolution.image, convolution.filters)
    ]
    written = [n for loop in init.dim_loops for n in (loop, within.get(loop or 0)) if n is not None]
    first = emit.fill(blank, emit.constant(init.argument.type, zero))
    return emit.generic(
        inputs, (first, written), generic.reduces + [False] * len(within), add_product
    )


def _with_channels_last(convolution: Convolution) -> Convolution:
    image = convolution.image
    last = image.dim_loops.index(convolution.channel)
    if last == len(image.shape) - 1:
        return convolution
    order = [*(dim for dim in range(len(image.shape)) if dim != last), last]
    turned = Operand(transposed(image.value, order), [image.indices[dim] for dim in order])
    axes = [replace(axis, dim=order.index(axis.dim)) for axis in convolution.axes]
    return replace(convolution, image=turned, axes=axes)


def _with_whole_patches(convolution: Convolution) -> Convolution:
    """The last patch of an odd length reads zeros past the image, for an output that is dropped."""
    image, sizes = convolution.image.value, emit.sizes_of(convolution.image.value)
    needed = {axis.dim: OUTPUTS * axis.patches + TAPS - 1 for axis in convolution.axes}
    if not (short := {dim: n for dim, n in needed.items() if image.type.shape[dim] < n}):
        return convolution
    limits = {dim: emit.index(sizes[dim]) for dim in short}
    zero = emit.constant(image.type.element_type, 0)
    extended = emit.tabulate(
        emit.blank(image, [short.get(dim, size) for dim, size in enumerate(sizes)], zero.type),
        lambda at: emit.choose(emit.is_within(at, limits), lambda: emit.element(image, at), zero),
    )
    return replace(convolution, image=Operand(extended, convolution.image.indices))
