"""Fit the polynomials and tables of the math routines. Needs mpmath and NumPy.

    python build_tools/fit_math.py > python/ext/linfuse/_codegen/math/fitted.py

Each fit's error goes to stderr, relative to the result and in units of the format's epsilon.
"""

import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mpmath import mp, mpf

mp.prec = 500

Function = Callable[[mpf], mpf]

SINGLE, DOUBLE = 24, 53  # Bits of precision.
LN2 = mp.log(2)
PIECES = 32  # The f32 entries that one AVX-512 permutation chooses from.
PIECE_TERMS = 5
# Later coefficients weigh so little that the rest need not make up for their rounding.
REFITTED_TERMS = 5

ERF_LIMIT = {SINGLE: 3.9375, DOUBLE: 6.0}  # Where erf has rounded to 1.
ERFC_LIMIT = {SINGLE: 10.5, DOUBLE: 28.0}  # Where exp(-x**2) has vanished.
ERFC_CENTER = 3.0
ERF_PIECES_PER_UNIT = 7.75
TANH_LIMIT = 9.25
TANH_PIECE_NUMBER = (6.6875, -0.3603515625)  # A parabola that reaches 31 at the limit.


def rounded(number: mpf, bits: int) -> float:
    with mp.workprec(bits):
        return float(+number)


def parts(number: mpf, count: int, bits: int) -> list[float]:
    """Floats whose sum is `number`, largest first."""
    first = rounded(number, bits)
    return [first, *parts(number - first, count - 1, bits)] if count > 1 else [first]


def least_squares(xs: list[mpf], ys: list[mpf], weights: list[mpf], terms: int) -> list[mpf]:
    rows = mp.matrix([[w * x**k for k in range(terms)] for x, w in zip(xs, weights, strict=True)])
    targets = mp.matrix([w * y for y, w in zip(ys, weights, strict=True)])
    return list(mp.lu_solve(rows.T * rows, rows.T * targets))


def minimax(xs: list[mpf], ys: list[mpf], weights: list[mpf], terms: int) -> list[mpf]:
    """The polynomial with the least greatest weighted error on a grid, by Lawson's reweighting.

    The reweighting needs only what a first fit leaves over, for which doubles are precise enough.
    """
    first = least_squares(xs, ys, weights, terms)[::-1]
    left = [(y - mp.polyval(first, x)) * w for x, y, w in zip(xs, ys, weights, strict=True)]
    errors, grid = np.array(left, float), np.array(xs, float)
    basis = np.polynomial.chebyshev.chebvander(2 * (grid - grid[0]) / np.ptp(grid) - 1, terms - 1)
    basis *= np.array(weights, float)[:, None]
    emphasis = np.ones(len(xs))
    for _ in range(60):
        roots = np.sqrt(emphasis)
        step = np.linalg.lstsq(basis * roots[:, None], errors * roots)[0]
        emphasis *= abs(errors - basis @ step)
        emphasis = emphasis / emphasis.max() + 1e-12
    stressed = [w * mp.sqrt(e) for w, e in zip(weights, emphasis, strict=True)]
    return least_squares(xs, ys, stressed, terms)


def fit(
    function: Function,
    interval: tuple[mpf, mpf],
    powers: range,
    bits: int,
    scale: Function | None = None,
) -> list[float]:
    """The coefficients of `powers`, with the error measured against `scale` or the function."""
    low, high = interval
    count = 20 * len(powers)
    xs = [low + (high - low) * mp.sinpi((i + 0.5) / (2 * count)) ** 2 for i in range(count)]
    residuals = [function(x) for x in xs]
    scales = [abs(s) for s in (map(scale, xs) if scale else residuals)]
    coefficients: list[float] = []
    for done, power in enumerate(powers):
        if done < REFITTED_TERMS:
            ys = [r / x**power for x, r in zip(xs, residuals, strict=True)]
            weights = [abs(x) ** power / s for x, s in zip(xs, scales, strict=True)]
            exact = minimax(xs, ys, weights, len(powers) - done)
        coefficients.append(rounded(exact.pop(0), bits))
        residuals = [r - coefficients[-1] * x**power for x, r in zip(xs, residuals, strict=True)]
    error = max(abs(r) / s for r, s in zip(residuals, scales, strict=True))
    print(f"{float(error * 2 ** (bits - 1)):.2f}", end=" ", file=sys.stderr)
    return coefficients


def fit_exp(base: mpf, steps: int, degree: int, bits: int) -> list[float]:
    """`base**r - 1`, over one of the `steps` that make a doubling."""
    reach = 1.001 * mp.log(2, base) / (2 * steps)
    powers = range(1, degree + 1)
    return fit(lambda r: base**r - 1, (-reach, reach), powers, bits, lambda r: base**r)


def fit_expm1(degree: int, bits: int) -> list[float]:
    reach = 1.001 * LN2 / 2
    return fit(lambda r: mp.expm1(r) - r, (-reach, reach), range(2, degree + 1), bits, mp.expm1)


def fit_log(low: float, high: float, degree: int, bits: int) -> list[float]:
    return fit(lambda f: mp.log1p(f) - f, (low, high), range(2, degree + 1), bits, mp.log1p)


def fit_atanh(terms: int, bits: int) -> list[float]:
    """What follows `2 s + 2/3 s**3` in `2 atanh(s)`, to ten more bits than the format has."""

    def rest(square: mpf) -> mpf:
        s = mp.sqrt(square)
        return 2 * mp.atanh(s) / s - 2 - 2 * square / 3

    return fit(rest, (0, 0.04), range(2, terms + 2), bits, lambda _: mpf(2) / 1024)


def fit_odd(function: Function, reach: mpf, terms: int, bits: int) -> list[float]:
    """What follows `r` in an odd function that starts so, up to `reach`."""

    def slope(square: mpf) -> mpf:
        return function(mp.sqrt(square)) / mp.sqrt(square)

    return fit(lambda square: slope(square) - 1, (0, reach**2), range(1, terms + 1), bits, slope)


def both_odd(function: Function, reach: mpf, single_terms: int, double_terms: int) -> Any:
    return both(fit_odd, (function, reach, single_terms), (function, reach, double_terms))


def fit_erf(degree: int, bits: int) -> list[float]:
    return fit(
        lambda a: mp.log(mp.erfc(a)) + a,
        (0, ERF_LIMIT[bits]),
        range(1, degree + 1),
        bits,
        lambda a: mp.erf(a) / mp.erfc(a),
    )


def fit_erf_odds(upper: int, lower: int) -> dict[str, list[float]]:
    """Polynomials of these degrees, such that `a p(a) / q(a)` is `erf(a) / erfc(a)`, in f32.

    `p(0)` is 1, so both start just below a power of two, where they round least.
    """
    a = ERF_LIMIT[SINGLE] * np.sin(np.pi * (np.arange(600) + 0.5) / 1200) ** 2
    erf, erfc = (np.array([float(function(x)) for x in a]) for function in (mp.erf, mp.erfc))
    terms = [(side, n) for n in range(upper + 1) for side in (0, 1) if n <= (upper, lower)[side]]
    powers = np.stack([a ** (n + 1 - side) for side, n in terms], 1)
    basis = powers * np.stack([-erf if side else erfc for side, _ in terms], 1) / erf[:, None]
    found, total = np.ones(len(terms)), 1 + a**4
    for done in range(1, len(terms)):  # Each is rounded, and the later ones make up for that.
        emphasis = np.ones(len(a))
        for turn in range(80):
            rows = basis * (np.sqrt(emphasis) / total)[:, None]
            found[done:] = np.linalg.lstsq(rows[:, done:], -rows[:, :done] @ found[:done])[0]
            total = powers @ found
            errors = abs(basis @ found / total)
            emphasis *= errors if turn > 8 else 1
            emphasis = emphasis / emphasis.max() + 1e-12
        found[done] = np.float32(found[done])
    print(f"{errors.max() * 2 ** (SINGLE - 1):.2f}", end=" ", file=sys.stderr)
    sides = np.array([side for side, _ in terms])
    return {"P": found[sides == 0].tolist(), "Q": found[sides == 1].tolist()}


def fit_erfc(degree: int, bits: int) -> list[float]:
    def scaled(q: mpf) -> mpf:
        a = ERFC_CENTER * (1 + q) / (1 - q)
        return mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a)

    end = (ERFC_LIMIT[bits] - ERFC_CENTER) / (ERFC_LIMIT[bits] + ERFC_CENTER)
    return fit(lambda q: scaled(q) - 1, (-1, end), range(degree + 1), bits, scaled)


def fit_pieces(function: Function, start_of: Function) -> list[list[float]]:
    """For a function that rises from 0 to 1: where each piece starts, and a polynomial from there.

    `start_of` inverts the piece number.
    """

    def piece(number: int) -> list[float]:
        start = rounded(start_of(number - 0.5), SINGLE)
        span = 0, start_of(number + 0.5) - start
        return [start, *fit(lambda t: function(start + t), span, range(PIECE_TERMS), SINGLE)]

    first = fit(function, (0, start_of(0.5)), range(1, PIECE_TERMS), SINGLE)
    last = [0.0, 1.0] + [0.0] * (PIECE_TERMS - 1)
    return [[0.0, 0.0, *first], *map(piece, range(1, PIECES - 1)), last]


def tanh_piece_start(number: mpf) -> mpf:
    slope, bend = TANH_PIECE_NUMBER
    return (mp.sqrt(slope**2 + 4 * bend * number) - slope) / (2 * bend)


def log_table() -> tuple[list[float], list[float]]:
    """For each 32nd of [1, 2), a reciprocal whose logarithm is very nearly an f32.

    Just below 1 the routine subtracts the f32 nearest ln(2) from an entry, so the upper half of the
    table carries that constant's rounding error. The ends are exact, so that log(1) is.
    """
    ln2 = rounded(LN2, SINGLE)
    reciprocals, values = [1.0], [0.0]
    for i in range(1, PIECES - 1):
        middle = np.float32(1 / (1 + (i + 0.5) / PIECES))
        near = (middle.view(np.int32) + np.arange(-512, 512, dtype=np.int32)).view(np.float32)
        logs = -np.log(near.astype(float)) + (float(ln2 - LN2) if i >= PIECES // 2 else 0)
        best = np.argmin(abs(logs - logs.astype(np.float32)))
        reciprocals.append(float(near[best]))
        values.append(float(np.float32(logs[best])))
    return [*reciprocals, 0.5], [*values, ln2]


def both(make: Callable[..., Any], single: Sequence[Any] = (), double: Sequence[Any] = ()) -> Any:
    return {"F32": make(*single, SINGLE), "F64": make(*double, DOUBLE)}


def powers_of_two(steps: int, bits: int) -> list[float]:
    return [rounded(2 ** (mpf(i) / steps), bits) for i in range(steps)]


def definitions() -> Iterator[tuple[str, str, Any]]:
    """Each constant's name, meaning and value."""
    yield "LN2", "ln(2) as a sum.", both(parts, (LN2, 2), (LN2, 2))
    yield "PI", "pi as a sum.", both(parts, (mp.pi, 3), (mp.pi, 3))
    yield "TWO_THIRDS", "2/3 as a sum.", both(parts, (mpf(2) / 3, 2), (mpf(2) / 3, 2))
    yield "EXP", "(exp(r) - 1) / r.", both(fit_exp, (mp.e, 1, 5), (mp.e, 1, 11))
    yield "EXP2", "(2**r - 1) / r.", both(fit_exp, (2, 1, 5), (2, 1, 11))
    yield "POWERS_OF_TWO", "One doubling in equal steps.", both(powers_of_two, [32], [16])
    yield "EXP_STEP", "EXP within a step.", both(fit_exp, (mp.e, 32, 2), (mp.e, 16, 6))
    yield "EXP2_STEP", "EXP2 within a step.", both(fit_exp, (2, 32, 2), (2, 16, 6))
    yield "EXPM1", "(expm1(r) - r) / r**2.", both(fit_expm1, [6], [11])
    yield "LOG", "(log1p(f) - f) / f**2.", both(fit_log, (-0.25, 0.5, 9), (-0.25, 0.5, 21))
    reciprocals, values = log_table()
    yield "LOG_RECIPROCALS", "About 1 / m, for each 32nd of [1, 2).", reciprocals
    yield "LOG_VALUES", "-log of each reciprocal.", values
    yield "LOG_STEP", "LOG within a step.", fit_log(-1 / 64, 1 / 32, 4, SINGLE)
    yield "ATANH", "(2 atanh(s) - 2 s - 2/3 s**3) / s**5, in s**2.", both(fit_atanh, [3], [8])
    yield "SIN", "(sin(r) - r) / r**3, in r**2.", both_odd(mp.sin, 1.01 * mp.pi / 2, 4, 8)
    yield "TAN", "(tan(r) - r) / r**3, in r**2.", both_odd(mp.tan, 1.01 * mp.pi / 4, 7, 14)
    yield "ASIN", "(asin(r) - r) / r**3, in r**2.", both_odd(mp.asin, mpf(0.5), 5, 12)
    yield "ATAN", "(atan(r) - r) / r**3, in r**2.", both_odd(mp.atan, mpf(1), 8, 19)
    yield "CBRT", "cbrt(m), to 15 bits.", fit(mp.cbrt, (0.75, 1.5), range(5), SINGLE)
    yield "ERF_LIMIT", "Where erf has rounded to 1.", both(ERF_LIMIT.get)
    yield "ERF", "log(erfc(a)) / a + 1.", {"F64": fit_erf(23, DOUBLE)}
    for name, terms in fit_erf_odds(7, 6).items():
        yield f"ERF_{name}", f"The {name.lower()} in erf(a) / erfc(a) = a p(a) / q(a).", terms
    yield "ERFC_LIMIT", "Where exp(-a**2) has vanished.", both(ERFC_LIMIT.get)
    yield "ERFC_CENTER", "The c in q = (a - c) / (a + c).", ERFC_CENTER
    yield "ERFC", "erfc(a) * exp(a**2) * (1 + 2 a) - 1, in q.", both(fit_erfc, [10], [22])
    yield "ERF_PIECES_PER_UNIT", "a times this, rounded, numbers a piece.", ERF_PIECES_PER_UNIT
    yield "ERF_PIECES", "erf(a).", fit_pieces(mp.erf, lambda i: mpf(i) / ERF_PIECES_PER_UNIT)
    yield "TANH_LIMIT", "Where tanh has rounded to 1.", TANH_LIMIT
    yield "TANH_PIECE_NUMBER", "a times this, rounded, numbers a piece.", list(TANH_PIECE_NUMBER)
    yield "TANH_PIECES", "tanh(a).", fit_pieces(mp.tanh, tanh_piece_start)


def spell(value: Any, kind: type = np.float32, indent: str = "") -> str:
    """Python for `value`, with the fewest digits that give back each number."""
    inner = indent + "    "
    if isinstance(value, float):
        return str(kind(value))
    if isinstance(value, dict):
        kinds = {"F32": np.float32, "F64": float}
        lines = (f"{inner}{of}: {spell(own, kinds[of], inner)},\n" for of, own in value.items())
        return "{\n" + "".join(lines) + "}"
    items = [spell(item, kind, inner) for item in value]
    if isinstance(value[0], list):
        return "[\n" + "".join(f"{inner}{item},\n" for item in items) + "]"
    line = ", ".join(items)
    if len(line) <= 80:
        return f"[{line}]"
    lines = textwrap.fill(f"{line},", 100, initial_indent=inner, subsequent_indent=inner)
    return f"[\n{lines}\n{indent}]"


def main() -> None:
    print('"""Polynomials, constant term first, and tables. Written by build_tools/fit_math.py."""')
    print("\nfrom linfuse._codegen.math.lanes import F32, F64\n\n# fmt: off")
    for name, meaning, value in definitions():
        print(name, file=sys.stderr)
        print(f"\n# {meaning}\n{name} = {spell(value)}")


if __name__ == "__main__":
    main()
