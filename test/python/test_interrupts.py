"""Signals during a call. None of these calls would end by itself within a test's patience."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import linfuse
import numpy as np
import pytest
from support.checks import build, data, equal, in_child, library, multiplies, resident
from support.programs import MATMULS, SPIN

FOREVER = 1 << 60
CONSTANTS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32"""


def counting(body, before=""):
    """A function of %n that gives %r, which is %n as a float."""
    return f"{before}\nfunc.func @main(%n: index) -> f32 {{ {CONSTANTS}\n{body}\nreturn %r : f32 }}"


COUNT = """%r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %zero) -> f32 {
    %y = arith.addf %x, %one : f32
    scf.yield %y : f32
  }"""
BRANCHES = """cf.br ^test(%c0, %zero : index, f32)
  ^test(%i: index, %r: f32):
    %more = arith.cmpi slt, %i, %n : index
    cf.cond_br %more, ^step, ^done
  ^step:
    %j = arith.addi %i, %c1 : index
    %y = arith.addf %r, %one : f32
    cf.br ^test(%j, %y : index, f32)
  ^done:"""
LOOPS = {
    "for": counting(COUNT),
    "while": counting("""%last, %r = scf.while (%i = %c0, %x = %zero)
          : (index, f32) -> (index, f32) {
        %more = arith.cmpi slt, %i, %n : index
        scf.condition(%more) %i, %x : index, f32
      } do {
      ^bb0(%i: index, %x: f32):
        %j = arith.addi %i, %c1 : index
        %y = arith.addf %x, %one : f32
        scf.yield %j, %y : index, f32
      }"""),
    "affine": counting("""%r = affine.for %i = 0 to %n iter_args(%x = %zero) -> f32 {
        %y = arith.addf %x, %one : f32
        affine.yield %y : f32
      }"""),
    "parallel reduction": counting("""%r = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%zero)
          -> f32 {
        scf.reduce(%one : f32) {
        ^bb0(%a: f32, %b: f32):
          %sum = arith.addf %a, %b : f32
          scf.reduce.return %sum : f32
        }
      }"""),
    "branches": counting(BRANCHES),
    "branches in a region": counting(
        f"%sum = scf.execute_region -> f32 {{ {BRANCHES} scf.yield %r : f32 }}"
    ).replace("return %r", "return %sum"),
    "recursion": counting("""%is_one = arith.cmpi eq, %n, %c1 : index
      %r = scf.if %is_one -> f32 { scf.yield %one : f32 } else {
        %half = arith.divui %n, %c2 : index
        %rest = arith.subi %n, %half : index
        %a = func.call @main(%half) : (index) -> f32
        %b = func.call @main(%rest) : (index) -> f32
        %sum = arith.addf %a, %b : f32
        scf.yield %sum : f32
      }"""),
    "in the body of a generic": counting(f"""%empty = tensor.empty() : tensor<40000xf32>
      %all = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}} outs(%empty : tensor<40000xf32>) {{
      ^bb0(%unused: f32):
        {COUNT}
        linalg.yield %r : f32
      }} -> tensor<40000xf32>
      %at = arith.remui %n, %c2 : index
      %r = tensor.extract %all[%at] : tensor<40000xf32>"""),
    # The caller's own tile is short, so it is waiting when the signal comes.
    "in a worker's tile": counting(f"""%out = memref.alloc() : memref<2xf32>
      %short = arith.constant 50000000 : index
      %least = arith.minui %n, %short : index
      scf.forall (%tile) in (2) {{
        %is_first = arith.cmpi eq, %tile, %c0 : index
        %own = arith.select %is_first, %least, %n : index
        {COUNT.replace("%n", "%own")}
        memref.store %r, %out[%tile] : memref<2xf32>
      }}
      %r = memref.load %out[%c1] : memref<2xf32>"""),
    "of kernels": counting("""%zeros = arith.constant dense<0.0> : tensor<2000x2000xf32>
      %ones = arith.constant dense<1.0> : tensor<2000x2000xf32>
      %all = scf.for %i = %c0 to %n step %c1 iter_args(%x = %zeros) -> tensor<2000x2000xf32> {
        %y = arith.addf %x, %ones : tensor<2000x2000xf32>
        scf.yield %y : tensor<2000x2000xf32>
      }
      %r = tensor.extract %all[%c1, %c1] : tensor<2000x2000xf32>"""),
}

# The sum of a[i] * b[j], over both loops or over the second.
PAIRS = """!v = tensor<SIZExf32>
func.func @main(%a: !v, %b: !v, %init: OUT) -> OUT {
  %r = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (j)>,
                       affine_map<(i, j) -> (KEPT)>],
      iterator_types = ["FIRST", "reduction"]} ins(%a, %b : !v, !v) outs(%init : OUT) {
  ^bb0(%x: f32, %y: f32, %sum: f32):
    %product = arith.mulf %x, %y : f32
    %next = arith.COMBINE %product, %sum : f32
    linalg.yield %next : f32
  } -> OUT
  return %r : OUT
}"""


def send_soon(number=signal.SIGINT):
    threading.Timer(0.05, os.kill, (os.getpid(), number)).start()


def interrupt(exe, *arguments):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        send_soon()
        exe(*arguments)


@pytest.mark.parametrize("kind", LOOPS)
def test_ctrl_c_ends_a_loop(kind):
    def check():
        exe = build(LOOPS[kind])
        interrupt(exe, FOREVER)
        assert exe(5) == 5

    in_child(check)


def test_ctrl_c_ends_a_loop_of_static_length():
    source = counting(f"%many = arith.constant {FOREVER} : index\n" + COUNT.replace("%n", "%many"))
    in_child(lambda: interrupt(build(source), 0))


@pytest.mark.parametrize(
    ("size", "first", "combine", "threads"),
    [
        ("?", "parallel", "addf", 1),
        ("?", "reduction", "addf", 2),
        ("8000000", "parallel", "addf", 2),
        ("8000000", "reduction", "addf", 1),
        ("?", "reduction", "subf", 1),  # Its order matters, so it runs as scalar loops.
    ],
)
def test_ctrl_c_ends_one_huge_kernel(size, first, combine, threads):
    keeps = first == "parallel"
    parts = {"SIZE": size, "FIRST": first, "COMBINE": combine, "KEPT": "i" if keeps else ""}
    source = PAIRS.replace("OUT", "!v" if keeps else "tensor<f32>")
    for name, part in parts.items():
        source = source.replace(name, part)
    x = np.zeros(8_000_000, np.float32)
    init = x if keeps else np.zeros((), np.float32)
    in_child(lambda: interrupt(linfuse.compile(source, threads=threads), x, x, init))


def test_an_interrupted_call_leaks_nothing():
    def check():
        exe = build(LOOPS["of kernels"])
        sizes = [interrupt(exe, FOREVER) or resident() for _ in range(5)]
        assert sizes[-1] - sizes[2] < 16 << 20

    in_child(check)


# Asks a library, again and again, whether its flag is set.
WAIT = """func.func private @is_waiting(memref<i32>) -> i1
func.func @main(%flag: memref<i32>) {
  scf.while : () -> () {
    %more = func.call @is_waiting(%flag) : (memref<i32>) -> i1
    scf.condition(%more)
  } do { scf.yield }
  return
}"""


@pytest.fixture
def wait():
    code = "_Bool is_waiting(int *base, volatile int *flag) { return !*flag; }"
    return build(WAIT, libraries=[library(code)])


def test_a_handler_that_returns_lets_the_call_go_on(wait):
    def check():
        flag, other, seen = np.zeros((), np.int32), build(MATMULS), []

        def handle(number, _):
            multiplies(other, 131)
            seen.append(number)
            flag[()] = len(seen) == 2
            if not flag:
                send_soon(signal.SIGTERM)

        signal.signal(signal.SIGINT, handle)
        signal.signal(signal.SIGTERM, handle)
        send_soon()
        wait(flag)
        assert seen == [signal.SIGINT, signal.SIGTERM]

    in_child(check)


def test_an_ignored_signal_is_ignored_and_any_exception_passes(wait):
    def check():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        send_soon()
        signal.setitimer(signal.ITIMER_REAL, 0.4)
        with pytest.raises(ZeroDivisionError):
            wait(np.zeros((), np.int32))

    in_child(check)


def test_calls_on_other_threads_go_on(wait):
    def check():
        flag = np.zeros((), np.int32)
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(wait, flag)
            interrupt(build(SPIN), FOREVER)
            assert not other.done()
            flag[()] = 1
            assert other.result() is None

    in_child(check)


def test_short_tiles_do_not_poll():
    def polls(source):
        texts = []
        pipeline = linfuse.default_pipeline().insert_after("lower", lambda m: texts.append(str(m)))
        exe = build(source, pipeline=pipeline)
        return exe, "linfuse_poll" in texts[0]

    exe, has_polls = polls(MATMULS.replace("?x?", "131x131").replace("empty(%m, %n)", "empty()"))
    equal(exe(a := data(131, 131), a), a @ a @ a)
    assert not has_polls
    assert polls(SPIN)[1]
