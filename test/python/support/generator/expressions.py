"""Random expressions in the ops of `arith`, `math`, `index`, `complex`, `affine` and `ub`."""

import numpy as np

from support.generator import floats, integers
from support.generator.values import FLOATS, INTEGERS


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
    choices = [(integers.chain, INTEGERS)] * 3 + [(floats.exact, FLOATS), (floats.rounded, FLOATS)]
    choices += [
        (floats.curve, ["f32", "f32", "f64"]),
        (floats.special, FLOATS),
        (_branch, [a.element]),
    ]
    if a.type.kind == "scalar":
        choices += [
            (floats.complex_chain, ["complex<f32>", "complex<f64>"]),
            (integers.affine, ["index"]),
        ]
    make, elements = p.random.choice(choices)
    of = a.element if a.element in elements and p.chance(0.5) else p.random.choice(elements)
    return p.small(make(p, p.cast(a, of), p.cast(b, of)))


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
