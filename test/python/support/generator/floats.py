"""Expressions on real and complex floats. Each takes two small values, and gives a whole number."""

import math

import numpy as np

from support.generator.integers import ORDERS
from support.generator.scalars import part_of
from support.generator.values import width


def exact(p, a, b):
    """What is exact in any type of float."""
    half = p.binary("add", b, 0.5)  # Never zero, whose sign the order of a sum could change.
    if p.chance(0.1):
        low, high = p.number(-1, a.type), p.number(2, a.type)
        return p.op(f"math.clampf {a} to [{low}, {high}] : TYPE", a.type, np.clip, a, low, high)
    name, compute, *operands = p.choose(
        ("arith.negf", np.negative, a),
        ("arith.remf", np.fmod, a, half),
        ("arith.divf", np.divide, a, p.choose(1, -1, 2, 0.25, 3, half)),
        ("arith.mulf", np.multiply, a, p.choose(0, 1, -1, half)),
        ("arith.subf", np.subtract, *p.shuffled([half, p.choose(0, -0.0, a)])),
        ("math.absf", np.abs, a),
        ("vector.fma" if a.type.kind == "vector" else "math.fma", _multiply_add, a, b, half),
        ("math.copysign", np.copysign, a, half),
        ("math.sqrt", np.sqrt, p.apply("math.absf", np.abs, a)),
    )
    return _whole(p, p.apply(name, compute, *operands))


def _multiply_add(x, y, z):
    return x * y + z


def _whole(p, value):
    name, compute = p.choose(
        ("floor", np.floor),
        ("ceil", np.ceil),
        ("trunc", np.trunc),
        ("roundeven", np.rint),
        ("round", _round_away),
    )
    return p.apply(f"math.{name}", compute, value)


def rounded(p, a, b):
    """What a narrow float cannot hold, and so has to round, each op by itself."""
    of = a.element
    how = p.choose("sum", "integer", "unsigned", "float", "bits", "directed")
    if how == "sum":
        large = {"bf16": 2**9, "f16": 2**12, "f32": 2**25, "f64": 2**54}[of]
        return p.binary("sub", p.binary("add", p.binary("add", a, large), b), large)
    if how == "bits":
        half, bits = p.binary("add", a, 0.5), f"i{width(of)}"
        dtype = np.dtype({"bf16": "f4"}.get(of, f"f{width(of) // 8}"))
        shift = 8 * dtype.itemsize - width(of)
        return p.op(
            f"arith.bitcast {half} : {half.type} to TYPE",
            a.type.of(bits),
            lambda x: x.astype(dtype).view(f"i{dtype.itemsize}") >> shift,
            half,
        )
    large = p.binary("add", p.binary("mul", p.cast(a, "i32"), 1237), p.cast(b, "i32"))
    if how == "directed" and of in ("f16", "bf16"):
        return p.cast(_truncated(p, p.cast(large, p.choose("f32", "f64")), of), "f32")
    if how == "unsigned":
        rounded = p.convert("arith.uitofp", p.resize(large, "i12"), of, is_unsigned=True)
        return p.convert("arith.fptoui", rounded, "i32")
    rounded = p.cast(large if how == "integer" else p.cast(large, p.choose("f32", "f64")), of)
    return p.cast(rounded, p.choose("f32", "f64", "i32"))


def _truncated(p, value, to):
    mode, direct = p.choose(
        ("to_nearest_even", np.rint),
        ("downward", np.floor),
        ("upward", np.ceil),
        ("toward_zero", np.trunc),
        ("to_nearest_away", _round_away),
    )

    def compute(x):
        unit = 2.0 ** (np.frexp(x)[1] - {"f16": 11, "bf16": 8}[to])
        return direct(x / unit) * unit

    text = f"arith.truncf {value} {mode} : {value.type} to TYPE"
    return p.op(text, value.type.of(to), compute, value)


def _round_away(x):
    return np.trunc(x + np.copysign(0.5, x))


_INSIDE_ONE = ["asin", "acos", "atanh", "tan", "log1p"]
_ABOVE_ONE = ["log", "log2", "log10", "acosh", "cbrt", "rsqrt"]
_ANYWHERE = ["exp", "exp2", "expm1", "tanh", "erf", "erfc", "sin", "cos", "atan", "sinh", "cosh"]
_ANYWHERE += ["asinh"]


def _stepped(p, value):
    """For the few arguments there are, no function comes near enough to a step to be in doubt."""
    return p.apply("math.floor", np.floor, p.binary("add", p.binary("mul", value, 4), 0.4137))


def curve(p, a, b):
    name = p.random.choice([*_INSIDE_ONE, *_ABOVE_ONE, *_ANYWHERE, "powf", "fpowi", "atan2"])
    x = p.binary("mul", a, 0.125 if name in _INSIDE_ONE else 0.5)
    x = p.binary("add", x, 5) if name in (*_ABOVE_ONE, "powf", "fpowi", "atan2") else x
    if name in ("sin", "cos") and p.chance(0.5):
        both = p.ops(
            f"math.sincos {x} : {x.type}", [x.type] * 2, lambda x: (np.sin(x), np.cos(x)), x
        )
        return _stepped(p, both[name == "cos"])
    if name == "fpowi":
        exponent = p.number(p.random.randint(-2, 3), a.type.of("i32"))
        text = f"math.fpowi {x}, {exponent} : TYPE, {exponent.type}"
        return _stepped(p, p.op(text, a.type, np.power, x, exponent))
    others = {"powf": [p.choose(2, 3, -1, 0.5, -0.5, 0, 1.5)], "atan2": [b]}.get(name, [])
    compute = {"powf": np.power, "rsqrt": lambda x: x**-0.5}.get(name) or getattr(np, name, None)
    compute = compute or np.vectorize(getattr(math, name), otypes=[float])
    return _stepped(p, p.apply(f"math.{name}", compute, x, *others))


def special(p, a, b):
    """NaN and the infinities."""
    strange = p.number(p.choose(np.nan, np.nan, np.inf, -np.inf), a.type)
    x = strange if p.chance(0.3) else p.select(p.greater(b, 0), strange, a)
    if p.chance(0.6):
        name, compute = p.choose(
            ("maxnumf", np.fmax),
            ("minnumf", np.fmin),
            ("maximumf", np.maximum),
            ("minimumf", np.minimum),
            ("mulf", np.multiply),
            ("subf", np.subtract),
        )
        x = p.apply(f"arith.{name}", compute, *p.shuffled([x, p.choose(b, x, 0)]))
    if p.chance(0.4):
        name, compute, *others = p.choose(
            ("math.isnan", np.isnan),
            ("math.isinf", np.isinf),
            ("math.isfinite", np.isfinite),
            ("math.isnormal", lambda x: np.isfinite(x) & (x != 0)),
            ("arith.cmpf uno,", lambda x, _: np.isnan(x), b),
            ("arith.cmpf ord,", lambda x, _: ~np.isnan(x), b),
        )
        return p.apply(name, compute, x, *others, to="i1")
    order, sign = p.random.choice(list(ORDERS)), p.choose("o", "u")

    def compare(x, y):
        return np.where(np.isnan(x) | np.isnan(y), sign == "u", ORDERS[order](x, y))

    return p.apply(f"arith.cmpf {sign}{order},", compare, *p.shuffled([x, p.choose(b, x)]), to="i1")


def complex_chain(p, a, b):
    for _ in range(p.random.randint(1, 2)):
        other = p.choose(b, b, 0, 1, 1j, 2 - 1j)
        name, compute, *operands = p.choose(
            ("add", np.add, a, other),
            ("sub", np.subtract, a, other),
            ("mul", np.multiply, a, other),
            ("div", np.divide, a, p.choose(1, -1, 1j)),
            ("neg", np.negative, a),
            ("conj", np.conj, a),
        )
        a = p.apply(f"complex.{name}", compute, *operands)
    if p.chance(0.2):
        name, compute = p.choose(("eq", np.equal), ("neq", np.not_equal))
        return p.apply(f"complex.{name}", compute, a, b, to="i1")
    if p.chance(0.3):
        plain = ("exp", "sin", "cos", "tan", "sqrt", "log", "tanh", "expm1", "log1p", "sign")
        name, compute, *others = p.choose(
            *((name, getattr(np, name)) for name in plain),
            ("rsqrt", lambda z: z**-0.5),
            ("pow", np.power, p.choose(2, 0.5, 1j)),
        )
        curved = p.apply(f"complex.{name}", compute, _right_half(p, b), *others)
        name, compute = p.choose(
            ("re", np.real), ("im", np.imag), ("abs", abs), ("angle", np.angle)
        )
        curved = _right_half(p, curved) if name == "angle" else curved
        return _stepped(p, p.apply(f"complex.{name}", compute, curved, to=part_of(a.element)))
    return a


def _right_half(p, value):
    return p.binary("add", p.binary("mul", value, 0.125), 1)
