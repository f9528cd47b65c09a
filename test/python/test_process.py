"""The process belongs to the user: its signals, its exit, its forks, its modes and its cores."""

import ctypes
import os
import platform
import resource
import signal
import subprocess
import threading
from pathlib import Path

import linfuse
import numpy as np
import pytest
from linfuse._runtime.float_mode import ROUNDINGS, default_float_mode
from support.checks import adds, build, equal, in_child, in_new_python, multiplies
from support.programs import MATMULS, SPIN, add

MLP = str(Path(__file__).parents[2] / "examples" / "mlp.mlir")


def status_of(thread, field):
    lines = Path(f"/proc/self/task/{thread}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(field))


def own_threads():
    return [int(n) for n in os.listdir("/proc/self/task") if status_of(n, "Name") == "linfuse"]


def test_a_compile_leaves_signals_alone():
    code = """if True:
        import ctypes, sys
        def handlers():
            libc, found = ctypes.CDLL(None), []
            for number in range(1, 32):
                libc.sigaction(number, None, action := (ctypes.c_void_p * 32)())
                found.append(action[0])
            libc.sigaltstack(None, stack := (ctypes.c_void_p * 3)())
            return found, stack[0]
        before = handlers()
        import linfuse
        for _ in range(2):
            linfuse.compile(sys.argv[1])(1)
        print(handlers() == before)"""
    assert in_new_python(code, SPIN) == "True"
    assert any(Path("cache").glob("*.entry"))


def test_our_threads_take_no_signals():
    multiplies(build(MATMULS), 389)
    assert len(own_threads()) >= 2
    for thread in own_threads():
        blocked = int(status_of(thread, "SigBlk"), 16) << 1
        assert all(blocked >> n & 1 for n in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1))
        assert not blocked >> signal.SIGSEGV & 1


def test_a_full_disk_costs_only_the_cache_entry():
    def check():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        adds(build(add()))

    in_child(check)
    assert not any(path.is_file() for path in Path("cache").rglob("*"))


def test_exit_while_daemon_threads_call_and_compile():
    code = """if True:
        import pathlib, sys, threading, time, linfuse, numpy as np
        from mlir import ir
        (spin, add), x = map(linfuse.compile, sys.argv[1:3]), np.ones(9999, "f")
        mlp, entered = pathlib.Path(sys.argv[3]), threading.Event()
        def walk(module):
            entered.set()
            while True:
                module.operation.walk(lambda op: ir.WalkResult.ADVANCE)
        def repeat(work):
            while True:
                work()
        for work in (
            lambda: spin(1 << 60),
            lambda: add(x, x),
            lambda: linfuse.compile(mlp, cache=False),
            lambda: linfuse.explain(mlp),
            lambda: linfuse.compile(mlp, pipeline=linfuse.Pipeline([walk])),
        ):
            threading.Thread(target=repeat, args=[work], daemon=True).start()
        entered.wait()
        print("done")"""
    assert in_new_python(code, SPIN, add("tensor<?xf32>"), MLP) == "done"


def test_fork_during_the_first_compile():
    """It imports modules as it goes. The child must not find one of them half imported."""
    code = """if True:
        import os, pathlib, pickle, signal, sys, threading, time, warnings, linfuse
        warnings.simplefilter("ignore", DeprecationWarning)
        mlp, began, late = pathlib.Path(sys.argv[1]), threading.Event(), []
        class Finder:
            def find_spec(self, name, *_):
                late.append(name)
                if name == "mlir.dialects._affine_ops_gen":
                    began.set()
        sys.meta_path.insert(0, Finder())
        threading.Thread(target=linfuse.compile, args=[mlp]).start()
        began.wait()
        if not os.fork():
            signal.alarm(60)
            late.clear()
            for source in (mlp, sys.argv[2]):
                pickle.loads(pickle.dumps(linfuse.compile(source)))
            print("imported:", *late, flush=True)
            os._exit(0)
        os.wait()"""
    assert in_new_python(code, MLP, MATMULS) == "imported:"


def test_no_property_takes_a_lock():
    sources = [path.read_text() for path in Path(linfuse.__file__).parent.rglob("*.py")]
    users = [source for source in sources if "cached_property\n    def " in source]
    assert users
    assert all("from linfuse._lazy import cached_property" in source for source in users)


def test_fork_while_other_threads_call():
    exe, stop = build(MATMULS), threading.Event()

    def check():
        equal(exe(x := np.ones((131, 131), "f"), x), x * 131 * 131)

    def serve():
        while not stop.is_set():
            check()  # With no matmul of NumPy, whose BLAS can hang a fork.

    servers = [threading.Thread(target=serve) for _ in range(2)]
    for server in servers:
        server.start()
    try:
        for _ in range(10):
            in_child(check)
    finally:
        stop.set()


def test_workers_take_the_callers_floating_point_mode():
    exe = build(add("tensor<?xf32>"))
    one, tiny = np.ones(1 << 22, np.float32), np.full(1 << 22, 1e-20, np.float32)
    for rounding in [*ROUNDINGS, ROUNDINGS[0]]:
        with default_float_mode(rounding):
            for _ in range(3):
                equal(exe(one, tiny), one + tiny)
    if platform.machine() == "x86_64":
        subnormal, libm = np.full(1 << 22, 1e-40, np.float32), ctypes.CDLL("libm.so.6")
        with default_float_mode():
            libm.fegetmode(mode := (ctypes.c_uint32 * 2)())
            mode[1] |= 0x8040  # Flush to zero.
            libm.fesetmode(mode)
            assert not exe(subnormal, subnormal).view(np.int32).any()
        assert exe(subnormal, subnormal).view(np.int32).all()


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
@pytest.mark.parametrize("count", [1, 2])
def test_openmp_does_not_pin_the_workers_but_taskset_does(count, monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    monkeypatch.setenv("OMP_PLACES", "threads")
    code = """if True:
        import ctypes, os, sys
        os.sched_setaffinity(0, cores := sorted(os.sched_getaffinity(0))[: int(sys.argv[2])])
        import linfuse, numpy as np
        ctypes.CDLL("libgomp.so.1")
        before = set(os.listdir("/proc/self/task"))
        linfuse.compile(sys.argv[1], threads=2)(x := np.ones(1 << 22, "f"), x)
        started = set(os.listdir("/proc/self/task")) - before
        assert started and all(os.sched_getaffinity(int(n)) == set(cores) for n in started)
        print(len(os.sched_getaffinity(0)), linfuse._native.usable_cores("absent"))"""
    assert in_new_python(code, add("tensor<?xf32>"), str(count)) == f"1 {count}"


CONVERTS = """func.func @main(%x: tensor<?xFROM>) -> tensor<?xTO> {
  %wide = arith.extf %x : tensor<?xFROM> to tensor<?xWIDE>
  %y = arith.truncf %wide : tensor<?xWIDE> to tensor<?xTO>
  return %y : tensor<?xTO>
}"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="others have instructions for f16")
@pytest.mark.parametrize("wide", ["f64", "f80", "f128"])
def test_f16_needs_nothing_of_libgcc(wide):
    def converted(values, source, target):
        text = CONVERTS.replace("FROM", source).replace("WIDE", wide).replace("TO", target)
        if source == wide:
            text = text.replace("extf", "bitcast")
        exe = linfuse.compile(text, target="x86-64", cache=False)
        (code,) = exe._program.image.code.files
        Path("code.o").write_bytes(code)
        listed = subprocess.run(["nm", "-uj", "code.o"], capture_output=True, text=True).stdout
        assert {name for name in listed.split() if "hf" in name} <= set(
            linfuse._native.RUNTIME_SYMBOLS
        )
        return exe(values)

    def same(found, expected):
        equal(np.isnan(found), np.isnan(expected))
        assert found[found == found].tobytes() == expected[expected == expected].tobytes()

    with np.errstate(all="ignore"):
        halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
        same(converted(halves, "f16", "f32"), halves.astype(np.float32))
        exact = np.r_[halves.astype(np.float64)[:0x7C00], 65536, 1e300, np.inf, np.nan]
        ties = (exact[:-1] + exact[1:]) / 2
        values = np.r_[exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), 1e-300]
        values = np.r_[values, -values]
        same(converted(values, "f64", "f16"), values.astype(np.float16))


def test_f16_and_i128_need_nothing_of_libgcc():
    exe = linfuse.compile("""func.func @main(%a: i64, %h: f16) -> (f16, i64) {
      %wide = arith.extsi %a : i64 to i128
      %square = arith.muli %wide, %wide : i128
      %half = arith.sitofp %square : i128 to f16
      %whole = arith.fptosi %h : f16 to i128
      %part = arith.divsi %whole, %wide : i128
      %narrow = arith.trunci %part : i128 to i64
      return %half, %narrow : f16, i64
    }""")
    assert {"__fixhfti", "__floattihf"} <= linfuse._native.RUNTIME_SYMBOLS.keys()
    assert exe(51, -1000.5) == (2600, -19)
    assert exe(1 << 40, 1.0) == (np.inf, 0)
