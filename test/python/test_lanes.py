"""Remainders touch no element past the end, and small tables are read from registers."""

import ctypes
import mmap
import re

import numpy as np
import pytest
from support.assembly import assembly
from support.checks import build, data, equal, in_child
from support.lanes import DTYPES, ROW_SUMS, doubling, lookup
from support.targets import of_width


def before_a_hole(values):
    """A copy whose last byte is the last that can be read."""
    pages = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    whole = np.frombuffer(pages, np.uint8)
    hole = ctypes.c_void_p(whole.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(hole, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = whole[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    copy[:] = values.ravel()
    return copy.reshape(values.shape)


@pytest.mark.parametrize("vector_bits", [128, 256])
@pytest.mark.parametrize("element", ["i8", "i16", "f32", "f64"])
def test_a_remainder_of_each_length(vector_bits, element):
    exe = build(doubling(element), target=of_width(vector_bits))

    def check():
        for length in range(1, 70):
            values = data(length, dtype=DTYPES[element])
            held = before_a_hole(values)
            exe(held)
            equal(held, values + values)

    in_child(check)


@pytest.mark.parametrize("element", ["i8", "f32", "f64"])
@pytest.mark.parametrize("length", [3, 37])
def test_lanes_that_lie_far_apart(element, length):
    of = f"memref<{length}x{element}, strided<[11]>>"
    source = f"""func.func @main(%x: {of}) {{
      linalg.add ins(%x, %x : {of}, {of}) outs(%x : {of})
      return
    }}"""
    exe, values = build(source), data(11 * length - 10, dtype=DTYPES[element])

    def check():
        exe((held := before_a_hole(values))[::11])
        equal(held, values * np.where(np.arange(len(values)) % 11, 1, 2))

    in_child(check)


def test_a_remainder_of_a_reduction():
    exe = build(ROW_SUMS, target=of_width(128))

    def check():
        for length in range(1, 20):
            values = data(3, length)
            equal(exe(before_a_hole(values), np.zeros(3, np.float32)), values.sum(1))

    in_child(check)


@pytest.mark.parametrize("vector_bits", [128, 256, 512])
@pytest.mark.parametrize(
    ("element", "entries"), [("f32", 16), ("i32", 3), ("f16", 11), ("i8", 24), ("f32", 70)]
)
def test_a_table_of_any_size(vector_bits, element, entries):
    exe = build(lookup(element, entries), target=of_width(vector_bits))
    table = np.random.default_rng(0).permutation(entries).astype(DTYPES[element]) - 2
    indices = (np.arange(101) * 13 % entries).astype(np.int8)
    in_child(lambda: equal(exe(before_a_hole(table), indices), table[indices]))


@pytest.mark.parametrize(
    ("cpu", "instruction"), [("znver3", "vperm[dp]"), ("znver4", "vperm[dp]"), ("armv8-a", "tbl")]
)
def test_a_table_of_sixteen_is_permuted(cpu, instruction):
    text = assembly(lookup("f32", 16), cpu)
    assert re.search(instruction, text) and not re.search("gather|vinsertps", text)
