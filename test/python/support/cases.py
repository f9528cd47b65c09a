"""Programs with stored results, as test/cases holds them.

A case is NAME.mlir with NAME.npz beside it. The archive holds:

    arg0, arg1, ...      arguments of @main; a 0-d one is a Python number if `scalars` lists it
    res0, res1, ...      expected results
    after0, after1, ...  expected contents of memref argument N after the call
    rtol, atol           optional; integers and booleans always match exactly
    bf16                 optional names of the arrays above that hold bfloat16 bits as uint16

An argument with no `afterN` must come back unchanged.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

CASES = sorted((Path(__file__).parents[2] / "cases").rglob("*.mlir"))
Arrays = dict[str, np.ndarray]


def load(path: Path) -> Arrays:
    with np.load(path) as archive:
        arrays = dict(archive)
    if "bf16" in arrays:
        arrays |= {name: arrays[name].view(ml_dtypes.bfloat16) for name in arrays["bf16"]}
    return arrays


def numbered(arrays: Arrays, prefix: str) -> list[np.ndarray]:
    count = sum(key.removeprefix(prefix).isdigit() for key in arrays)
    return [arrays[f"{prefix}{i}"] for i in range(count)]


def compare(label: str, got: Any, expected: np.ndarray, rtol: float, atol: float) -> None:
    if isinstance(got, np.ndarray | np.generic) and got.dtype != expected.dtype:
        raise AssertionError(f"{label} is {got.dtype}, expected {expected.dtype}")
    got = np.asarray(got, expected.dtype)
    if got.shape != expected.shape:
        raise AssertionError(f"{label} has shape {got.shape}, expected {expected.shape}")
    if expected.dtype.kind in "biu":
        wrong = got != expected
    else:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        wrong = ~np.isclose(got.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise AssertionError(
            f"{label}{list(at)} is {got[at]}, expected {expected[at]}"
            f" ({wrong.sum()} of {wrong.size} differ)"
        )


def check_fresh(results: tuple[Any, ...], args: list[Any]) -> None:
    for i, result in enumerate(results):
        if isinstance(result, np.ndarray) and not result.flags.c_contiguous:
            raise AssertionError(f"result {i} is not C-contiguous")
        if any(np.may_share_memory(result, other) for other in (*args, *results[:i])):
            raise AssertionError(f"result {i} shares memory with an argument or another result")


def check(function: Callable[..., Any], source: Path, calls: int = 1) -> None:
    """`function`, which is the program at `source`, has to give that one's stored results."""
    arrays = load(source.with_suffix(".npz"))
    rtol, atol = float(arrays.get("rtol", 1e-5)), float(arrays.get("atol", 1e-6))
    scalars = set(np.atleast_1d(arrays.get("scalars", [])).tolist())
    originals, expected = numbered(arrays, "arg"), numbered(arrays, "res")
    for _ in range(calls):
        args = [x.item() if i in scalars else x.copy() for i, x in enumerate(originals)]
        returned = function(*args)
        results = () if returned is None else returned if type(returned) is tuple else (returned,)
        if len(results) != len(expected):
            raise AssertionError(f"{len(results)} results, expected {len(expected)}")
        for i, pair in enumerate(zip(results, expected, strict=True)):
            compare(f"result {i}", *pair, rtol, atol)
        check_fresh(results, args)
        for i, (arg, original) in enumerate(zip(args, originals, strict=True)):
            if f"after{i}" in arrays:
                compare(f"argument {i}", arg, arrays[f"after{i}"], rtol, atol)
            else:
                compare(f"untouched argument {i}", arg, original, 0, 0)
