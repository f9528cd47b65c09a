"""Vectors before, across and after the border of a branch each take the right sides."""

import operator

import numpy as np
import pytest
from support.checks import build, data, equal

ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}


def branching(predicate, length, step, offset, limit):
    """An offset that is None is an argument, and so is known only to the run."""
    of = f"tensor<{length}xf32>"
    return f"""func.func @main(%x: {of}, %given: i64) -> {of} {{
      %step = arith.constant {step} : i64
      %known = arith.constant {offset or 0} : index
      %limit = arith.constant {limit} : index
      %offset = arith.index_cast %given : i64 to index
      %y = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}} outs(%x : {of}) {{
      ^bb0(%unused: f32):
        %i = linalg.index 0 : index
        %scaled = affine.apply affine_map<(i) -> (i * {step})>(%i)
        %at = arith.addi %scaled, {"%offset" if offset is None else "%known"} : index
        %holds = arith.cmpi {predicate}, %at, %limit : index
        %chosen = scf.if %holds -> f32 {{
          %element = tensor.extract %x[%i] : {of}
          scf.yield %element : f32
        }} else {{
          %other = arith.constant 9.0 : f32
          scf.yield %other : f32
        }}
        linalg.yield %chosen : f32
      }} -> {of}
      return %y : {of}
    }}"""


def expected(x, predicate, step, offset, limit):
    at = np.arange(len(x)) * step + np.int64(offset)
    kind = np.uint64 if predicate[0] == "u" else np.int64
    return np.where(ORDERS[predicate[1:]](at.view(kind), np.int64(limit).view(kind)), x, 9)


@pytest.mark.parametrize("predicate", [sign + order for sign in "su" for order in ORDERS])
@pytest.mark.parametrize(("step", "offset", "limit"), [(1, -16, 24), (1, -3, 20), (-2, 40, -8)])
def test_static_borders(predicate, step, offset, limit):
    x = data(70)
    found = build(branching(predicate, 70, step, offset, limit))(x, 0)
    equal(found, expected(x, predicate, step, offset, limit))


@pytest.mark.parametrize("predicate", ["ult", "uge", "sle", "sgt"])
@pytest.mark.parametrize("step", [1, -3])
def test_borders_that_the_run_places(predicate, step):
    exe, x = build(branching(predicate, "?", step, None, 5)), data(70)
    for offset in (*range(-40, 40), 2**63 - 13, 13 - 2**63):  # The last two wrap.
        equal(exe(x, offset), expected(x, predicate, step, offset, 5), f"at {offset}, the result")
