"""Finds the convolutions for which Winograd's algorithm pays."""

from dataclasses import dataclass
from itertools import count
from math import prod

from mlir import ir

from linfuse import _tuning as tuning
from linfuse._ir import marks, ops
from linfuse._ir.contraction import Contraction
from linfuse._ir.generic import Generic, Operand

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

    @classmethod
    def of(cls, contraction: Contraction) -> "Convolution | None":
        generic = contraction.generic
        if marks.GROUP in generic.op.attributes or not _is_plain_sum(generic):
            return None
        for each in contraction.with_weights():
            image, filters = each.lhs.stored, each.rhs.stored
            axes = [axis for dim in range(len(image.shape)) if (axis := _axis(each, dim))]
            channels = filters.loops.intersection(each.k, image.dim_loops)
            if axes and channels and each.init.dim_loops[-1] in each.n:
                channel = max(sorted(channels), key=lambda loop: generic.points([loop]))
                return cls(generic, image, filters, axes[-_MOST_AXES:], channel)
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
        point = (patches + fetch) * k * n + patches * (k + n) * tuning.TRANSFORMED_POINT
        passes = outputs * (k + n) * tuning.UNFUSED_ELEMENT + tuning.WINOGRAD_KERNELS
        direct = (outputs + tuning.FETCHED_FILTER) * k * n * TAPS**rank
        return point * POINTS**rank + passes < direct


def _is_plain_sum(generic: Generic) -> bool:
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
        and all(ops.is_plain_tensor(operand.value) for operand in generic.operands)
        and generic.inits[0].loops == {*generic.loops} - {*generic.reductions}
        and 0 not in generic.extents
    )


def _axis(convolution: Contraction, dim: int) -> Axis | None:
    generic, window = convolution.generic, convolution.window(dim)
    if window and generic.extents[window[1]] == TAPS and convolution.lhs.stored.shape[dim]:
        return Axis(dim, *window, -(-generic.points([window[0]]) // OUTPUTS))
    return None
