"""Executables travel as their programs."""

import pickle
from pathlib import Path

import linfuse
from linfuse import _pickling
from linfuse._driver import recipe
from support.checks import adds, file, parse, raises
from support.programs import add

STORED = Path(__file__).parents[1] / "stored"


def test_each_released_format_loads():
    paths = sorted(STORED.glob("executable-*.pickle"))
    assert [path.stem for path in paths] == [
        f"executable-{n + 1}" for n in range(_pickling._FORMAT)
    ]
    for path in paths:
        exe = pickle.loads(path.read_bytes())
        assert (exe.signature.name, exe.threads) == ("sum", 2)
        adds(exe)


def test_it_loads_for_another_processor_without_its_file(monkeypatch):
    stored = pickle.dumps(linfuse.compile(path := file(add("tensor<?x67xf32>").encode())))
    path.unlink()
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", "128")
    adds(pickle.loads(stored))


def test_a_process_compiles_it_once():
    stored = pickle.dumps(linfuse.compile(parse(add())))
    assert pickle.loads(stored) is pickle.loads(stored)


def test_a_large_file_has_to_be_unchanged(monkeypatch):
    monkeypatch.setattr(recipe, "_MOST_HELD_BYTES", 0)
    exe = linfuse.compile(path := file(add().encode()))
    adds(pickle.loads(pickle.dumps(exe)))
    path.write_text(add("tensor<3xf32>"))
    with raises("has changed"):
        pickle.dumps(exe)


def test_what_cannot_travel_says_so():
    with raises("custom pipeline"):
        pickle.dumps(linfuse.compile(add(), pipeline=linfuse.default_pipeline()))
    with raises("newer linfuse"):
        _pickling.restore(_pickling._FORMAT + 1, {})
