"""`torch.compile(backend="linfuse")` behaves as eager PyTorch does."""

import copy
import gc
import os
import subprocess
import sys
import threading
import weakref

import linfuse
import pytest
import torch
from linfuse._frontends.torch import executables
from support.checks import in_child
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def programs(monkeypatch):
    """The code of each program that gets compiled."""
    found, code_of = [], executables.code_of

    def noting(*arguments):
        found.append(code_of(*arguments))
        return found[-1]

    monkeypatch.setattr(executables, "code_of", noting)
    return found


def compiled(model, dynamic=False, **options):
    return torch.compile(model, backend="linfuse", dynamic=dynamic, options=options)


def dense():
    return nn.Sequential(nn.Linear(20, 33), nn.GELU(), nn.LayerNorm(33), nn.Linear(33, 5))


def test_it_needs_no_import_and_no_torch_mlir():
    script = """import sys, torch
square = torch.compile(lambda x: x * x, backend="linfuse", mode="reduce-overhead")
print(square(torch.tensor([3])), "torch_mlir" in sys.modules)"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == "tensor([9]) False\n"
    )


def test_importing_linfuse_loads_no_integration():
    script = "import linfuse, sys; print({'torch', 'torch_mlir', 'dask'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"fast": True}, "no option 'fast'"),
        ({"freeze": 1}, "True or False"),
        ({"threads": 0}, "threads has to be"),
        ({"explain": True}, "has to be a function"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=complaint):
        compiled(torch.neg, **options)(torch.ones(2))


def test_one_program_serves_every_size_and_number(programs):
    def step(keys, new, count, limit):
        keys = torch.cat([keys, new])
        return keys, torch.add(keys[-1], keys.shape[0] + count, alpha=limit).clamp(max=limit * 20)

    fast, keys = compiled(step, dynamic=True), torch.randn(5, 7)
    for count in range(2, 6):
        arguments = keys, torch.randn(3, 7), count * 11, count / 7
        assert_close(results := fast(*arguments), step(*arguments))
        keys = results[0]
    assert len(programs) == 1


def test_a_number_that_varies_reaches_the_backward_pass(programs):
    fast = compiled(lambda x, slope: F.leaky_relu(x * slope, slope).sum(), dynamic=None)
    for slope in (0.1, 0.2, 0.3, 0.4):
        x = torch.tensor([-1.0, 2.0], requires_grad=True)
        fast(x, slope).backward()
        assert_close(x.grad, torch.tensor([slope * slope, slope]))
    assert len(programs) == 4  # Dynamo takes it for a constant at first.


@torch.no_grad()
def test_updates_of_weights_take_effect():
    model, x = dense(), torch.randn(4, 20)
    fast = compiled(model)
    for _ in range(2):
        assert_close(fast(x), model(x))
        model[0].weight.data.mul_(1.5)
        model[3].bias.data = torch.randn(5)


@torch.no_grad()
def test_frozen_weights_are_those_of_each_module_at_its_first_call(programs):
    models, x = [dense(), dense()], torch.randn(4, 20)
    wanted = [model(x) for model in models]
    for _ in range(2):
        assert_close([compiled(model, freeze=True)(x) for model in models], wanted)
        models[0][0].weight.zero_()
    assert len(programs) == 1
    weight = weakref.ref(models.pop()[0].weight)
    gc.collect()
    assert weight() is None


@torch.no_grad()
@torch._inductor.config.patch(freezing=True)
@pytest.mark.parametrize("freeze", [False, True])
def test_inductors_freezing_changes_nothing(freeze):
    model, x = dense(), torch.randn(4, 20)
    fast, first = compiled(model, freeze=freeze), model(x)
    assert_close(fast(x), first)
    model[0].weight.data.mul_(1.5)
    assert_close(fast(x), first if freeze else model(x))


def test_freezing_spares_training_and_buffers():
    model, x = nn.BatchNorm1d(3), torch.randn(4, 3)
    fast = compiled(model, freeze=True)
    for _ in range(2):
        assert_close(fast.train()(x), model(x))
        model.weight.data.mul_(2)
    for _ in range(2):
        with torch.no_grad():
            assert_close(fast.eval()(x), model(x))
        model.running_mean.add_(1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.GroupNorm(2, 8)
        self.register_buffer("history", torch.zeros(4, 8))

    def forward(self, x, position):
        y = F.silu(self.norm(self.convolution(x))).tanh()
        self.history.index_copy_(0, position, y.mean((0, 2, 3))[None])
        return (x + y * self.history.sum(0).cos()[:, None, None]).relu()


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True])
def test_repeated_layers_compile_once(programs, freeze):
    def run(layers, x, position):
        for layer in layers:
            x = layer(x, position)
        return x

    layers, x = nn.ModuleList(Block() for _ in range(9)), torch.randn(2, 8, 5, 5)
    twins, fast = copy.deepcopy(layers), compiled(run, freeze=freeze)
    for position in torch.tensor([[1], [3]]):
        assert_close(fast(layers, x, position), run(twins, x, position), rtol=1e-4, atol=1e-4)
    assert_close(list(layers.buffers()), list(twins.buffers()))
    assert len(programs) <= 3  # The first and the last differ in their layouts.


def test_strides_and_aliases_are_eagers():
    def views(x, spread):
        y = x * spread
        return y, y[0], y.mT, y.detach(), y.as_strided((2,), (5,)), F.avg_pool2d(y, 2), x[1]

    x = torch.randn(2, 3, 4, 12)[..., ::2].permute(0, 3, 1, 2)
    arguments = x, torch.randn(4).expand(3, 4)
    found, wanted = compiled(views)(*arguments), views(*arguments)
    assert_close(found, wanted, check_stride=True)
    found[0].zero_()
    assert [bool(each.any()) for each in found] == [False] * 5 + [True] * 2
    assert found[-1].data_ptr() == x[1].data_ptr()


def test_tensors_stay_resizable():
    model, x = nn.Linear(4, 4), torch.ones(2, 4)
    with torch.no_grad():
        y = compiled(model, freeze=True)(x)
    for tensor in (x, y, model.weight):
        assert tensor.untyped_storage().resize_(1024).nbytes() == 1024


def test_inputs_are_updated_in_place():
    def step(whole, columns, counter):
        whole[1].add_(counter)
        columns.mul_(whole.sum())
        counter += 1
        return whole * 2

    def state():
        return torch.arange(6.0).view(2, 3), torch.ones(4, 4)[:, ::2], torch.tensor(3)

    ours, theirs = state(), state()
    addresses = [each.data_ptr() for each in ours]
    assert_close(compiled(step)(*ours), step(*theirs))
    assert_close(ours, theirs)
    assert [each.data_ptr() for each in ours] == addresses


def test_an_updated_input_may_overlap_another():
    def step(x):
        y = x * 2
        row = y[0]
        torch._dynamo.graph_break()
        row.add_(y[1])
        return y + 1

    assert_close(compiled(step)(x := torch.randn(2, 4)), step(x))


@pytest.mark.parametrize(
    ("function", "index", "kind"),
    [
        (lambda x, i: F.embedding(i, x), -1, IndexError),
        (lambda x, i: x[:1][i], 1, IndexError),
        (lambda x, i: x.gather(1, i[None]), 3, RuntimeError),
        (lambda x, i: x.index_put((i,), x[0]), -4, IndexError),
        (lambda x, i: x.scatter_add(0, i[None], x), 3, RuntimeError),
        (lambda x, i: F.cross_entropy(x[:1], i), 3, IndexError),
        (lambda x, i: 7 // (i - 1), 1, RuntimeError),
    ],
)
def test_a_fault_is_both_eagers_and_ours(function, index, kind):
    fast, x = compiled(function), torch.ones(3, 3)
    with pytest.raises(kind):
        function(x, torch.tensor([index]))
    with pytest.raises(kind, match=r"test_torch\.py:\d+") as caught:
        fast(x, torch.tensor([index]))
    assert isinstance(caught.value, linfuse.ExecutionError)
    assert_close(fast(x, torch.tensor([0])), function(x, torch.tensor([0])))


@torch.no_grad()
def test_the_fused_layers_of_inference():
    before = nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True, norm_first=True)
    after = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    attention, causal = before.eval().self_attn, torch.ones(5, 5, dtype=torch.bool).triu(1)

    def run(x, padding):
        x = after(before(x, src_key_padding_mask=padding), causal, padding)
        return after(x), attention(x, x, x, attn_mask=causal)

    arguments = torch.randn(3, 5, 8), torch.arange(5) > torch.tensor([[4], [1], [2]])
    assert_close(compiled(run, fallback=False)(*arguments), run(*arguments))


def test_training_is_whole():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(11, 8), layer, nn.Linear(8, 11), nn.Flatten(0, 1))
    twin, words = copy.deepcopy(model), torch.randint(11, (3, 5))
    for each, wrap in ((model, lambda f: compiled(f, fallback=False)), (twin, lambda f: f)):
        wrap(lambda m, x: F.cross_entropy(m(x), x.flatten()))(each, words).backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])


def test_large_saved_tensors_outlive_other_calls():
    def function(x, w):
        return (x @ w).relu().to(torch.bfloat16).softmax(0).float() @ w

    fast, w = compiled(function), torch.randn(8, 8, requires_grad=True)
    xs = torch.randn(2, 9000, 8).unbind()
    found, wanted = ([f(x, w) for x in xs] for f in (fast, function))
    found[0].detach().untyped_storage().resize_(1 << 20)
    for ys in zip(found, wanted, strict=True):
        ours, eagers = (torch.autograd.grad(y.square().sum(), w)[0] for y in ys)
        assert_close(ours, eagers, rtol=0, atol=0.02 * eagers.abs().max())


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizer_steps_in_place(foreach):
    models = [nn.Linear(6, 5)]
    models.append(copy.deepcopy(models[0]))
    for model, is_compiled in zip(models, (True, False), strict=True):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, foreach=foreach)
        step = compiled(optimizer.step, fallback=False) if is_compiled else optimizer.step
        for n in range(3):
            for parameter in model.parameters():
                parameter.grad = parameter.detach().sin() + n
            step()
    assert_close(*(list(model.parameters()) for model in models))


def test_seeds_give_eagers_random_numbers_in_one_program(programs):
    def noisy(x):
        return F.dropout(F.dropout(x.exp(), 0.3).T + 1, 0.6) + torch.rand(5)

    x, results = torch.randn(5, 70), []
    for function in (compiled(noisy, fallback=False), noisy):
        torch.manual_seed(1)
        results.append(function(x))
    assert_close(*results)
    assert len(programs) == 1


def bessel(x):
    return torch.special.bessel_j0(x.exp()).tanh() + 1


def test_what_has_no_lowering_stays_with_one_warning():
    fast = compiled(bessel, dynamic=True)
    with pytest.warns(UserWarning, match="aten.special_bessel_j0") as caught:
        for size in (5, 6):
            assert_close(fast(x := torch.randn(size)), bessel(x))
    (warning,) = [each for each in caught if "linfuse" in str(each.message)]
    assert "exp" not in str(warning.message)


def test_without_fallback_that_is_an_error():
    with pytest.raises(linfuse.SourceError, match=r"test_torch\.py:\d+: aten.special_bessel_j0"):
        compiled(bessel, fallback=False)(torch.ones(3))


@pytest.mark.filterwarnings("ignore:linfuse leaves aten.nonzero")
def test_sizes_that_depend_on_data():
    def doubled_places(x):
        return (x > 0).nonzero() * 2

    fast = torch.compile(doubled_places, backend="linfuse", fullgraph=True)
    for x in (torch.randn(4, 3), -torch.ones(4, 3)):
        assert_close(fast(x), doubled_places(x))


def test_threads_call_while_another_compiles():
    x, errors, done = torch.randn(5, 7), [], threading.Event()
    warm = compiled(lambda x: x.sin().sum(-1))
    wanted = warm(x)

    def serve():
        while not done.wait(0.001):
            try:
                assert torch.equal(warm(x), wanted)
            except Exception as error:
                errors.append(error)

    server = threading.Thread(target=serve)
    server.start()
    try:
        compiled(lambda x: F.mish(x).sum())(x.clone().requires_grad_()).backward()
    finally:
        done.set()
        server.join()
    assert not errors


@pytest.fixture
def five_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(5)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("five_threads")
def test_kernels_run_on_pytorchs_threads_until_a_fork():
    table, rows = torch.randn(50, 512), torch.randint(50, (4000,))
    fast, wanted = compiled(lambda table, rows: table[rows] * 2), (table[rows] * 2).numpy()
    compiled(torch.neg)(table)  # The first executable starts the timer's thread.
    before = set(os.listdir("/proc/self/task"))

    def check():
        assert (fast(table, rows).numpy() == wanted).all()

    check()
    assert set(os.listdir("/proc/self/task")) <= before
    with pytest.raises(IndexError):
        fast(table, torch.cat([rows[1:], torch.tensor([50])]))
    in_child(check)


def test_explain_names_python_lines():
    def shares(x):
        scores = x @ x.T
        return scores / scores.sum()

    reports, first = [], shares.__code__.co_firstlineno
    compiled(shares, explain=reports.append)(torch.randn(300, 40))
    (report,) = reports
    places = {(op.file, op.line) for kernel in report.kernels for op in kernel.ops}
    assert places == {(__file__, first + 1), (__file__, first + 2)}
    assert {missed.consumer.line for missed in report.unfused} == {first + 2}
