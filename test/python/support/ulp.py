"""Measures the error of the math functions against the C library's in extended precision."""

import ctypes
import math
import subprocess
import tempfile
from functools import cache

import linfuse
import numpy as np

# By MLIR's name, the function of x (and y) in C.
FUNCTIONS = {
    **{name: f"{name}l(x)" for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: f"{name}l(x)" for name in ("tanh", "erf", "erfc", "sin", "cos", "sqrt")},
    **{name: f"{name}l(x)" for name in ("tan", "asin", "acos", "atan", "sinh", "cosh", "cbrt")},
    **{name: f"{name}l(x)" for name in ("asinh", "acosh", "atanh")},
    "rsqrt": "1 / sqrtl(x)",
    "powf": "powl(x, y)",
    "atan2": "atan2l(x, y)",
}
_DTYPES = {"f32": np.float32, "f64": np.float64}
_SPECIAL = [0, 1, 2, 3, 0.5, math.inf, math.nan, math.pi, math.pi / 2]


def worst_error(name, element, count, build=linfuse.compile):
    """The largest error in units in the last place, and its arguments.

    A wrong special case, a NaN or the sign of a zero, counts as infinite.
    """
    dtype, arity = _DTYPES[element], 2 if "y" in FUNCTIONS[name] else 1
    arguments = samples(dtype, count, arity)
    of = f"tensor<?x{element}>"
    names = ["%x", "%y"][:arity]
    found = build(
        f"""func.func @main({", ".join(f"{n}: {of}" for n in names)}) -> {of} {{
          %result = math.{name} {", ".join(names)} : {of}
          return %result : {of}
        }}""",
        cache=False,
    )(*arguments)
    with np.errstate(all="ignore"):
        exact, second = (array.astype(np.longdouble) for array in (arguments[0], arguments[-1]))
        _reference()[f"exact_{name}"](exact.ctypes, second.ctypes, ctypes.c_long(exact.size))
        rounded = exact.astype(dtype)
        unit = np.spacing(np.minimum(np.abs(rounded), np.nextafter(np.finfo(dtype).max, 0)))
        errors = np.nan_to_num(np.abs(found - exact) / unit, nan=np.inf, posinf=np.inf)
    errors[~np.isfinite(rounded) & ((found == rounded) | (np.isnan(found) & np.isnan(rounded)))] = 0
    errors[(exact == 0) & ((found != 0) | (np.signbit(found) != np.signbit(exact)))] = np.inf
    worst = errors.argmax()
    return float(errors[worst]), [array[worst] for array in arguments]


def samples(dtype, count, arity):
    """Any bits at all, values of every moderate size, values near 1, and each special pair."""
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    special = np.array([*_SPECIAL, limits.max, limits.tiny, limits.smallest_subnormal], dtype)
    pairs = np.meshgrid(*[np.concatenate([special, -special])] * arity)
    part = count // 4

    def draw():
        kinds = [
            np.frombuffer(random.bytes(part * limits.bits // 8), dtype),
            (random.standard_normal(2 * part) * 2 ** random.uniform(-8, 10, 2 * part)).astype(
                dtype
            ),
            (1 + random.standard_normal(part) * 2 ** random.uniform(-20, 0, part)).astype(dtype),
        ]
        return random.permutation(np.concatenate(kinds))

    return [np.concatenate([draw(), edges.ravel()]) for edges in pairs]


@cache
def _reference():
    source = "#include <math.h>\n" + "".join(
        f"void exact_{name}(long double *xs, long double *ys, long n) {{"
        f"  while (n--) {{ long double x = xs[n], y = ys[n]; xs[n] = {call}; }} }}\n"
        for name, call in FUNCTIONS.items()
    )
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        command = ["g++", "-x", "c", "-shared", "-fPIC", "-o", file.name, "-", "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(file.name)
