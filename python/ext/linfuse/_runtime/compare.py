"""What `linfuse run --check` and the tuner take for the same result.

Integers have to be equal. A float has to share half the digits of its type with the expected one,
unless rounding explains more: sums may be reordered, and their terms may cancel.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from linfuse._errors import ExecutionError
from linfuse._runtime.float_mode import ROUNDINGS, default_float_mode

Outputs = dict[str, np.ndarray]

_MARGIN = 4  # A few trials show only about how far an element can move.
_GAP = 1e4  # Magnitudes with none in such a ratio between them have nothing to do with each other.


def trials(run: Callable[[list[Any]], Outputs], arguments: list[np.ndarray]) -> Iterator[Outputs]:
    """Run in each rounding mode, with the last half of the digits of float arguments shaken."""
    random = np.random.default_rng(0)
    for rounding in ROUNDINGS:
        shaken = [_shaken(argument, random) for argument in arguments]
        with suppress(ExecutionError):  # The program may assert something of its arguments.
            with default_float_mode(rounding):
                outputs = run(shaken)
            yield outputs


def difference(
    found: np.ndarray,
    expected: np.ndarray,
    shaken: Callable[[], Sequence[np.ndarray]] | None = None,
) -> str | None:
    """Describe where two arrays differ, if they do.

    `shaken` gives what `trials` made of `expected`, which shows what rounding does to each element.
    Without it, an element's digits are counted from those of about its size, if they are larger.
    """
    if found.shape != expected.shape:
        return f"it has shape {found.shape}, not {expected.shape}"
    wrong = found != expected
    if expected.dtype.kind not in "biu" and wrong.any():
        ours, theirs, digits = _wide(found), _wide(expected), _half_digits(expected.dtype)
        size = _finite(np.abs(theirs))

        def beyond(tolerance: np.ndarray) -> np.ndarray:
            return ~np.isclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)

        if (wrong := beyond(digits * size)).any():
            wrong &= beyond(digits ** (1.5 if shaken else 1) * _typical(size))
        for trial in shaken() if shaken and wrong.any() else ():
            if trial.shape == expected.shape:
                with np.errstate(invalid="ignore"):
                    wrong &= beyond(_MARGIN * _finite(np.abs(_wide(trial) - theirs)))
    if not wrong.any():
        return None
    at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return (
        f"{np.count_nonzero(wrong)} of {wrong.size} elements differ, and the one at {list(at)} is "
        f"{found[at]}, not {expected[at]}"
    )


def _typical(sizes: np.ndarray) -> np.ndarray:
    """For each magnitude, the median of those that no gap parts from it. Zero joins the least."""
    known = np.unique(sizes[sizes > 0])
    if not known.size:
        return sizes
    starts = np.flatnonzero(np.r_[True, known[1:] / _GAP > known[:-1]])
    medians = known[(starts + np.r_[starts[1:], known.size] - 1) // 2]
    return np.asarray(medians[np.searchsorted(known[starts[1:]], sizes, "right")])


def _shaken(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if array.dtype.kind in "biu":
        return array
    change = _half_digits(array.dtype) / _MARGIN * random.uniform(-1, 1, array.shape)
    with np.errstate(all="ignore"):
        return np.asarray(_wide(array) * (1 + change), array.dtype)


def _half_digits(dtype: np.dtype[Any]) -> float:
    return float(float(np.spacing(np.ones((), dtype).real)) ** 0.5)


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _finite(array: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(array), array, 0)
