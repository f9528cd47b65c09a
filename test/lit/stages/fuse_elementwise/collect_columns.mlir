// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-split-columns,step-collect-columns)' | FileCheck %s

!points = tensor<1000x2xf32>
!column = tensor<1000xf32>

// CHECK-LABEL: @computed
// CHECK: %[[BOTH:.*]]:2 = linalg.generic {{.*}} {linfuse.keep}
// CHECK: ins(%[[BOTH]]#0, %[[BOTH]]#1
// CHECK-NOT: linfuse.join
func.func @computed(%x: !column, %init: !points) -> !points {
  %e = linalg.exp ins(%x : !column) outs(%x : !column) -> !column
  %l = linalg.log ins(%x : !column) outs(%x : !column) -> !column
  %half = tensor.insert_slice %e into %init[0, 0] [1000, 1] [1, 1] : !column into !points
  %r = tensor.insert_slice %l into %half[0, 1] [1000, 1] [1, 1] : !column into !points
  return %r : !points
}

// CHECK-LABEL: @only_moved
// CHECK-NOT: linfuse.keep
func.func @only_moved(%x: !column, %init: !points) -> !points {
  %r = tensor.insert_slice %x into %init[0, 0] [1000, 1] [1, 1] : !column into !points
  return %r : !points
}
