"""Scratch memory is kept for the next call, and goes back when there is none."""

import ctypes
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import linfuse
import numpy as np
import pytest
from support.checks import equal, in_child, library, raises, resident
from support.programs import FULL

MIB = 1 << 20
# Fills a temporary of %n bytes, %rounds times.
SCRATCH = """func.func @main(%n: index, %rounds: index, %x: i8) -> i8 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %rounds step %c1 iter_args(%last = %x) -> i8 {
    %buffer = memref.alloc(%n) : memref<?xi8>
    linalg.fill ins(%last : i8) outs(%buffer : memref<?xi8>)
    %y = memref.load %buffer[%i] : memref<?xi8>
    memref.dealloc %buffer : memref<?xi8>
    scf.yield %y : i8
  }
  return %r : i8
}"""


def call_on_each(pool, exe, count):
    together = threading.Barrier(count)

    def call(_):
        assert exe(24 * MIB, 1, 7) == exe(24 * MIB, 1, 7) == 7
        together.wait()

    list(pool.map(call, range(count)))


def comes_down_to(most, meanwhile=lambda: time.sleep(0.1)):
    for _ in range(300):
        if resident() <= most:
            return True
        meanwhile()
    return False


def test_it_goes_with_the_executable():
    exe = linfuse.compile(SCRATCH, threads=1)
    with ThreadPoolExecutor(4) as pool:
        before = resident()
        call_on_each(pool, exe, 4)
        del exe
        assert resident() < before + 16 * MIB


def test_it_goes_when_threads_are_idle_or_need_less():
    def check():
        exe, full = linfuse.compile(SCRATCH, threads=1), linfuse.compile(FULL, threads=1)
        with ThreadPoolExecutor(3) as pool:
            before = resident()
            call_on_each(pool, exe, 3)
            for _ in range(2):
                exe(24 * MIB, 1, 7)
                full(6, MIB, 1)  # The pages of a freed result are kept too.
            assert comes_down_to(before + 16 * MIB, lambda: (exe(99, 1, 7), time.sleep(0.1)))
            assert exe(24 * MIB, 1, 7) == 7

    in_child(check)


def page_faults(call):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    call()
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


def test_steady_calls_and_loops_touch_no_fresh_pages():
    def check():
        exe, pages = linfuse.compile(SCRATCH, threads=1), MIB // resource.getpagesize()
        assert page_faults(lambda: exe(MIB, 50, 7)) < 2 * pages
        exe(MIB, 1, 7)
        assert page_faults(lambda: [exe(MIB, 1, 7) for _ in range(50)]) < pages // 4

    in_child(check)


LIBRARY = """
#include <malloc.h>
#include <stdint.h>
typedef struct { char *base; int32_t *data; int64_t offset, size, stride; } View;
void _mlir_ciface_make(View *y, int32_t value) {
  char *base = malloc(1 << 16);
  *y = (View){base, (int32_t *)(base + 64), 0, 4, 1};
  for (int i = 0; i < 4; ++i) y->data[i] = value;
}
void _mlir_ciface_lend(View *y, int32_t value) {
  static int32_t own[4];
  *y = (View){(char *)own, own, 0, 4, 1};
  own[0] = value;
}
long in_use(void) { return mallinfo2().uordblks; }
"""
DIVIDES = """func.func private @CALLEE(i32) -> KIND<4xi32> attributes {llvm.emit_c_interface}
func.func @main(%x: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %made = func.call @CALLEE(%x) : (i32) -> KIND<4xi32>
  %first = READ %made[%c0] : KIND<4xi32>
  %r = arith.divsi %x, %first : i32
  %second = READ %made[%c0] : KIND<4xi32>
  FREE
  %sum = arith.addi %r, %second : i32
  return %sum : i32
}"""


@pytest.mark.parametrize(
    "parts",
    [
        ("make", "tensor", "tensor.extract", ""),
        ("make", "memref", "memref.load", "memref.dealloc %made : memref<4xi32>"),
        ("lend", "memref", "memref.load", ""),
    ],
)
def test_what_a_library_returns_is_freed_if_it_is_ours_even_after_a_fault(parts):
    source = DIVIDES
    for name, part in zip(("CALLEE", "KIND", "READ", "FREE"), parts, strict=True):
        source = source.replace(name, part)
    path = library(LIBRARY)
    exe, in_use = linfuse.compile(source, libraries=[path]), ctypes.CDLL(path).in_use
    in_use.restype = ctypes.c_long
    before = in_use()
    for _ in range(100):
        assert exe(5) == 6
        with raises("division by zero"):
            exe(0)
    assert in_use() - before < MIB


def test_a_library_that_was_rebuilt_is_loaded_anew():
    source = """func.func private @number() -> i32
    func.func @main() -> i32 {
      %n = func.call @number() : () -> i32
      return %n : i32
    }"""
    built = [
        linfuse.compile(source, libraries=[library(f"int number(void) {{ return {n}; }}")])
        for n in range(3)
    ]
    equal([exe() for exe in built], np.arange(3))
