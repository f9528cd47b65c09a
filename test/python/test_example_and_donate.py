"""How `example=` and `donate=` are checked, and reach the IR, the cache and a pickle."""

import pickle
import weakref
from pathlib import Path

import linfuse
import numpy as np
import pytest
from support.checks import data, equal

SOURCE = """!t = tensor<?x?xf32>
func.func @main(%w: tensor<?xf32>, %x: !t, %n: index, %f: f32, %m: memref<2xi64>, %y: !t)
    -> (index, !t, tensor<?x?xindex>, tensor<?xf32>) {
  %sum = arith.addf %x, %y : !t
  %indices = tensor.splat %n[%n, %n] : tensor<?x?xindex>
  return %n, %sum, %indices, %w : index, !t, tensor<?x?xindex>, tensor<?xf32>
}"""
W, X, M = data(5), data(3, 4), np.zeros(2, np.int64)
EXAMPLE = [W, X, 7, 0.5, M, (300, 400)]


def marks_on_arguments(**options):
    found = []

    def note(module):
        for own in module.body.operations[0].attributes["arg_attrs"]:
            found.append({e.name: str(e.attr) for e in own if e.name in names})

    names = ("linfuse.example", "linfuse.donated")
    linfuse.explain(
        SOURCE, pipeline=linfuse.Pipeline([note, linfuse.default_pipeline()]), **options
    )
    return found


def test_numbers_are_those_of_the_source():
    assert marks_on_arguments(constants={0: W}, example=EXAMPLE, donate={5: 1}) == [
        {"linfuse.example": "array<i64: 3, 4>"},
        {"linfuse.example": "7 : i64"},
        {},
        {},
        {"linfuse.example": "array<i64: 300, 400>", "linfuse.donated": "1 : i64"},
    ]


def test_only_the_sizes_of_an_example_are_kept():
    x = X.copy()
    exe, gone = linfuse.compile(SOURCE, example=[W, x, 7, 0.5, M, None]), weakref.ref(x)
    del x
    assert gone() is None
    linfuse.compile(SOURCE, example=[(5,), [3, 4], np.int64(7), 2.5, None, None])
    entries = len(list(Path("cache").glob("*.entry")))
    linfuse.compile(SOURCE, example=[W, X, 8, 0.5, M, None])
    assert (entries, len(list(Path("cache").glob("*.entry")))) == (
        2,
        3,
    )  # The first is the signature.

    loaded = pickle.loads(pickle.dumps(exe))
    assert loaded._recipe()[1].example == ((5,), (3, 4), 7, None, None, None)
    other = data(9, 1)
    equal(loaded(W, other, 2, 0.0, M, other)[1], 2 * other)


def test_a_donation_is_part_of_the_entry_and_of_the_pickle():
    for donate in ({}, {1: 1}, {5: 1}, {1: 1}):
        exe = linfuse.compile(SOURCE, constants={0: W}, donate=donate)
        for each in (exe, pickle.loads(pickle.dumps(exe))):
            x, y = X.copy(), X + 1
            total = each(x, 2, 0.0, M, y)[1]
            equal(total, 2 * X + 1)
            assert (total is x, total is y) == (1 in donate, 5 in donate)


def changed(number, value):
    return {"example": [value if n == number else old for n, old in enumerate(EXAMPLE)]}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"example": X}, "example has to be a list"),
        ({"example": EXAMPLE[1:], "constants": {0: W}}, "has 5 entries.*6 arguments.*bound"),
        (changed(1, W), r"example for argument 1 of @main has shape \(5,\)"),
        (changed(1, (3, -4)), "example for argument 1 of @main has to be an array, or a shape"),
        (changed(1, (3, 4.0)), "shape of ints"),
        (changed(1, (1 << 40, 1 << 40)), "no memory"),
        (changed(0, 5), "example for argument 0"),
        (changed(2, (7,)), "example for argument 2 of @main has to be an int"),
        (changed(4, (3,)), "does not fit memref<2xi64>"),
        ({"donate": [1]}, r"as in \{argument: result\}"),
        ({"donate": {1: None}}, "number of a result"),
        ({"donate": {6: 1}}, "no argument 6"),
        ({"donate": {1: 4}}, "result 4.*none such"),
        ({"donate": {1: 1, 5: 1}}, "arguments 1 and 5 to one result"),
        ({"donate": {0: 3}, "constants": {0: W}}, "bound as a constant"),
        ({"donate": {2: 0}}, "have to be tensors"),
        ({"donate": {4: 3}}, "have to be tensors"),
        ({"donate": {0: 1}}, "cannot hold"),
        ({"donate": {1: 2}}, "cannot hold"),
    ],
)
def test_what_does_not_fit_is_refused(options, complaint):
    with pytest.raises(linfuse.ArgumentError, match=complaint):
        linfuse.compile(SOURCE, **options)
