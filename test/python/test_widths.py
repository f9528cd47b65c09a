"""Integers of widths that no array has, wherever a program can keep them."""

import numpy as np
import pytest
from linfuse._stages.reference import reference_pipeline
from support.checks import build, equal, raises

WIDTHS = [1, 2, 4, 7, 12, 24, 48, 65, 128, 200]


def numbers(bits, count):
    limit = 1 << min(bits, 62) - 1
    return np.random.default_rng(bits).integers(-limit, limit, count)


def resize(value, old, new, shape="{}"):
    name = "extsi" if new > old else "trunci"
    return f"arith.{name} {value} : {shape.format(f'i{old}')} to {shape.format(f'i{new}')}"


def blob(values, bits):
    size = -(-bits // 8)
    data = b"".join((int(n) % (1 << bits)).to_bytes(size, "little") for n in values)
    return f'{{-# dialect_resources: {{ builtin: {{ w: "0x10000000{data.hex()}" }} }} #-}}'


@pytest.mark.parametrize("bits", WIDTHS)
@pytest.mark.parametrize("count", [5, 70])
def test_literals_resources_and_globals(bits, count):
    values, shape = numbers(bits, count), f"tensor<{count}x{{}}>"
    literal = f"dense<{(values & 1 if bits == 1 else values).tolist()}>"
    text = f"""!n = tensor<{count}xi{bits}>
    !m = memref<{count}xi{bits}>
    !w = tensor<{count}xi64>
    memref.global "private" constant @fixed : !m = dense_resource<w>
    memref.global "private" @changing : !m = dense_resource<w>
    memref.global "private" @listed : !m = {literal}
    func.func @main(%i: index) -> (!w, !w, i64, i64, i64) {{
      %a = arith.constant {literal} : !n
      %b = arith.constant dense_resource<w> : !n
      %wide_a = {resize("%a", bits, 64, shape)}
      %wide_b = {resize("%b", bits, 64, shape)}"""
    for name in ("fixed", "changing", "listed"):
        text += f"""
      %{name} = memref.get_global @{name} : !m
      %of_{name} = memref.load %{name}[%i] : !m
      %wide_{name} = {resize(f"%of_{name}", bits, 64)}"""
    text += f"""
      return %wide_a, %wide_b, %wide_fixed, %wide_changing, %wide_listed : !w, !w, i64, i64, i64
    }}\n{blob(values, bits)}"""
    for pipeline in (None, reference_pipeline()):
        a, b, *loaded = build(text, pipeline=pipeline)(3)
        equal([a, b], [values, values])
        equal(loaded, [values[3]] * 3)


@pytest.mark.parametrize("bits", WIDTHS)
def test_intermediates_wrap(bits):
    exe = build(f"""!n = tensor<9x9xi{bits}>
    !w = tensor<9x9xi64>
    func.func @main(%x: !w) -> !w {{
      %n = {resize("%x", 64, bits, "tensor<9x9x{}>")}
      %rows = tensor.extract_slice %n[1, 0] [3, 9] [3, 1] : !n to tensor<3x9xi{bits}>
      %moved = tensor.insert_slice %rows into %n[0, 0] [3, 9] [1, 1] : tensor<3x9xi{bits}> into !n
      %both = arith.xori %moved, %n : !n
      %y = {resize("%both", bits, 64, "tensor<9x9x{}>")}
      return %y : !w
    }}""")
    x = numbers(64, 81).reshape(9, 9)
    spare = max(64 - bits, 0)
    equal(exe(x), (np.vstack([x[1::3], x[3:]]) ^ x) << spare >> spare)


@pytest.mark.parametrize("bits", [1, 4, 24, 128])
def test_vectors_in_memory(bits):
    exe = build(f"""!m = memref<40xi{bits}>
    !v = vector<8xi{bits}>
    !k = vector<8xi1>
    func.func @main(%x: memref<40xi64>, %n: index) {{
      %c0 = arith.constant 0 : index
      %c3 = arith.constant 3 : index
      %c8 = arith.constant 8 : index
      %c16 = arith.constant 16 : index
      %c24 = arith.constant 24 : index
      %c32 = arith.constant 32 : index
      %back = arith.constant dense<[7, 6, 5, 4, 3, 2, 1, 0]> : vector<8xi32>
      %m = memref.alloc() : !m
      linalg.copy ins(%x : memref<40xi64>) outs(%m : !m)
      %k = vector.create_mask %n : !k
      %a = vector.load %m[%c0] : !m, !v
      %b = vector.maskedload %m[%c3], %k, %a : !m, !k, !v into !v
      %c = vector.gather %m[%c8][%back], %k, %b : !m, vector<8xi32>, !k, !v into !v
      %d = vector.expandload %m[%c16], %k, %a : !m, !k, !v into !v
      vector.store %c, %m[%c0] : !m, !v
      vector.maskedstore %m[%c8], %k, %b : !m, !k, !v
      vector.scatter %m[%c16][%back], %k, %a : !m, vector<8xi32>, !k, !v
      vector.compressstore %m[%c24], %k, %d : !m, !k, !v
      vector.transfer_write %b, %m[%c32] : !v, !m
      linalg.copy ins(%m : !m) outs(%x : memref<40xi64>)
      return
    }}""")
    old = numbers(bits, 40)
    new = old.copy()
    exe(new, 5)
    b = [*old[3:8], *old[5:8]]
    parts = old[15:10:-1], b[5:], b[:5], old[13:19], old[4::-1], old[16:21], old[29:32], b
    equal(new, np.concatenate(parts))


@pytest.mark.parametrize("bits", [1, 4, 24])
def test_atomic_updates(bits):
    exe = build(f"""func.func @main(%x: i64, %y: i64) -> (i64, i64) {{
      %a = {resize("%x", 64, bits)}
      %b = {resize("%y", 64, bits)}
      %m = memref.alloca() : memref<i{bits}>
      memref.store %a, %m[] : memref<i{bits}>
      %first = memref.atomic_rmw addi %b, %m[] : (i{bits}, memref<i{bits}>) -> i{bits}
      %sum = memref.atomic_rmw mins %b, %m[] : (i{bits}, memref<i{bits}>) -> i{bits}
      %least = memref.load %m[] : memref<i{bits}>
      %wide_sum = {resize("%sum", bits, 64)}
      %wide_least = {resize("%least", bits, 64)}
      return %wide_sum, %wide_least : i64, i64
    }}""")
    least = -1 << bits - 1
    assert exe(least, -1) == (~least, -1)


def test_a_resource_of_nibbles_is_refused():
    with raises(r"2:\d+: tensor<4xi4> needs 4 bytes, 1 for each element, but the source has 2"):
        build(f"""func.func @main() -> tensor<4xi8> {{
          %w = arith.constant dense_resource<w> : tensor<4xi4>
          %y = arith.extsi %w : tensor<4xi4> to tensor<4xi8>
          return %y : tensor<4xi8>
        }}\n{blob([1, 2], 8)}""")


def test_constants_beyond_64_bits():
    exe = build(f"""func.func @main(%x: i64) -> (i64, i64) {{
      %huge = arith.constant {2**80 + 5} : i128
      %signed = arith.extsi %x : i64 to i128
      %unsigned = arith.extui %x : i64 to i128
      %quotient = arith.divsi %signed, %huge : i128
      %rest = arith.remsi %huge, %unsigned : i128
      %a = arith.trunci %quotient : i128 to i64
      %b = arith.trunci %rest : i128 to i64
      return %a, %b : i64, i64
    }}""")
    assert exe(-1) == (0, (2**80 + 5) % (2**64 - 1))
