"""Buffers that only hold values are fused as tensors, whatever else their function writes."""

import linfuse
import numpy as np
import pytest
from linfuse._ir import ops
from support.checks import data, equal, raises
from support.functions import function


def compiled(signature, body, before):
    """The executable, and how many generics work on tensors and on buffers once they are fused."""
    counts = []

    def count(module):
        found = ops.find(module.operation, ["linalg.generic"])
        counts.extend(sum(bool(op.results) == kind for op in found) for kind in (True, False))

    pipeline = linfuse.default_pipeline().insert_after("fuse_elementwise", count)
    return function(signature, body, before, pipeline=pipeline), tuple(counts)


@pytest.mark.parametrize("rows", ["70", "?"])
def test_a_result_that_is_written_to_an_argument(rows):
    exe, counts = compiled(
        "(%x: !m, %out: !m)",
        f"""%rows = memref.dim %x, %c0 : !m
        %sum = memref.alloc({"%rows" * (rows == "?")}) : !m
        linalg.add ins(%x, %x : !m, !m) outs(%sum : !m)
        linalg.mul ins(%sum, %x : !m, !m) outs(%out : !m)
        memref.dealloc %sum : !m
        return""",
        f"!m = memref<{rows}x33xf32>",
    )
    assert counts == (1, 0)
    x, out = data(2, 70, 33)
    assert exe(x, out) is None
    equal(out, 2 * x * x)
    with raises("disagree|shape"):
        exe(x, out[1:])


def test_a_counter_stays_a_buffer_beside_tensors():
    exe, counts = compiled(
        "(%x: !m, %calls: memref<index>) -> !m",
        """%sum = memref.alloc() : !m
        %square = memref.alloc() : !m
        linalg.add ins(%x, %x : !m, !m) outs(%sum : !m)
        %before = memref.load %calls[] : memref<index>
        %after = arith.addi %before, %c1 : index
        memref.store %after, %calls[] : memref<index>
        linalg.square ins(%sum : !m) outs(%square : !m)
        return %square : !m""",
        "!m = memref<99xf32>",
    )
    assert counts == (1, 0)
    equal(exe(x := data(99), calls := np.array(4)), 4 * x * x)
    assert calls == 5


def test_arguments_that_swap_and_a_result_that_saves_one():
    exe, _ = compiled(
        "(%a: !m, %b: !m) -> !m",
        """%saved = memref.alloc() : !m
        memref.copy %a, %saved : !m to !m
        memref.copy %b, %a : !m to !m
        linalg.negf ins(%saved : !m) outs(%b : !m)
        return %saved : !m""",
        "!m = memref<99xf32>",
    )
    a, b = old = data(2, 99)
    a, b = a.copy(), b.copy()
    saved = exe(a, b)
    equal([saved, a, b], [old[0], old[1], -old[0]])


def test_a_row_at_a_computed_place_is_written_and_the_whole_is_read():
    exe, counts = compiled(
        "(%x: !v, %cache: !m, %i: index, %sums: !v)",
        """%twice = memref.alloc() : !v
        linalg.add ins(%x, %x : !v, !v) outs(%twice : !v)
        %row = memref.subview %cache[%i, 0] [1, 40] [1, 1] : !m to !row
        linalg.abs ins(%twice : !v) outs(%row : !row)
        linalg.reduce { arith.addf } ins(%cache : !m) outs(%sums : !v) dimensions = [0]
        return""",
        """!m = memref<9x40xf32>
        !v = memref<40xf32>
        !row = memref<40xf32, strided<[1], offset: ?>>""",
    )
    assert counts[1] == 0
    x, cache, sums = data(40), data(9, 40), np.ones(40, np.float32)
    expected = cache.copy()
    expected[3] = abs(2 * x)
    exe(x, cache, 3, sums)
    equal(cache, expected)
    equal(sums, 1 + expected.sum(0))
    with raises("does not fit"):
        exe(x, cache, 9, sums)


def test_a_strided_argument_keeps_its_own_ops_on_buffers():
    exe, counts = compiled(
        "(%x: !m, %out: !s)",
        """%sum = memref.alloc() : !m
        linalg.add ins(%x, %x : !m, !m) outs(%sum : !m)
        linalg.abs ins(%sum : !m) outs(%out : !s)
        return""",
        "!m = memref<99xf32>\n!s = memref<99xf32, strided<[2]>>",
    )
    assert counts == (0, 2)
    exe(x := data(99), out := data(198)[::2])
    equal(out, abs(2 * x))
