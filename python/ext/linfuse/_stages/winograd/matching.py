"""Finds the convolutions for which Winograd's algorithm pays."""

from dataclasses import dataclass
from itertools import count, permutations
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import emit, marks, ops
from linfuse._ir.contraction import Contraction
from linfuse._ir.generic import Generic, Operand
from linfuse._ir.ranges import Ranges
from linfuse._stages.layout.dot_products import factors_of
from linfuse._stages.layout.words import Expression
from linfuse._target.dots import DOT_PRODUCTS
from linfuse._target.target import Target

TAPS, OUTPUTS = 3, 2  # Along an axis, a patch has so many of each,
POINTS = TAPS + OUTPUTS - 1  # and takes so many products.
_MOST_AXES = 2  # A patch of three does not fit the registers.


@dataclass(frozen=True)
class Axis:
    """A dimension of the image whose subscript is `position + tap`, which are loops."""

    dim: int
    position: int
    tap: int
    patches: int


@dataclass(frozen=True)
class Convolution:
    generic: Generic
    image: Operand
    filters: Operand
    axes: list[Axis]
    channel: int  # The longest loop of the sum that moves straight through the image.
    # Of integers: what the body makes of an element of the image, and of the filters.
    decodes: tuple[Expression, Expression] | None

    @classmethod
    def of(cls, contraction: Contraction, target: Target) -> "Convolution | None":
        generic = contraction.generic
        if marks.GROUP in generic.op.attributes or not _has_plain_loops(generic):
            return None
        for each in contraction.with_weights():
            image, filters = each.lhs.stored, each.rhs.stored
            axes = [axis for dim in range(len(image.shape)) if (axis := _axis(each, dim))]
            channels = filters.loops.intersection(each.k, image.dim_loops)
            if axes and channels and each.init.dim_loops[-1] in each.n:
                channel = max(sorted(channels), key=lambda loop: generic.points([loop]))
                decodes = None if _has_quads(target) else _decodes(each)
                if decodes or _is_float_sum(generic):
                    return cls(generic, image, filters, axes[-_MOST_AXES:], channel, decodes)
        return None

    @property
    def split_dims(self) -> list[list[int]]:
        """What each dimension of the result becomes: two, of patches and within one, on an axis."""
        positions, numbers = {axis.position for axis in self.axes}, count()
        return [
            [next(numbers) for _ in range(2 if loop in positions else 1)]
            for loop in self.generic.inits[0].dim_loops
        ]

    def pays(self, are_filters_constant: bool) -> bool:
        """Prices are in multiplications, for one step of the loops that all operands share."""
        generic, written, rank = self.generic, self.generic.inits[0].loops, len(self.axes)
        own = {loop for axis in self.axes for loop in (axis.position, axis.tap)}
        k = generic.points(set(generic.reductions) - own)
        n = generic.points(written - self.image.loops)
        rows = generic.points(written - self.filters.loops - own)
        outputs = rows * generic.points([axis.position for axis in self.axes])
        patches = rows * prod(axis.patches for axis in self.axes)
        fetch = tuning.FETCHED_FILTER if are_filters_constant else tuning.TRANSFORMED_FILTER
        each = tuning.TRANSFORMED_POINT * (2 if self.decodes else 1)  # Those multiply in pairs.
        point = (patches + fetch) * k * n + patches * (k + n) * each
        passes = outputs * (k + n) * tuning.UNFUSED_ELEMENT + tuning.WINOGRAD_KERNELS
        direct = (outputs + tuning.FETCHED_FILTER) * k * n * TAPS**rank
        return point * POINTS**rank + passes < direct


def _has_plain_loops(generic: Generic) -> bool:
    return (
        len(generic.inputs) == 2
        and all(ops.is_plain_tensor(operand.value) for operand in generic.operands)
        and generic.inits[0].loops == {*generic.loops} - {*generic.reductions}
        and 0 not in generic.extents
    )


def _has_quads(target: Target) -> bool:
    """Whether it multiplies bytes in fours, which the transforms would leave too wide for that."""
    return any(dot.steps == 4 and dot.intrinsic(target) for dot in DOT_PRODUCTS.values())


def _decodes(convolution: Contraction) -> tuple[Expression, Expression] | None:
    """An integer sum's factors, if their points fit an `i16`, and four times the sum an `i32`."""
    generic, stored = convolution.generic, (convolution.lhs.stored, convolution.rhs.stored)
    is_integer = generic.inits[0].argument.type == emit.integer_type(32) and generic.runs_anywhere
    if not is_integer or None in (generic.extents[loop] for loop in generic.reductions):
        return None
    for x, w in permutations(
        [Expression(generic, value) for value in factors_of(generic) or []], 2
    ):
        if (x.operands, w.operands) == ([stored[0]], [stored[1]]):
            pixel, weight = (max(map(abs, Ranges().of(each.value))) for each in (x, w))
            points = max(pixel * 2**_MOST_AXES, weight * TAPS**_MOST_AXES)
            total = pixel * weight * generic.points(generic.reductions) * 2**_MOST_AXES
            return (x, w) if points < 2**15 and total < 2**31 else None
    return None


def _is_float_sum(generic: Generic) -> bool:
    """Whether the body is `total + x * y`, in `f32` or `f64`."""
    *factors, total = generic.body.arguments
    if len(generic.body.operations) != 3 or not isinstance(total.type, ir.F32Type | ir.F64Type):
        return False
    product, addition, terminator = (view.operation for view in generic.body.operations)
    return (
        (product.name, addition.name) == ("arith.mulf", "arith.addf")
        and {*product.operands} == {*factors}
        and {*addition.operands} == {product.result, total}
        and terminator.operands[0] == addition.result
    )


def _axis(convolution: Contraction, dim: int) -> Axis | None:
    generic, window = convolution.generic, convolution.window(dim)
    if window and generic.extents[window[1]] == TAPS and convolution.lhs.stored.shape[dim]:
        return Axis(dim, *window, -(-generic.points([window[0]]) // OUTPUTS))
    return None
