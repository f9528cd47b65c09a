"""Faults at run time. The executable still works after each."""

import numpy as np
from support.checks import RANDOM, build, data, equal, raises
from support.programs import FULL, elementwise


def test_failed_assert():
    exe = build("""func.func private @require(%ok: i1) {
      cf.assert %ok, "the flag is off"
      return
    }
    func.func @main(%ok: i1, %a: tensor<3xf32>) -> tensor<3xf32> {
      func.call @require(%ok) : (i1) -> ()
      return %a : tensor<3xf32>
    }""")
    a = data(3)
    for _ in range(2):
        with raises("the flag is off"):
            exe(False, a)
        equal(exe(True, a), a)


def test_failed_assert_on_threads():
    body = """%ok = arith.cmpi sgt, %y, %zero : i32
        cf.assert %ok, "not positive"
        %r = arith.addi %x, %y : i32"""
    exe, a = build(elementwise(body)), data(4_000_037, dtype=np.int32)
    for where in (0, a.size // 2, -1, np.s_[:]):
        b = np.ones_like(a)
        b[where] = 0
        with raises("not positive"):
            exe(a, b)
        equal(exe(a, np.ones_like(a)), a + 1)


def test_division_by_zero():
    a = np.arange(131, dtype=np.int32)
    for op, expected in [("divsi", a // 3), ("remui", a % 3), ("floordivsi", a // 3)]:
        exe, b = build(elementwise(f"%r = arith.{op} %x, %y : i32")), np.full_like(a, 3)
        for where in (5, 130):
            with raises("zero|div"):
                exe(a, np.where(a == where, 0, b))
        equal(exe(a, b), expected)


def test_guarded_division_is_no_fault():
    body = """%ok = arith.cmpi ne, %y, %zero : i32
        %r = scf.if %ok -> i32 {
          %quotient = arith.divsi %x, %y : i32
          scf.yield %quotient : i32
        } else {
          scf.yield %x : i32
        }"""
    a = np.arange(131, dtype=np.int32)
    equal(build(elementwise(body))(a, a % 3), a // np.maximum(a % 3, 1))


def test_division_overflow():
    a = np.full(131, -(2**31), np.int32)
    quotient, rest = (
        build(elementwise(f"%r = arith.{op} %x, %y : i32")) for op in ("divsi", "remsi")
    )
    with raises("overflow"):
        quotient(a, np.full_like(a, -1))
    equal(quotient(a, np.full_like(a, 2)), a // 2)
    equal(rest(a, np.full_like(a, -1)), np.zeros_like(a))


def test_extract_out_of_range():
    body = """%at = arith.index_cast %y : i32 to index
        %r = tensor.extract %a[%at] : !t"""
    exe, table = build(elementwise(body)), data(131, dtype=np.int32)
    indices = RANDOM.permutation(131).astype(np.int32)
    for index in (131, -1, 2**31 - 1):
        with raises():
            exe(table, np.where(indices == 7, np.int32(index), indices))
        equal(exe(table, indices), table[indices])


def test_absurd_allocation():
    exe = build(FULL)
    for size in (2**20, 2**32, -1):  # Too large; a byte count that wraps to zero; negative.
        with raises():
            exe(size, size, 1)
        equal(exe(37, 67, 1), np.ones((37, 67)))
