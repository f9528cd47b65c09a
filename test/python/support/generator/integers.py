"""Expressions on integers. Each takes two small values of one type, and gives any integer."""

import operator

import numpy as np

from support.generator.values import INTEGERS, held, unsigned, width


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
_IN_LLVM = ("add", "sub", "mul", "and", "or", "xor", "shl")
ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def chain(p, a, b):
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
    name = f"arith.{name}"
    if str(a.type) == "index" and p.chance(0.6):
        name = f"index.{alias}"
    elif a.type.kind == "scalar" and of != "index" and alias in _IN_LLVM and p.chance(0.1):
        name = f"llvm.{alias}"
    return p.apply(
        name,
        lambda *data: compute(*(unsigned(x, of) if is_unsigned else x for x in data)),
        a,
        b,
    )


def _resized(p, a, _):
    between = p.resize(a, p.random.choice(INTEGERS), p.chance(0.5))
    return p.resize(between, a.element, p.chance(0.5)) if p.chance(0.6) else between


def _compared(p, a, b):
    order, sign = p.random.choice(list(ORDERS)), p.choose("s", "u")
    predicate = order if order in ("eq", "ne") else sign + order

    def compare(*data):
        return ORDERS[order](*(unsigned(x, a.element) if sign == "u" else x for x in data))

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


def affine(p, a, b):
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
