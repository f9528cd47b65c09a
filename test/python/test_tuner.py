"""The tuner keeps what is faster and right. A made-up clock says here what is faster."""

import pickle
from dataclasses import replace

import linfuse
import numpy as np
import pytest
from linfuse._cli import main
from linfuse._driver.tuner import search, trials
from linfuse._driver.tuner.choices import Choices
from support.checks import build, data, equal, raises
from support.programs import MATMULS, add, elementwise

ALL = float("inf")
PRODUCT = """!x = tensor<48x40xf32>
!w = tensor<40x80xf32>
!y = tensor<48x80xf32>
func.func @main(%x: !x, %w: !w, %sum: !y) -> !y {
  %y = linalg.matmul ATTRIBUTES ins(%x, %w : !x, !w) outs(%sum : !y) -> !y
  return %y : !y
}"""
PLAIN, ADD = PRODUCT.replace("ATTRIBUTES", ""), add("tensor<64x64xf32>")


@pytest.fixture
def clock(monkeypatch, tmp_path):
    """Sets what gives a trial's time, and returns the list of those that get built."""
    monkeypatch.setenv("LINFUSE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(search, "_TURN_SECONDS", 0)
    built, lap, make = [], trials.Trial.lap, trials.Bench.trial

    def trial(*arguments):
        built.append(make(*arguments))
        return built[-1]

    def install(seconds, most_steps=ALL):
        def step(self, real=search.Search.step):
            return len(built) <= most_steps and real(self)

        monkeypatch.setattr(trials.Trial, "lap", lambda t, a: (lap(t, a) > 0) * float(seconds(t)))
        monkeypatch.setattr(trials.Bench, "trial", trial)
        monkeypatch.setattr(search.Search, "step", step)
        return built

    return install


def if_changed(trial):
    return 1 if trial.choices == Choices() else 0.5


def code(executable):
    return sorted(executable._program.image.code.files)


def test_each_proposal_is_built_and_agrees_and_none_is_kept_without_a_gain(clock, capsys):
    built = clock(lambda trial: 1)
    x, w, c = data(48, 40), data(40, 80), data(48, 80)
    equal(build(PLAIN, tune=ALL)(x, w, c), x @ w + c)
    assert any(trial.choices.tiles for trial in built)
    assert sum(bool(trial.choices.plans) for trial in built) >= 5
    assert all(len(t.choices.tiles) + len(t.choices.plans) <= 1 for t in built)
    log = capsys.readouterr().err
    assert "dropped" not in log
    assert f"nothing is left to try; tried {len(built) - 1}, and a call takes 1.00" in log


def test_winners_are_cached_for_compiles_that_tune_and_for_no_others(clock, capsys):
    built, default = clock(if_changed, most_steps=2), build(ADD)
    assert code(build(ADD, tune=0)) == code(default) and not built
    tuned = build(ADD, tune=1000)
    assert "takes 0.50 of the time" in capsys.readouterr().err
    assert code(tuned) != code(default) == code(build(ADD))
    assert code(pickle.loads(pickle.dumps(tuned))) == code(default)
    built.clear()
    assert code(build(ADD, tune=0)) == code(build(ADD, tune=5)) == code(tuned) and not built
    equal(tuned(x := data(64, 64), x), x + x)
    assert code(build(ADD, tune=0, cache=False)) != code(tuned)


def test_more_seconds_go_on_from_the_last_winners(clock, capsys):
    clock(if_changed)
    with pytest.MonkeyPatch.context() as patch:
        step, steps = search.Search.step, []
        patch.setattr(search.Search, "step", lambda self: steps.append(0) or step(self))
        patch.setattr(
            "linfuse._driver.tuner.progress.Progress.elapsed", property(lambda _: len(steps))
        )
        first = build(ADD, tune=1)
        assert len(steps) == 1 and "time is up" in capsys.readouterr().err
        assert code(build(ADD, tune=2)) == code(first)
    assert "the last tuning takes 0.50" in capsys.readouterr().err


def test_a_faster_trial_with_other_results_is_dropped(clock, monkeypatch, capsys):
    built, make = clock(if_changed, most_steps=2), trials.Bench.trial
    wrong = build(ADD.replace("linalg.add", "linalg.sub"))

    def trial(bench, choices):
        made = make(bench, choices)
        return made if choices == Choices() else replace(made, executable=wrong)

    monkeypatch.setattr(trials.Bench, "trial", trial)
    build(ADD, tune=ALL)
    log = capsys.readouterr().err
    assert log.count("dropped a trial, since result0 is not the default's") == len(built) - 1 > 0
    assert "a call takes 1.00 of the time" in log


def test_a_schedule_in_the_source_gives_way_to_a_faster_default(clock, capsys):
    attributes = "{linfuse.tile_sizes = array<i64: 1, 8, 0>, linfuse.plan = {vector_loop = 0}}"
    built = clock(lambda trial: 2 if trial.bench is built[0].bench else 1, most_steps=2)
    x, w, c = data(48, 40), data(40, 80), data(48, 80)
    tuned = build(PRODUCT.replace("ATTRIBUTES", attributes), constants={1: w}, tune=ALL)
    assert "the default schedule takes 0.50" in capsys.readouterr().err
    equal(tuned(x, c), x @ w + c)


def test_dynamic_sizes_are_timed_at_the_example_and_all_still_work(clock, monkeypatch):
    clock(lambda t: 0.5 ** (len(t.choices.tiles) + len(t.choices.plans)), most_steps=2)
    shapes, call = set(), trials.call_on_copies
    monkeypatch.setattr(trials, "call_on_copies", lambda e, a: shapes.add(a[0].shape) or call(e, a))
    tuned = build(MATMULS, example=[(90, 70), np.zeros((70, 70))], tune=ALL)
    assert shapes == {(90, 70)}
    for rows, size in ((90, 70), (1, 3), (301, 129)):
        a, b = data(rows, size), data(size, size)
        equal(tuned(a, b), a @ b @ b)


def test_the_arrays_of_the_example_are_read_and_never_written(clock):
    clock(if_changed, most_steps=1)
    in_place = """!m = memref<64x64xf32>
    func.func @main(%x: !m, %y: !m) {
      linalg.add ins(%x, %y : !m, !m) outs(%x : !m)
      return
    }"""
    x = data(64, 64)
    for source, donate in ((in_place, None), (ADD, {0: 0})):
        build(source, example=[state := x.copy(), x], donate=donate, tune=ALL)
        equal(state, x)
    zeros = np.zeros(9, np.int32)
    with raises("(?s)by zero.*while tuning"):
        build(elementwise("%r = arith.divsi %x, %y : i32"), example=[zeros, zeros], tune=1)


def test_literals_serve_every_trial(clock):
    clock(if_changed, most_steps=2)
    values = data(2048)
    source = f"""!t = tensor<2048xf32>
    func.func @main(%x: !t) -> !t {{
      %w = arith.constant dense_resource<w> : !t
      %y = linalg.add ins(%x, %w : !t, !t) outs(%x : !t) -> !t
      return %y : !t
    }}
    {{-# dialect_resources: {{builtin: {{w: "0x04000000{values.tobytes().hex()}"}}}} #-}}"""
    equal(build(source, tune=ALL)(values), 2 * values)


def test_what_cannot_be_tuned_is_refused():
    for seconds in (-1, True, "1", float("nan")):
        with raises("tune has to be"):
            linfuse.compile(ADD, tune=seconds)
    with raises("needs an example for argument 1"):
        linfuse.compile(MATMULS, example=[(3, 3), None], tune=1)
    with raises("dump_dir"):
        linfuse.compile(ADD, dump_dir="dumps", tune=1)
    external = "func.func private @f()\nfunc.func @main() {\ncall @f() : () -> ()\nreturn\n}"
    with raises("side effects"):
        linfuse.compile(external, tune=1)


def test_the_command_tunes_on_its_inputs(tmp_path, capsys):
    (tmp_path / "add.mlir").write_text(add("tensor<?xf32>"))
    np.save(path := tmp_path / "x.npy", np.ones(999, np.float32))
    words = ["run", str(tmp_path / "add.mlir"), str(path), str(path), "--no-cache", "--check"]
    assert main([*words, "--tune", "0.3"]) == 0
    out, log = capsys.readouterr()
    assert "float32[999], min 2" in out
    assert "tuning @main" in log and ", and a call takes" in log
