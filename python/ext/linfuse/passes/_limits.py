"""The option values and the anchors on which an upstream pass would abort the process."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from linfuse._errors import PipelineError


class _Limit(NamedTuple):
    holds: Callable[[Any], bool]
    requirement: str


def _is_list_of_three(value: Any) -> bool:
    return isinstance(value, list | tuple) and [type(item) for item in value] == [int] * 3


_THREE_SIZES = _Limit(
    lambda sizes: _is_list_of_three(sizes) and all(0 < size < 2**31 for size in sizes),
    "three sizes from 1 to 2**31 - 1, for m, n and k",
)
_POSITIVE_OR_UNLIMITED = _Limit(
    lambda count: isinstance(count, int) and (count > 0 or count == -1),
    "positive, or -1 for no limit",
)
_SIZES = _Limit(
    lambda sizes: all(
        type(size) is int and 0 < size < 2**31
        for size in (sizes if isinstance(sizes, tuple) else [sizes])
    ),
    "from 1 to 2**31 - 1",
)
_HEURISTICS = ("bottom-up", "top-down", "bottom-up-from-terminators", "fuzzer")

# By pass and option. None stands for every pass that has the option.
_LIMITS: dict[tuple[str | None, str], _Limit] = {
    ("affine-loop-tile", "cache-size"): _SIZES,
    ("affine-loop-tile", "tile-sizes"): _SIZES,
    ("affine-super-vectorize", "virtual-vector-size"): _SIZES,
    ("canonicalize", "max-iterations"): _POSITIVE_OR_UNLIMITED,
    ("canonicalize", "max-num-rewrites"): _POSITIVE_OR_UNLIMITED,
    ("linalg-block-pack-matmul", "block-factors"): _THREE_SIZES,
    ("linalg-block-pack-matmul", "mnk-padded-multiples"): _THREE_SIZES,
    ("linalg-block-pack-matmul", "mnk-order"): _Limit(
        lambda order: _is_list_of_three(order) and sorted(order) == [0, 1, 2],
        "a permutation of 0, 1, 2",
    ),
    ("one-shot-bufferize", "analysis-heuristic"): _Limit(
        lambda name: name in _HEURISTICS, "one of " + ", ".join(_HEURISTICS)
    ),
    (None, "index-bitwidth"): _Limit(
        lambda bits: bits in (0, 8, 16, 32, 64), "8, 16, 32 or 64, or 0 for the machine's"
    ),
}
# These claim to run on any op.
_NEED_A_MODULE = ("convert-to-llvm", "strip-func-quant-types")


def check_limits(name: str, options: Mapping[str, Any], anchor: str | None) -> None:
    """Raise a `PipelineError` unless pass `name` can run with `options`, on `anchor`."""
    if name in _NEED_A_MODULE and anchor and not anchor.endswith("builtin.module"):
        raise PipelineError(f"{name} runs on a module, not on {anchor}")
    for option, value in options.items():
        limit = _LIMITS.get((name, option)) or _LIMITS.get((None, option))
        if limit and not limit.holds(value):
            raise PipelineError(
                f"option {option!r} of {name} is {value!r}, but it has to be {limit.requirement}"
            )
