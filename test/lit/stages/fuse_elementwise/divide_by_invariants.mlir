// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-divide-by-invariants)' | FileCheck %s

!t = tensor<?xi32>

// CHECK-LABEL: @by_an_argument
// CHECK: arith.divui %{{.+}} : i64
// CHECK: linalg.generic
// CHECK: arith.mului_extended
// CHECK-NOT: arith.div
// CHECK: linalg.yield
func.func @by_an_argument(%x: !t, %d: i32) -> !t {
  %y = linalg.map ins(%x : !t) outs(%x : !t) (%a: i32, %unused: i32) {
    %q = arith.divsi %a, %d : i32
    linalg.yield %q : i32
  }
  return %y : !t
}

// CHECK-LABEL: @by_each_element
// CHECK-NOT: arith.mului_extended
// CHECK: arith.divsi
func.func @by_each_element(%x: !t, %d: i32) -> !t {
  %y = linalg.map ins(%x : !t) outs(%x : !t) (%a: i32, %unused: i32) {
    %q = arith.divsi %d, %a : i32
    linalg.yield %q : i32
  }
  return %y : !t
}
