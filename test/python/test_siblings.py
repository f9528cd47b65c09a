"""Reductions over one array give the same results as one op."""

import re

import linfuse
import pytest
from support.checks import build, data, equal


def statistics(rows, columns, axis, count):
    """A maximum, a minimum from that, and sums of products with `count` slices of another array."""
    x, wide = f"tensor<{rows}x{columns}xf32>", f"tensor<70x{columns + count}xf32>"
    out = f"tensor<{(rows, columns)[1 - axis]}xf32>"
    along = f"outs(%first : {out}) dimensions = [{axis}]"
    product = f"""%y{{n}} = tensor.extract_slice %y[0, {{n}}] [70, {columns}] [1, 1]
        : {wide} to tensor<70x{columns}xf32>
      %cast{{n}} = tensor.cast %y{{n}} : tensor<70x{columns}xf32> to {x}
      %p{{n}} = arith.mulf %x, %cast{{n}} : {x}
      %s{{n}} = linalg.reduce {{{{arith.addf}}}} ins(%p{{n}} : {x}) {along}"""
    names = ["%most", "%least", *(f"%s{n}" for n in range(count))]
    types = ", ".join([out] * len(names))
    return f"""func.func @main(%x: {x}, %y: {wide}, %first: {out}) -> ({types}) {{
      %most = linalg.reduce {{arith.maximumf}} ins(%x : {x}) {along}
      %less = arith.subf %first, %most : {out}
      %least = linalg.reduce {{arith.minimumf}} ins(%x : {x}) {along.replace("first", "less")}
      {" ".join(product.format(n=n) for n in range(count))}
      return {", ".join(names)} : {types}
    }}"""


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("rows", "count"), [(70, 2), (70, 11), ("?", 2)])
def test_statistics_of_one_array(rows, count, axis):
    x, y = data(70, 101), data(70, 101 + count)
    first, source = data(x.shape[1 - axis]), statistics(rows, 101, axis, count)
    seen = []
    pipeline = linfuse.default_pipeline().insert_after(
        "merge_siblings", lambda m: seen.append(str(m))
    )
    most, least, *sums = build(source, pipeline=pipeline)(x, y, first)
    assert re.search(r":\d = linalg.generic", seen[0]), "no op has several results"
    equal(most, x.max(axis).clip(min=first))
    equal(least, x.min(axis).clip(max=first - most))
    equal(sums, [first + (x * y[:, n : n + 101]).sum(axis) for n in range(count)])
