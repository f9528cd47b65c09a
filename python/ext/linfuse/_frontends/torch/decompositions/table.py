"""The table of decompositions. One may raise `Unsupported`, and give None for an unread result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch._ops import OpOverload

from linfuse._frontends.torch.lowerings.table import overloads
from linfuse._frontends.torch.scalars import Unsupported

aten = torch.ops.aten

_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d batch_norm_backward dist elu linalg_vector_norm
    narrow_copy native_batch_norm native_layer_norm permute_copy tril_indices
    triu_indices unbind_copy upsample_bicubic2d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d view_copy
"""

DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {
    **_core_aten_decompositions_post_autograd(),
    **{op: decomposition_table[op] for op in overloads(_BEYOND_CORE) if op in decomposition_table},
}
for _op in overloads("special_log_ndtr"):  # It misses eager's results on large numbers.
    DECOMPOSITIONS.pop(_op, None)


def spells(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        DECOMPOSITIONS.update(dict.fromkeys(overloads(names), function))
        return function

    return register


def decomposition_of(op: OpOverload) -> Callable[..., Any] | None:
    if op in DECOMPOSITIONS:
        return DECOMPOSITIONS[op]
    if (name := op._opname.removeprefix("_foreach_")) != op._opname:
        single = {"norm": torch.linalg.vector_norm}.get(name, getattr(aten, name, None))
        return single and partial(_for_each, single)
    return op.decompose if op._can_decompose() else None


def _for_each(op: Callable[..., Any], first: Any, *arguments: Any, **options: Any) -> list[Tensor]:
    columns = [first, *arguments]
    if op in (aten.addcmul, aten.addcdiv) and len(columns) == 4:
        if isinstance(columns[3], Tensor):
            raise Unsupported("a tensor of scalars")
        op = partial(lambda op, x, y, z, value: op(x, y, z, value=value), op)
    count = next(len(column) for column in columns if isinstance(column, list | tuple))
    rows = ([c[n] if isinstance(c, list | tuple) else c for c in columns] for n in range(count))
    return [op(*row, **options) for row in rows]
