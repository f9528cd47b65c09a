"""A donated argument ends up holding its result, and no larger copy is made than the update."""

import re

import linfuse
import numpy as np
import pytest
from support.checks import data, equal

PRELUDE = """
!t = tensor<{0}xf32>
!row = tensor<1x480xf32>
!flat = tensor<{1}xf32>
!column = tensor<{2}xf32>
"""
CONSTANTS = """
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%rows = tensor.dim %a, %c0 : !t
%columns = tensor.dim %a, %c1 : !t
%e = tensor.empty({}) : !t
"""


def binary(name, op, x, y, init="%e", of="!t"):
    return f"{name} = linalg.{op} ins({x}, {y} : {of}, {of}) outs({init} : {of}) -> {of}\n"


def with_row(a, row, i):
    return np.concatenate([a[:i], row, a[i + 1 :]])


ROW = """%row = tensor.extract_slice %b[0, 0] [1, 480] [1, 1] : !t to !row
%twice = linalg.add ins(%row, %row : !row, !row) outs(%row : !row) -> !row
%new = tensor.insert_slice %twice into %a[%i, 0] [1, 480] [1, 1] : !row into !t
"""
# The body, what it returns, the donations, its meaning, and whether it needs no whole temporary.
CASES = {
    "row": (ROW, "%new, %b", {0: 0, 1: 1}, lambda a, b, i: (with_row(a, 2 * b[:1], i), b), True),
    "row_then_read": (
        ROW + binary("%sum", "add", "%new", "%b"),
        "%new, %sum",
        {0: 0, 1: 1},
        lambda a, b, i: (new := with_row(a, 2 * b[:1], i), new + b),
        True,
    ),
    "moments": (
        binary("%m", "mul", "%b", "%b") + binary("%p", "sub", "%a", "%m"),
        "%p, %m",
        {0: 0, 1: 1},
        lambda a, b, i: (a - b * b, b * b),
        True,
    ),
    "fresh_value": (
        binary("%m", "mul", "%b", "%b"),
        "%m, %b",
        {0: 0, 1: 1},
        lambda a, b, i: (b * b, b),
        True,
    ),
    "reshaped": (
        "%x = tensor.collapse_shape %a [[0, 1]] : !t into !flat\n"
        + binary("%y", "mul", "%x", "%x", "%x", "!flat")
        + "%z = tensor.expand_shape %y [[0, 1]] output_shape [SIZES] : !flat into !t",
        "%z, %b",
        {0: 0, 1: 1},
        lambda a, b, i: (a * a, b),
        True,
    ),
    "loop": (
        "%r = scf.for %k = %c0 to %i step %c1 iter_args(%x = %a) -> !t {\n"
        + binary("%y", "add", "%x", "%b")
        + "scf.yield %y : !t }",
        "%r, %b",
        {0: 0, 1: 1},
        lambda a, b, i: (a + i * b, b),
        True,
    ),
    "branch": (
        "%test = arith.cmpi sgt, %i, %c1 : index\n%r = scf.if %test -> !t {\n"
        + binary("%y", "add", "%a", "%b")
        + "scf.yield %y : !t } else { scf.yield %a : !t }",
        "%r, %b",
        {0: 0, 1: 1},
        lambda a, b, i: (a + b if i > 1 else a, b),
        True,
    ),
    "centred": (
        "%zero = arith.constant 0.0 : f32\n%blank = tensor.empty(ROWS) : !column\n"
        "%start = linalg.fill ins(%zero : f32) outs(%blank : !column) -> !column\n"
        "%sum = linalg.reduce {arith.addf} ins(%a : !t) outs(%start : !column) dimensions = [1]\n"
        "%wide = linalg.broadcast ins(%sum : !column) outs(%e : !t) dimensions = [1]\n"
        + binary("%y", "sub", "%a", "%wide"),
        "%y, %b",
        {0: 0, 1: 1},
        lambda a, b, i: (a - a.sum(1, keepdims=True), b),
        True,
    ),
    "swapped": ("", "%b, %a", {0: 0, 1: 1}, lambda a, b, i: (b, a), False),
    "crossed": (
        binary("%s", "add", "%a", "%b") + binary("%d", "sub", "%a", "%b"),
        "%s, %d",
        {0: 1, 1: 0},
        lambda a, b, i: (a + b, a - b),
        False,
    ),
    "old_value_returned": (
        ROW,
        "%new, %a",
        {0: 0},
        lambda a, b, i: (with_row(a, 2 * b[:1], i), a),
        False,
    ),
    "returned_twice": (
        binary("%s", "add", "%a", "%b"),
        "%s, %s",
        {0: 1},
        lambda a, b, i: (a + b, a + b),
        False,
    ),
    "transposed": (
        "%t = linalg.transpose ins(%a : !t) outs(%e : !t) permutation = [1, 0]\n"
        + binary("%s", "sub", "%a", "%t"),
        "%s, %b",
        {0: 0},
        lambda a, b, i: (a - a.T, b),
        False,
    ),
    "product": (
        binary("%p", "matmul", "%a", "%b", "%a"),
        "%p, %b",
        {0: 0},
        lambda a, b, i: (a + a @ b, b),
        False,
    ),
}


def source(body, returned, is_dynamic):
    sizes = "%rows, %columns" if is_dynamic else ""
    return (
        PRELUDE.format(*(("?x?", "?", "?") if is_dynamic else ("480x480", 480**2, 480)))
        + "func.func @main(%a: !t, %b: !t, %i: index) -> (!t, !t) {"
        + CONSTANTS.format(sizes)
        + body.replace("SIZES", sizes or "480, 480").replace("ROWS", sizes[:5])
        + f"\nreturn {returned} : !t, !t }}"
    )


def compile_and_look(text, **options):
    """The executable, and the shape of each allocation after bufferization."""
    shapes = []

    def look(module):
        shapes.extend(re.findall(r"memref\.alloc\(.*memref<(.*)xf32", str(module)))

    pipeline = linfuse.default_pipeline().insert_after("bufferize", look)
    return linfuse.compile(text, pipeline=pipeline, **options), shapes


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_result_ends_in_its_argument(name, is_dynamic):
    body, returned, donate, meaning, is_in_place = CASES[name]
    run, shapes = compile_and_look(source(body, returned, is_dynamic), donate=donate)
    for i in (0, 3):
        arguments = [data(480, 480, dtype=np.int32).astype(np.float32) + n for n in (0, 1)]
        expected = [each.copy() for each in meaning(*arguments, i)]
        results = run(*arguments, i)
        for got, wanted in zip(results, expected, strict=True):
            equal(got, wanted)
        assert all(results[result] is arguments[number] for number, result in donate.items())
    # With rows of any length, the tiles of "centred" read each other's elements. And a loop is not
    # known to keep a dynamic shape.
    if is_in_place and not (is_dynamic and name in ("centred", "loop")):
        assert not {"480x480", "?x?"} & set(shapes)


def test_sizes_that_disagree_are_an_error():
    run = linfuse.compile(source("", "%b, %b", is_dynamic=True), donate={0: 0})
    a = np.zeros((3, 4), np.float32)
    with pytest.raises(linfuse.ExecutionError, match=r"result 0 and .* differ in dimension 1"):
        run(a, data(3, 400), 0)
    assert not a.any()


@pytest.mark.parametrize("rows", [1, 480])
def test_a_map_needs_not_even_a_tile(rows):
    text = source(binary("%y", "sub", "%a", "%b"), "%y, %b", False).replace("480x4", f"{rows}x4")
    run, shapes = compile_and_look(text, donate={0: 0, 1: 1})
    a, b = data(rows, 480), data(rows, 480) * 3
    expected = a - b
    equal(run(a, b, 0)[0], expected)
    assert shapes == []


def test_a_loop_may_shrink_what_it_carries():
    run = linfuse.compile(
        """!t = tensor<?xf32>
        func.func @main(%a: !t, %n: index) -> !t {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %r = scf.for %k = %c0 to %c1 step %n iter_args(%x = %a) -> !t {
            %head = tensor.extract_slice %x[0] [%n] [1] : !t to !t
            %y = linalg.negf ins(%head : !t) outs(%head : !t) -> !t
            scf.yield %y : !t
          }
          return %r : !t
        }""",
        donate={0: 0},
    )
    equal(run(np.ones(8, np.float32), 8), -np.ones(8))
    with pytest.raises(linfuse.ExecutionError, match="differ in dimension 0"):
        run(np.ones(8, np.float32), 4)
