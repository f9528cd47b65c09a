"""An integer division by an argument is exact, though it runs as a multiplication."""

import numpy as np
import pytest
from support.checks import RANDOM, build, equal, raises


def truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


EXACT = {
    "div": truncated,
    "rem": lambda a, b: a - b * truncated(a, b),
    "ceildiv": lambda a, b: -(-a // b),
    "floordiv": lambda a, b: a // b,
}


def division(names: list[str], element: str):
    of, scalar = f"tensor<?x{element}>", f"tensor<{element}>"
    results = [f"%r{n}" for n in range(len(names))]
    ops = [f"%r{n} = arith.{name} %x, %all : {of}" for n, name in enumerate(names)]
    return build(f"""func.func @main(%x: {of}, %d: {scalar}) -> ({", ".join([of] * len(names))}) {{
      %all = linalg.broadcast ins(%d : {scalar}) outs(%x : {of}) dimensions = [0]
      {" ".join(ops)}
      return {", ".join(results)} : {", ".join([of] * len(names))}
    }}""")


@pytest.mark.parametrize("sign", ["si", "ui"])
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_every_kind_over_the_whole_range(bits, sign):
    dtype = np.dtype(f"{'int' if sign == 'si' else 'uint'}{bits}")
    kinds = [kind for kind in EXACT if sign == "si" or kind != "floordiv"]
    exe, limits = division([kind + sign for kind in kinds], f"i{bits}"), np.iinfo(dtype)
    near = [s * 2**n + step for n in range(bits + 1) for s in (1, -1) for step in (-1, 0, 1)]
    values = [n for n in near if limits.min <= n <= limits.max]
    values += RANDOM.integers(limits.min, limits.max, 40, dtype).tolist()
    for divisor in filter(None, values):
        given = [n for n in values if (n, divisor) != (limits.min, -1)]
        results = exe(np.array(given, dtype), np.array(divisor, dtype))
        for kind, found in zip(kinds, results, strict=True):
            expected = [EXACT[kind](n, divisor) for n in given]
            equal(found.view(dtype).tolist(), expected, f"{kind} by {divisor}")


def test_faults_are_still_raised():
    exe = division(["divsi"], "i32")
    with raises("division by zero"):
        exe(np.ones(100, np.int32), np.int32(0))
    with raises("overflows"):
        exe(np.full(100, -(2**31), np.int32), np.int32(-1))
    assert exe(np.ones(0, np.int32), np.int32(0)).size == 0
