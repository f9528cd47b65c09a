"""Random expressions in the ops of `arith`, `math`, `index`, `complex` and `ub`.

Each takes two small values of one type, and gives a whole number of any type.
"""

import math
import operator

import numpy as np

from support.generator.scalars import part_of
from support.generator.values import (
    FLOATS,
    INTEGERS,
    held,
    unsigned,
    width,
)


def mix(p, values, of):
    """A function of small `values`, in a wide type, whose sums are exact."""
    total, *others = values
    if p.chance(p.variety):
        total = unusual(p, total, p.random.choice(values))
    total = p.cast(total, of)
    for other in (p.cast(value, of) for value in others):
        kind = p.choose("add", "sub", "mul", "max", "min", "select")
        if kind == "select":
            total = p.select(p.greater(other, 0), total, other)
        else:
            total = p.binary(kind, total, other)
    return p.small(total) if len(others) > 1 else total


def unusual(p, a, b):
    """A small function of two small values, by way of any type."""
    choices = [(_integers, INTEGERS)] * 3 + [(_floats, FLOATS), (_rounded, FLOATS)]
    choices += [(_curve, ["f32", "f32", "f64"]), (_special, FLOATS), (_branch, [a.element])]
    if a.type.kind == "scalar":
        choices += [(_complex, ["complex<f32>", "complex<f64>"]), (_affine, ["index"])]
    make, elements = p.random.choice(choices)
    of = a.element if a.element in elements and p.chance(0.5) else p.random.choice(elements)
    return p.small(make(p, p.cast(a, of), p.cast(b, of)))


def _ceil_divide(a, b):
    return a // b + (a % b != 0)


# By the name in `arith`: the name in `index`, whether it is unsigned, and what it does.
_INTEGER_OPS = {
    "addi": ("add", False, np.add),
    "subi": ("sub", False, np.subtract),
    "muli": ("mul", False, np.multiply),
    "andi": ("and", False, np.bitwise_and),
    "ori": ("or", False, np.bitwise_or),
    "xori": ("xor", False, np.bitwise_xor),
    "maxsi": ("maxs", False, np.maximum),
    "minsi": ("mins", False, np.minimum),
    "maxui": ("maxu", True, np.maximum),
    "minui": ("minu", True, np.minimum),
    "divsi": ("divs", False, lambda a, b: (a - np.fmod(a, b)) // b),
    "divui": ("divu", True, np.floor_divide),
    "remsi": ("rems", False, np.fmod),
    "remui": ("remu", True, np.fmod),
    "ceildivsi": ("ceildivs", False, _ceil_divide),
    "ceildivui": ("ceildivu", True, _ceil_divide),
    "floordivsi": ("floordivs", False, np.floor_divide),
    "shli": ("shl", False, np.left_shift),
    "shrsi": ("shrs", False, np.right_shift),
    "shrui": ("shru", True, np.right_shift),
}
_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def _integers(p, a, b):
    """A short chain, with constants at the edges of the type, as folders look for."""
    known = [b, a]
    if p.chance(0.5):  # It fills the high bits.
        known.append(p.binary("mul", a, p.random.getrandbits(63) | 1))
    for _ in range(p.random.randint(1, 3)):
        last = known[-1]
        most = 2 ** (width(last.element) - 1) - 1
        edge = p.choose(0, 1, 1, -1, -1, 2, 3, -5, 8, most, -most - 1)
        other = p.number(edge, last.type) if p.chance(0.5) else p.random.choice(known)
        pair = p.shuffled([last, p.resize(other, last.element, p.chance(0.5))], 0.3)
        step = p.choose(*[_integer_binary] * 4, _resized, _resized, _compared, _bits, _extended)
        known.append(step(p, *pair))
    return known[-1]


def _integer_binary(p, a, b, name=None):
    of = a.element
    name = name or p.random.choice(list(_INTEGER_OPS)[: 10 if of == "i1" else None])
    alias, is_unsigned, compute = _INTEGER_OPS[name]
    if name.startswith("sh"):
        b = p.choose(0, 1, width(of) - 1, None)
        b = _integer_binary(p, a, None, "remui") if b is None else b
    elif b is None:
        b = width(of)
    elif "div" in name or "rem" in name:  # Neither by 0 nor by -1.
        fixed = [n for n in (1, 2, 3, 4, -2, -3, 10) if held(n, of) not in (0, -1)]
        if p.chance(0.5):
            b = p.random.choice(fixed)
        else:
            b = p.apply("arith.ori", np.bitwise_or, p.binary("add", b, b), 2)
    is_index = str(a.type) == "index" and p.chance(0.6)
    return p.apply(
        f"index.{alias}" if is_index else f"arith.{name}",
        lambda *data: compute(*(unsigned(x, of) if is_unsigned else x for x in data)),
        a,
        b,
    )


def _resized(p, a, _):
    between = p.resize(a, p.random.choice(INTEGERS), p.chance(0.5))
    return p.resize(between, a.element, p.chance(0.5)) if p.chance(0.6) else between


def _compared(p, a, b):
    order, sign = p.random.choice(list(_ORDERS)), p.choose("s", "u")
    predicate = order if order in ("eq", "ne") else sign + order

    def compare(*data):
        return _ORDERS[order](*(unsigned(x, a.element) if sign == "u" else x for x in data))

    if str(a.type) == "index" and p.chance(0.5):
        test = p.op(f"index.cmp {predicate}({a}, {b})", a.type.of("i1"), compare, a, b)
    else:
        test = p.apply(f"arith.cmpi {predicate},", compare, a, b, to="i1")
    return p.select(test, *p.shuffled([a, b])) if p.chance(0.6) else test


def _on_python_integers(compute):
    """For what 64 bits cannot hold."""
    return np.vectorize(lambda *data: compute(*map(int, data)) % 2**64, otypes=[np.uint64])


def _bits(p, a, b):
    bits = width(a.element)
    if a.element not in ("index", "i1", "i2") and p.chance(0.2):
        exponent = p.apply("arith.andi", np.bitwise_and, b, 3)
        return p.apply("math.ipowi", np.power, a, exponent)
    name, compute = p.choose(
        ("absi", abs),
        ("ctpop", lambda x: (x % 2**bits).bit_count()),
        ("ctlz", lambda x: bits - (x % 2**bits).bit_length()),
        ("cttz", lambda x: (x & -x).bit_length() - 1 if x else bits),
    )
    return p.apply(f"math.{name}", _on_python_integers(compute), a)


def _extended(p, a, b):
    bits, name = width(a.element), p.choose("mulsi", "mului", "addui")
    high = _on_python_integers(
        {
            "mulsi": lambda x, y: x * y >> bits,
            "mului": lambda x, y: (x % 2**bits) * (y % 2**bits) >> bits,
            "addui": lambda x, y: x % 2**bits + y % 2**bits >> bits,
        }[name]
    )
    low, types = (np.add, [a.type, a.type.of("i1")]) if name == "addui" else (np.multiply, [a.type])
    if a.type.kind == "tensor" and name == "addui":
        return a
    text = f"arith.{name}_extended {a}, {b} : {', '.join(map(str, types))}"
    results = p.ops(text, [a.type, types[-1]], lambda *xy: [low(*xy), high(*xy)], a, b)
    return p.choose(*results, results[1])


def _affine(p, a, b):
    m, n = p.choose(2, 3, 4), p.choose(2, 3, 6)
    if p.chance(0.3):
        flat = p.wrapped(a, m * n)
        text = f"affine.delinearize_index {flat} into ({m}, {n}) : index, index"
        parts = p.ops(text, [a.type] * 2, lambda x: divmod(x, n), flat)
        (i, j), (outer, inner) = p.choose((parts, (m, n)), (parts[::-1], (n, m)))
        text = f"affine.linearize_index {p.choose('', 'disjoint')} [{i}, {j}] by ({outer}, {inner})"
        return p.op(f"{text} : index", a.type, lambda x, y: x * inner + y, i, j)
    text, compute = p.choose(
        (f"(x * {m} + y) floordiv {n}", lambda x, y: (x * m + y) // n),
        (f"(x * {m} + y) mod {n}", lambda x, y: (x * m + y) % n),
        (f"(x - y) ceildiv {n}", lambda x, y: _ceil_divide(x - y, n)),
        (f"x - (x floordiv {m}) * {m} + y", lambda x, y: x % m + y),
        (f"(x mod {m * n}) floordiv {m}", lambda x, y: x % (m * n) // m),
        (f"(x floordiv {m}) ceildiv {n}", lambda x, y: _ceil_divide(x // m, n)),
    )
    return p.op(f"affine.apply affine_map<(x, y) -> ({text})>({a}, {b})", a.type, compute, a, b)


def _floats(p, a, b):
    """What is exact in any type of float."""
    half = p.binary("add", b, 0.5)  # Never zero, whose sign the order of a sum could change.
    name, compute, *operands = p.choose(
        ("arith.negf", np.negative, a),
        ("arith.remf", np.fmod, a, half),
        ("arith.divf", np.divide, a, p.choose(1, -1, 2, 0.25, 3, half)),
        ("arith.mulf", np.multiply, a, p.choose(0, 1, -1, half)),
        ("arith.subf", np.subtract, *p.shuffled([half, p.choose(0, -0.0, a)])),
        ("math.absf", np.abs, a),
        ("math.copysign", np.copysign, a, half),
        ("math.fma", lambda x, y, z: x * y + z, a, half, b),
        ("math.sqrt", np.sqrt, p.apply("math.absf", np.abs, a)),
    )
    return _whole(p, p.apply(name, compute, *operands))


def _whole(p, value):
    name, compute = p.choose(
        ("floor", np.floor),
        ("ceil", np.ceil),
        ("trunc", np.trunc),
        ("roundeven", np.rint),
        ("round", lambda x: np.trunc(x + np.copysign(0.5, x))),
    )
    return p.apply(f"math.{name}", compute, value)


def _rounded(p, a, b):
    """What a narrow float cannot hold, and so has to round, each op by itself."""
    of = a.element
    how = p.choose("sum", "integer", "unsigned", "float", "bits")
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
    if how == "unsigned":
        rounded = p.convert("arith.uitofp", p.resize(large, "i12"), of, is_unsigned=True)
        return p.convert("arith.fptoui", rounded, "i32")
    rounded = p.cast(large if how == "integer" else p.cast(large, p.choose("f32", "f64")), of)
    return p.cast(rounded, p.choose("f32", "f64", "i32"))


_INSIDE_ONE = ["asin", "acos", "atanh", "tan", "log1p"]
_ABOVE_ONE = ["log", "log2", "log10", "acosh", "cbrt", "rsqrt"]
_ANYWHERE = ["exp", "exp2", "expm1", "tanh", "erf", "erfc", "sin", "cos", "atan", "sinh", "cosh"]
_ANYWHERE += ["asinh"]


def _stepped(p, value):
    """For the few arguments there are, no function comes near enough to a step to be in doubt."""
    return p.apply("math.floor", np.floor, p.binary("add", p.binary("mul", value, 4), 0.4137))


def _curve(p, a, b):
    name = p.random.choice([*_INSIDE_ONE, *_ABOVE_ONE, *_ANYWHERE, "powf", "fpowi", "atan2"])
    x = p.binary("mul", a, 0.125 if name in _INSIDE_ONE else 0.5)
    x = p.binary("add", x, 5) if name in (*_ABOVE_ONE, "powf", "fpowi", "atan2") else x
    if name == "fpowi":
        exponent = p.number(p.random.randint(-2, 3), a.type.of("i32"))
        text = f"math.fpowi {x}, {exponent} : TYPE, {exponent.type}"
        return _stepped(p, p.op(text, a.type, np.power, x, exponent))
    others = {"powf": [p.choose(2, 3, -1, 0.5, -0.5, 0, 1.5)], "atan2": [b]}.get(name, [])
    compute = {"powf": np.power, "rsqrt": lambda x: x**-0.5}.get(name) or getattr(np, name, None)
    compute = compute or np.vectorize(getattr(math, name), otypes=[float])
    return _stepped(p, p.apply(f"math.{name}", compute, x, *others))


def _special(p, a, b):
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
        name = p.choose("isnan", "isinf", "isfinite")
        return p.apply(f"math.{name}", getattr(np, name), x, to="i1")
    order, sign = p.random.choice(list(_ORDERS)), p.choose("o", "u")

    def compare(x, y):
        return np.where(np.isnan(x) | np.isnan(y), sign == "u", _ORDERS[order](x, y))

    return p.apply(f"arith.cmpf {sign}{order},", compare, *p.shuffled([x, p.choose(b, x)]), to="i1")


def _complex(p, a, b):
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
        name = p.choose("exp", "sin", "cos", "sqrt", "log", "tanh", "expm1", "log1p")
        curved = p.apply(f"complex.{name}", getattr(np, name), _right_half(p, b))
        name, compute = p.choose(("re", np.real), ("im", np.imag), ("abs", np.abs))
        return _stepped(p, p.apply(f"complex.{name}", compute, curved, to=part_of(a.element)))
    return a


def _right_half(p, value):
    return p.binary("add", p.binary("mul", value, 0.125), 1)


def _branch(p, a, b):
    """An `scf.if` among scalars, or a choice that never falls on poison."""
    if a.type.kind != "scalar" or p.chance(0.3):
        poison = p.op("ub.poison : TYPE", a.type, lambda x: x, b) if a.type.kind != "tensor" else b
        return p.select(p.truth(True), a, poison)
    test, sides = p.greater(p.cast(b, "i32"), 0), []
    for kind in ("add", "mul"):
        with p.region() as side:
            side.yielded = [p.binary(kind, a, b) if p.chance(0.7) else a]
        sides.append(side)
    text = f"scf.if {test} -> TYPE {' else '.join(side.braced('scf.yield') for side in sides)}"
    return p.op(text, a.type, lambda holds: np.where(holds, *(side()[0] for side in sides)), test)
