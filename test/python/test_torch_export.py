"""`compile` and `explain` take a `torch.export.ExportedProgram`."""

import io
import pickle
import subprocess
import sys

import linfuse
import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(11, 8), nn.Linear(8, 3)
        self.register_buffer("shift", torch.randn(8), persistent=False)
        self.scale = torch.tensor([2.0, 3.0, 4.0])

    def forward(self, words, extra):
        scores = self.head(self.table(words) + self.shift) * self.scale
        return {"scores": scores + extra["bias"], "length": words.shape[1]}


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


@pytest.fixture(scope="module")
def tagger():
    model, words = Tagger().requires_grad_(False), torch.randint(11, (2, 5))
    sizes = {"words": {0: Dim("batch"), 1: Dim("length", max=9)}, "extra": {"bias": None}}
    program = export(model, (words, {"bias": torch.ones(1, 3)}), dynamic_shapes=sizes)
    return model, program, linfuse.compile(program)


def test_its_arguments_have_their_names(tagger):
    assert [slot.name for slot in tagger[2].signature.parameters] == ["words", "extra_bias"]


@pytest.mark.parametrize("shape", [(2, 5), (1, 1), (7, 9), (0, 3)])
def test_it_takes_the_users_inputs_flat_at_any_size(tagger, shape):
    model, _, executable = tagger
    words, bias = torch.randint(11, shape), torch.randn(1, 3)
    scores, length = executable(words, bias)
    assert_close((torch.from_numpy(scores), length), tuple(model(words, {"bias": bias}).values()))


def test_sizes_outside_the_exported_range_fault(tagger):
    with pytest.raises(linfuse.ExecutionError, match="<= 9"):
        tagger[2](np.zeros((2, 10), np.int64), np.ones((1, 3), np.float32))


def test_it_loads_without_pytorch(tagger):
    arguments = np.ones((2, 4), np.int64), np.ones((1, 3), np.float32)
    script = """import pickle, sys
executable, arguments = pickle.load(sys.stdin.buffer)
pickle.dump((executable(*arguments)[0], "torch" in sys.modules), sys.stdout.buffer)"""
    given = pickle.dumps((tagger[2], arguments))
    scores, has_torch = pickle.loads(
        subprocess.check_output([sys.executable, "-c", script], input=given)
    )
    np.testing.assert_array_equal(scores, tagger[2](*arguments)[0])
    assert not has_torch


def test_explain_names_python_lines(tagger):
    first = Tagger.forward.__code__.co_firstlineno
    ops = [op for kernel in linfuse.explain(tagger[1]).kernels for op in kernel.ops]
    assert {(op.file, op.line) for op in ops} == {(__file__, first + 1), (__file__, first + 2)}


def test_derived_sizes_and_numbers():
    rows, function = Dim("rows"), lambda x, y, n, k: x[1:].T * n + y.view(-1, 2).T * k
    sizes = (({0: rows + 1}, {0: 2 * rows}, Dim.DYNAMIC, None),)
    program = export(
        Calls(function), (torch.ones(4, 2), torch.ones(6), 5, 0.5), dynamic_shapes=sizes
    )
    executable = linfuse.compile(program)
    arguments = torch.randn(6, 2), torch.randn(10), 7, 0.5
    assert_close(torch.from_numpy(executable(*arguments)), function(*arguments))
    with pytest.raises(linfuse.ExecutionError, match="does not fit the other sizes"):
        executable(torch.ones(6, 2), torch.ones(8), 7, 0.5)
    with pytest.raises(linfuse.ExecutionError, match=r"argument 3 has to be 0\.5"):
        executable(*arguments[:3], 0.25)


def test_composite_ops_and_dropout_that_is_off():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.Sequential(nn.Conv1d(5, 5, 3, padding="same"), nn.BatchNorm1d(5), layer).eval()
    executable = linfuse.compile(export(model, (x := torch.randn(3, 5, 8),)))
    assert_close(torch.from_numpy(executable(x)), model(x))


@pytest.mark.filterwarnings("error::FutureWarning")
def test_bytes_keep_their_sign():
    def function(image, shift):
        return image, image // 2 + 100, image.view(torch.int8) + shift, image.float()

    arguments = torch.tensor([0, 7, 200, 255], dtype=torch.uint8), torch.ones(4, dtype=torch.int8)
    executable = linfuse.compile(export(Calls(function), arguments))
    for each in (executable, pickle.loads(pickle.dumps(executable))):
        assert_close(tuple(map(torch.from_numpy, each(*arguments))), function(*arguments))


@pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with projections")
@pytest.mark.parametrize(
    "options",
    [
        {"bidirectional": True, "batch_first": True},
        {"num_layers": 2, "bias": False, "proj_size": 3},
    ],
)
def test_lstm(options):
    model, x = nn.LSTM(4, 6, **options).eval(), torch.randn(3, 2, 4)
    output, state = model(x)
    results = linfuse.compile(export(model, (x,)))(x)
    assert_close(tuple(map(torch.from_numpy, results)), (output, *state))


def test_a_program_that_was_saved(tagger):
    torch.export.save(tagger[1], file := io.BytesIO())
    file.seek(0)
    arguments = np.ones((3, 4), np.int64), np.ones((1, 3), np.float32)
    scores, _ = linfuse.compile(torch.export.load(file))(*arguments)
    np.testing.assert_array_equal(scores, tagger[2](*arguments)[0])


def test_options_count_the_users_inputs():
    program = export(Calls(lambda state, x: state + x), (torch.ones(3), torch.ones(3)))
    executable = linfuse.compile(program, constants={1: np.float32([1, 2, 3])}, donate={0: 0})
    executable(state := np.ones(3, np.float32))
    assert state.tolist() == [2, 3, 4]
    with pytest.raises(linfuse.ArgumentError, match="2 arguments"):
        linfuse.compile(program, constants={2: state})


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (
            lambda x: x.lgamma() + 1,
            r"test_torch_export\.py:\d+: aten.lgamma.default has no lowering",
        ),
        (lambda x: x + torch.rand(3), "aten.rand.default has no lowering"),
        (lambda x: x.nonzero() * 2, "aten.nonzero.default has no lowering"),
        (lambda x: x.mul_(2) + 1, "in place"),
    ],
)
def test_what_cannot_run_is_refused(function, complaint):
    with pytest.raises(linfuse.SourceError, match=complaint):
        linfuse.compile(export(Calls(function), (torch.ones(3),)))
