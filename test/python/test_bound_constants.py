"""`constants=`: arguments that are given once, at the compile."""

import pickle
import re
from functools import partial
from pathlib import Path

import linfuse
import ml_dtypes
import numpy as np
import pytest
from linfuse._driver import compile as driver
from linfuse._driver import recipe
from support.checks import data, equal, parse, raises, resident
from support.programs import add, elementwise


def layer(x="13x48", w="80x48", b="80", y="13x80"):
    """x @ w.T + b, as exporters write it."""
    turned = "x".join(reversed(w.split("x")))
    return f"""!x = tensor<{x}xf32>
    !w = tensor<{w}xf32>
    !t = tensor<{turned}xf32>
    !b = tensor<{b}xf32>
    !y = tensor<{y}xf32>
    func.func @main(%x: !x, %w: !w, %b: !b) -> !y {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %m = tensor.dim %x, %c0 : !x
      %n = tensor.dim %w, %c0 : !w
      %k = tensor.dim %w, %c1 : !w
      %t0 = tensor.empty({"%k, %n" * ("?" in w)}) : !t
      %t = linalg.transpose ins(%w : !w) outs(%t0 : !t) permutation = [1, 0]
      %y0 = tensor.empty({"%m, %n" * ("?" in y)}) : !y
      %y1 = linalg.broadcast ins(%b : !b) outs(%y0 : !y) dimensions = [0]
      %y = linalg.matmul ins(%x, %t : !x, !t) outs(%y1 : !y) -> !y
      return %y : !y
    }}"""


DYNAMIC_LAYER = layer("?x?", "?x?", "?", "?x?")
X, W, B = data(13, 48), data(80, 48), data(80)


def written_in(source, **arrays):
    """`source` with literals for the arguments that `arrays` names, whose types are `!name`."""
    for name, array in arrays.items():
        literal = f'%{name} = arith.constant dense<"0x{array.tobytes().hex()}"> : !{name}'
        source = source.replace(f", %{name}: !{name}", "")
        source = re.sub(r"(func.func @main.*\{)", rf"\1 {literal}", source)
    return source


def outlined(source, **options):
    """The IR of each kernel, those of the initializer too."""
    seen = []

    def note(module):
        tasks = [op for op in module.body.operations if "linfuse.task" in op.attributes]
        seen.extend(sorted(task.operation.get_asm(use_local_scope=True) for task in tasks))

    linfuse.compile(
        source, pipeline=linfuse.default_pipeline().insert_after("outline", note), **options
    )
    return seen


def kernels(source, **options):
    report = linfuse.explain(source, threads=2, **options)
    return [
        ([op.name for op in k.ops], k.loop_sizes, k.tile_sizes, k.vectorized, k.bytes_moved)
        for k in report.kernels
    ]


def identity(of):
    return f"func.func @main(%c: {of}) -> {of} {{ return %c : {of} }}"


@pytest.fixture
def builds(monkeypatch):
    """Has an item for each program that is really compiled."""
    seen, build = [], driver.build
    monkeypatch.setattr(driver, "build", lambda *a, **k: seen.append(1) or build(*a, **k))
    return seen


def test_other_weights_compile_nothing_and_none_are_stored(builds):
    for w, b in ((W, B), (W + 1, B - 1)):
        equal(linfuse.compile(layer(), constants={2: b, 1: w})(X), X @ w.T + b)
    assert len(builds) == 1
    entries = [path.read_bytes() for path in Path("cache").rglob("*.entry")]
    assert sum(map(len, entries)) < W.nbytes
    assert not any(B[:16].tobytes() in entry for entry in entries)
    equal(linfuse.compile(layer(), constants={1: W})(X, B), X @ W.T + B)
    equal(linfuse.compile(layer())(X, W, B), X @ W.T + B)
    assert len(builds) == 3


@pytest.mark.parametrize("most_held", [0, 1 << 20])
def test_later_changes_reach_neither_it_nor_its_pickle(most_held, monkeypatch):
    monkeypatch.setattr(recipe, "MOST_HELD_BYTES", most_held)
    w, b = W.copy(), B.copy()
    exe = linfuse.compile(layer(), constants={1: w, 2: b})
    w[:], b[:] = 0, 0
    equal(exe(X), X @ W.T + B)
    equal(pickle.loads(pickle.dumps(exe))(X), X @ W.T + B)


def test_a_full_disk_keeps_the_originals_in_memory(monkeypatch):
    monkeypatch.setattr(recipe, "MOST_HELD_BYTES", 0)
    monkeypatch.setattr(recipe.tempfile, "TemporaryFile", partial(open, "/dev/full", "wb"))
    exe = linfuse.compile(layer(), constants={1: W, 2: B})
    equal(pickle.loads(pickle.dumps(exe))(X), X @ W.T + B)


def test_packed_weights_are_in_memory_once():
    source = layer("2x4096", "4096x4096", "4096", "2x4096")
    w, x = np.ones((4096, 4096), np.float32), np.ones((2, 4096), np.float32)
    linfuse.compile(layer(), constants={1: W})
    before = resident()
    exe = linfuse.compile(source, constants={1: w})
    assert resident() - before < 1.4 * w.nbytes
    equal(exe(x, x[0]), np.full((2, 4096), 4097))


def test_it_gets_the_code_of_literals():
    literal, constants = written_in(layer(), w=W, b=B), {1: W, 2: B}
    assert outlined(layer(), constants=constants) == outlined(literal) != outlined(layer())
    assert kernels(layer(), constants=constants) == kernels(literal)


def test_weights_that_a_scalar_tensor_scales_are_still_packed():
    scaled = layer().replace("%w: !w,", "%w: !w, %s: !s,").replace("ins(%w", "ins(%v")
    scaled = "!s = tensor<f32>\n" + scaled.replace(
        "%t0 =",
        """%one = tensor.extract %s[] : !s
        %root = math.sqrt %one : f32
        %all = tensor.splat %root : !w
        %v = arith.mulf %w, %all : !w
        %t0 =""",
    )
    s = np.array(4, np.float32)
    constants = {1: W, 2: s, 3: B}
    equal(linfuse.compile(scaled, constants=constants)(X), X @ W.T * 2 + B)
    assert kernels(scaled, constants=constants) == kernels(written_in(scaled, w=W, s=s, b=B))


def test_dynamic_sizes_become_those_of_the_array(builds):
    for rows in (80, 24, 80):
        exe = linfuse.compile(DYNAMIC_LAYER, constants={1: W[:rows], 2: B[:rows]})
        equal(exe(X), X @ W[:rows].T + B[:rows])
    assert len(builds) == 2
    with pytest.raises(linfuse.ExecutionError, match="disagree"):
        exe(X[:, :40])
    (kernel,) = linfuse.explain(DYNAMIC_LAYER, constants={1: W, 2: B}).kernels
    assert kernel.loop_sizes == (None, 80, 48)


@pytest.mark.parametrize(
    ("source", "constants"),
    [(DYNAMIC_LAYER, {1: W, 2: B[:70]}), (add("tensor<?xf32>"), {0: B, 1: B[:70]})],
    ids=["layer", "sum"],
)
def test_sizes_that_disagree_are_refused(source, constants):
    with pytest.raises(linfuse.ArgumentError, match=r"constants.*<source>:\d+.*disagree"):
        linfuse.compile(source, constants=constants)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        *[("i1", bool), ("i8", np.int8), ("ui16", np.uint16), ("index", np.int64)],
        *[("f16", np.float16), ("bf16", ml_dtypes.bfloat16), ("complex<f64>", np.complex128)],
    ],
)
def test_each_element_type(element, dtype):
    array = (data(9, 11, dtype=int) * (1 + 2j if "complex" in element else 1)).astype(dtype)
    source = f"""!a = tensor<9x11x{element}>
    !t = tensor<11x9x{element}>
    !e = {element}
    func.func @main(%a: !a, %s: !e, %m: memref<?x!e>) -> (!a, !t, !e, !e) {{
      %c3 = arith.constant 3 : index
      %empty = tensor.empty() : !t
      %t = linalg.transpose ins(%a : !a) outs(%empty : !t) permutation = [1, 0]
      %e = memref.load %m[%c3] : memref<?x!e>
      return %a, %t, %s, %e : !a, !t, !e, !e
    }}"""
    scalar = array[array != 0][0]
    exe = linfuse.compile(source, constants={0: array, 1: scalar, 2: array[:, 1]})
    for results in (exe(), pickle.loads(pickle.dumps(exe))()):
        for found, expected in zip(results, (array, array.T, scalar, array[3, 1]), strict=True):
            equal(found, expected)


def test_a_scalar_is_compiled_in(builds):
    source = """func.func @main(%n: index, %v: f32) -> tensor<?xf32> {
      %full = tensor.splat %v[%n] : tensor<?xf32>
      return %full : tensor<?xf32>
    }"""
    for n, v in ((5, 0.0), (5, -0.0), (7, np.nan), (7, np.float32("nan"))):
        found = linfuse.compile(source, constants={0: n, 1: v})()
        assert found.tobytes() == np.full(n, v, np.float32).tobytes()
    assert len(builds) == 3
    assert linfuse.explain(source, constants={0: 999}).kernels[0].loop_sizes == (999,)


def test_any_array_that_a_call_takes():
    torch = pytest.importorskip("torch")
    for w in (np.asfortranarray(W), W.astype(">f4"), torch.from_numpy(W.T.copy()).T, W.data):
        equal(linfuse.compile(layer(), constants={1: w, 2: B[::-1]})(X), X @ W.T + B[::-1])
    halves = torch.arange(6, dtype=torch.bfloat16)
    equal(linfuse.compile(identity("tensor<6xbf16>"), constants={0: halves})(), np.arange(6))


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (300,)], ids=str)
def test_a_constant_that_is_returned_is_a_new_array(shape):
    array = np.asarray(data(*shape))
    of = "tensor<" + "?x" * len(shape) + "f32>"
    exe = linfuse.compile(identity(of), constants={0: array})
    exe()[...] = 99
    equal(exe(), array)


def test_one_that_a_loop_updates_starts_afresh_and_an_unused_one_is_dropped():
    source = """!t = tensor<80xf32>
    func.func @main(%unused: !t, %start: !t, %count: index, %step: !t) -> !t {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %last = scf.for %i = %c0 to %count step %c1 iter_args(%now = %start) -> !t {
        %next = linalg.add ins(%now, %step : !t, !t) outs(%now : !t) -> !t
        scf.yield %next : !t
      }
      return %last : !t
    }"""
    exe = linfuse.compile(source, constants={0: B, 1: B + 1, 3: B - 1})
    for count in (3, 0, 2):
        equal(exe(count), B + 1 + count * (B - 1))
    assert len(exe._program.constants) == 2


def test_only_the_outermost_call_of_a_recursion_is_bound():
    source = """!t = tensor<80xf32>
    func.func @main(%n: i32, %t: !t) -> !t {
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %is_done = arith.cmpi eq, %n, %zero : i32
      %result = scf.if %is_done -> !t {
        scf.yield %t : !t
      } else {
        %less = arith.subi %n, %one : i32
        %twice = arith.addf %t, %t : !t
        %inner = func.call @main(%less, %twice) : (i32, !t) -> !t
        scf.yield %inner : !t
      }
      return %result : !t
    }"""
    equal(linfuse.compile(source, constants={1: B})(3), 8 * B)
    equal(linfuse.compile(source, constants={0: 2})(B), 4 * B)


def copying(layout):
    of = f"memref<?x48xf32{layout}>"
    return f"""func.func @main(%from: {of}, %to: memref<80x48xf32>) {{
      linalg.copy ins(%from : {of}) outs(%to : memref<80x48xf32>)
      return
    }}"""


@pytest.mark.parametrize(
    "layout", ["[?, ?], offset: ?", "[48, 1], offset: 5", "[1, ?]", "[-100, 2], offset: ?"]
)
def test_a_memref_of_any_layout(layout):
    w, out = W.copy(), np.zeros_like(W)
    exe = linfuse.compile(copying(f", strided<{layout}>"), constants={0: w})
    w[:] = 0
    for each in (exe, pickle.loads(pickle.dumps(exe))):
        out[:] = 0
        each(out)
        equal(out, W)


def test_weights_of_a_bufferized_program_are_packed():
    bufferize = linfuse.passes.one_shot_bufferize(bufferize_function_boundaries=True)
    clean = linfuse.passes.canonicalize()
    linfuse.Pipeline([clean, bufferize, clean]).run(module := parse(layer()))
    equal(linfuse.compile(module, constants={1: W, 2: B})(X), X @ W.T + B)
    assert len(kernels(module, constants={1: W, 2: B})) == 1


def test_a_fault_in_the_work_on_constants_is_raised_each_time():
    source, ones = elementwise("%r = arith.divsi %x, %y : i32"), np.ones(99, np.int32)
    equal(linfuse.compile(source, constants={0: ones, 1: ones})(), ones)
    with pytest.raises(linfuse.ExecutionError, match="division by zero"):
        linfuse.compile(source, constants={0: ones, 1: 0 * ones})


def test_the_initializer_does_not_run_past_an_assertion():
    source = """!t = tensor<99xi32>
    func.func @main(%w: !t, %flag: tensor<i1>) -> !t {
      %is_set = tensor.extract %flag[] : tensor<i1>
      cf.assert %is_set, "the flag is not set"
      %ones = arith.divsi %w, %w : !t
      return %ones : !t
    }"""
    w = np.full(99, 7, np.int32)
    equal(linfuse.compile(source, constants={0: w, 1: np.array(True)})(), w // w)
    with pytest.raises(linfuse.ExecutionError, match="the flag is not set"):
        linfuse.compile(source, constants={0: 0 * w, 1: np.array(False)})


@pytest.mark.parametrize(
    ("constants", "complaint"),
    [
        ([W], r"as in \{1: weights\}"),
        ({"w": W}, "number of an argument.*'w'"),
        ({-1: B}, "counted from 0, not -1"),
        ({True: W}, "not True"),
        ({3: W}, "has no argument 3"),
        ({1: W.T}, r"constant for argument 1 of @main has shape \(48, 80\)"),
        ({2: B.astype(float)}, "constant for argument 2 of @main has dtype float64"),
        ({2: None}, "constant for argument 2 of @main has to be a CPU array"),
    ],
)
def test_what_does_not_fit_is_refused_with_or_without_an_entry(constants, complaint):
    for _ in range(2):
        with pytest.raises(linfuse.ArgumentError, match=complaint):
            linfuse.compile(layer(), constants=constants)


def test_a_view_that_no_memory_can_hold_is_refused():
    huge = np.broadcast_to(np.float32(1), (1 << 46,))
    with pytest.raises(linfuse.ArgumentError, match="need a copy"):
        linfuse.compile("func.func @main(%c: tensor<?xf32>) { return }", constants={0: huge})


def test_a_memref_that_is_written_is_refused():
    with pytest.raises(linfuse.ArgumentError, match=r"argument 1 of @main .* write to it"):
        linfuse.compile(copying(""), constants={1: W})


def test_a_call_names_arguments_as_the_source_does():
    exe = linfuse.compile(layer(), constants={1: W})
    assert [slot.shape for slot in exe.signature.parameters] == [X.shape, B.shape]
    with raises("argument 2 of @main", "position 1", "shape"):
        exe(X, W)
    with raises("takes 2 arguments", "bound"):
        exe(X, W, B)


def test_explain_profiles_the_arguments_that_remain(monkeypatch):
    monkeypatch.setattr("linfuse._stages.lower.stopwatch._SECONDS", 0)
    monkeypatch.setattr("linfuse._report.explain.measure_limits", lambda _: None)
    report = linfuse.explain(layer(), constants={1: W, 2: B}, profile=True, inputs=[X])
    assert [kernel.seconds > 0 for kernel in report.kernels] == [True]
