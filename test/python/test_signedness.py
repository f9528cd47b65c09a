"""An unsigned array is refused where the program reads that argument as signed."""

import linfuse
import numpy as np
import pytest
from linfuse._driver.entry import select_entry
from support.checks import build, equal, parse, raises

HEAD = """!t = tensor<4xi8>
!m = memref<4xi8>
#id = affine_map<(i) -> (i)>
func.func private @same(%v: !t) -> !t attributes {no_inline} { return %v : !t }
func.func @main(%x: !t, %other: !t, %n: index, %flag: i1, %m: !m) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %empty = tensor.empty() : !t
"""
# Each makes %y from the elements of %x.
ROUTES = {
    "views": """%wide = tensor.expand_shape %x [[0, 1]] output_shape [2, 2] : !t into tensor<2x2xi8>
        %row = tensor.extract_slice %wide[1, 0] [1, 2] [1, 1] : tensor<2x2xi8> to tensor<2xi8>
        %y = tensor.concat dim(0) %row, %row : (tensor<2xi8>, tensor<2xi8>) -> !t""",
    "an element": """%one = tensor.extract %x[%n] : !t
        %y = linalg.fill ins(%one : i8) outs(%empty : !t) -> !t""",
    "a copy": "%y = linalg.copy ins(%x : !t) outs(%empty : !t) -> !t",
    "a body": """%y = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
            ins(%x : !t) outs(%empty : !t) {
        ^bb0(%a: i8, %b: i8):
          %most = arith.maxui %a, %b : i8
          linalg.yield %most : i8
        } -> !t""",
    "a select": "%y = arith.select %flag, %empty, %x : !t",
    "a call": "%y = func.call @same(%x) : (!t) -> !t",
    "a loop": """%y, %z = scf.for %i = %c0 to %n step %c1 iter_args(%a = %empty, %b = %x)
            -> (!t, !t) {
          scf.yield %b, %a : !t, !t
        }""",
    "a while": """%y = scf.while (%a = %x) : (!t) -> !t { scf.condition(%flag) %a : !t } do {
        ^bb0(%b: !t):
          scf.yield %empty : !t
        }""",
    "a branch": """cf.cond_br %flag, ^next(%empty : !t), ^next(%x : !t)
        ^next(%y: !t):""",
    "a forall": """%y = scf.forall (%i) in (4) shared_outs(%out = %empty) -> !t {
          %one = tensor.extract_slice %x[%i] [1] [1] : !t to tensor<1xi8>
          scf.forall.in_parallel {
            tensor.parallel_insert_slice %one into %out[%i] [1] [1] : tensor<1xi8> into !t
          }
        }""",
    "memory": """%from = bufferization.to_buffer %x : !t to !m
        %first = memref.alloc() : !m
        %second = memref.alloc() : !m
        %third = memref.alloc() : !m
        memref.copy %from, %first : !m to !m
        linalg.copy ins(%first : !m) outs(%second : !m)
        %one = memref.load %second[%n] : !m
        %view = memref.cast %third : !m to memref<?xi8>
        memref.store %one, %view[%n] : memref<?xi8>
        %y = bufferization.to_tensor %third restrict : !m to !t""",
}


def signed_arguments(body, convert="sitofp"):
    source = (
        f"{HEAD}{body}\n%r = arith.{convert} %y : !t to tensor<4xf32>\nreturn %r : tensor<4xf32> }}"
    )
    first, second, _, _, buffer = select_entry(parse(source), None).parameters
    return [name for name, s in {"x": first, "other": second, "m": buffer}.items() if s.signed_use]


@pytest.mark.parametrize("route", ROUTES)
def test_elements_are_followed(route):
    assert signed_arguments(ROUTES[route]) == ["x"]
    assert signed_arguments(ROUTES[route], "uitofp") == []


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%y = arith.subi %x, %other : !t", []),
        ("%y = arith.shrsi %x, %other : !t", ["x"]),
        ("%y = arith.divsi %x, %other : !t", ["x", "other"]),
        ("%y = arith.divui %x, %other : !t", []),
        ("%y = linalg.max ins(%x, %x : !t, !t) outs(%other : !t) -> !t", ["x"]),
        ("%y = linalg.copy ins(%x : !t) outs(%other : !t) -> !t", ["x"]),
        ("%c = arith.cmpi sgt, %x, %empty : !t\n%y = arith.extui %c : tensor<4xi1> to !t", ["x"]),
        ("%c = arith.cmpi ugt, %x, %empty : !t\n%y = arith.extui %c : tensor<4xi1> to !t", []),
        (
            """%one = memref.load %m[%n] : !m
            %at = arith.index_cast %one : i8 to index
            %entry = tensor.extract %x[%at] : !t
            %y = tensor.splat %entry : !t""",
            ["x", "m"],
        ),
        (
            """%v = vector.load %m[%c0] : !m, vector<4xi8>
            %most = vector.reduction <maxsi>, %v : vector<4xi8> into i8
            %y = tensor.splat %most : !t""",
            ["m"],
        ),
        (
            """%one = tensor.extract %x[%n] : !t
            memref.store %one, %m[%n] : !m
            %y = tensor.splat %one : !t""",
            ["x"],
        ),
    ],
)
def test_which_ops_read_a_sign(body, expected):
    assert signed_arguments(body) == expected


MATMUL = """!a = tensor<1x1xi8>
!c = tensor<1x1xi32>
func.func @main(%a: !a, %c: !c) -> !c {
  %r = linalg.matmul CAST ins(%a, %a : !a, !a) outs(%c : !c) -> !c
  return %r : !c
}"""


def test_the_refusal_names_the_op_also_from_the_cache():
    a, c = np.array([[200]], np.uint8), np.zeros((1, 1), np.uint32)
    for _ in range(2):
        exe = build(MATMUL.replace("CAST", ""))
        with raises("argument 0", "uint8", "linalg.matmul on line 4", r"view\('int8'\)"):
            exe(a, c)
        equal(exe(a.view(np.int8), c, out=c.copy()), [[56 * 56]])
    unsigned = build(MATMUL.replace("CAST", "{cast = #linalg.type_fn<cast_unsigned>}"))
    equal(unsigned(a, c), [[200 * 200]])


def test_a_scalar_is_refused_by_its_value():
    source = """func.func @main(%x: i8) -> f32 {
      %y = arith.sitofp %x : i8 to f32
      return %y : f32
    }"""
    exe = linfuse.compile(source)
    assert (exe(np.uint8(127)), exe(-128)) == (127, -128)
    for value in (200, np.uint8(200)):
        with raises("arith.sitofp", "-56"):
            exe(value)
    assert linfuse.compile(source.replace("sitofp", "uitofp"))(200) == 200
