"""StableHLO's FFT, as small matrix products on the real and the imaginary parts."""

import math
import re
from collections.abc import Sequence
from functools import partial

from mlir import ir
from mlir.dialects import arith

from linfuse._dialects import rules, sizes
from linfuse._dialects.stablehlo import reading
from linfuse._ir import emit

# A transform of up to this length is one product. A longer one is split, unless it is a prime.
_GREATEST_RADIX = 32
_GREATEST_PRIME = 4096  # Its matrix has the square of that many elements.


def _roots(shape: Sequence[int], period: int, of: ir.Type) -> list[ir.Value]:
    """The parts of `exp(2 pi i j k / period)`. The period is negative for a forward transform."""

    def part(name: str, at: emit.Values) -> ir.Value:
        turn = arith.remui(arith.muli(*at), emit.index(abs(period)))
        angle = arith.sitofp(ir.F64Type.get(), arith.index_cast(emit.integer_type(64), turn))
        value = emit.apply(name, arith.mulf(angle, emit.constant(angle.type, math.tau / period)))
        return value if value.type == of else arith.truncf(of, value)

    blank = sizes.empty(shape, of)
    return [emit.tabulate(blank, partial(part, name)) for name in ("math.cos", "math.sin")]


def _product(z: emit.Values, dim: int, sign: int) -> list[ir.Value]:
    """The transform along `dim`, by its definition."""
    rank, length, of = z[0].type.rank, z[0].type.shape[dim], z[0].type.element_type
    cos, sin = _roots([length, length], sign * length, of)
    summed = [rank if n == dim else n for n in range(rank)]

    def add(total: ir.Value, x: ir.Value, matrix: ir.Value) -> ir.Value:
        return emit.generic(
            [(x, summed), (matrix, [rank, dim])],
            (total, range(rank)),
            [n == rank for n in range(rank + 1)],
            lambda x, root, total: arith.addf(total, arith.mulf(x, root)),
        )

    zeros = sizes.full(emit.sizes_of(z[0]), emit.constant(of, 0))
    minus_sin = sizes.each([sin], of, arith.negf)
    return [add(add(zeros, z[0], cos), z[1], minus_sin), add(add(zeros, z[0], sin), z[1], cos)]


def _transform(op: ir.Operation, z: emit.Values, dim: int, sign: int) -> list[ir.Value]:
    """Cooley and Tukey's: down the columns of a matrix, a twist, along its rows, a transpose."""
    length, of = z[0].type.shape[dim], z[0].type.element_type
    divisors = (*range(_GREATEST_RADIX, 1, -1), *range(_GREATEST_RADIX, _GREATEST_PRIME), 1)
    radix = next(n for n in divisors if length % n == 0)
    if radix == length:
        return _product(z, dim, sign)
    if radix == 1:
        rules.refuse(
            op, f"pad its length of {length} to one with no prime factor above {_GREATEST_PRIME}"
        )
    z = _product([sizes.split(part, dim, [radix, length // radix]) for part in z], dim, sign)
    shape, loops = emit.sizes_of(z[0]), list(range(z[0].type.rank))
    roots = _roots([radix, length // radix], sign * length, of)
    inputs = [*((part, loops) for part in z), *((part, [dim, dim + 1]) for part in roots)]
    z = [
        sizes.mapped(
            inputs, shape, of, lambda a, b, c, s: arith.subf(arith.mulf(a, c), arith.mulf(b, s))
        ),
        sizes.mapped(
            inputs, shape, of, lambda a, b, c, s: arith.addf(arith.mulf(a, s), arith.mulf(b, c))
        ),
    ]
    loops[dim : dim + 2] = dim + 1, dim
    swapped = [shape[n] for n in loops]
    z = [
        sizes.mapped([(part, loops)], swapped, of, lambda x: x)
        for part in _transform(op, z, dim + 1, sign)
    ]
    return [sizes.merge(part, [1 + (n == dim) for n in range(len(loops) - 1)]) for part in z]


def _mirrored(z: emit.Values, length: int) -> list[ir.Value]:
    """The whole spectrum of a real signal along the last dimension, from its first half."""
    dim, of = z[0].type.rank - 1, z[0].type.element_type
    rest = [
        sizes.reverse(sizes.narrow(part, {dim: (1, (length - 1) // 2, 1)}), [dim]) for part in z
    ]
    rest[1] = sizes.each([rest[1]], of, arith.negf)
    return [sizes.concatenate(pair, dim) for pair in zip(z, rest, strict=True)]


def _fft(op: ir.Operation) -> ir.Value:
    x, to, lengths = op.operands[0], op.result.type, reading.numbers(op, "fft_length")
    kind = re.findall(r"[IR]*FFT", str(op.attributes["fft_type"]))[0]
    *others, last = range(x.type.rank - len(lengths), x.type.rank)
    if min(x.type.shape[-len(lengths) :]) < 0:
        rules.refuse(op, "make the sizes that it transforms static")
    if 0 in x.type.shape or 0 in to.shape:
        return sizes.full([*emit.sizes_of(x)[:-1], to.shape[-1]], sizes.zero(to.element_type))
    if kind == "RFFT":
        of = x.type.element_type
        z = [x, sizes.full(emit.sizes_of(x), emit.constant(of, 0))]
    else:
        of = x.type.element_type.element_type
        z = [
            sizes.each([x], of, partial(emit.op, name, of)) for name in ("complex.re", "complex.im")
        ]
    sign = 1 if kind.startswith("I") else -1
    for dim in (*others, last):
        z = _transform(
            op, _mirrored(z, lengths[-1]) if (kind, dim) == ("IRFFT", last) else z, dim, sign
        )
    if sign > 0:
        scale = emit.constant(of, 1 / math.prod(lengths))
        z = [sizes.each([part], of, lambda x: arith.mulf(x, scale)) for part in z]
    if kind == "IRFFT":
        return z[0]
    z = [sizes.narrow(part, {last: (0, to.shape[last], 1)}) for part in z]
    return sizes.each(z, to.element_type, partial(emit.op, "complex.create", to.element_type))


RULES: dict[str, rules.Rule] = {"stablehlo.fft": _fft}
