"""Alike parts of a program share their code, and still have their own data and lines."""

import linfuse
import numpy as np
from linfuse._ir import marks, ops
from support.checks import equal, raises

ROWS = 40


def divisions():
    """Divides each row of %m0 by that of %d, on line 2 * row + 4."""
    lines = [
        f"!m = tensor<{ROWS}x24xi32> !r = tensor<1x24xi32>",
        "func.func @main(%m0: !m, %d: !m) -> !m {",
    ]
    for n in range(ROWS):
        row = f"[{n}, 0] [1, 24] [1, 1]"
        lines += [
            f"%a{n} = tensor.extract_slice %m{n}{row} : !m to !r "
            f"%b{n} = tensor.extract_slice %d{row} : !m to !r",
            f"%c{n} = arith.divsi %a{n}, %b{n} : !r "
            f"%m{n + 1} = tensor.insert_slice %c{n} into %m{n}{row} : !r into !m",
        ]
    return "\n".join([*lines, f"return %m{ROWS} : !m }}"])


def test_kernels_on_different_rows_share_their_code():
    tasks = []

    def count(module):
        tasks.extend(None for op in ops.functions(module) if marks.TASK in op.attributes)

    steps = linfuse.default_pipeline().insert_after("outline", count)
    exe = linfuse.compile(divisions(), donate={0: 0}, pipeline=steps)
    assert 0 < len(tasks) <= 4
    d = np.arange(1, ROWS * 24 + 1, dtype=np.int32).reshape(ROWS, 24)
    m = d[::-1] * 1000
    expected = m // d
    assert exe(m, d) is m
    equal(m, expected)
    for row in (0, 17, ROWS - 1):
        with raises(f":{2 * row + 4}:.*division by zero"):
            exe(m, d * (np.arange(ROWS, dtype=np.int32) != row)[:, None])


def test_a_long_concatenation_of_parts_that_need_each_other():
    steps = (f"%x{n + 1} = arith.addi %x{n}, %x0 : !r" for n in range(ROWS))
    order = [*range(0, ROWS, 2), *range(ROWS - 1, 0, -2)]
    source = f"""!m = tensor<{ROWS}x24xi32> !r = tensor<1x24xi32>
    func.func @main(%x0: !r) -> !m {{
      {" ".join(steps)}
      %m = tensor.concat dim(0) {", ".join(f"%x{n}" for n in order)}
          : ({", ".join(["!r"] * ROWS)}) -> !m
      return %m : !m
    }}"""
    x = np.arange(24, dtype=np.int32)[None]
    equal(linfuse.compile(source)(x), x * (np.array(order, np.int32)[:, None] + 1))
