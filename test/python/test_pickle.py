"""Executables travel as their programs."""

import pickle
import platform
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import linfuse
import pytest
from linfuse import _pickling, match
from linfuse._driver import handle
from linfuse._target.target import Target
from mlir import ir
from mlir.dialects import linalg
from support.checks import adds, data, equal, file, parse, raises
from support.programs import add

STORED = Path(__file__).parents[1] / "stored"

x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86-64 CPUs")


@pytest.fixture
def targets(monkeypatch):
    """The CPU of each compile that a pickle starts."""
    seen, compile_for = [], _pickling.compile_for
    monkeypatch.setattr(
        _pickling, "compile_for", lambda to, *rest: seen.append(to.cpu) or compile_for(to, *rest)
    )
    return seen


def state_of(exe):
    return _pickling._reduce(exe)[1][1]


def test_each_released_format_loads():
    paths = sorted(STORED.glob("executable-*.pickle"))
    assert [path.stem for path in paths] == [
        f"executable-{n + 1}" for n in range(_pickling._FORMAT)
    ]
    for path in paths:
        exe = pickle.loads(path.read_bytes())
        assert (exe.signature.name, exe.threads) == ("sum", 2)
        a, b = data(37, 67), data(37, 67)
        equal(exe(a, b.copy()), a + b)


def test_the_sample_of_format_2_has_each_option():
    exe = pickle.loads((STORED / "executable-2.pickle").read_bytes())
    state = state_of(exe)
    assert (list(state["constants"]), state["target"]) == ([1, 3], "x86-64-v2")
    assert (state["example"], state["donate"]) == (((37, 67), None, (37, 67), None), {2: 0})
    assert "stage-fuse-elementwise" not in "".join(state["pipeline"])


def test_pickles_that_differ_only_in_their_weights_stay_apart():
    x, weights = data(37, 67), [data(37, 67), data(37, 67)]
    stored = [pickle.dumps(linfuse.compile(add(), constants={1: w})) for w in weights]
    for pickled, w in zip(stored * 2, weights * 2, strict=True):
        equal(pickle.loads(pickled)(x), x + w)
    assert pickle.loads(stored[0]) is pickle.loads(stored[0])


@x86_64
def test_it_keeps_its_target_where_that_runs(targets):
    state = state_of(linfuse.compile(add("tensor<?x?xf32>"), target="x86-64-v2"))
    # No CPU has both AMD's XOP and what came after it.
    foreign = next(n for n in ("bdver2", "znver4") if Target.named(n, 1).why_not_on_host())
    for name in ("x86-64-v2", foreign, "a-later-cpu"):
        exe = _pickling.restore(2, state | {"target": name})
        adds(exe)
        assert state_of(exe)["target"] == name
    assert targets == ["x86-64-v2", *[Target.named(None, 1).cpu] * 2]


def subtract_instead(module):
    for found in match.op_named("linalg.add").find_all(module):
        with ir.InsertionPoint(found.op):
            a, b, out = found.op.operands
            found.op.result.replace_all_uses_with(linalg.sub(a, b, outs=[out]))


def test_it_keeps_its_pipeline():
    plain = linfuse.default_pipeline().drop("fuse_elementwise").drop("lower/symbol_dce")
    own = plain.insert_before("prepare", subtract_instead, linfuse.passes.cse())
    stored = [pickle.dumps(linfuse.compile(add(), pipeline=each)) for each in (plain, own)]
    a, b = data(37, 67), data(37, 67)
    equal([pickle.loads(each)(a, b) for each in stored], [a + b, a - b])
    assert pickle.loads(stored[1])._recipe()[1].pipeline == own
    assert b"linfuse._stages" not in stored[1]


def test_a_child_unpickles_while_a_thread_of_its_parent_does():
    stored = pickle.dumps(linfuse.compile(add()))
    with ThreadPoolExecutor(1) as other:
        other.submit(_pickling._restoring.acquire).result()
        try:
            child = get_context("fork").Process(target=lambda: adds(pickle.loads(stored)))
            child.start()
            child.join(60)
            child.kill()
        finally:
            other.submit(_pickling._restoring.release)
    assert child.exitcode == 0


def test_it_loads_for_another_processor_without_its_file(monkeypatch):
    stored = pickle.dumps(linfuse.compile(path := file(add("tensor<?x67xf32>").encode())))
    path.unlink()
    monkeypatch.setenv("LINFUSE_VECTOR_BITS", "128")
    adds(pickle.loads(stored))


def test_a_process_compiles_it_once():
    stored = pickle.dumps(linfuse.compile(parse(add())))
    assert pickle.loads(stored) is pickle.loads(stored)


def test_a_large_file_has_to_be_unchanged(monkeypatch):
    monkeypatch.setattr(handle, "MOST_HELD_BYTES", 0)
    exe = linfuse.compile(path := file(add().encode()))
    adds(pickle.loads(pickle.dumps(exe)))
    path.write_text(add("tensor<3xf32>"))
    with raises("has changed"):
        pickle.dumps(exe)
    assert linfuse.compile(path).signature.parameters[0].shape == (3,)


def test_what_cannot_travel_says_so():
    pipeline = linfuse.default_pipeline().insert_before("prepare", lambda _: None)
    with raises("custom pipeline", "lambda"):
        pickle.dumps(linfuse.compile(add(), pipeline=pipeline))
    with raises("newer linfuse"):
        _pickling.restore(_pickling._FORMAT + 1, {})
