"""Programs in which One-Shot Bufferize shares a buffer that it must not, or frees too early."""

import ctypes
import subprocess

import linfuse
import numpy as np
import pytest
from mlir import ir
from support import pass_oracle
from support.checks import equal

X = np.array([1, 2, 3, 4], np.int32)
HEAD = """!v = tensor<4xi32>
func.func private @twice(%a: !v) -> (!v, !v) { return %a, %a : !v, !v }
func.func private @sum_twice(%a: !v) -> (!v, !v) {
  %s = linalg.add ins(%a, %a : !v, !v) outs(%a : !v) -> !v
  %e = tensor.empty() : !v
  %t = linalg.copy ins(%s : !v) outs(%e : !v) -> !v
  return %t, %t : !v, !v
}
func.func @main(%x: !v, %k: tensor<1xi64>) -> (!v, !v) attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %word = tensor.extract %k[%c0] : tensor<1xi64>
  %one = arith.index_cast %word : i64 to index
  %true = arith.cmpi eq, %one, %c1 : index
"""
SUM = """%e = tensor.empty() : !v
  %s = linalg.add ins(%x, %x : !v, !v) outs(%e : !v) -> !v
"""
# Each gives twice `%x` as both `%p` and `%q`.
TWICE = {
    "for": f"""%p, %q = scf.for %i = %c0 to %one step %c1 iter_args(%a = %x, %b = %x) -> (!v, !v) {{
      {SUM} scf.yield %s, %s : !v, !v }}""",
    "for_view": f"""%p, %q = scf.for %i = %c0 to %one step %c1
        iter_args(%a = %x, %b = %x) -> (!v, !v) {{
      {SUM} %f = linalg.add ins(%a, %b : !v, !v) outs(%e : !v) -> !v
      %t = arith.select %true, %s, %f : !v
      scf.yield %s, %t : !v, !v }}""",
    "while": f"""%p, %q, %n = scf.while (%a = %x, %b = %x, %i = %c0)
        : (!v, !v, index) -> (!v, !v, index) {{
      %more = arith.cmpi slt, %i, %one : index
      scf.condition(%more) %a, %b, %i : !v, !v, index
    }} do {{ ^bb0(%a: !v, %b: !v, %i: index):
      {SUM} scf.yield %s, %s, %c1 : !v, !v, index }}""",
    "if": f"""%p, %q = scf.if %true -> (!v, !v) {{ {SUM} scf.yield %s, %s : !v, !v }}
      else {{ scf.yield %x, %x : !v, !v }}""",
    "switch": f"""{SUM} %p, %q = scf.index_switch %one -> !v, !v
      case 1 {{ scf.yield %s, %s : !v, !v }} default {{ scf.yield %x, %x : !v, !v }}""",
    "region": f"%p, %q = scf.execute_region -> (!v, !v) {{ {SUM} scf.yield %s, %s : !v, !v }}",
    "forall": f"""{SUM} %p, %q = scf.forall (%i) in (4) shared_outs(%a = %s, %b = %x) -> (!v, !v) {{
      %old = tensor.extract_slice %a[%i] [1] [1] : !v to tensor<1xi32>
      %other = tensor.extract_slice %x[%i] [1] [1] : !v to tensor<1xi32>
      %new = linalg.add ins(%other, %other : tensor<1xi32>, tensor<1xi32>)
                        outs(%other : tensor<1xi32>) -> tensor<1xi32>
      scf.forall.in_parallel {{
        tensor.parallel_insert_slice %new into %a[%i] [1] [1] : tensor<1xi32> into !v
        tensor.parallel_insert_slice %old into %b[%i] [1] [1] : tensor<1xi32> into !v
      }} }}""",
    "call_of_argument": f"{SUM} %p, %q = call @twice(%s) : (!v) -> (!v, !v)",
    "call_of_new": "%p, %q = call @sum_twice(%x) : (!v) -> (!v, !v)",
    "branch": f"""{SUM} cf.cond_br %true, ^join(%s, %s : !v, !v), ^join(%x, %s : !v, !v)
      ^join(%p: !v, %q: !v):""",
}
TAIL = """
  %nine = arith.constant 9 : i32
  %changed = tensor.insert %nine into %p[%one] : !v
  return %changed, %q : !v, !v
}"""


def run_alone(text, arguments, results):
    with ir.Context():
        module = ir.Module.parse(text)
        pass_oracle.run_passes(module, "linfuse-bufferize")
        allocations = str(module).count("memref.alloc")
        values, faults = pass_oracle.Machine(module).call("main", arguments, results)
    assert not faults
    return values, allocations


@pytest.mark.parametrize("form", TWICE)
def test_one_tensor_as_two_results(form):
    text, arguments = HEAD + TWICE[form] + TAIL, [X.copy(), np.ones(1, np.int64)]
    alone, _ = run_alone(text, arguments, [(1, np.int32)] * 2)
    for changed, kept in (alone[:2], linfuse.compile(text, cache=False)(*arguments)):
        equal(changed, [2, 9, 6, 8])
        equal(kept, 2 * X)
    equal(arguments[0], X, "the argument")


@pytest.mark.parametrize("is_in_loop", [False, True])
def test_long_chain_of_updates_has_one_buffer(is_in_loop):
    steps = "".join(
        f"""%i{n} = arith.constant {n % 4} : index
        %j{n} = arith.constant {(n + 1) % 4} : index
        %old{n} = tensor.extract %t{n}[%j{n}] : !v
        %new{n} = arith.addi %old{n}, %step : i32
        %t{n + 1} = tensor.insert %new{n} into %t{n}[%i{n}] : !v
        """
        for n in range(200)
    )
    loop = f"""%r = scf.for %i = %c0 to %two step %c1 iter_args(%t0 = %x) -> !v {{
      {steps} scf.yield %t200 : !v }} return %r : !v"""
    text = f"""!v = tensor<4xi32>
    func.func @main(%x: !v) -> !v attributes {{llvm.emit_c_interface}} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %two = arith.constant 2 : index
      %step = tensor.extract %x[%c1] : !v
      {loop if is_in_loop else steps.replace("%t0", "%x") + "return %t200 : !v"}
    }}"""
    expected = X.copy()
    for n in range(200 * (1 + is_in_loop)):
        expected[n % 4] = expected[(n + 1) % 4] + X[1]
    (result, argument), allocations = run_alone(text, [X.copy()], [(1, np.int32)])
    equal(result, expected)
    equal(argument, X, "the argument")
    assert allocations == 1


LIBRARY = """
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
typedef struct { int *base, *data; int64_t offset, size, stride; } View;
void _mlir_ciface_anew(View *y, View *x) {
  int *p = malloc(sizeof(int) * (x->size + 16));
  for (int64_t i = 0; i < x->size; i++) p[16 + i] = x->data[x->offset + i] + 1;
  *y = (View){p, p + 16, 0, x->size, 1};
}
void _mlir_ciface_in_place(View *y, View *x) {
  for (int64_t i = 0; i < x->size; i++) x->data[x->offset + i] += 1;
  *y = *x;
}
int total(int *p, int *q) { return p[0] + q[0]; }
long in_use(void) { struct mallinfo2 m = mallinfo2(); return m.uordblks + m.hblkhd; }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "library.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    return path


@pytest.mark.parametrize("callee", ["anew", "in_place"])
def test_what_a_library_returns_in_a_loop_is_freed_once(library, callee):
    run = linfuse.compile(
        f"""!t = tensor<65536xi32>
        func.func private @{callee}(!t) -> !t attributes {{llvm.emit_c_interface}}
        func.func @main(%x: !t, %n: index) -> !t {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %first = call @{callee}(%x) : (!t) -> !t
          %last = scf.for %i = %c0 to %n step %c1 iter_args(%y = %first) -> !t {{
            %next = func.call @{callee}(%y) : (!t) -> !t
            scf.yield %next : !t
          }}
          return %last : !t
        }}""",
        libraries=[library],
        cache=False,
    )
    in_use, x = ctypes.CDLL(library).in_use, np.zeros(65536, np.int32)
    in_use.restype = ctypes.c_long
    for _ in range(3):
        equal(run(x, 5), x + 6)
    before = in_use()
    for _ in range(20):
        run(x, 5)
    assert in_use() - before < 4 * x.nbytes


@pytest.mark.parametrize(
    "making",
    [
        "%m = memref.alloca() : !m\nlinalg.fill ins(%x : i32) outs(%m : !m)",
        "%m = memref.alloc() : !m\nlinalg.fill ins(%x : i32) outs(%m : !m)",
        "%t = tensor.splat %x : tensor<4000000xi32>\n"
        "%m = bufferization.to_buffer %t : tensor<4000000xi32> to !m",
    ],
)
def test_buffer_lives_while_a_library_has_its_address(library, making):
    def pointer(name):
        lines = f"""{making}
          %index = memref.extract_aligned_pointer_as_index %m : !m -> index
          %word = arith.index_cast %index : index to i64
          %pointer = llvm.inttoptr %word : i64 to !llvm.ptr
        """
        return lines.replace("%", f"%{name}_")

    text = f"""!m = memref<4000000xi32>
    func.func private @total(!llvm.ptr, !llvm.ptr) -> i32
    func.func @main(%a_x: i32, %b_x: i32) -> i32 {{
      {pointer("a")} {pointer("b")}
      %sum = call @total(%a_pointer, %b_pointer) : (!llvm.ptr, !llvm.ptr) -> i32
      return %sum : i32
    }}"""
    assert linfuse.compile(text, libraries=[library], cache=False)(1, 20) == 21


def test_callee_gets_a_dynamic_slice_with_its_rows_together():
    text = """!t = tensor<?x?xi32>
    func.func @flatten(%a: !t) -> tensor<?xi32> {
      %flat = tensor.collapse_shape %a [[0, 1]] : !t into tensor<?xi32>
      return %flat : tensor<?xi32>
    }
    func.func @main(%x: !t) -> tensor<?xi32> attributes {llvm.emit_c_interface} {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : !t
      %square = tensor.extract_slice %x[0, 0] [%n, %n] [1, 1] : !t to !t
      %flat = call @flatten(%square) : (!t) -> tensor<?xi32>
      return %flat : tensor<?xi32>
    }"""
    x = np.arange(15, dtype=np.int32).reshape(3, 5)
    (flat, _), _ = run_alone(text, [x], [(1, np.int32)])
    equal(flat, x[:, :3].ravel())
