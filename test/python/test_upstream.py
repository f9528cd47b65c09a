"""A program for each fault of MLIR's in `upstream.FAULTS`. A test's name ends in its numbers."""

import re
from pathlib import Path

import numpy as np
import pytest
from linfuse._stages import upstream
from linfuse._stages.reference import reference_pipeline
from mlir import _mlir_libs
from support.checks import data, equal, raises
from support.functions import function


def test_each_fault_has_a_test():
    names = " ".join(name for name in globals() if name.startswith("test_"))
    assert {int(n) for n in re.findall(r"\d{5,}", names)} == {f.number for f in upstream.FAULTS}


def test_the_patterns_exist_and_none_that_is_wrong_runs():
    library = next(Path(_mlir_libs.__path__[0]).glob("libMLIRPythonCAPI.so*")).read_bytes()
    known = b"\n".join(set(re.findall(rb"DesiredTypeName = [^;\]\0]*[;\]]", library))).decode()
    for name in filter(None, upstream.PATTERNS):
        assert re.search(rf"= {re.escape(name)}[;\]]", known)
    for name in (name for fault in upstream.FAULTS if not fault.rewrite for name in fault.names):
        assert name in known
        assert not any(name in pattern for pattern in upstream.PATTERNS)


@pytest.mark.parametrize(("cast", "wrapped"), [("index_cast", -56), ("index_castui", 200)])
def test_narrow_index_casts_wrap_90296(cast, wrapped):
    exe = function(
        "(%i: index) -> index",
        f"""%byte = arith.{cast} %i : index to i8
        %j = arith.{cast} %byte : i8 to index
        return %j : index""",
    )
    assert exe(456) == wrapped


@pytest.mark.parametrize("convert", ["sitofp", "uitofp"])
def test_two_conversions_round_twice_139925(convert):
    exe = function(
        "(%n: i64) -> f32",
        f"""%double = arith.{convert} %n : i64 to f64
        %single = arith.truncf %double : f64 to f32
        return %single : f32""",
    )
    assert exe(2**60 + 2**36 + 1) == 2**60


@pytest.mark.parametrize("step", [4, 8])
def test_outputs_of_a_forall_in_another_order_173271_222143(step):
    part, ranges = f"tensor<{step}xf32>", f"[%i] [{step}] [1]"
    exe = function(
        "(%x: tensor<8xf32>) -> (!t, !t)",
        f"""%blank = tensor.empty(%c8) : !t
        %r:2 = scf.forall (%i) = (0) to (8) step ({step})
            shared_outs(%first = %blank, %second = %blank) -> (!t, !t) {{
          %own = tensor.extract_slice %x{ranges} : tensor<8xf32> to {part}
          %negated = arith.negf %own : {part}
          scf.forall.in_parallel {{
            tensor.parallel_insert_slice %own into %second{ranges} : {part} into !t
            tensor.parallel_insert_slice %negated into %first{ranges} : {part} into !t
          }}
        }}
        return %r#0, %r#1 : !t, !t""",
        "!t = tensor<?xf32>",
    )
    equal(exe(x := data(8)), [-x, x])


def test_a_while_that_forwards_a_value_twice_219456():
    exe = function(
        "(%n: index) -> index",
        """%r:3 = scf.while (%i = %c0, %sum = %c0) : (index, index) -> (index, index, index) {
          %goes_on = arith.cmpi slt, %i, %n : index
          %next = scf.if %goes_on -> index {
            %more = arith.addi %i, %c1 : index
            scf.yield %more : index
          } else {
            scf.yield %c0 : index
          }
          scf.condition(%goes_on) %next, %next, %sum : index, index, index
        } do {
        ^bb0(%i: index, %term: index, %sum: index):
          %more = arith.addi %sum, %term : index
          scf.yield %i, %more : index, index
        }
        return %r#2 : index""",
    )
    assert exe(10) == 55


@pytest.mark.parametrize("shape", ["2x5x3x7", "?x?x?x?"])
@pytest.mark.parametrize(
    ("sizes", "part"),
    [("1, 4, 1, 6", "1x4x6"), ("%c1, 4, 1, %c6", "?x4x?"), ("1, %n, 1, 6", "1x?x6")],
)
def test_slices_that_keep_a_unit_dimension_178118_217361(shape, sizes, part):
    for pipeline in (None, reference_pipeline()):
        exe = function(
            "(%x: !whole, %n: index) -> (!part, !whole)",
            f"""%part = tensor.extract_slice %x[1, 0, %c2, 0] [{sizes}] [1, 1, 1, 1]
                : !whole to !part
            %moved = tensor.insert_slice %part into %x[%c0, 1, 0, 1] [{sizes}] [1, 1, 1, 1]
                : !part into !whole
            return %part, %moved : !part, !whole""",
            f"!whole = tensor<{shape}xf32>\n!part = tensor<{part}xf32>",
            pipeline=pipeline,
        )
        got, moved = exe(x := data(2, 5, 3, 7), 4)
        equal(got, x[1:, :4, 2, :6])
        x[:1, 1:, 0, 1:] = got
        equal(moved, x)


@pytest.mark.parametrize(("sizes", "part"), [("1, %n, 1, 6", "1x?x6"), ("%c1, 4, 1, 6", "?x4x6")])
def test_views_that_keep_a_unit_dimension_184334(sizes, part):
    exe = function(
        "(%x: !whole, %y: memref<?x?x?xf32>, %n: index) -> index",
        f"""%part = memref.subview %x[1, 0, %c2, 0] [{sizes}] [1, 1, 1, 1] : !whole to !part
        linalg.copy ins(%part : !part) outs(%y : memref<?x?x?xf32>)
        %rows = memref.dim %part, %c1 : !part
        return %rows : index""",
        f"!whole = memref<?x?x?x?xf32>\n!part = memref<{part}xf32, strided<[?, ?, 1], offset: ?>>",
    )
    x, y = data(2, 5, 3, 7), data(1, 4, 6)
    assert exe(x, y, 4) == 4
    equal(y, x[1:, :4, 2, :6])


@pytest.mark.parametrize(
    ("kind", "bounds", "count"), [("", (-128, 127, 1), 255), ("unsigned", (100, -1, 100), 2)]
)
def test_long_loops_over_bytes_179985(kind, bounds, count):
    exe = function(
        "() -> index",
        "".join(f"%b{n} = arith.constant {bound} : i8\n" for n, bound in enumerate(bounds))
        + f"""%r = scf.for {kind} %i = %b0 to %b1 step %b2 iter_args(%n = %c0) -> index : i8 {{
          %more = arith.addi %n, %c1 : index
          scf.yield %more : index
        }}
        return %r : index""",
    )
    assert exe() == count


def test_a_switch_sees_64_bits_111589():
    exe = function(
        "(%i: index) -> index",
        """%r = scf.index_switch %i -> index
        case 1 { scf.yield %c1 : index }
        case 4294967298 { scf.yield %c2 : index }
        default { scf.yield %c3 : index }
        return %r : index""",
    )
    assert [exe(i) for i in (1, 2, 2**32 + 1, 2**32 + 2)] == [1, 3, 3, 2]


def test_a_difference_wraps_before_it_is_compared_216042():
    exe = function(
        "(%a: index, %b: index) -> i1",
        """%zero = index.constant 0
        %difference = index.sub %a, %b
        %is_more = index.cmp ugt(%difference, %zero)
        return %is_more : i1""",
    )
    assert [exe(1, 2), exe(2, 2)] == [True, False]


def test_equal_operands_of_dynamic_shape_212072_178428():
    exe = function(
        "(%x: tensor<?xi32>) -> (tensor<?xi32>, tensor<?xi1>)",
        """%zeros = arith.xori %x, %x : tensor<?xi32>
        %trues = arith.cmpi sle, %x, %x : tensor<?xi32>
        return %zeros, %trues : tensor<?xi32>, tensor<?xi1>""",
    )
    equal(exe(data(3, dtype=np.int32)), [[0, 0, 0], [1, 1, 1]])


@pytest.mark.parametrize(
    "expression",
    [
        "i + ((i floordiv s) * s - 1)",
        "i + (i floordiv 4 * 4 - 1)",
        "i + 2 + (-1 + s * (i floordiv s)) * 1",
        "i - -((i floordiv (s + 1)) * (s + 1) - 1)",
        "i + ( // A comment, (\n (i floordiv s) * s - 1)",
        "i + ((i floordiv 4) * 8 - 2) floordiv 2",
        "i floordiv 2 + (i floordiv 2 floordiv s * s - 1)",
        "i - (i floordiv s) * s",
    ],
)
def test_maps_are_read_as_written_181613(expression):
    exe = function(
        "(%i: index, %s: index) -> index",
        f"%r = affine.apply affine_map<(i)[s] -> ({expression})>(%i)[%s]\nreturn %r : index",
    )
    python = re.sub("//.*\n", "", expression).replace("floordiv", "//")
    for i in (-7, 0, 10, 23):
        assert exe(i, 3) == eval(python, {"i": i, "s": 3})


def test_subscripts_and_compositions_are_read_as_written_181613():
    exe = function(
        "(%x: memref<99xindex>, %i: index) -> (index, index)",
        """%loaded = affine.load %x[%i + ((%i floordiv 4) * 4 - 1)] : memref<99xindex>
        %before = affine.apply affine_map<(i) -> (i - i mod 4 - 1)>(%i)
        %sum = affine.apply affine_map<(i, j) -> (i + j)>(%i, %before)
        return %loaded, %sum : index, index""",
    )
    assert exe(np.arange(99), 10) == (17, 17)


def test_a_load_outside_a_constant_223949():
    exe = function(
        "(%n: index) -> index",
        """%none = memref.get_global @none : memref<0xindex>
        %r = affine.for %i = 0 to %n iter_args(%last = %c5) -> index {
          %element = affine.load %none[0] : memref<0xindex>
          affine.yield %element : index
        }
        return %r : index""",
        'memref.global "private" constant @none : memref<0xindex> = dense<>',
    )
    assert exe(0) == 5
    with raises("out of range"):
        exe(1)


def test_a_flag_holds_for_its_own_truncation_216315():
    exe = function(
        "(%x: i32) -> i32",
        """%half = arith.trunci %x : i32 to i16
        %byte = arith.trunci %half overflow<nuw> : i16 to i8
        %back = arith.extui %byte : i8 to i32
        return %back : i32""",
    )
    assert exe(0x10005) == 5


def test_complex_ops_do_not_cancel_212781_212751_221384():
    exe = function(
        "(%z: !c, %big: !c, %minus_zero: !c) -> (!c, !c, !c)",
        """%power = complex.exp %z : !c
        %wrapped = complex.log %power : !c
        %sum = complex.add %z, %big : !c
        %lost = complex.sub %sum, %big : !c
        %zero = complex.constant [0.0 : f32, 0.0 : f32] : !c
        %plus_zero = complex.add %minus_zero, %zero : !c
        return %wrapped, %lost, %plus_zero : !c, !c, !c""",
        "!c = complex<f32>",
    )
    wrapped, lost, plus_zero = exe(1 + 4j, 1e20 + 0j, complex(-0.0, -0.0))
    assert wrapped == pytest.approx(complex(1, 4 - 2 * np.pi), abs=1e-5)
    assert lost == 4j
    assert not np.signbit([plus_zero.real, plus_zero.imag]).any()
