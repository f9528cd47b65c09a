"""What `linfuse run --check` takes for the same result."""

import numpy as np


def difference(found: np.ndarray, expected: np.ndarray) -> str | None:
    """Describe where two arrays differ, if they do.

    Integers have to be equal. Floats may have been summed in another order, so they have to share
    half the digits of their type, counted from the largest finite element.
    """
    if found.shape != expected.shape:
        return f"it has shape {found.shape}, not {expected.shape}"
    if expected.dtype.kind in "biu":
        wrong = found != expected
    else:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        ours, theirs = found.astype(wide), expected.astype(wide)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        tolerance = float(np.spacing(np.ones((), expected.real.dtype))) ** 0.5 * scale
        wrong = ~np.isclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
    if not wrong.any():
        return None
    at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    return (
        f"{np.count_nonzero(wrong)} of {wrong.size} elements differ, and the one at {list(at)} is "
        f"{found[at]}, not {expected[at]}"
    )
